"""Finding the paths and labels in a table, as spreadsheets, benchmarks and labelling tools write them."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from keras_disent.data.labels import check_classes, format_list, get_class_key, normalize_identifier
from keras_disent.data.readers.file_listing import is_image_name
from keras_disent.data.readers.table_formats import (
    ID_HEADERS,
    LABEL_HEADERS,
    PATH_HEADERS,
    RawTable,
    Row,
    find_column,
    normalize_label,
    parse_columns,
    parse_file,
)
from keras_disent.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
MULTIPLE_LABELS = re.compile(r'\[["\d].*\]|\{".*\}', re.S)  # a JSON array or object
BOOLEANS = {"1": True, "true": True, "0": False, "false": False}


class Table(NamedTuple):
    """A table's paths and labels. `label_error` is raised only if the labels are requested."""

    paths: list[str]
    labels: list[str]
    has_labels: bool
    label_error: str | None
    declared_classes: Sequence[str]
    """The classes of one-hot columns or of a `ClassLabel`, including those that no row has."""
    extra_columns: Mapping[str, list[str]]

    def validate_labels(self, known: Sequence[str], display_name: str = "") -> list[str]:
        if self.label_error:
            raise UserError(f"{display_name} {self.label_error}".lstrip())
        check_classes(self.labels, [*known, *self.declared_classes])
        return self.labels


class OneHotColumn(NamedTuple):
    column: int
    class_name: str
    true_values: set[str]


def parse_table(data: bytes, file: str, allow_unlabelled: bool = False, extra_columns: Sequence[str] = ()) -> Table:
    """Parse a table file.

    Args:
        data: The file's bytes.
        file: Its name, whose suffix selects the format.
        allow_unlabelled: Whether a row may have no label, which is then "".
        extra_columns: Other columns to return, if the table has them.
    """
    return _extract_table(parse_file(data, file), file, allow_unlabelled, extra_columns)


def parse_dataframe(frame: Any, name: str) -> Table:
    """Parse a pandas or Polars DataFrame as the same CSV would be parsed."""
    return _extract_table(parse_columns(_get_columns(frame, name), name), name)


def has_path_column(frame: Any) -> bool:
    """Whether a DataFrame lists image files, as opposed to holding features."""
    return any(
        isinstance(value, str | os.PathLike)
        and (is_image_name(str(value)) or normalize_identifier(column) in (*PATH_HEADERS, "imageid", "imgid"))
        for column, values in _get_columns(frame[:1], "The table").items()
        for value in values
    )


def _get_columns(frame: Any, name: str) -> dict[str, list[Any]]:
    if len(set(map(str, frame.columns))) < len(frame.columns):
        raise UserError(f"{name} has two columns with the same name.")
    return {str(column): frame[column].to_list() for column in frame.columns}


def _extract_table(
    raw: RawTable, file: str, allow_unlabelled: bool = False, extra_columns: Sequence[str] = ()
) -> Table:
    rows = _pad_rows(raw, file)
    first_rows = list(itertools.islice(rows, 1))
    path_column = _find_path_column(raw.header, first_rows[0][1] if first_rows else [])
    label_column = find_column(raw.header, LABEL_HEADERS)
    extra_indices = {name: index for name in extra_columns if (index := find_column(raw.header, [name])) is not None}
    extras: dict[str, list[str]] = {name: [] for name in extra_indices}
    locations, paths, row_labels, unlabelled_rows = [], [], [], []
    for location, cells in itertools.chain(first_rows, rows):
        path, label = cells[path_column], "" if label_column is None else cells[label_column]
        if "\n" in path + label:
            raise UserError(f"{file}, {location}: a path or label spans several lines. Is a quote left open?")
        if not path:
            raise UserError(f"{file}, {location}: the path is missing.")
        locations.append(location)
        paths.append(path.replace("\\", "/"))
        row_labels.append([normalize_label(label)] if label else [])
        for name, index in extra_indices.items():
            extras[name].append(cells[index])
        if label_column is None:
            unlabelled_rows.append(cells)
    classes, missing_description = raw.declared_classes, "no label"
    if label_column is None:
        if not (one_hot := _find_one_hot_columns(unlabelled_rows, raw.header, path_column)):
            return Table(
                paths, [], False, "has no `label` column, and no column of 0 and 1 for each class.", (), extras
            )
        row_labels = [
            [name for column, name, true_values in one_hot if cells[column] in true_values] for cells in unlabelled_rows
        ]
        classes = list(dict.fromkeys(column.class_name for column in one_hot))
        missing_description += f" in the columns that hold only 0 and 1, which are {format_list(classes)}"
    error = _find_label_error(locations, row_labels, None if allow_unlabelled else missing_description)
    return Table(paths, ["".join(labels) for labels in row_labels], True, error, classes, extras)


def _find_label_error(locations: list[str], row_labels: list[list[str]], missing_description: str | None) -> str | None:
    """Describe the first row that has several labels or, given a `missing_description`, none."""
    for location, labels in zip(locations, row_labels, strict=True):
        if len(labels) > 1 or (labels and MULTIPLE_LABELS.fullmatch(labels[0])):
            return f"{location} has several labels, but an image has one class."
        if not labels and missing_description:
            return f"{location} has {missing_description}."
    return None


def _pad_rows(raw: RawTable, file: str) -> Iterator[Row]:
    """Pad rows to the header's length, and skip the repeated headers of concatenated files."""
    header = list(map(normalize_identifier, raw.header))
    for location, cells in raw.rows:
        if any(cells[len(header) :]):
            raise UserError(f"{file}, {location}: more cells than columns. Quote a value that holds the delimiter.")
        if list(map(normalize_identifier, cells)) != header:
            yield location, cells + [""] * (len(header) - len(cells))


def _find_path_column(header: list[str], first_row: list[str]) -> int:
    """An `id` column names the image only if no other column does."""
    file_name_column = next((index for index, cell in enumerate(first_row) if is_image_name(cell)), None)
    candidates = find_column(header, PATH_HEADERS), file_name_column, find_column(header, ID_HEADERS)
    return next(column for column in candidates if column is not None)


def _find_one_hot_columns(rows: list[list[str]], header: list[str], path_column: int) -> list[OneHotColumn]:
    """The columns that hold only booleans, if there are several."""
    columns = []
    for index, name in enumerate(header):
        values = {cells[index] for cells in rows} - {""}
        may_be_class = name and index != path_column and normalize_identifier(name) not in ID_HEADERS
        if may_be_class and values and all(get_class_key(value) in BOOLEANS for value in values):
            true_values = {value for value in values if BOOLEANS[get_class_key(value)]}
            columns.append(OneHotColumn(index, normalize_label(name), true_values))
    return columns if len(columns) > 1 else []
