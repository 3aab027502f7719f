"""Atomic file writes: a crash or a full disk leaves the previous file intact."""

import contextlib
import errno
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

SCRATCH_PREFIX = ".partial-"
"""The name prefix of the temporary directory that holds a write in progress."""
LOCK_FILE = ".writer-lock"
NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` if the block succeeds."""
    with create_temporary_directory(path) as directory:
        temporary_path = directory / path.name
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)


@contextlib.contextmanager
def create_temporary_directory(destination: Path) -> Iterator[Path]:
    """Yield a locked directory beside `destination`, and delete it afterwards.

    An `OSError` that concerns the directory, or a full disk, is raised again with `destination` as its file name.
    """
    remove_stale_temporary_directories(destination.parent)
    directory = destination.parent / f"{SCRATCH_PREFIX}{secrets.token_hex(4)}"
    try:
        # Not `tempfile.mkdtemp`: on Windows, files keep its owner-only access list after they are moved out.
        directory.mkdir(parents=True)
        try:
            with filelock.FileLock(directory / LOCK_FILE):
                yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
    except OSError as error:
        if error.errno in NO_SPACE_ERRNOS or (error.errno and directory.name in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(destination)) from error
        raise


def remove_stale_temporary_directories(parent: Path) -> None:
    """Delete the temporary directories in `parent` whose process was killed, and so no longer holds their lock."""
    for directory in parent.glob(SCRATCH_PREFIX + "[0-9a-z_]" * 8):
        with contextlib.suppress(OSError):  # includes filelock.Timeout: the writer is running
            # A writer locks before it writes, so a directory without content may be about to be locked.
            if any(entry.name != LOCK_FILE for entry in directory.iterdir()):
                with filelock.FileLock(directory / LOCK_FILE, blocking=False):
                    pass
                shutil.rmtree(directory)


def write_json(path: Path, value: Any) -> None:
    with write_atomically(path) as temporary_path:
        # A surrogate in a non-UTF-8 path becomes a JSON escape sequence, which reads back as the same string.
        temporary_path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8", "backslashreplace")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def hash_file(path: Path) -> str:
    """The SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_source_files(directory: Path) -> str:
    """The SHA-256 of the Python files under `directory`, for the cache key of something that this code builds."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(directory.rglob("*.py")))).hexdigest()
