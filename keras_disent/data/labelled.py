"""Reading the table that `suggest` writes, after a user has filled in some or all of its labels."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keras_disent.data.image_set import ImageSet
from keras_disent.data.joining import SAMPLED_AT_RANDOM, join_image_sets
from keras_disent.data.labels import check_classes
from keras_disent.data.predictions import strip_formula_escape
from keras_disent.data.readers.path_resolution import resolve_paths
from keras_disent.data.readers.tables import parse_table
from keras_disent.data.reading import check_images
from keras_disent.data.storage.file_contents import make_file_store, read_file
from keras_disent.errors import UserError


class LabelledRow(NamedTuple):
    path: str
    label: str
    sampled_at_random: bool


def list_labelled_rows(path: Path) -> list[tuple[str, str]]:
    """The path and the label of each row that has a label."""
    return [(row.path, row.label) for row in _read_rows(path)]


def read_labelled(path: Path, target: ImageSet, skip_damaged: bool, known: Sequence[str]) -> ImageSet:
    """The labelled examples that the table at `path` lists, with the factor SAMPLED_AT_RANDOM.

    A row's path is an entry of `target.paths`, which need not be a file, or else any image file.
    """
    if not (rows := _read_rows(path)):
        raise UserError(f"{path} has no label yet. Fill in its `label` column, or use the CSV that its page downloads.")
    try:
        check_classes((row.label for row in rows), known)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    indices_by_path = defaultdict(list)
    for index, target_path in enumerate(target.paths):
        indices_by_path[_to_absolute(target_path)].append(index)
    target_indices, target_rows, file_rows = [], [], []
    for row in rows:
        if not (indices := indices_by_path.get(_to_absolute(row.path))):
            file_rows.append(row)
            continue
        if len(set(map(target.digest, indices))) > 1:
            raise UserError(f"{path}: {target.name} has several images that are called {target.paths[indices[0]]}.")
        target_indices.append(indices[0])
        target_rows.append(row)
    parts = [_attach_labels(target.take(target_indices), target_rows)] if target_rows else []
    if file_rows:
        files = ImageSet.of(make_file_store(resolve_paths([row.path for row in file_rows], path), str(path)))
        files = check_images(_attach_labels(files, file_rows), skip_damaged)
        parts.append(files.with_default_intensity_range(target.intensity_range))
    return join_image_sets(parts).with_name(str(path))


def _read_rows(path: Path) -> list[LabelledRow]:
    table = parse_table(read_file(path), str(path), allow_unlabelled=True, extra_columns=("sampling", "guess"))
    if table.label_error:
        raise UserError(f"{path} {table.label_error}")
    # Earlier versions of `suggest` wrote no `sampling` column, and sampled no row at random.
    default_sampling = "active" if "guess" in table.extra_columns else "random"
    samplings = table.extra_columns.get("sampling", [default_sampling] * len(table.paths))
    return [
        LabelledRow(strip_formula_escape(file), strip_formula_escape(label), sampling.lower() in ("", "random"))
        for file, label, sampling in zip(table.paths, table.labels, samplings, strict=True)
        if label
    ]


def _attach_labels(images: ImageSet, rows: Sequence[LabelledRow]) -> ImageSet:
    factors = {SAMPLED_AT_RANDOM: [row.sampled_at_random for row in rows]}
    return images.with_labels([row.label for row in rows]).with_factors(**factors)


def _to_absolute(path: str) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (Path.resolve would access the disk)
