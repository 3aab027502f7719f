"""Fitting a trained model's `Calibrator` on a sample of its data."""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import special

from keras_disent.backbones import zero_shot
from keras_disent.data.image_set import ImageSet
from keras_disent.data.pairing import Pair
from keras_disent.data.sampling import sample, sample_rows, sample_stratified
from keras_disent.self_training.neighbors import l2_normalize
from keras_disent.uncertainty.accuracy import Estimate, estimate_zero_shot
from keras_disent.uncertainty.calibrator import Calibrator
from keras_disent.uncertainty.outputs import ModelOutputs, TargetLabels
from keras_disent.uncertainty.state_fitting import NoveltyEvidence

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_ROWS, MIN_ROWS_PER_CLASS = 3000, 10


@dataclasses.dataclass(frozen=True)
class HeldOutPredictions:
    """`TargetLabels.held_out_probabilities`, with the class indices `labels` of the rows that were held out."""

    labels: np.ndarray
    probabilities: np.ndarray


def fit_calibration(
    model: "Disentangler", data: Pair, baseline: "Disentangler | None", **options: Any
) -> tuple[Calibrator, Estimate | None]:
    """Return the fitted calibrator, and its estimate for the target. The arguments are `collect_fit_arguments`'s."""
    calibrator = Calibrator(model.settings.calibration).fit(**collect_fit_arguments(model, data, baseline, **options))
    return calibrator, calibrator.target_estimate and dict(calibrator.target_estimate)


def collect_fit_arguments(
    model: "Disentangler",
    data: Pair,
    baseline: "Disentangler | None" = None,
    *,
    source_kind: Literal["labelled", "names", "model"] = "labelled",
    start: "Disentangler | None" = None,
    random_label_mask: np.ndarray | None = None,
) -> dict[str, Any]:
    """Run `model` on up to `MAX_ROWS` rows of each domain, and return the keyword arguments of `Calibrator.fit`.

    Args:
        model: A trained classifier.
        data: What it was trained on.
        baseline: Its source-only model.
        source_kind: What `data.source` was made from. Only `"labelled"` is evidence of accuracy.
        start: For `source_kind="model"`, the model that training started from. None means `baseline`.
        random_label_mask: Whether each labelled target row was drawn at random. None means that all were.
    """
    labels = model.get_class_indices(data.labels, data.class_names)
    source_count = len(labels) - data.labelled_target_count
    rows = np.arange(source_count) if data.weights is None else np.flatnonzero(data.weights[:source_count])
    # A random sample keeps the class proportions, and a stratified one the rare classes.
    stratified = sample_stratified(labels[rows], MIN_ROWS_PER_CLASS * len(model.class_names))
    rows = rows[np.union1d(sample_rows(len(rows), MAX_ROWS), stratified)]
    arguments = {"source": ModelOutputs(*model.traits(data.source.take(rows), "source")), "labels": labels[rows]}

    trains_embeddings = model.settings.fine_tune or not model.takes_features
    if data.labelled_target_count:
        labelled_rows = np.arange(source_count, len(labels))
        is_random = (
            np.ones(data.labelled_target_count, bool)
            if random_label_mask is None
            else np.asarray(random_label_mask, bool)
        )
        outputs = ModelOutputs(*model.traits(data.source.take(labelled_rows)))
        target_labels = TargetLabels(outputs, labels[labelled_rows], is_random, trains_embeddings)
        held_out = model.held_out_predictions
        if held_out and not trains_embeddings and np.array_equal(held_out.labels, target_labels.labels):
            target_labels = target_labels._replace(held_out_probabilities=held_out.probabilities)
        arguments["target_labels"] = target_labels
    if data.target is None:
        return arguments

    target, evidence = sample(data.target, MAX_ROWS), NoveltyEvidence()
    if baseline is not None and baseline is not model and trains_embeddings:
        evidence = evidence._replace(baseline_probabilities=baseline.traits(target)[2])
    if source_kind == "names":
        similarities = _compute_name_similarities(model, target)
        probabilities = special.softmax(zero_shot.LOGIT_SCALE * similarities, 1)
        arguments["estimate_cap"] = estimate_zero_shot(similarities, probabilities, model.settings.calibration)
        evidence = evidence._replace(name_similarities=similarities)
    elif source_kind == "model":
        arguments["estimate_cap"] = _estimate_start_accuracy(start or baseline or model, target)
    return arguments | {"target": ModelOutputs(*model.traits(target)), "novelty_evidence": evidence}


def _compute_name_similarities(model: Any, target: ImageSet) -> np.ndarray:
    """`(n, classes)` cosines between the backbone's pooled image features and the class names."""
    names = model.backbone.embed_class_names(model.class_names)
    return l2_normalize(model.features(target)[:, : names.shape[1]]) @ names.T


def _estimate_start_accuracy(start: "Disentangler", target: ImageSet) -> Estimate:
    """The estimate of a model that has not trained on `target`. An uncalibrated one has no lower bound."""
    outputs = ModelOutputs(*start.traits(target))
    if (calibrator := start.calibration.calibrator) is None:
        return {"value": float(outputs.probabilities.max(1).mean()), "low": 0.0}
    return calibrator.estimate_accuracy(outputs)
