"""Random access to data that can only be read once, without holding it in memory."""

import array
import mmap
from collections.abc import Iterable

import numpy as np

from keras_disent.data.storage.cache import handle_cache_errors, open_scratch_file
from keras_disent.errors import UserError

MAX_SPOOL_BYTES = 200 * 10**9
MAX_SPOOL_ITEMS = 20_000_000


class Spool:
    """Byte strings, written once to a scratch file and read back by index."""

    def __init__(self, items: Iterable[bytes]) -> None:
        self._offsets = array.array("q", [0])
        with open_scratch_file() as file:
            for item in items:
                with handle_cache_errors():  # excludes `items`, whose OSErrors are not the cache's
                    self._offsets.append(self._offsets[-1] + file.write(item))
                    file.flush()
                if self._offsets[-1] > MAX_SPOOL_BYTES or len(self) > MAX_SPOOL_ITEMS:
                    raise UserError(
                        f"The data exceed the limit of {MAX_SPOOL_ITEMS:,} images or {MAX_SPOOL_BYTES:,} bytes. "
                        "Does the dataset repeat indefinitely?"
                    )
            self._buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self._offsets[-1] else b""

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        return self._buffer[self._offsets[index] : self._offsets[index + 1]]


class ArraySpool:
    """A spool of arrays, each of its own shape and dtype."""

    def __init__(self, arrays: Iterable[np.ndarray]) -> None:
        self._layouts: list[tuple[tuple[int, ...], np.dtype]] = []
        self._spool = Spool(self._serialize_array(np.asarray(values)) for values in arrays)

    def _serialize_array(self, values: np.ndarray) -> bytes:
        if values.dtype.kind not in "buif":
            raise UserError(f"A dataset's images must hold numbers, not {values.dtype}. Decode them first.")
        layout = values.shape, values.dtype
        self._layouts.append(
            self._layouts[-1] if self._layouts[-1:] == [layout] else layout
        )  # one shared tuple saves memory
        return values.tobytes()

    def __len__(self) -> int:
        return len(self._spool)

    def __getitem__(self, index: int) -> np.ndarray:
        shape, dtype = self._layouts[index]
        return np.frombuffer(self._spool[index], dtype).reshape(shape)
