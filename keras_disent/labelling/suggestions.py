"""Selecting one round of examples to label, and writing them as a table, an offline page and Label Studio tasks."""

import dataclasses
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from keras_disent import data, run_files
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labelled import list_labelled_rows
from keras_disent.data.predictions import write_table
from keras_disent.data.sampling import sample_rows
from keras_disent.errors import UserError
from keras_disent.files import write_atomically, write_json
from keras_disent.labelling import label_file
from keras_disent.labelling.active_learner import ActiveLearner
from keras_disent.labelling.page import GENERATOR_TAG, encode_image_uri, list_top_predictions, render_page
from keras_disent.outputs import OutputFormat, check_output_path
from keras_disent.runs.label_record import read_labels_by_digest
from keras_disent.training.data_arguments import list_sets
from keras_disent.training.splits import DataSplits, read_labelled_sets

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_CANDIDATES, MAX_SUGGESTIONS = 10_000, 1000
MAX_EMBEDDED_SIDE = 768
MAX_TASK_URI_LENGTH = 120_000
"""Label Studio's CSV export repeats each image's URI, and Python's CSV reader refuses cells over 131,072 characters."""

TABLE_FORMAT = OutputFormat(
    "a table that suggest wrote", rb'\A(\xef\xbb\xbf)?"?path"?[,;]"?label"?[,;]"?guess"?(\r|\n|\Z)'
)
PAGE_FORMAT = OutputFormat("a labelling page", GENERATOR_TAG.encode())
TASKS_FORMAT = OutputFormat("a task list that suggest wrote", rb'\A\[\s*\{\s*"data": \{\s*"guess": ')
INTERFACE_FORMAT = OutputFormat("an interface that suggest wrote", rb"\A<View>\s*<!--keras-disent suggest-->")


class Suggestions(NamedTuple):
    """Selected examples: their `rows` in the target, the `images` there, and each one's top predictions."""

    rows: np.ndarray
    images: ImageSet
    predictions: list[list[tuple[str, float]]]
    class_names: list[str]


def suggest(model: "Disentangler", target: Any, count: int = 30, labelled: Any = None) -> np.ndarray:
    """The row indices of the `count` examples most worth labelling, the most useful first.

    This is `ActiveLearner.select_rows` on the model's embeddings, among up to 10,000 random rows of the target.

    Args:
        model: A trained classifier.
        target: Anything that `kd.data.as_image_set` takes. A path's rows are in the order of `kd.data.read(path)`.
        count: From 1 to 1,000. Fewer rows come back if fewer distinct examples are left.
        labelled: Examples that already have labels, as for `kd.adapt`. They are never selected.
    """
    target = data.as_image_set(target).without_labels()
    return select_suggestions(model, target, count, read_labelled_examples(labelled, model, target)).rows


def read_labelled_examples(
    labelled: Any, model: "Disentangler", target: ImageSet, skip_damaged: bool = False
) -> ImageSet | None:
    """Read a `labelled` argument as `kd.adapt` does, with the classes of `model` in place of a source's."""
    if labelled is None:
        return None
    classes_only = dataclasses.replace(target.take([]), class_names=tuple(model.class_names))
    return read_labelled_sets(labelled, DataSplits(classes_only, target, None), skip_damaged)


def list_run_labels(run: Path, target: ImageSet) -> list[Any]:
    """The labelled sets of `run`: those that it trained on, then the table of `keras-disent label`."""
    if (run / run_files.LABELS).exists():
        label_by_digest = read_labels_by_digest(run)
        rows = [row for row in range(len(target)) if target.digest(row) in label_by_digest]
        sets = [target.take(rows).with_labels([label_by_digest[target.digest(row)] for row in rows])] if rows else []
    else:  # a run of format version 1 records only the locations
        locations = list_sets((run_files.read_recipe(run).get("data") or {}).get("labelled"))
        sets = [location for location in locations if Path(location).exists()]
    return [*sets, *filter(contains_labels, [run / label_file.DEFAULT_NAME])]


def sample_candidate_rows(target: ImageSet) -> np.ndarray:
    """The sorted rows among which examples are selected: all, or the same random `MAX_CANDIDATES` every time."""
    return np.sort(sample_rows(len(target), MAX_CANDIDATES))


def select_suggestions(model: "Disentangler", target: ImageSet, count: int, labelled: ImageSet | None) -> Suggestions:
    """`suggest` on sets that are already read, with the learner's predictions for the selected rows."""
    if not 1 <= count <= MAX_SUGGESTIONS:
        raise UserError(f"The count must be from 1 to {MAX_SUGGESTIONS:,}, not {count}.")
    candidate_rows = sample_candidate_rows(target)
    learner = ActiveLearner.from_model(model, target.take(candidate_rows), labelled=labelled)
    selected, class_names = learner.select_rows(count), learner.class_names
    predictions = [list_top_predictions(row, class_names) for row in learner.predict_proba()[selected]]
    return Suggestions(candidate_rows[selected], learner.target.take(selected), predictions, class_names)


def contains_labels(table_path: Path) -> bool:
    """Whether `table_path` is a table with at least one label."""
    return table_path.is_file() and table_path.stat().st_size > 0 and bool(list_labelled_rows(table_path))


def get_label_studio_paths(table_path: Path) -> tuple[Path, Path]:
    """The task list and the labeling interface that go beside `table_path`."""
    return table_path.with_suffix(".label-studio.json"), table_path.with_suffix(".label-studio.xml")


def check_output_paths(table_path: Path, label_studio: bool) -> None:
    """Raise `UserError` if a file to be written exists and is not an earlier output of `suggest` without labels."""
    if table_path.suffix.lower() != ".csv":
        raise UserError(f"{table_path} must end in .csv: the page is written beside it, as .html.")
    if contains_labels(table_path):
        raise UserError(f"{table_path} already holds labels. Choose another --out, and pass it as --labelled.")
    check_output_path(table_path, TABLE_FORMAT)
    check_output_path(table_path.with_suffix(".html"), PAGE_FORMAT)
    if label_studio:
        tasks_path, interface_path = get_label_studio_paths(table_path)
        check_output_path(tasks_path, TASKS_FORMAT)
        check_output_path(interface_path, INTERFACE_FORMAT)


def write_suggestion_table(table_path: Path, suggestions: Suggestions) -> None:
    """Write `path,label,guess`, with empty labels and the predicted class as `guess`."""
    pairs = zip(suggestions.images.paths, suggestions.predictions, strict=True)
    write_table(table_path, ("path", "label", "guess"), ((path, "", top[0][0]) for path, top in pairs))


def write_offline_page(table_path: Path, suggestions: Suggestions, next_command: str | None) -> Path:
    """Write the self-contained page that downloads `table_path` filled in, and return the page's path."""
    images, page_path = suggestions.images, table_path.with_suffix(".html")
    items = [
        {"path": path, "predictions": predictions, "picture": encode_image_uri(images.image(row), MAX_EMBEDDED_SIDE)}
        for row, (path, predictions) in enumerate(zip(images.paths, suggestions.predictions, strict=True))
    ]
    task = {
        "id": hashlib.sha256(ascii([images.fingerprint, images.paths]).encode()).hexdigest()[:16],
        "file": table_path.name,
        "command": next_command,
        "classes": suggestions.class_names,
        "items": items,
    }
    with write_atomically(page_path) as scratch:
        scratch.write_text(render_page(task), "utf-8", errors="replace")
    return page_path


def write_label_studio_files(table_path: Path, suggestions: Suggestions) -> tuple[Path, Path]:
    """Write the tasks, with their images embedded, and the labeling interface. Returns their paths."""
    images, tasks = suggestions.images, []
    for row, path in enumerate(images.paths):
        pixels, max_side = images.image(row), MAX_EMBEDDED_SIDE
        while len(uri := encode_image_uri(pixels, max_side)) > MAX_TASK_URI_LENGTH:
            max_side = max_side * 3 // 4
        tasks.append({"data": {"guess": suggestions.predictions[row][0][0], "path": path, "image": uri}})

    view = ElementTree.Element("View")
    view.append(ElementTree.Comment("keras-disent suggest"))
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    choices = ElementTree.SubElement(view, "Choices", name="choice", toName="image", choice="single")
    for name in suggestions.class_names:
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)

    tasks_path, interface_path = get_label_studio_paths(table_path)
    write_json(tasks_path, tasks)
    with write_atomically(interface_path) as scratch:
        scratch.write_text(ElementTree.tostring(view, "unicode") + "\n", "utf-8")
    return tasks_path, interface_path
