"""Zip and tar archives, read as the directories that they would extract to."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keras_disent.data.image_set import ImageSet
from keras_disent.data.progress import show_progress
from keras_disent.data.readers.directories import read_tree
from keras_disent.data.readers.file_listing import is_ignored_name, is_image_name, is_metadata_name
from keras_disent.data.storage.file_contents import ZipContents, check_file_size
from keras_disent.data.storage.spool import Spool
from keras_disent.data.storage.stores import EncodedStore, Indexable
from keras_disent.errors import UserError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def read_zip(path: Path, labelled: bool | None, known: Sequence[str] = ()) -> ImageSet:
    """Members are decompressed on demand."""
    try:
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS writes UTF-8 without setting the flag
    except UnicodeDecodeError as error:
        raise _make_encoding_error(path, error) from None
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise UserError(f"{path}: not a complete zip file ({error}).") from error
    indices = {_normalize_member_name(member.filename): index for index, member in enumerate(archive.filelist)}
    return _read_members(path, ZipContents(archive, archive.filelist), indices, labelled, known)


def read_tar(path: Path, labelled: bool | None, known: Sequence[str] = ()) -> ImageSet:
    """A compressed tar has no random access, so its images are copied to a scratch file in one pass."""
    indices: dict[str, int] = {}
    link_targets: dict[str, str] = {}

    def iterate_contents(archive: tarfile.TarFile) -> Iterator[bytes]:
        members: Iterable[tarfile.TarInfo] = show_progress(archive, f"Reading {path}", unit="file")
        for index, member in enumerate(members):
            name = _normalize_member_name(member.name) + ("/" if member.isdir() else "")
            indices[name] = index
            if member.islnk() or member.issym():  # a hard link's target is relative to the archive's root
                parent = posixpath.dirname(name) if member.issym() else ""
                link_targets[name] = posixpath.normpath(posixpath.join(parent, member.linkname))
            if member.isfile() and (is_image_name(name) or is_metadata_name(name)):
                check_file_size(member.size, f"{path}/{name}")
                yield archive.extractfile(member).read()  # type: ignore[union-attr]
            else:
                yield b""
        _check_end_of_archive(archive)

    try:
        with tarfile.open(path, encoding="utf-8", errors="strict") as archive:
            contents = Spool(iterate_contents(archive))
    except UnicodeDecodeError as error:
        raise _make_encoding_error(path, error) from None
    except (tarfile.TarError, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path}: not a complete tar file ({' '.join(str(error).split())}).") from error
    for name, target in link_targets.items():
        indices[name] = indices.get(target, indices[name])
    return _read_members(path, contents, indices, labelled, known)


def _check_end_of_archive(archive: tarfile.TarFile) -> None:
    """tarfile stops silently at a truncated or corrupt header. Reading to the end also verifies gzip's checksum."""
    while padding := archive.fileobj.read(2**20):
        if padding.strip(b"\0"):
            raise tarfile.ReadError("a member's header is corrupt")
    if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
        raise tarfile.ReadError("the end-of-archive marker is missing")


class _SelectedContents:
    """The items of `contents` at `indices`."""

    def __init__(self, contents: Indexable[bytes], indices: Sequence[int]) -> None:
        self._contents, self._indices = contents, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, row: int) -> bytes:
        return self._contents[self._indices[row]]


def _read_members(
    path: Path, contents: Indexable[bytes], indices: dict[str, int], labelled: bool | None, known: Sequence[str]
) -> ImageSet:
    """`indices` maps each member's name to its item in `contents`."""
    files = sorted((file for file in indices if not is_ignored_name(file)), key=lambda file: file.split("/"))
    images = list(filter(is_image_name, files))
    image_contents = _SelectedContents(contents, [indices[file] for file in images])
    store = EncodedStore(image_contents, str(path), [f"{path}/{file}" for file in images])
    return read_tree(store, files, lambda file: contents[indices[file]], labelled, known)


def _normalize_member_name(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def _make_encoding_error(path: Path, error: UnicodeDecodeError) -> UserError:
    return UserError(
        f"{path}: the encoding of its file names is not UTF-8, as in {error.object!r}. Windows writes names in the "
        "system's code page. Extract the archive on that system and give the directory, or create it again in UTF-8."
    )
