"""The CSV file in which a labelling session stores every answer."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, Self

import filelock

from keras_disent.data.predictions import strip_formula_escape, write_table
from keras_disent.errors import UserError

DEFAULT_NAME = "labels.csv"
"""In the run directory."""


class LabelRecord(NamedTuple):
    """One row of the file. An empty `label` is a skipped image, and `sampling` is `random` or `active`."""

    path: str
    label: str
    sampling: str


class LabelFile:
    """A context manager that holds an exclusive lock on the file at `path`, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise UserError(f"{path} must end in .csv.")
        self.path = path
        self._lock = filelock.FileLock(f"{path}.lock", blocking=False, thread_local=False)
        self._content = b""

    def __enter__(self) -> Self:
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another keras-disent label process is writing {self.path}. Use its page.") from None
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._lock.release()

    def read_records(self) -> list[LabelRecord]:
        """The rows in the order of their answers. A file with any other layout is refused, so it is never replaced."""
        self._content = self._read_content()
        header = ",".join(LabelRecord._fields)
        foreign_file_error = UserError(f"{self.path} is not a UTF-8 table of {header}. Choose another --out.")
        try:
            rows = list(filter(None, csv.reader(io.StringIO(self._content.decode("utf-8-sig"), newline=""))))
        except (UnicodeDecodeError, csv.Error):
            raise foreign_file_error from None
        if rows and (tuple(rows[0]) != LabelRecord._fields or any(len(row) != len(rows[0]) for row in rows)):
            raise foreign_file_error
        return [LabelRecord(*map(strip_formula_escape, row)) for row in rows[1:]]

    def write_records(self, records: Iterable[LabelRecord]) -> None:
        """Replace the file atomically, unless another program changed it since it was last read or written."""
        if self._read_content() != self._content:
            raise UserError(f"Another program changed {self.path}. Restart keras-disent label to read it again.")
        write_table(self.path, LabelRecord._fields, records)
        self._content = self._read_content()

    def _read_content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""
