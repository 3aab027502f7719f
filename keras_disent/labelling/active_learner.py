"""`ActiveLearner`: the closed-form learner on a model's embeddings, with class names and image sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keras_disent import data
from keras_disent.data.image_set import ImageSet
from keras_disent.data.joining import SAMPLED_AT_RANDOM
from keras_disent.data.labels import check_classes, encode_labels, format_list, is_all_numeric, match_classes
from keras_disent.data.sampling import sample_stratified
from keras_disent.errors import UserError
from keras_disent.evaluation.predictions import require_classifier
from keras_disent.self_training.active_learning import MAX_SOURCE_ROWS, GaussianProcessLearner
from keras_disent.training.data_arguments import list_sets

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler
    from keras_disent.training.result import Result


class ActiveLearner:
    """Selects the target examples to label, and refits in closed form as their labels arrive.

    The constructor calls `kd.adapt` once, for the embeddings and the zero-label predictions. Nothing else trains a
    network until `adapt`. A row is an index into the target; a path's rows are in the order of `kd.data.read(path)`.

    Args:
        source: As for `kd.adapt`.
        target: As for `kd.adapt`. Its labels are never read.
        labelled: Examples that already have labels, as for `kd.adapt`. They are never selected.
        options: Other arguments of `kd.adapt`, such as `classes`, `test`, `seed` and `steps`.

    Attributes:
        model: The model whose embeddings and predictions the learner starts from.
        target: The target, as an `ImageSet`.
    """

    def __init__(self, source: Any = None, target: Any = None, *, labelled: Any = None, **options: Any) -> None:
        from keras_disent.training.trainer import Trainer

        if target is None:
            raise UserError("ActiveLearner needs a target: the examples to select from.")
        trainer = Trainer.from_data(source, target, labelled=labelled, **options)
        splits = trainer.splits
        assert splits.target is not None
        source = None if source is None else splits.source
        ordered_target = _restore_read_order(splits.target, list_sets(target), options.get("skip_damaged", False))
        self._initialize(trainer.fit().model, ordered_target, source, splits.labelled)
        # The sets that were read are reused, since an iterator cannot be read twice.
        self._adapt_arguments: dict[str, Any] = options | {
            "source": source,
            "target": splits.target,
            "test": splits.test,
        }

    @classmethod
    def from_model(
        cls, model: "Disentangler", target: ImageSet, source: ImageSet | None = None, labelled: ImageSet | None = None
    ) -> Self:
        """A learner that starts from a trained `model`, which `adapt` then fine-tunes. Nothing is trained here.

        Args:
            model: A classifier, as `kd.zoo.load` returns it.
            target: The examples to select from.
            source: The model's labelled source. The learner gains more from each label with it.
            labelled: Examples that already have labels.
        """
        learner = cls.__new__(cls)
        learner._initialize(model, target.without_labels(), source, labelled)
        learner._adapt_arguments = {"source": source, "target": learner.target, "start_from": model}
        return learner

    def _initialize(
        self, model: "Disentangler", target: ImageSet, source: ImageSet | None, labelled: ImageSet | None
    ) -> None:
        require_classifier(model)
        self.model, self.target, self._initial_set = model, target, labelled
        embeddings, _, probabilities = model.traits(target)
        self._initial_labels: dict[int, str] = {}
        self._added_labels: dict[int, str] = {}
        if labelled is not None:
            names = [labelled.class_names[label] for label in labelled.required_labels()]
            self._initial_labels, outside = _match_labelled_examples(target, labelled, names)
            if outside:  # they become rows after the target's
                more_embeddings, _, more_probabilities = model.traits(labelled.take(outside))
                embeddings = np.vstack([embeddings, more_embeddings])
                probabilities = np.vstack([probabilities, more_probabilities])
                self._initial_labels |= {row: names[index] for row, index in enumerate(outside, len(target))}
        source_arrays = None
        if source is not None:
            source = source.take(sample_stratified(source.required_labels(), MAX_SOURCE_ROWS))
            source_arrays = model.traits(source, "source")[0], source.with_classes(model.class_names).required_labels()
        self._process = GaussianProcessLearner(embeddings, probabilities, source_arrays)
        self.set_labels([], [])

    @property
    def class_names(self) -> list[str]:
        """The columns of `predict_proba`: the model's classes, then any that the labels added."""
        return list(self._class_names)

    @property
    def labelled_rows(self) -> np.ndarray:
        """The target rows that have a label."""
        return self._process.rows[self._process.rows < len(self.target)]

    def select_rows(self, count: int = 10, excluded_rows: Sequence[int] | np.ndarray = ()) -> np.ndarray:
        """The `count` rows to label next, the most useful first. Fewer if fewer distinct examples are left.

        Args:
            count: How many. Refitting after every ten gives better selections than one large round.
            excluded_rows: Rows not to select, such as those that you could not label.
        """
        if count < 1:
            raise UserError(f"count must be at least 1, not {count}.")
        return self._process.select_rows(count, self._check_rows(excluded_rows))

    def add_labels(self, rows: Sequence[int] | np.ndarray, labels: Any) -> None:
        """Label `rows` and refit. A row's new label replaces its earlier one, and a new name adds a class.

        Args:
            rows: Target rows, from `select_rows` or of your own choice.
            labels: One class name per row. Integers index `class_names`, unless the names are numbers themselves.
        """
        self._refit(self._added_labels | self._parse_labels(rows, labels))

    def set_labels(self, rows: Sequence[int] | np.ndarray, labels: Any) -> None:
        """As `add_labels`, but discard the labels that were added before."""
        self._refit(self._parse_labels(rows, labels))

    def predict_proba(self) -> np.ndarray:
        """`(len(target), class_count)` probabilities, which are not calibrated. A labelled row has its label."""
        return self._process.predict_proba()[: len(self.target)].copy()

    def predict_held_out(self) -> np.ndarray:
        """As `predict_proba`, but each added label's row is predicted without that label, to estimate accuracy."""
        return self._process.predict_held_out()[: len(self.target)].copy()

    def adapt(self, **options: Any) -> "Result":
        """`kd.adapt` with every label so far. `options` override those of the constructor."""
        from keras_disent.training.adapt import adapt

        sets = [] if self._initial_set is None else [self._initial_set]
        if self._added_labels:
            added = self.target.take(list(self._added_labels)).with_labels(list(self._added_labels.values()))
            sets.append(added.with_factors(**{SAMPLED_AT_RANDOM: np.zeros(len(added), bool)}))
        return adapt(labelled=sets or None, **self._adapt_arguments | options)

    def _check_rows(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        indices = np.asarray(rows, None if np.size(rows) else int)
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise UserError(f"rows must be a list of integers, not {indices.dtype} of shape {indices.shape}.")
        if len(invalid := indices[(indices < 0) | (indices >= len(self.target))]):
            raise UserError(f"Row {invalid[0]} is not in the target, whose rows are 0 to {len(self.target) - 1:,}.")
        return indices

    def _parse_labels(self, rows: Sequence[int] | np.ndarray, labels: Any) -> dict[int, str]:
        indices = self._check_rows(rows)
        label_indices, names = encode_labels(labels)
        if len(indices) != len(label_indices):
            raise UserError(f"There are {len(indices):,} rows but {len(label_indices):,} labels.")
        if len(indices) and np.asarray(labels).dtype.kind in "iuf" and not is_all_numeric(self._class_names):
            if invalid := [name for name in names if not 0 <= int(name) < len(self._class_names)]:
                raise UserError(
                    f"The integer label {invalid[0]} is not an index into the classes {format_list(self._class_names)}."
                    " Give a new class by its name."
                )
            names = tuple(self._class_names[int(name)] for name in names)
        return {row: names[label] for row, label in zip(indices.tolist(), label_indices, strict=True)}

    def _refit(self, added_labels: dict[int, str]) -> None:
        labels = self._initial_labels | added_labels
        names, class_names = list(labels.values()), list(self.model.class_names)
        check_classes(names, class_names)
        distinct_names = list(dict.fromkeys(names))
        columns = match_classes(distinct_names, class_names)
        class_names += [name for name, column in zip(distinct_names, columns, strict=True) if column < 0]
        self._process.fit(np.array(list(labels), int), match_classes(names, class_names))
        self._added_labels, self._class_names = added_labels, class_names


def _restore_read_order(target: ImageSet, datasets: Sequence[Any], skip_damaged: bool) -> ImageSet:
    """Put the rows that came from paths in the order of `kd.data.read`. Training sorts a directory by content."""
    row_by_path = {path: row for row, path in enumerate(target.paths)}
    order = np.arange(len(target))
    for dataset in datasets:
        if isinstance(dataset, str | Path):
            rows = [row_by_path[path] for path in data.read(dataset, skip_damaged=skip_damaged).paths]
            if len(set(rows)) == len(rows):  # only a table repeats a path, and its order is kept anyway
                order[sorted(rows)] = rows
    return target.take(order)


def _match_labelled_examples(
    target: ImageSet, labelled: ImageSet, names: Sequence[str]
) -> tuple[dict[int, str], list[int]]:
    """The label of each target row with the content of a `labelled` example, and the other examples' indices."""
    digests = [labelled.digest(index) for index in range(len(labelled))]
    name_by_digest = dict(zip(digests, names, strict=True))
    target_digests = [target.digest(row) for row in range(len(target))]
    labels = {row: name_by_digest[digest] for row, digest in enumerate(target_digests) if digest in name_by_digest}
    in_target = set(target_digests)
    return labels, [index for index, digest in enumerate(digests) if digest not in in_target]
