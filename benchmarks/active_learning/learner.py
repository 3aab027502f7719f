"""`kd.ActiveLearner`, its saved model and the labelling session, with the dataset's labels as the answers."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import keras_disent as kd
from benchmarks.active_learning.protocol import HEADLINE_LABEL_COUNT, LABEL_COUNTS, LABELS_PER_ROUND
from benchmarks.provenance import record_recipe
from keras_disent.data.image_set import ImageSet
from keras_disent.labelling.label_file import LabelFile, LabelRecord
from keras_disent.labelling.session import SKIPPED, LabellingSession


def compute_accuracy(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return round(float(np.mean(probabilities.argmax(1) == labels)), 4)


def add_round(learner: kd.ActiveLearner, target: ImageSet, held_out_rows: np.ndarray) -> None:
    rows = learner.select_rows(LABELS_PER_ROUND, held_out_rows)
    learner.add_labels(rows, np.take(target.class_names, target.required_labels()[rows]))


def measure_learner_curve(learner: kd.ActiveLearner, target: ImageSet, held_out_rows: np.ndarray) -> list[float]:
    """The closed form's accuracy on `held_out_rows` at each label count."""
    learner.set_labels([], [])
    curve = []
    for label_count in LABEL_COUNTS:
        if label_count:
            add_round(learner, target, held_out_rows)
        curve.append(compute_accuracy(learner.predict_proba()[held_out_rows], target.required_labels()[held_out_rows]))
    return curve


def measure_saved_model(
    learner: kd.ActiveLearner, target: ImageSet, held_out_rows: np.ndarray, seed: int
) -> dict[str, Any]:
    """The accuracy on `held_out_rows` of the zero-label model, and of the model that is saved after 30 labels."""
    learner.set_labels([], [])
    for _ in range(HEADLINE_LABEL_COUNT // LABELS_PER_ROUND):
        add_round(learner, target, held_out_rows)
    result, held_out = learner.adapt(seed=seed), target.take(held_out_rows)
    with tempfile.TemporaryDirectory() as directory:
        result.model.save(path := Path(directory, "model.keras"))
        models = {"model_at_zero": learner.model, "saved_model": kd.zoo.load(path)}
    accuracies = {
        name: compute_accuracy(model.assess(held_out.without_labels()).probabilities, held_out.required_labels())
        for name, model in models.items()
    }
    return accuracies | {"recipe": record_recipe(result.recipe)}


def measure_session(learner: kd.ActiveLearner, target: ImageSet, held_out_rows: np.ndarray) -> dict[str, Any]:
    """The curve of `keras-disent label`, whether each interval held the accuracy, and where it reported a plateau."""
    learner.set_labels([], [])
    labels = target.required_labels()
    curve, covered, plateau_label_count = [], [], None
    with tempfile.TemporaryDirectory() as directory:
        label_file = LabelFile(Path(directory, "labels.csv"))
        label_file.write_records(LabelRecord(learner.target.paths[row], SKIPPED, "active") for row in held_out_rows)
        session = LabellingSession(learner, label_file)
        for label_count in LABEL_COUNTS:
            while session.label_count < label_count and (row := session.select_next_row()) is not None:
                session.set_answer(row, target.class_names[labels[row]])
            curve.append(compute_accuracy(learner.predict_proba()[held_out_rows], labels[held_out_rows]))
            if label_count:
                estimate = session.get_state()["curve"][-1]
                estimand = compute_accuracy(learner.predict_held_out(), labels)
                covered.append(estimate["low"] <= estimand <= estimate["high"])
            if plateau_label_count is None and session.has_plateaued():
                plateau_label_count = label_count
    return {"session": curve, "interval_covered": covered, "plateau_label_count": plateau_label_count}
