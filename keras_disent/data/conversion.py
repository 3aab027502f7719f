"""`as_image_set`: converting Python objects that hold images or features to an ImageSet."""

import io
from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list
from keras_disent.data.readers import columnar, tables
from keras_disent.data.readers.streams import read_stream, to_numpy
from keras_disent.data.reading import check_images, read, read_table_images
from keras_disent.data.storage import decoding
from keras_disent.data.storage.file_contents import make_file_store
from keras_disent.data.storage.matrices import MatrixStore
from keras_disent.data.storage.stores import ArrayStore, EncodedStore, ListStore, Store
from keras_disent.errors import UserError


def as_image_set(images: Any, labels: Any = None, *, labelled: bool | None = None) -> ImageSet:
    """Convert images in any supported form to an ImageSet.

    Args:
        images: An ImageSet; an array or tensor; a list of arrays, Pillow images or file paths; `(images, labels)`;
            DATA, as `read` takes it; a DataFrame of paths and labels; or a `tf.data.Dataset`, `keras.utils.PyDataset`,
            PyTorch dataset or `DataLoader`, or Hugging Face `Dataset`. Or a matrix of features: a 2-D array of any
            dtype but uint8, a list of rows, or a numeric DataFrame.
        labels: One label for each image, in any form that `encode_labels` takes. They replace those of `images`.
        labelled: As in `read`: True requires labels, False never reads them, and None reads them if they exist.
    """
    if isinstance(images, tuple) and len(images) == 2 and labels is None:
        images, labels = images
    converted = _convert_images(images, labelled if labels is None or labelled is False else None)
    if labelled is False:
        return converted.without_labels()
    if labels is not None:
        return converted.with_labels(to_numpy(labels) if hasattr(labels, "detach") else labels)
    if labelled:
        converted.required_labels("Pass (images, labels).")
    return converted


def _convert_images(images: Any, labelled: bool | None) -> ImageSet:
    if isinstance(images, ImageSet):
        return images
    if isinstance(images, str | Path):
        return read(images, labelled)
    if isinstance(images, Image.Image):
        images = [images]
    if columnar.is_hugging_face_dataset(images):
        return check_images(columnar.read_hugging_face_dataset(images, labelled), skip_damaged=False)
    if hasattr(images, "columns") and tables.has_path_column(images):
        name = "The DataFrame"
        return check_images(read_table_images(tables.parse_dataframe(images, name), Path(name), labelled), False)
    if hasattr(images, "columns") or _is_list_of_rows(images):
        return ImageSet.of(MatrixStore(images, "The table"))
    if hasattr(images, "__array__"):
        images = to_numpy(images)
        if images.ndim == 2 and images.dtype != np.uint8:  # a 2-D uint8 array may be one grey image
            return ImageSet.of(MatrixStore(images, "The matrix"))
        if images.dtype.kind not in "OU" or images.ndim != 1:
            return ImageSet.of(ArrayStore(images, "The array"))
        images = list(images)
    if isinstance(images, list | tuple) and not (images and isinstance(images[0], tuple | Mapping)):
        return ImageSet.of(_make_list_store(images, "The list"))
    if isinstance(images, Mapping):
        raise UserError(
            f"Cannot read images from a {type(images).__name__}. Pass one of its values: {format_list(list(images))}."
        )
    if isinstance(images, bytes) or not (isinstance(images, Iterable) or hasattr(images, "__getitem__")):
        raise UserError(f"Cannot read images from a {type(images).__name__}. Pass an array, a path or a dataset.")
    return read_stream(images, labelled)


def _is_list_of_rows(rows: Any) -> bool:
    first = rows[0] if isinstance(rows, list) and rows else None
    if isinstance(first, list | tuple):
        return all(isinstance(value, Number) for value in first)
    return getattr(first, "ndim", None) == 1


def _make_list_store(images: Sequence[Any], name: str) -> Store:
    if all(isinstance(image, str | Path) for image in images):
        return make_file_store([str(path) for path in images], name)
    if all(isinstance(image, Image.Image) for image in images) and any(map(decoding.has_high_bit_depth, images)):
        return EncodedStore([_encode_tiff(image) for image in images], name)  # scaled as the same files would be
    return ListStore([to_numpy(image) for image in images], name)


def _encode_tiff(image: Image.Image) -> bytes:
    import tifffile

    file = io.BytesIO()
    if decoding.has_high_bit_depth(image):
        samples, orientation, *_ = decoding.extract_samples(image)
        tags = [(274, "H", 1, int(orientation), True)] if orientation in decoding.TRANSPOSE_BY_ORIENTATION else []
        tifffile.imwrite(file, samples[..., 0], photometric="minisblack", extratags=tags)
    else:
        Image.fromarray(np.repeat(pixels := to_numpy(image), 3 // pixels.shape[2], axis=2)).save(file, "TIFF")
    return file.getvalue()
