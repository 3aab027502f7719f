"""Parquet files, Arrow files and Hugging Face datasets with the columns `image` (`bytes` and `path`) and `label`."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import encode_labels, format_list, is_all_numeric, normalize_class_name, validate_labels
from keras_disent.data.progress import show_progress
from keras_disent.data.storage.file_contents import read_file
from keras_disent.data.storage.spool import Spool
from keras_disent.data.storage.stores import EncodedStore
from keras_disent.errors import UserError

IMAGE_COLUMNS = ("image", "img")
LABEL_COLUMNS = ("label", "labels", "fine_label", "class")
ROWS_PER_BATCH = 64


class Shard(NamedTuple):
    """An open table. `iterate_batches(column)` yields Arrow tables or record batches that have that column."""

    path: Path
    schema: pa.Schema
    row_count: int
    iterate_batches: Callable[[str], Iterable[Any]]

    def iterate_cells(self, column: str) -> Iterator[Any]:
        for batch in self.iterate_batches(column):
            yield from batch.column(column).to_pylist()


def read_shards(
    files: Sequence[Path],
    name: str,
    labelled: bool | None,
    *,
    known: Sequence[str] = (),
    numbered: bool = False,
    in_domain: Callable[[str], bool] | None = None,
) -> ImageSet:
    """The rows of one or more Parquet or Arrow files.

    Args:
        files: The shards, in order.
        name: The set's display name.
        labelled: As in `read`.
        known: As in `read`.
        numbered: Name the classes by their indices, whatever names the files declare.
        in_domain: Selects rows by their `domain` column.
    """
    return _read_rows(map(open_shard, files), name, labelled, known, numbered, in_domain)


def is_hugging_face_dataset(value: Any) -> bool:
    """Whether `value` is a `datasets.Dataset` of encoded images. One with a transform has to be iterated instead."""
    if not all(hasattr(type(value), attribute) for attribute in ("features", "select_columns", "format")):
        return False
    return value.format["type"] != "custom" and any(map(_is_image_field, value.features.arrow_schema))


def read_hugging_face_dataset(dataset: Any, labelled: bool | None) -> ImageSet:
    def iterate_batches(column: str) -> Iterable[pa.Table]:
        return dataset.with_format("arrow", columns=[column]).iter(ROWS_PER_BATCH)

    name = "The Dataset"
    shard = Shard(Path(name), dataset.features.arrow_schema, len(dataset), iterate_batches)
    return _read_rows([contextlib.nullcontext(shard)], name, labelled)


def read_class_names(file: Path) -> Sequence[str]:
    """A file's classes, without reading its images."""
    with open_shard(file) as shard:
        labels, declared_classes = _read_labels(shard, LABEL_COLUMNS, required=True)
    return declared_classes or encode_labels(labels)[1]


def read_column(file: Path, column: str) -> list[Any]:
    with open_shard(file) as shard:
        return _read_labels(shard, [column], required=True)[0]


def has_domain_column(file: Path) -> bool:
    with open_shard(file) as shard:
        return "domain" in shard.schema.names


def is_path_table(file: Path) -> bool:
    """Whether the file has no encoded images, and so can only list image files."""
    with open_shard(file) as shard:
        return not any(map(_is_image_field, shard.schema))


def get_declared_classes(schema: pa.Schema, column: str) -> list[str]:
    """The names of the Hugging Face `ClassLabel` that the integers in `column` index, if there is one."""
    if not pa.types.is_integer(schema.field(column).type):
        return []
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
        return list(map(normalize_class_name, names))
    except (KeyError, TypeError, ValueError):
        return []


@contextlib.contextmanager
def open_shard(file: Path) -> Iterator[Shard]:
    """Open a Parquet or Arrow file. A corrupt one raises a UserError, also while its columns are read."""
    format_name = "Arrow" if file.suffix.lower() == ".arrow" else "Parquet"
    try:
        if format_name == "Arrow":
            with pa.memory_map(str(file)) as source:  # `read_all` copies nothing from a memory map
                table = pa.ipc.open_stream(source).read_all()
                yield Shard(file, table.schema, len(table), lambda column: table.to_batches(ROWS_PER_BATCH))
        else:
            with pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20) as parquet:

                def iterate_batches(column: str) -> Iterable[pa.RecordBatch]:
                    return parquet.iter_batches(ROWS_PER_BATCH, columns=[column], use_threads=False)

                yield Shard(file, parquet.schema_arrow, parquet.metadata.num_rows, iterate_batches)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{file}: not a complete {format_name} file ({error})") from error


def _read_rows(
    shards: Iterable[contextlib.AbstractContextManager[Shard]],
    name: str,
    labelled: bool | None,
    known: Sequence[str] = (),
    numbered: bool = False,
    in_domain: Callable[[str], bool] | None = None,
) -> ImageSet:
    paths: list[str | None] = []
    labels: list[Any] = []
    declared_classes: dict[str, None] = {}

    def iterate_contents() -> Iterator[bytes]:
        for shard_context in shards:
            with shard_context as shard:
                image_column = _find_image_column(shard)
                row_mask = [True] * shard.row_count
                if in_domain:
                    row_mask = [in_domain(str(domain)) for domain in _read_labels(shard, ["domain"], required=True)[0]]
                if labelled is not False:
                    values, names = _read_labels(shard, LABEL_COLUMNS, required=bool(labelled), numbered=numbered)
                    labels.extend(value for value, is_selected in zip(values, row_mask, strict=True) if is_selected)
                    declared_classes.update(dict.fromkeys(names))
                for is_selected, (path, data) in zip(row_mask, _iterate_images(shard, image_column), strict=True):
                    if is_selected:
                        paths.append(path)
                        yield data

    images = ImageSet.of(EncodedStore(Spool(show_progress(iterate_contents(), f"Reading {name}")), name, paths))
    classes = sorted(declared_classes, key=float) if is_all_numeric(declared_classes) else list(declared_classes)
    return images.labelled_by(lambda: validate_labels(labels, [*known, *classes]), labelled, classes)


def _is_image_field(field: pa.Field) -> bool:
    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    return pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)


def _find_image_column(shard: Shard) -> str:
    candidates = [field.name for field in shard.schema if _is_image_field(field)]
    candidates = [name for name in candidates if name.lower() in IMAGE_COLUMNS] or candidates
    if len(candidates) != 1:
        raise UserError(
            f"{shard.path}: needs one `image` column of encoded images. Its columns: {format_list(shard.schema.names)}."
        )
    return candidates[0]


def _iterate_images(shard: Shard, column: str) -> Iterator[tuple[str | None, bytes]]:
    for cell in shard.iterate_cells(column):
        path, data = (cell.get("path"), cell["bytes"]) if isinstance(cell, dict) else (None, cell)
        if data is None and path:  # a row may refer to a file instead of embedding it
            with contextlib.suppress(UserError):  # the image is then reported as empty, and can be skipped
                data = read_file(shard.path.parent / path)
        yield path, data or b""


def _read_labels(
    shard: Shard, candidates: Sequence[str], *, required: bool, numbered: bool = False
) -> tuple[list[Any], list[str]]:
    """The values of the first column among `candidates`, with None for a missing one, and its declared classes."""
    names = shard.schema.names
    column = next((name for candidate in candidates for name in names if name.lower() == candidate), None)
    if column is None:
        if required:
            raise UserError(f"{shard.path}: has no `{candidates[0]}` column. Its columns: {format_list(names)}.")
        return [None] * shard.row_count, []
    if not (classes := get_declared_classes(shard.schema, column)):
        return list(shard.iterate_cells(column)), []
    if numbered:
        classes = list(map(str, range(len(classes))))
    name_by_index = dict(enumerate(classes))  # the Hub marks an unlabelled row with -1
    return list(map(name_by_index.get, shard.iterate_cells(column))), classes
