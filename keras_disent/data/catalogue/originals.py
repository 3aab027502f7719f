"""The formats in which the benchmarks' authors publish them. Each reader takes the files, a name and the split."""

import gzip
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_disent.data.catalogue.samples import sample_split_rows
from keras_disent.data.catalogue.toy_shapes import FACTORS
from keras_disent.data.image_set import ImageSet
from keras_disent.data.progress import show_progress
from keras_disent.data.storage.cache import create_pixel_array, fill_from_cache
from keras_disent.data.storage.file_contents import make_file_store
from keras_disent.data.storage.stores import ArrayStore
from keras_disent.errors import UserError


def read_mnist(files: Sequence[Path], name: str, split: str) -> ImageSet:
    images, labels = map(_read_idx, files)
    return ImageSet.of(ArrayStore(images, name)).with_labels(labels)


def _read_idx(file: Path) -> np.ndarray:
    data = file.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def read_svhn(files: Sequence[Path], name: str, split: str) -> ImageSet:
    from scipy.io import loadmat

    arrays = loadmat(files[0], appendmat=False)
    images = np.ascontiguousarray(np.moveaxis(arrays["X"], -1, 0))
    return ImageSet.of(ArrayStore(images, name)).with_labels(arrays["y"] % 10)  # the digit 0 is stored as 10


def read_synsigns(files: Sequence[Path], name: str, split: str) -> ImageSet:
    """`train_labelling.txt`: a path, a class and one more column."""
    paths, labels = [], []
    for number, line in enumerate(files[0].read_text("utf-8").splitlines(), 1):
        if cells := line.split():
            if len(cells) < 2 or not cells[1].isdecimal():
                raise UserError(f"{files[0]}, line {number}: expected a path and a class number.")
            paths.append(str(files[0].parent / cells[0]))
            labels.append(int(cells[1]))
    return ImageSet.of(make_file_store(paths, name)).with_labels(labels)


def read_shapes3d(files: Sequence[Path], name: str, split: str) -> ImageSet:
    """A random sample of `3dshapes.h5`, whose images lie on an ordered grid."""
    import h5py

    with files[0].open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    with h5py.File(files[0]) as archive:
        stored = archive["images"]
        rows = sample_split_rows(len(stored), split)
        sorted_rows = np.sort(rows)
        chunk_size = (
            stored.chunks[0] if stored.chunks else 1000
        )  # a compressed chunk is decompressed whole for any row in it

        def read_rows(missing: list[int]) -> Iterator[np.ndarray]:
            missing_rows = sorted_rows[missing]
            for start in show_progress(range(0, len(stored), chunk_size), f"Sampling {name}", unit="chunk"):
                if len(chunk_rows := missing_rows[(missing_rows >= start) & (missing_rows < start + chunk_size)]):
                    try:
                        yield stored[start : start + chunk_size][chunk_rows - start]
                    except OSError as error:  # otherwise it would be reported as a cache error
                        raise UserError(f"{files[0]} is corrupt ({error}).") from error

        keys = (f"shapes3d {checksum} {row}" for row in sorted_rows)
        pixels = fill_from_cache(create_pixel_array((len(rows), *stored.shape[1:])), keys, read_rows)
        # The file holds each factor's value, and a factor's label is that value's rank.
        ranks = [np.unique(values, return_inverse=True)[1][rows] for values in archive["labels"][:].T]
    factors = dict(zip(FACTORS, ranks, strict=True))
    images = ImageSet.of(ArrayStore(pixels, name)).take(np.searchsorted(sorted_rows, rows))
    return images.with_labels(factors.pop("shape")).with_factors(**factors)
