"""`tf.data` datasets, Keras `PyDataset`s, PyTorch `DataLoader`s and other iterables, read once."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list
from keras_disent.data.progress import show_progress
from keras_disent.data.readers.columnar import LABEL_COLUMNS
from keras_disent.data.readers.dataset_classes import find_class_names, to_class_names
from keras_disent.data.storage.decoding import to_array
from keras_disent.data.storage.spool import ArraySpool
from keras_disent.data.storage.stores import ListStore
from keras_disent.errors import UserError

TF_INFINITE_CARDINALITY = -1


def read_stream(stream: Any, labelled: bool | None) -> ImageSet:
    """One pass over elements that are images, `(images, labels)` or `{"image": ..., "label": ...}`, batched or not."""
    name = f"The {type(stream).__name__.lstrip('_')}"
    labels: list[Any] = []

    def iterate_images() -> Iterator[np.ndarray]:
        is_batched = True if _is_py_dataset(stream) or getattr(stream, "batch_sampler", None) is not None else None
        for element in show_progress(_iterate_elements(stream, name), "Reading images", unit="element"):
            pixels, label = _split_element(element, name)
            if is_batched is None:
                is_batched = _is_batch(pixels, label, name)
            yield from pixels if is_batched else [pixels]
            if label is not None:
                labels.extend(np.atleast_1d(label).tolist() if is_batched else [label.tolist()])

    images = ImageSet.of(ListStore(ArraySpool(iterate_images()), name))
    if labelled is False:
        return images
    try:
        if not labels:
            raise UserError("its elements have no labels. They should be (images, labels).")
        class_names = find_class_names(stream)
    except UserError as error:
        return images.after_label_fault(error, labelled)
    return images.labelled_by(
        lambda: to_class_names(labels, class_names) if class_names else labels, labelled, class_names
    )


def to_numpy(values: Any) -> np.ndarray:
    """Convert any backend's tensor, or a Pillow image, to an array."""
    if isinstance(values, Image.Image):
        return to_array(values)
    if hasattr(values, "detach"):  # PyTorch, perhaps on a GPU
        values = values.detach().cpu()
    try:
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        raise UserError(f"Cannot make an array of this {type(values).__name__}: {error}") from error


def _is_py_dataset(stream: Any) -> bool:
    return hasattr(type(stream), "num_batches")


def _iterate_elements(stream: Any, name: str) -> Iterable[Any]:
    if _is_py_dataset(stream):
        if stream.num_batches is not None:
            return (stream[index] for index in range(stream.num_batches))
    elif not (hasattr(stream, "cardinality") and stream.cardinality() == TF_INFINITE_CARDINALITY):
        return iter(stream)
    raise UserError(f"{name} never ends. Pass one epoch of it (no `repeat()`): training repeats it as needed.")


def _split_element(element: Any, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    if isinstance(element, Mapping):
        keys = [key for key in ("image", "images", "img", "pixel_values") if key in element]
        if not keys:
            raise UserError(f"{name}: its elements have no `image`, only {format_list(list(element))}.")
        element = element[keys[0]], next((element[key] for key in LABEL_COLUMNS if key in element), None)
    pixels, label, *_ = (*element, None) if isinstance(element, tuple | list) else (element, None)
    return to_numpy(pixels), None if label is None else to_numpy(label)


def _is_batch(pixels: np.ndarray, label: np.ndarray | None, name: str) -> bool:
    """Only three axes are ambiguous: one colour image, or a batch of grey ones."""
    if pixels.ndim != 3 or pixels.shape[2] in (1, 3, 4):
        return pixels.ndim > 3
    if label is not None and (label.ndim == 0 or len(label) != len(pixels)):
        return False
    if len(pixels) == 3 and (label is None or label.ndim == 1):
        raise UserError(
            f"{name}: an element of shape {pixels.shape} may be three grey images or one with its channels first. "
            "Give batches of shape (n, height, width, channels)."
        )
    return True
