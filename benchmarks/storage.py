"""Result files: their location, and JSON Lines files that several processes can fill and resume."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_disent.files import read_json, write_atomically, write_json

REPOSITORY_ROOT = Path(__file__).parents[1]
RESULTS_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "results"
Row = dict[str, Any]


def write_result(name: str, hardware: str, **values: Any) -> None:
    """Write `results/NAME.json`, for a benchmark that is measured in one piece."""
    write_json(RESULTS_DIRECTORY / f"{name}.json", {"hardware": hardware, **values})
    print(name, values)


def read_result(name: str) -> Row:
    return read_json(RESULTS_DIRECTORY / f"{name}.json")


class ResultFile:
    """A JSON Lines file with one row per run.

    Args:
        path: The file, absolute or relative to `RESULTS_DIRECTORY`.
        key_field, more_key_fields: The fields that identify a row. A written row replaces the one with its key.
    """

    def __init__(self, path: str | Path, key_field: str, *more_key_fields: str) -> None:
        self.path = RESULTS_DIRECTORY / path
        self.key_fields = key_field, *more_key_fields

    def read_rows(self) -> list[Row]:
        """Return every row, or an empty list if the file does not exist."""
        if not self.path.exists():
            return []
        with self.path.open(encoding="utf-8") as file:
            return [json.loads(line) for line in file]

    def find_row(self, **fields: Any) -> Row | None:
        """Return the first row that has all of `fields`, or None."""
        return next((row for row in self.read_rows() if fields.items() <= row.items()), None)

    def write_row(self, row: Row) -> None:
        """Add or replace `row`, atomically and under a lock shared with other processes."""
        with self.create_lock("file"):
            rows = {self._get_key(each): each for each in (*self.read_rows(), row)}
            self._write_rows(rows.values())

    @contextlib.contextmanager
    def claim_run(self, *key: Any) -> Iterator[bool]:
        """Lock the run named by `key` for the block. Yields False, without waiting, if another process holds it."""
        lock = self.create_lock(repr(key))
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(blocking=False)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def _get_key(self, row: Row) -> tuple[Any, ...]:
        return tuple(row[field] for field in self.key_fields)

    def _write_rows(self, rows: Iterable[Row]) -> None:
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")

    def create_lock(self, name: str) -> filelock.BaseFileLock:
        digest = hashlib.sha256(f"{self.path.resolve()} {name}".encode()).hexdigest()[:16]
        return filelock.FileLock(Path(tempfile.gettempdir(), f"keras-disent-benchmark-{digest}.lock"))
