"""Parsing delimited text, JSON lines, Parquet and DataFrames into a header and rows of strings."""

import codecs
import csv
import io
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_disent.data.labels import NUMBER, decode_text, normalize_class_name, normalize_identifier
from keras_disent.data.readers.columnar import get_declared_classes
from keras_disent.data.readers.file_listing import IMAGE_SUFFIXES, is_image_name
from keras_disent.errors import UserError

PATH_HEADERS = ("path", "filepath", "imagepath", "imgpath", "filename", "imagename", "file", "image", "img")
ID_HEADERS = ("imageid", "imgid", "id")
LABEL_HEADERS = ("label", "labels", "class", "classname", "classid", "category", "choice", "target")
DELIMITERS = ",;\t|"
LIST_LINE = re.compile(rf"""["']?(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?(?:\s+"?(.*?)"?)?""", re.I)
INVISIBLE_CHARACTERS = "\ufeff\u200b\x1a\0"
CODE_FENCE = "```"  # surrounds a table that was pasted from Markdown
MAX_TITLE_ROWS = 50

Row = tuple[str, list[str]]  # the location for messages, such as "line 3", and the cells


class NoTableError(UserError):
    """A file that lists no images."""


class RawTable(NamedTuple):
    header: list[str]
    rows: Iterable[Row]
    declared_classes: Sequence[str] = ()


class Layout(NamedTuple):
    """One interpretation of delimited text. The one with the highest `score` is used."""

    score: float
    delimiter: str
    first_data_row: int
    header: list[str]


def parse_file(data: bytes, file: str) -> RawTable:
    """Parse `data` in the format that the suffix of `file` indicates."""
    if file.lower().endswith(".parquet"):
        return _parse_parquet(data, file)
    text = _decode_table(data, file)
    return _parse_json_lines(text, file) if file.lower().endswith(".jsonl") else _parse_delimited(text, file)


def parse_columns(columns: Mapping[str, Sequence[Any]], name: str) -> RawTable:
    """Convert columns of Python values to the cells that the same table has in a CSV."""
    _require_path_column(list(columns), [_format_cell(values[0]) for values in columns.values() if values], name)
    rows = enumerate(zip(*columns.values(), strict=True))
    return RawTable(
        list(columns), ((f"row {index} (counting from 0)", list(map(_format_cell, row))) for index, row in rows)
    )


def parse_lines(data: bytes, file: str) -> list[str]:
    """The non-empty lines of a text file, normalised as labels are."""
    return [normalize_label(line) for line in map(_strip_cell, _decode_table(data, file).splitlines()) if line]


def normalize_label(label: str) -> str:
    """Spreadsheets also write non-breaking spaces."""
    return normalize_class_name(label).replace("\xa0", " ")


def find_column(header: Sequence[str], candidates: Iterable[str]) -> int | None:
    """The index of the first of `candidates` in `header`, ignoring case and punctuation."""
    identifiers = list(map(normalize_identifier, header))
    return next((identifiers.index(candidate) for candidate in candidates if candidate in identifiers), None)


def _decode_table(data: bytes, file: str) -> str:
    """Spreadsheets save UTF-8, UTF-16 or Windows-1252. A statistical detector misreads short files, even in UTF-8."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or data[1:2] == b"\0"
    try:
        return data.decode("utf-16") if is_utf16 else decode_text(data)
    except UnicodeDecodeError:
        raise UserError(f"{file}: not text, or its encoding is not UTF-8. Save it as CSV in UTF-8.") from None


def _format_cell(value: Any) -> str:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str | os.PathLike):
        return _strip_cell(str(value))
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=str)
    if value is None or str(value == value) != "True":  # NaN, or pandas's NA
        return ""
    # pandas converts an integer column that has missing values to floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _require_path_column(header: Sequence[str], first_row: Iterable[str], file: str) -> None:
    if find_column(header, PATH_HEADERS + ID_HEADERS) is None and not any(map(is_image_name, first_row)):
        raise NoTableError(f"{file}: found no `file_name` or `path` column, and no `image` column of encoded images.")


def _parse_parquet(data: bytes, file: str) -> RawTable:
    import pyarrow as pa  # every directory is read through this module, and few have a Parquet file
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{file}: not a complete Parquet file ({error})") from error
    columns, classes = table.to_pydict(), []
    if (label_index := find_column(table.column_names, LABEL_HEADERS)) is not None:
        label_column = table.column_names[label_index]
        if classes := get_declared_classes(table.schema, label_column):
            columns[label_column] = list(map(dict(enumerate(classes)).get, columns[label_column]))
    return parse_columns(columns, file)._replace(declared_classes=classes)


def _parse_json_lines(text: str, file: str) -> RawTable:
    records = {}
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        if (line := _strip_cell(line)) and not line.startswith(CODE_FENCE):
            try:
                records[f"line {line_number}"] = dict(json.loads(line).items())
            except (ValueError, AttributeError):
                raise UserError(f"{file}, line {line_number}: each line must be one JSON object.") from None
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    rows = [(location, [_format_cell(record.get(name)) for name in header]) for location, record in records.items()]
    _require_path_column(header, rows[0][1] if rows else (), file)
    return RawTable(header, rows)


def _parse_delimited(text: str, file: str) -> RawTable:
    layouts = [layout for delimiter in DELIMITERS for layout in _find_layouts(text, delimiter, file)]
    layouts = layouts or list(_find_layouts(text, " ", file))
    if not layouts:
        raise NoTableError(f"{file}: found no `path` column. The header should be `path,label`.")
    best = max(layouts, key=lambda layout: layout.score)
    return RawTable(best.header, itertools.islice(_iterate_rows(text, best.delimiter, file), best.first_data_row, None))


def _find_layouts(text: str, delimiter: str, file: str) -> Iterator[Layout]:
    """A layout for each of the first rows that may be the header, or the first row of data if there is no header."""
    rows = [cells for _, cells in itertools.islice(_iterate_rows(text, delimiter, file), MAX_TITLE_ROWS)]
    is_list = delimiter == " "
    for index, cells in enumerate(rows):
        if is_image_name(cells[0]):  # without a header, the columns are the path and then the label
            follows_header = index > 0 and re.search(r"\w", "".join(rows[index - 1][1:]))
            if is_list or (len(cells) <= 2 and not follows_header):
                yield Layout(len(cells[:2]), delimiter, index, ["path", "label"][: len(cells)])
            return
        has_label = find_column(cells, LABEL_HEADERS) is not None
        if find_column(cells, PATH_HEADERS) is not None and (has_label or not is_list):
            yield Layout(3 + has_label, delimiter, index + 1, cells)
        elif find_column(cells, ID_HEADERS) is not None:
            yield Layout(2.5 + has_label, delimiter, index + 1, cells)


def _iterate_rows(text: str, delimiter: str, file: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    numbered_rows: Iterable[tuple[int, list[str]]] = ((reader.line_num, row) for row in reader)
    if delimiter == " ":
        numbered_rows = enumerate(map(_split_list_line, io.StringIO(text, newline=None)), 1)
    try:
        for line_number, row in numbered_rows:
            cells = list(map(_strip_cell, row))
            if any(cells) and not cells[0].startswith(CODE_FENCE):
                yield f"line {line_number}", cells
    except csv.Error as error:
        raise UserError(f"{file}, line {reader.line_num}: {error}. Is a quote left open?") from error


def _split_list_line(line: str) -> list[str]:
    """Split `path label`. Both may contain spaces, since the path ends with its suffix; a numeric label may not."""
    if not (match := LIST_LINE.fullmatch(_strip_cell(line))):
        return line.split()
    path, label = match.groups("")
    return [path, *label.split()] if label and NUMBER.fullmatch(label.split()[0]) else [path, label]


def _strip_cell(text: str) -> str:
    return text.strip().strip(INVISIBLE_CHARACTERS).strip()
