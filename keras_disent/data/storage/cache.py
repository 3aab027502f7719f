"""The SQLite cache of pixels, features and compiled graphs: checksummed rows, keyed by the content of the input."""

import contextlib
import hashlib
import itertools
import math
import os
import sqlite3
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import platformdirs

from keras_disent.errors import UserError

MAX_BYTES, MAX_BYTES_IN_MEMORY = 20 * 10**9, 2**28
LOCK_TIMEOUT_SECONDS = 120
SETUP_SCRIPT = (
    "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS rows (key BLOB UNIQUE, value BLOB, checksum INTEGER)"
)
"""Writes are not synchronised: the checksums detect rows that a power failure corrupts."""
ENVIRONMENT_ERRORS = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR")


def get_cache_directory(kind: str) -> Path:
    """The directory for one `kind` of cached file, created if it is missing."""
    directory = Path(os.environ.get("KERAS_DISENT_CACHE") or platformdirs.user_cache_dir("keras-disent")).expanduser()
    with handle_cache_errors():
        (directory / kind).mkdir(parents=True, exist_ok=True)
    return directory / kind


@contextlib.contextmanager
def handle_cache_errors() -> Iterator[None]:
    """Turn a full or read-only disk into an error that says how to move the cache."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write to the cache: {error}. Set KERAS_DISENT_CACHE to a writable directory with free space."
        ) from error


@contextlib.contextmanager
def open_scratch_file() -> Iterator[IO[bytes]]:
    """An anonymous temporary file. It is on the cache's disk, because /tmp is often in memory."""
    with handle_cache_errors():
        file = tempfile.TemporaryFile(dir=get_cache_directory("scratch"))  # noqa: SIM115
    try:
        yield file
    finally:
        with contextlib.suppress(OSError):  # on a full disk, closing would fail again and hide the first error
            file.close()


def create_pixel_array(shape: tuple[int, ...]) -> np.ndarray:
    """An uninitialised uint8 array: in memory up to MAX_BYTES_IN_MEMORY, and otherwise mapped from a scratch file."""
    if math.prod(shape) <= MAX_BYTES_IN_MEMORY:
        return np.empty(shape, np.uint8)
    with handle_cache_errors(), open_scratch_file() as file:
        file.writelines(itertools.repeat(bytes(math.prod(shape[1:])), shape[0]))  # a full disk would crash a mapping
        file.flush()
        return np.memmap(file, np.uint8, "r+", shape=shape)


def fill_from_cache(
    out: np.ndarray, keys: Iterable[str] | None, compute: Callable[[list[int]], Iterable[np.ndarray]]
) -> np.ndarray:
    """Fill `out` with cached rows, compute and cache the missing ones, and return it.

    Args:
        out: The array to fill.
        keys: One cache key for each row of `out`. With None, every row is computed and the cache is not used.
        compute: Takes the indices of the missing rows, and yields their values in batches.
    """
    rows_by_digest: dict[bytes, list[int]] = {}
    for row, key in enumerate(keys or map(str, range(len(out)))):
        rows_by_digest.setdefault(
            hashlib.sha256(f"{key} {out.dtype.str} {out.shape[1:]}".encode()).digest(), []
        ).append(row)
    if keys:
        with _open_database() as database:
            database.executescript(SETUP_SCRIPT)
            for digest in list(rows_by_digest):
                if (value := _read_entry(database, digest)) is not None:
                    out[rows_by_digest.pop(digest)] = np.frombuffer(value, out.dtype).reshape(out.shape[1:])
    missing = iter(rows_by_digest)
    for batch in compute([rows[0] for rows in rows_by_digest.values()]):
        computed = dict(zip(itertools.islice(missing, len(batch)), batch.astype(out.dtype), strict=True))
        for digest, values in computed.items():
            out[rows_by_digest[digest]] = values
        if keys:  # after every batch, so that an interrupted run resumes where it stopped
            _write_entries({digest: values.tobytes() for digest, values in computed.items()})
    return out


def get_or_create_bytes(key: str, create: Callable[[], bytes]) -> bytes:
    """The cached value of `key`, or the result of `create`, which is then cached if the cache is writable."""
    digest, value = hashlib.sha256(key.encode()).digest(), None
    with contextlib.suppress(UserError), _open_database() as database:
        database.executescript(SETUP_SCRIPT)
        value = _read_entry(database, digest)
    if value is None:
        value = create()
        with contextlib.suppress(UserError):
            _write_entries({digest: value})
    return value


def get_cache_path() -> Path:
    return get_cache_directory("rows") / "rows.sqlite"


def _read_entry(database: sqlite3.Connection, key: bytes) -> bytes | None:
    """The value of `key`, or None if it is missing or fails its checksum."""
    for value, checksum in database.execute("SELECT value, checksum FROM rows WHERE key = ?", (key,)):
        if isinstance(value, bytes) and checksum == _compute_checksum(key, value):
            return value
    return None


def _compute_checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


def _write_entries(entries: dict[bytes, bytes]) -> None:
    """Insert `entries`. Above MAX_BYTES, the oldest tenth of the rows are evicted."""
    with _open_database() as database:
        database.executescript(SETUP_SCRIPT)
        rows = [(key, value, _compute_checksum(key, value)) for key, value in entries.items()]
        database.executemany("REPLACE INTO rows VALUES (?, ?, ?)", rows)
        pages, free_pages, size = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
        if (pages - free_pages) * size > MAX_BYTES:
            database.execute("DELETE FROM rows WHERE rowid <= (SELECT (9 * min(rowid) + max(rowid)) / 10 FROM rows)")


@contextlib.contextmanager
def _open_database() -> Iterator[sqlite3.Connection]:
    """One transaction. A file that SQLite cannot read is deleted; a full or locked one raises a UserError."""
    with handle_cache_errors():
        try:
            with contextlib.closing(sqlite3.connect(get_cache_path(), LOCK_TIMEOUT_SECONDS)) as database, database:
                yield database
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # the latter, when a message quotes corrupt bytes
            if getattr(error, "sqlite_errorname", "").startswith(ENVIRONMENT_ERRORS):
                raise OSError(f"{get_cache_path()}: {error}") from error
            get_cache_path().unlink(missing_ok=True)
