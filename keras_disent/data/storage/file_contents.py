"""Reading the bytes of files and of zip members, within the size limit."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from keras_disent.data.storage.decoding import MAX_FILE_BYTES
from keras_disent.data.storage.stores import EncodedStore
from keras_disent.errors import OutOfMemoryError, UserError

ZIP_ENCRYPTED_FLAG = 1


class FileContents:
    """The bytes of files on disk, read on demand."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._working_directory = Path.cwd()  # relative paths stay valid after a chdir

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: int) -> bytes:
        return read_file(self._working_directory / self._paths[row])


class ZipContents:
    """The bytes of a zip's members, decompressed on demand."""

    def __init__(self, archive: zipfile.ZipFile, members: Sequence[zipfile.ZipInfo]) -> None:
        self._archive, self._members = archive, members

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, row: int) -> bytes:
        member = self._members[row]
        name = f"{self._archive.filename}/{member.filename}"
        check_file_size(member.file_size, name)
        if member.flag_bits & ZIP_ENCRYPTED_FLAG:
            raise UserError(f"{name}: it needs a password. Extract the zip first.")
        try:
            with self._archive.open(member) as file:
                return file.read(member.file_size + 1)
        except MemoryError as error:
            raise OutOfMemoryError(name) from error
        except Exception as error:  # each compression method has its own exception types
            raise UserError(f"{name}: cannot extract it ({error}).") from error


def make_file_store(paths: Sequence[str], name: str) -> EncodedStore:
    return EncodedStore(FileContents(paths), name, paths)


def read_file(path: Path) -> bytes:
    try:
        if not path.is_file():  # reading a pipe or a device might never end
            raise UserError(f"{path}: no such file.")
        check_file_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except MemoryError as error:
        raise OutOfMemoryError(str(path)) from error
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error


def check_file_size(byte_count: int, name: str) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise UserError(f"{name}: the file exceeds the limit of {MAX_FILE_BYTES:,} bytes.")
