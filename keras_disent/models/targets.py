"""From a user's labels to the targets of a model's head: class indices, or regression values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_disent.data.labels import check_classes, encode_labels, format_list, match_classes
from keras_disent.errors import UserError


def get_class_indices(
    labels: Any, label_names: tuple[str, ...] | None, class_names: Sequence[str], classes_listed: bool
) -> np.ndarray:
    """The index in `class_names` of each label. Raises a `UserError` for a label that is not among them.

    Args:
        labels: Indices into `label_names` or, if that is None, labels in any form that `encode_labels` takes.
        label_names: The class names of the data.
        class_names: The class names of the model.
        classes_listed: Whether integer labels that match no name are indices into `class_names`.
    """
    if label_names is None:
        labels, label_names = encode_labels(labels)
    indices = match_classes(label_names, class_names, classes_listed)
    if unknown := [label_names[label] for label in np.unique(labels) if indices[label] < 0]:
        raise UserError(
            f"The model does not know the class {format_list(unknown)}. It knows {format_list(class_names)}."
        )
    return indices[labels]


def merge_classes(
    labels: Any, label_names: tuple[str, ...] | None, class_names: tuple[str, ...], classes_listed: bool, built: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The class index of each label, and the class names that the model needs to train on them.

    A `built` model keeps `class_names` if the data share at least one, and appends the data's other classes. Otherwise
    the data's classes replace them. The other arguments are those of `get_class_indices`.
    """
    is_image_set = label_names is not None
    if label_names is None:
        labels, label_names = encode_labels(labels)
    indices = match_classes(label_names, class_names, classes_listed)
    if not is_image_set:
        check_classes(label_names, class_names)
    elif not classes_listed:
        # An image set's `a` and `A` are two classes, though both match the model's `a`: only the exact match stays.
        matched_indices, match_counts = np.unique(indices, return_counts=True)
        is_ambiguous = np.isin(indices, matched_indices[match_counts > 1])
        indices[is_ambiguous & ~np.isin(label_names, class_names)] = -1
    new_names = [name for name, index in zip(label_names, indices, strict=True) if index < 0]
    if new_names and classes_listed and not built:
        raise UserError(
            f"The label {format_list(new_names)} is not among the model's classes: {format_list(class_names)}."
        )
    if not new_names or (built and len(new_names) < len(label_names)):
        indices[indices < 0] = len(class_names) + np.arange(len(new_names))
        return indices[labels], (*class_names, *new_names)
    if len(label_names) < 2:
        raise UserError(f"The source has only the class {label_names[0]!r}; a classifier needs at least two.")
    return np.asarray(labels, "int32"), tuple(label_names)


def to_regression_targets(labels: Any, label_names: tuple[str, ...] | None) -> np.ndarray:
    """The labels as a float32 `(n, output_count)` matrix."""
    try:
        values = np.asarray(labels, "float32") if label_names is None else np.asarray(label_names, "float32")[labels]
    except ValueError as error:
        raise UserError(f"Regression needs numbers for labels: {error}.") from None
    return values.reshape(len(values), -1)
