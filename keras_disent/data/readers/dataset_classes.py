"""Recovering the class names that a dataset object's integer labels index."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from keras_disent.data.labels import encode_labels, format_list
from keras_disent.data.readers.columnar import LABEL_COLUMNS
from keras_disent.errors import UserError

LABEL_PRESERVING_OPS = {"Identity", "Cast", "OneHot", "ArgMax", "Reshape", "ExpandDims", "Squeeze", "EnsureShape"}
"""TensorFlow operations that change the representation of their first input, but not the class that it denotes."""
log = logging.getLogger(__name__)


def find_class_names(dataset: Any) -> list[str]:
    """The classes that `dataset`, or the datasets that it wraps, declare. Empty if a transform changes the labels."""
    if names := _get_declared_names(dataset):
        return [] if getattr(dataset, "target_transform", None) is not None else names
    input_names = [find_class_names(wrapped) for wrapped in _get_wrapped_datasets(dataset)]
    if not input_names or not all(input_names):
        return []
    first = input_names[0]
    if different := next((names for names in input_names if names != first), None):
        raise UserError(
            f"it combines datasets whose labels index different classes: {format_list(first)} and "
            f"{format_list(different)}. Give them the same class list."
        )
    if not _is_label_preserved(dataset):
        log.warning(
            "A function mapped over the dataset computes its labels, so they are not read as indices into %s. "
            "Set `class_names` on the final dataset to name them.",
            format_list(first),
        )
        return []
    return first


def to_class_names(labels: Sequence[Any], class_names: Sequence[str]) -> Sequence[Any]:
    """Replace indices or one-hot rows by `class_names`, and -1 by None. Labels that are not indices are unchanged."""
    indices, values = encode_labels(labels)
    name_by_value = {str(index): name for index, name in enumerate(class_names)} | {"-1": None}
    if not set(values) <= name_by_value.keys():
        return labels
    return [name_by_value[values[index]] for index in indices]


def _get_declared_names(dataset: Any) -> list[str]:
    names: Any = None
    features = getattr(dataset, "features", None)
    # Keras's legacy iterators have `class_indices`, and their `classes` holds one label for each example.
    index_by_name = getattr(dataset, "class_indices", None) or getattr(dataset, "class_to_idx", None)
    if isinstance(features, Mapping):  # Hugging Face
        names = next((getattr(features[key], "names", None) for key in LABEL_COLUMNS if key in features), None)
    elif getattr(dataset, "class_names", None) is not None:
        names = dataset.class_names
    elif isinstance(index_by_name, Mapping) and sorted(index_by_name.values()) == list(range(len(index_by_name))):
        names = sorted(index_by_name, key=index_by_name.__getitem__)
    elif not index_by_name:
        names = getattr(dataset, "classes", None)
    if not hasattr(names, "__len__") or isinstance(names, Mapping | str):
        return []
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        return []
    if all(name.startswith(f"{index} - ") for index, name in enumerate(names)):  # torchvision's MNIST: "0 - zero"
        return list(map(str, range(len(names))))
    return list(names)


def _get_wrapped_datasets(dataset: Any) -> Sequence[Any]:
    if hasattr(dataset, "element_spec") and hasattr(dataset, "_inputs"):  # tf.data has no public accessor
        return dataset._inputs()
    if type(dataset).__module__.startswith("torch.utils.data"):  # a user's own wrapper may change the labels
        return [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", [])
    return []


def _is_label_preserved(dataset: Any) -> bool:
    """False for a `tf.data` stage whose function does more to the label than change its representation."""
    function = getattr(dataset, "_map_func", None) or getattr(dataset, "_scan_func", None)
    if function is None:
        return True
    import tensorflow as tf

    outputs, element_spec = function.function.outputs, dataset.element_spec
    if len(outputs) != len(tf.nest.flatten(element_spec)):
        return False
    element = tf.nest.pack_sequence_as(element_spec, outputs)
    label: Any
    if isinstance(element, Mapping):
        label = next((element[key] for key in LABEL_COLUMNS if key in element), None)
    else:
        label = element[1] if isinstance(element, tuple) and len(element) > 1 else None
    if not tf.is_tensor(label):
        return True  # there is no label to name
    while label.op.type in LABEL_PRESERVING_OPS:
        label = label.op.inputs[0]
    return label.op.type == "Placeholder"
