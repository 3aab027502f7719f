"""The state of a labelling session: the answers so far, the next image, and the accuracy estimate."""

import itertools
import math
import unicodedata
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from keras_disent.data.labels import check_classes, match_classes
from keras_disent.data.readers.tables import MULTIPLE_LABELS
from keras_disent.errors import UserError
from keras_disent.labelling.active_learner import ActiveLearner
from keras_disent.labelling.label_file import LabelFile, LabelRecord
from keras_disent.labelling.page import list_top_predictions
from keras_disent.options import Options
from keras_disent.uncertainty.prediction_powered import estimate_accuracy_from_labels

SKIPPED = ""
MAX_CLASS_NAME_LENGTH = 200
MAX_ANSWERS_SHOWN = 24


class SessionOptions(Options):
    """When a session refits, and which images it asks about."""

    labels_per_refit: PositiveInt = 10
    random_fraction: float = Field(default=0.3, ge=0, le=1)
    """Of the labels, drawn uniformly at random. Only these enter the accuracy estimate."""
    plateau_change: float = Field(default=0.02, ge=0, le=1)
    """Labels have stopped helping once `plateau_refits` refits in a row each change at most this fraction of the
    predictions."""
    plateau_refits: PositiveInt = 3


class Refit(NamedTuple):
    """The learner's result on the session's first `len(labels)` labels."""

    labels: list[tuple[int, str]]
    predictions: np.ndarray
    """The predicted class index of each target row. A labelled row has its label."""
    held_out_predictions: np.ndarray
    """The same, with each row predicted without its own label."""
    held_out_confidences: np.ndarray


class LabellingSession:
    """Asks about one image at a time. All state derives from the answers in `label_file`, so a restart loses nothing.

    Random draws follow one fixed permutation of the target. The random sample is the longest prefix of it that has
    been answered, including rows that were first selected actively: leaving those out would omit the hardest images.

    Args:
        learner: Its `labelled_rows` are those that its model was trained on. They are never shown, and never enter the
            estimate, since the model has seen their labels.
        label_file: Read once, and written after every answer.
        options: When to refit, and how many draws are random.
    """

    def __init__(self, learner: ActiveLearner, label_file: LabelFile, options: SessionOptions | None = None) -> None:
        self.learner, self.label_file, self.options = learner, label_file, options or SessionOptions()
        target = learner.target
        self._trained_rows = set(learner.labelled_rows.tolist())
        self._random_order: list[int] = np.random.default_rng(1).permutation(len(target)).tolist()
        row_by_path: dict[str, int] = {}
        for row, path in enumerate(target.paths):
            first_row = row_by_path.setdefault(path.encode(errors="backslashreplace").decode(), row)
            if first_row != row:
                raise UserError(f"{target.name} has several images named {path}, which a table cannot tell apart.")
        answers = {}
        for record in label_file.read_records():
            if record.path not in row_by_path:
                raise UserError(f"{label_file.path} lists {record.path}, which is not in the target {target.name}.")
            answers[row_by_path[record.path]] = record.label
        self._trained_answers = {row: label for row, label in answers.items() if row in self._trained_rows}
        self.answers = {row: label for row, label in answers.items() if row not in self._trained_rows}
        """The label or `SKIPPED` of each row, in the order of answering."""
        self._refits: list[Refit] = []
        self._selection: tuple[Any, list[int]] = None, []
        self._update_refits()

    @property
    def class_names(self) -> list[str]:
        """The learner's classes, then those added since its last refit."""
        return list(dict.fromkeys([*self.learner.class_names, *(label for _, label in self._list_labels())]))

    @property
    def label_count(self) -> int:
        """Including the labels that the model was trained on."""
        return len(self._trained_rows) + len(self._list_labels())

    def set_answer(self, row: int, label: str | None, expected: str | None = None) -> None:
        """Store a class name, `SKIPPED`, or None to undo, as the answer for `row`. It is on disk when this returns.

        Args:
            row: A target row.
            label: The new answer.
            expected: The answer that the caller last saw. Another page's differing answer is never overwritten unseen.
        """
        if not 0 <= row < len(self.learner.target) or row in self._trained_rows:
            raise UserError(f"Row {row} is not an image to label.")
        label = label and self._resolve_class_name(label)
        if (current := self.answers.get(row)) not in (expected, label):
            description = f"labelled this image {current!r}" if current else "changed this image's answer"
            raise UserError(f"Another tab has {description}. Answer again to replace that.")
        answers = dict(self.answers)
        if label is None:
            answers.pop(row, None)
        else:
            answers[row] = label
        all_answers, paths = self._trained_answers | answers, self.learner.target.paths
        random_rows = set(self._list_random_rows(set(answers)))
        self.label_file.write_records(
            LabelRecord(paths[index], answer, "random" if index in random_rows else "active")
            for index, answer in all_answers.items()
        )
        self.answers = answers
        self._update_refits()

    def select_next_row(self) -> int | None:
        """The row to ask about, or None if every row has an answer."""
        label_count, fraction = len(self._list_labels()), self.options.random_fraction
        is_random = math.floor((label_count + 1) * fraction + 1e-9) > math.floor(label_count * fraction + 1e-9)
        candidates = itertools.chain([] if is_random else self._select_active_rows(), self._random_order)
        return next((row for row in candidates if row not in self.answers and row not in self._trained_rows), None)

    def has_plateaued(self) -> bool:
        """Whether the last refits changed almost no prediction (Bloodgood and Vijay-Shanker 2009)."""
        changes = self._compute_changes()[-self.options.plateau_refits :]
        return len(changes) == self.options.plateau_refits and max(changes) <= self.options.plateau_change

    def get_state(self) -> dict[str, Any]:
        """What the page shows, as JSON values. `items` are the latest answers, then the next image."""
        next_row = self.select_next_row()
        rows = list(self.answers)[-MAX_ANSWERS_SHOWN:] + ([] if next_row is None else [next_row])
        class_names, paths = self.learner.class_names, self.learner.target.paths
        items = [
            {
                "row": row,
                "path": paths[row],
                "label": self.answers.get(row),
                "predictions": list_top_predictions(self._probabilities[row], class_names),
            }
            for row in rows
        ]
        changes = self._compute_changes()
        return {
            "classes": self.class_names,
            "items": items,
            "label_count": self.label_count,
            "labels_until_refit": len(self._refits) * self.options.labels_per_refit - len(self._list_labels()),
            "curve": self._estimate_curve(),
            "changed_fraction": changes[-1] if changes else None,
            "plateaued": self.has_plateaued(),
            "file": str(self.label_file.path),
        }

    def _list_labels(self) -> list[tuple[int, str]]:
        return [(row, label) for row, label in self.answers.items() if label != SKIPPED]

    def _list_skipped_rows(self) -> list[int]:
        return [row for row, label in self.answers.items() if label == SKIPPED]

    def _list_random_rows(self, answered_rows: set[int]) -> list[int]:
        answered_rows = answered_rows | self._trained_rows
        return list(itertools.takewhile(answered_rows.__contains__, self._random_order))

    def _resolve_class_name(self, name: str) -> str:
        """The known class that `name` spells, or else `name` as a new class that `--labelled` will read back."""
        class_names = self.class_names
        if (column := match_classes([name], class_names)[0]) >= 0:
            return class_names[column]
        name = " ".join(unicodedata.normalize("NFC", name).split())
        if not 0 < len(name) <= MAX_CLASS_NAME_LENGTH or not name.isprintable() or MULTIPLE_LABELS.fullmatch(name):
            raise UserError(f"A class name is 1 to {MAX_CLASS_NAME_LENGTH} printable characters, and not a JSON list.")
        check_classes([name, *(label for _, label in self._list_labels())], self.learner.model.class_names)
        return name

    def _update_refits(self) -> None:
        """Have one `Refit` per `labels_per_refit` labels, and leave the learner fitted on the last one's labels."""
        labels, step = self._list_labels(), self.options.labels_per_refit
        valid_refits = [refit for refit in self._refits if refit.labels == labels[: len(refit.labels)]]
        if len(valid_refits) < len(self._refits):  # an answer was undone or changed: the learner must go back too
            self._refits = valid_refits[:-1]
        for label_count in range(len(self._refits) * step, len(labels) + 1, step):
            self._refits.append(self._refit(labels[:label_count]))

    def _refit(self, labels: list[tuple[int, str]]) -> Refit:
        name_by_row = dict(labels)
        self.learner.set_labels(list(name_by_row), list(name_by_row.values()))
        self._probabilities = self.learner.predict_proba()
        predictions = self._probabilities.argmax(1)
        # A labelled row shows the predictions that it would have without its label.
        held_out = self.learner.predict_held_out()
        self._probabilities[list(name_by_row)] = held_out[list(name_by_row)]
        return Refit(labels, predictions, held_out.argmax(1), held_out.max(1))

    def _estimate_curve(self) -> list[dict[str, float]]:
        """Each refit's accuracy and interval, all on the random draws up to the last refit, so they are comparable."""
        last_refit = self._refits[-1]
        labelled_rows = {row for row, _ in last_refit.labels}
        random_rows = self._list_random_rows(labelled_rows.union(self._list_skipped_rows()))
        sample = [row for row in random_rows if row in labelled_rows]
        curve = []
        for refit in self._refits if sample else ():
            correct = refit.held_out_predictions[sample] == last_refit.predictions[sample]
            population_confidences = np.delete(refit.held_out_confidences, list(self._trained_rows))
            estimate = estimate_accuracy_from_labels(
                correct, refit.held_out_confidences[sample], population_confidences
            )
            label_count = len(self._trained_rows) + len(refit.labels)
            curve.append(estimate | {"label_count": label_count, "random_count": len(sample)})
        return curve

    def _select_active_rows(self) -> list[int]:
        skipped_rows = self._list_skipped_rows()
        if (key := (self._refits[-1].labels, skipped_rows)) != self._selection[0]:
            self._selection = key, self.learner.select_rows(self.options.labels_per_refit, skipped_rows).tolist()
        return self._selection[1]

    def _compute_changes(self) -> list[float]:
        """For each refit after the first, the fraction of the target whose predicted class it changed."""
        pairs = itertools.pairwise(self._refits)
        return [float(np.mean(before.predictions != after.predictions)) for before, after in pairs]
