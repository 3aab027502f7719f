"""Writing CSV files, and the predictions file in particular."""

import contextlib
import csv
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_disent.data.labels import NUMBER
from keras_disent.data.storage.cache import get_cache_directory
from keras_disent.errors import UserError
from keras_disent.files import hash_file, write_atomically
from keras_disent.outputs import OutputFormat, check_output_path

COLUMNS = "path", "label", "confidence"
FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
PREDICTIONS_CSV = OutputFormat(
    "an unedited predictions file", rb"\Apath,label,confidence(,novelty(,label_\d+,confidence_\d+)*)?\r\n"
)
CONFIDENCE_CELL = re.compile(r"[01]\.\d{6}|nan")


def write_predictions(
    out: str | Path, paths: Iterable[str], probabilities: np.ndarray | Iterable[np.ndarray], class_names: Sequence[str]
) -> None:
    """Write a CSV of `path,label,confidence` from any probabilities, atomically.

    Args:
        out: The output file; its directory is created. An existing file must be an unedited predictions file.
        paths: One name per image, such as `ImageSet.paths`.
        probabilities: An array of shape (n, classes), or an iterable of such batches, which is streamed.
        class_names: One name per column.
    """
    rows = (row for batch in probabilities for row in np.atleast_2d(batch))
    cells = ([path, *format_top_classes(row, class_names)] for path, row in zip(paths, rows, strict=True))
    write_prediction_table(Path(out), COLUMNS, cells)


def format_top_classes(probabilities: np.ndarray, class_names: Sequence[str], top_k: int = 1) -> list[str]:
    """The name and probability of each of the `top_k` most probable classes, as one flat list of cells."""
    indices = [int(probabilities.argmax())] if top_k == 1 else np.argsort(-probabilities, kind="stable")[:top_k]
    return [cell for index in indices for cell in (class_names[index], f"{probabilities[index]:.6f}")]


def write_prediction_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write a predictions file, unless `path` holds anything that a user entered.

    A corrected label looks like a predicted one, so the cache keeps the checksum of each file that is written. A file
    without a checksum, from another machine or an older release, is compared with the new predictions instead.
    """
    _check_predictions_path(path)
    with write_atomically(path) as temporary_path:
        _write_rows(temporary_path, header, rows)
        _check_predictions_path(path)  # again, since it may have been edited during a long prediction
        if path.exists() and _read_checksum(path) is None and _has_corrected_label(path, temporary_path):
            raise _make_edited_error(path)
        checksum = hash_file(temporary_path)
    _write_checksum(path, checksum)


def write_table(out: str | Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write a CSV atomically, with formulas escaped. The caller checks that `out` may be replaced."""
    with write_atomically(Path(out)) as temporary_path:
        _write_rows(temporary_path, header, rows)


def strip_formula_escape(cell: str) -> str:
    """The inverse of `escape_formula`."""
    return cell[1:] if escape_formula(cell[1:]) == cell else cell


def escape_formula(value: str) -> str:
    """Prefix an apostrophe to a value that a spreadsheet would evaluate as a formula."""
    is_formula = value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r"))
    return f"'{value}" if is_formula and not NUMBER.fullmatch(value) else value


def _write_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(map(escape_formula, row) for row in itertools.chain([header], rows))


def _read_rows(path: Path) -> Iterator[list[str]]:
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        try:
            yield from csv.reader(file)
        except csv.Error:
            raise _make_edited_error(path) from None


def _check_predictions_path(path: Path) -> None:
    check_output_path(path, PREDICTIONS_CSV)
    if not path.exists() or not path.stat().st_size:
        return
    checksum = _read_checksum(path)
    is_unedited = _has_generated_format(path) if checksum is None else checksum == hash_file(path)
    if not is_unedited:
        raise _make_edited_error(path)


def _has_generated_format(path: Path) -> bool:
    """Whether every row has the header's length, and a confidence as it is written here or else no label."""
    rows = _read_rows(path)
    column_count = len(next(rows))
    return all(len(row) == column_count and (CONFIDENCE_CELL.fullmatch(row[2]) or not any(row[1:3])) for row in rows)


def _has_corrected_label(old_path: Path, new_path: Path) -> bool:
    """Whether some row differs between the two files in its label and in nothing else."""
    row_pairs = zip(_read_rows(old_path), _read_rows(new_path), strict=False)
    return any(old[0] == new[0] and old[1] != new[1] and old[2:4] == new[2:4] for old, new in row_pairs)


def _make_edited_error(path: Path) -> UserError:
    return UserError(
        f"{path} was edited after it was written and may hold labels, so it was not replaced. "
        "Choose another --out, or delete the file."
    )


def _get_checksum_path(path: Path) -> Path:
    return get_cache_directory("output-checksums") / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def _read_checksum(path: Path) -> str | None:
    try:
        return _get_checksum_path(path).read_text() or None
    except (OSError, UserError):
        return None


def _write_checksum(path: Path, checksum: str) -> None:
    with contextlib.suppress(OSError, UserError):  # prediction works with a read-only cache
        _get_checksum_path(path).write_text(checksum)
