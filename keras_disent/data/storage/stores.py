"""The storage behind an ImageSet: arrays, encoded files, and views of other stores."""

import abc
import copy
import hashlib
import logging
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from keras_disent.data.storage import decoding
from keras_disent.data.storage.intensity import Extent, IntensityRange, fit_intensity_range, is_blank
from keras_disent.data.storage.pixels import infer_float_scale, resize, to_channels_last, to_rgb, to_uint8
from keras_disent.errors import UserError
from keras_disent.runtime.threads import count_cores, map_prefetched

# Part of every cache key. Increment it when the same input starts to give other pixels, to invalidate the caches.
PIXELS_VERSION = 4
DIGEST_PREFIX = b"1"  # saved runs hold fingerprints that were computed with it
VALUES_PER_CHUNK = 2**22
MIN_PARALLEL_SIZE = 64
"""Decoding for a smaller output is mostly Python code, which threads would only slow down."""
MAX_DECODING_THREADS = 8

EncodedFile = tuple[bytes, str, int | None, IntensityRange | None]
"""The arguments of `decode_image`."""
Item_co = TypeVar("Item_co", covariant=True)
log = logging.getLogger(__name__)


class Indexable(Protocol[Item_co]):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Item_co: ...


class Store(abc.ABC):
    """Random access to images by row number."""

    name: str
    columns: tuple[str, ...] = ()
    is_encoded = False
    """Whether every access decodes the image."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def get_image(self, row: int) -> np.ndarray:
        """uint8, `(height, width, 1 or 3)`."""

    def get_batch(self, rows: np.ndarray, size: int) -> np.ndarray:
        """uint8, `(len(rows), size, size, 3)`."""
        batch = np.empty((len(rows), size, size, 3), np.uint8)
        for index, row in enumerate(rows.tolist()):
            batch[index] = to_rgb(resize(self.get_image(row)[None], size)[0])
        return batch

    def get_features(self, rows: np.ndarray, columns: Sequence[str]) -> np.ndarray:
        raise UserError(f"{self.name} holds images, not a matrix of features.")

    def get_content(self, row: int) -> bytes:
        """Bytes that identify the image."""
        image = self.get_image(row)
        return repr(image.shape).encode() + image.tobytes()

    def compute_digest(self, row: int) -> str:
        return hashlib.sha256(DIGEST_PREFIX + self.get_content(row)).hexdigest()

    def get_path(self, row: int) -> str:
        return f"{self.name}#{row}"

    def check_image(self, row: int) -> None:  # noqa: B027
        """Raise a UserError if the image cannot be decoded. Arrays are validated when they are stored."""

    @property
    def intensity_range(self) -> IntensityRange | None:
        """The range that scales its high-bit-depth images, if they share one."""
        return None

    def with_default_intensity_range(self, intensity_range: IntensityRange | None) -> "Store":
        """As the method of ImageSet."""
        return self

    def get_scaling_key(self, row: int) -> str:
        """What determines the image's pixels besides its content: empty for an 8-bit image."""
        return ""


class ArrayStore(Store):
    """Images of one size in one array, which may be memory-mapped and is never copied whole."""

    def __init__(self, array: np.ndarray, name: str) -> None:
        if array.ndim == 3 and array.shape[2] in (1, 3, 4):
            raise UserError(
                f"{name}: shape {array.shape} looks like a single image. Pass [image], or for grey images this "
                "narrow, add a channel axis."
            )
        self.name = name
        self.array = to_channels_last(array, name)
        self._chunk_size = max(1, VALUES_PER_CHUNK // int(np.prod(array.shape[1:])))
        chunks = (array[start : start + self._chunk_size] for start in range(0, len(array), self._chunk_size))
        self._float_scale = infer_float_scale(chunks, name)

    def __len__(self) -> int:
        return len(self.array)

    def get_image(self, row: int) -> np.ndarray:
        return to_uint8(self.array[row : row + 1], self._float_scale)[0]

    def get_batch(self, rows: np.ndarray, size: int) -> np.ndarray:
        batch = np.empty((len(rows), size, size, 3), np.uint8)
        for start in range(0, len(rows), self._chunk_size):
            chunk = slice(start, start + self._chunk_size)
            batch[chunk] = to_rgb(resize(to_uint8(self.array[rows[chunk]], self._float_scale), size))
        return batch


class ListStore(Store):
    """One array for each image, of any size."""

    def __init__(self, arrays: Indexable[np.ndarray], name: str) -> None:
        self.name = name
        self._arrays = arrays
        self._float_scale = infer_float_scale(map(self._get_as_batch, range(len(arrays))), name)

    def __len__(self) -> int:
        return len(self._arrays)

    def get_image(self, row: int) -> np.ndarray:
        return to_uint8(self._get_as_batch(row), self._float_scale)[0]

    def _get_as_batch(self, row: int) -> np.ndarray:
        return to_channels_last(self._arrays[row][None], self.get_path(row))


class EncodedStore(Store):
    """The bytes of image files, decoded on demand. `paths` holds their original names, if any."""

    is_encoded = True

    def __init__(self, contents: Indexable[bytes], name: str, paths: Sequence[str | None] = ()) -> None:
        self.name = name
        self._contents = contents
        self._paths = paths
        self._is_range_fixed = False
        # Shared with the copies that `with_default_intensity_range` makes.
        self._extents: dict[int, Extent | None] = {}
        self._checked_ranges: set[IntensityRange | None] = set()

    def __len__(self) -> int:
        return len(self._contents)

    def get_image(self, row: int) -> np.ndarray:
        return decoding.decode_image(*self._read_file(row, None))

    def get_batch(self, rows: np.ndarray, size: int) -> np.ndarray:
        def decode_file(file: EncodedFile) -> np.ndarray:
            return to_rgb(resize(decoding.decode_image(*file)[None], size)[0])

        files = (self._read_file(row, size) for row in rows.tolist())  # in this thread: an archive has one position
        is_parallel = size >= MIN_PARALLEL_SIZE and len(rows) > 2
        thread_count = min(count_cores(), MAX_DECODING_THREADS) if is_parallel else 1
        batch = np.empty((len(rows), size, size, 3), np.uint8)
        with warnings.catch_warnings(action="ignore"):  # the threads' own calls would not restore the filters in order
            images = map_prefetched(decode_file, files, thread_count) if thread_count > 1 else map(decode_file, files)
            for index, image in enumerate(images):
                batch[index] = image
        return batch

    def get_content(self, row: int) -> bytes:
        return self._contents[row]

    def get_path(self, row: int) -> str:
        return (self._paths[row] if self._paths else None) or super().get_path(row)

    def check_image(self, row: int) -> None:
        self._extents[row] = decoding.check_image(self.get_content(row), self.get_path(row))

    @cached_property
    def intensity_range(self) -> IntensityRange | None:
        extents = [extent for extent in map(self._get_extent, range(len(self))) if extent]
        return fit_intensity_range(extents) if extents else None

    def with_default_intensity_range(self, intensity_range: IntensityRange | None) -> Store:
        if self._is_range_fixed:
            return self
        if intensity_range not in self._checked_ranges:
            self._checked_ranges.add(intensity_range)
            self._warn_about_scaling(intensity_range)
        store = copy.copy(self)
        store.intensity_range, store._is_range_fixed = intensity_range, True
        return store

    def get_scaling_key(self, row: int) -> str:
        return f" scaled {self.intensity_range}" if self._get_extent(row) else ""

    def _read_file(self, row: int, size: int | None) -> EncodedFile:
        data = self.get_content(row)
        intensity_range = self.intensity_range if decoding.can_have_high_bit_depth(data) else None
        return data, self.get_path(row), size, intensity_range

    def _get_extent(self, row: int) -> Extent | None:
        """None for an 8-bit image, and for a corrupt one, which raises when it is decoded."""
        if row not in self._extents:
            try:
                if decoding.can_have_high_bit_depth(self.get_content(row)):
                    self.check_image(row)
            except UserError as error:
                if isinstance(error, MemoryError):
                    raise
        return self._extents.setdefault(row, None)

    def _warn_about_scaling(self, intensity_range: IntensityRange | None) -> None:
        extents = {row: extent for row, extent in self._extents.items() if extent}
        if intensity_range is None:
            if len(extents) > 1:
                log.warning(
                    "%s has images of more than 8 bits, but the model was trained on none, so each is scaled by its "
                    "own samples. If their relative brightness matters, train with these images as the target.",
                    self.name,
                )
        elif blank_rows := [row for row, extent in extents.items() if is_blank(extent, intensity_range)]:
            log.warning(
                "%s: %d of the images, such as %s, are nearly blank when %.6g is black and %.6g is white. "
                "Give each camera or sample format a set of its own.",
                *(self.name, len(blank_rows), self.get_path(blank_rows[0]), *intensity_range),
            )


class JoinedStore(Store):
    """The concatenation of `parts`: selected rows of one or more stores."""

    def __init__(self, parts: Sequence[tuple[Store, np.ndarray]], name: str) -> None:
        self.name = name
        self._parts = parts
        self._stores = [store for store, _ in parts]
        self._store_indices = np.arange(len(parts)).repeat([len(rows) for _, rows in parts])
        self._rows = np.concatenate([rows for _, rows in parts])
        self.is_encoded = any(store.is_encoded for store in self._stores)

    def __len__(self) -> int:
        return len(self._rows)

    def get_image(self, row: int) -> np.ndarray:
        return self._get_store(row).get_image(int(self._rows[row]))

    def get_content(self, row: int) -> bytes:
        return self._get_store(row).get_content(int(self._rows[row]))

    def get_path(self, row: int) -> str:
        return self._get_store(row).get_path(int(self._rows[row]))

    def get_scaling_key(self, row: int) -> str:
        return self._get_store(row).get_scaling_key(int(self._rows[row]))

    def get_batch(self, rows: np.ndarray, size: int) -> np.ndarray:
        batch = np.empty((len(rows), size, size, 3), np.uint8)
        store_indices = self._store_indices[rows]
        for index in np.unique(store_indices):
            in_store = store_indices == index
            batch[in_store] = self._stores[index].get_batch(self._rows[rows[in_store]], size)
        return batch

    @property
    def intensity_range(self) -> IntensityRange | None:
        return next(filter(None, (store.intensity_range for store in self._stores)), None)

    def with_default_intensity_range(self, intensity_range: IntensityRange | None) -> Store:
        parts = [(store.with_default_intensity_range(intensity_range), rows) for store, rows in self._parts]
        return self if [store for store, _ in parts] == self._stores else JoinedStore(parts, self.name)

    def _get_store(self, row: int) -> Store:
        return self._stores[self._store_indices[row]]


class DecodedStore(JoinedStore):
    """Selected rows of another store, with their `pixels` already decoded at one size."""

    def __init__(self, store: Store, rows: np.ndarray, pixels: np.ndarray) -> None:
        super().__init__([(store, rows)], store.name)
        self.pixels = pixels
        self.is_encoded = False

    def get_batch(self, rows: np.ndarray, size: int) -> np.ndarray:
        return np.asarray(self.pixels[rows]) if size == self.pixels.shape[1] else super().get_batch(rows, size)

    def with_default_intensity_range(self, intensity_range: IntensityRange | None) -> Store:
        store = self._stores[0].with_default_intensity_range(intensity_range)
        if store is self._stores[0]:
            return self
        if self.intensity_range in (None, store.intensity_range):  # the decoded pixels are still valid
            return DecodedStore(store, self._rows, self.pixels)
        return JoinedStore([(store, self._rows)], self.name)
