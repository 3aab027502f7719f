"""Accuracy estimates without labels. Each is a dict of `value`, `low`, `high` and `level`."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from keras_disent.tensors import Tensor
from keras_disent.uncertainty.reference import Shift, SourceReference
from keras_disent.uncertainty.settings import CalibrationSettings

Estimate = dict[str, float]


class BatchEvidence(NamedTuple):
    """What the estimate reads of a batch of `n` rows. It does not depend on the `_weight` and `_width` settings.

    Attributes:
        features: `(3, n)`, as `CalibrationState.compute_confidence_features` gives them.
        ood_excess: `(n,)`, 0 for a row that is in distribution.
        is_novel: `(n,)` booleans.
        class_count: The number of classes.
        shift, reference: None if the source had too few rows for a reference.
    """

    features: np.ndarray
    ood_excess: np.ndarray
    is_novel: np.ndarray
    class_count: int
    shift: Shift | None
    reference: SourceReference | None


class PointEstimate(NamedTuple):
    """An estimated accuracy, with the statistics that its interval depends on. `disagreement` is 0 without a shift."""

    value: float
    sampling_variance: float
    distance: float
    disagreement: float
    excess_novelty: float


def compute_log_odds(features: Tensor, ood_excess: Tensor, settings: CalibrationSettings) -> Tensor:
    """`(n,)` log-odds that each prediction is correct, up to an offset that the whole batch shares."""
    joint_margin, source_margin, softmax_log_odds = features
    return (
        settings.joint_margin_weight * joint_margin
        + settings.source_margin_weight * source_margin
        + settings.softmax_weight * softmax_log_odds
        - settings.ood_penalty * ood_excess
    )


def compute_confidences(evidence: BatchEvidence, offset: float, settings: CalibrationSettings) -> np.ndarray:
    log_odds = compute_log_odds(evidence.features, evidence.ood_excess, settings)
    return special.expit(log_odds + offset).clip(1 / evidence.class_count)


def fit_offset_to_accuracy(evidence: BatchEvidence, accuracy: float, settings: CalibrationSettings) -> float:
    """The offset in -10..10 at which the batch's mean confidence is nearest to `accuracy`."""
    offsets = np.linspace(-10, 10, 201)
    means = np.array([compute_confidences(evidence, offset, settings).mean() for offset in offsets])
    # An accuracy of chance or of 1 would give every row the same confidence.
    accuracy = np.clip(accuracy, 1.1 / evidence.class_count, 1 - 0.5 / (len(evidence.is_novel) + 1))
    return float(np.interp(accuracy, means, offsets))


def estimate_without_labels(evidence: BatchEvidence, settings: CalibrationSettings) -> Estimate:
    """Estimate a batch's accuracy from its disagreement and its shift. With no reference, the interval is 0 to 1."""
    point = estimate_point(evidence, settings)
    low, high = (0, 1) if evidence.reference is None else compute_bounds(point, settings)
    return make_estimate(point.value, low, high, settings.level)


def estimate_point(evidence: BatchEvidence, settings: CalibrationSettings) -> PointEstimate:
    """The held-out source accuracy without a shift. With one, the error is proportional to the disagreement."""
    shift, reference, row_count = evidence.shift or Shift(0, 0), evidence.reference, len(evidence.is_novel)
    disagreement = special.expit(-settings.disagreement_sharpness * evidence.features[1]).mean()
    excess_novelty = max(0, evidence.is_novel.mean() - settings.max_source_novel_fraction)
    # On novel rows both classifiers are often wrong alike, so each disagreement implies more errors.
    error_rate = disagreement * (settings.disagreement_weight + settings.novelty_weight * excess_novelty)
    value, variance, source_weight = max(1 - error_rate, 1 / evidence.class_count), 0.0, 0.0
    if reference is not None:
        relative_shift = np.divide(shift, [settings.no_shift_distance, settings.no_shift_margin_change])
        source_weight = np.exp(-np.sum(np.square(relative_shift)))
        value = source_weight * reference.accuracy + (1 - source_weight) * value
        variance = source_weight**2 * compute_sampling_variance(value, reference.row_count)
    variance += compute_sampling_variance(value, row_count)
    return PointEstimate(value, variance, shift.distance, (1 - source_weight) * disagreement, excess_novelty)


def compute_bounds(point: PointEstimate, settings: CalibrationSettings) -> tuple[Any, Any]:
    """The interval's ends, before clipping to 0..1. The fields of `point` may be arrays of several batches."""
    lower_deviation = (
        settings.lower_distance_width * point.distance**2
        + settings.lower_disagreement_width * point.distance * point.disagreement
        + settings.lower_novelty_width * point.excess_novelty**2
    )
    upper_deviation = (
        settings.upper_distance_width * point.distance**2 + settings.upper_disagreement_width * point.disagreement
    )
    standard_error = np.sqrt(point.sampling_variance + settings.min_standard_error**2)
    below, above = special.ndtri((1 + settings.level) / 2) * np.hypot(
        [lower_deviation, upper_deviation], standard_error
    )
    return point.value - below, point.value + above


def estimate_zero_shot(similarities: np.ndarray, probabilities: np.ndarray, settings: CalibrationSettings) -> Estimate:
    """Estimate accuracy from `(n, classes)` image-text cosine `similarities` and their softmax `probabilities`."""
    match = np.interp(similarities.max(1), [settings.min_name_similarity, settings.full_name_similarity], [0, 1])
    value = np.mean(np.maximum(match * probabilities.max(1), 1 / similarities.shape[1]))
    return make_estimate(value, 1 - settings.name_error_factor * (1 - value), 1, settings.level)


def clip_estimate(estimate: Estimate, cap: Estimate) -> Estimate:
    """Lower the value and the lower bound to those of `cap`. The upper bound stays: the model may have improved."""
    return estimate | {key: min(estimate[key], cap[key]) for key in ("value", "low")}


def add_sampling_error(estimate: Estimate, row_count: int) -> Estimate:
    """Widen a population's interval to one for a random batch of `row_count` of its rows."""
    value, level = estimate["value"], estimate["level"]
    error = special.ndtri((1 + level) / 2) * np.sqrt(compute_sampling_variance(value, row_count))
    below, above = np.hypot([value - estimate["low"], estimate["high"] - value], error)
    return make_estimate(value, value - below, value + above, level)


def compute_sampling_variance(accuracy: float, row_count: float) -> float:
    """The variance of a proportion of `row_count` rows. One added success and failure keep it positive at 0 and 1."""
    smoothed = (accuracy * row_count + 1) / (row_count + 2)
    return smoothed * (1 - smoothed) / row_count


def make_estimate(value: float, low: float, high: float, level: float) -> Estimate:
    value, low, high = np.clip([value, low, high], 0, 1).tolist()
    return {"value": value, "low": low, "high": high, "level": level}
