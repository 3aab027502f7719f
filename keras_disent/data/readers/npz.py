"""`.npz` files with `images` or `features` and, optionally, `labels`. Nothing is unpickled."""

import contextlib
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list, validate_labels
from keras_disent.data.storage.cache import handle_cache_errors, open_scratch_file
from keras_disent.data.storage.matrices import MatrixStore
from keras_disent.data.storage.spool import MAX_SPOOL_BYTES
from keras_disent.data.storage.stores import ArrayStore
from keras_disent.errors import UserError


def read_npz(file: Path, labelled: bool | None, known: Sequence[str] = ()) -> ImageSet:
    try:
        key, values = _map_array(file, "images", "features")
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    images = ImageSet.of((ArrayStore if key == "images" else MatrixStore)(values, str(file)))
    return images.labelled_by(lambda: validate_labels(_map_array(file, "labels")[1], known), labelled)


def _map_array(file: Path, *candidates: str) -> tuple[str, np.ndarray]:
    """The first of the `candidates` arrays in `file`, memory-mapped from a scratch file instead of loaded."""
    with _open_archive(file) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        if not (key := next((key for key in candidates if f"{key}.npy" in archive.namelist()), None)):
            raise UserError(f"has no `{'` or `'.join(candidates)}` array. Its arrays: {format_list(keys)}.")
        if archive.getinfo(f"{key}.npy").file_size > MAX_SPOOL_BYTES:
            raise UserError(f"`{key}` exceeds the limit of {MAX_SPOOL_BYTES:,} bytes.")
        with archive.open(f"{key}.npy") as member:
            read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
            shape, fortran_order, dtype = read_header(member)
            if dtype.hasobject:
                raise UserError(f"`{key}` holds pickled objects, which are never loaded. Save numbers or strings.")
            if 0 in shape:
                return key, np.empty(shape, dtype)
            with handle_cache_errors(), open_scratch_file() as scratch:
                shutil.copyfileobj(member, scratch)
                scratch.flush()
                return key, np.memmap(scratch, dtype, "r", shape=shape, order="F" if fortran_order else "C")


@contextlib.contextmanager
def _open_archive(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError) as error:
        raise UserError(f"not a complete .npz file ({error}).") from error
