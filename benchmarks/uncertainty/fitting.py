"""Fitting the `_weight` and `_width` values of `CalibrationSettings` to runs whose target labels are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from keras_disent.uncertainty.accuracy import BatchEvidence, PointEstimate, compute_bounds, estimate_point
from keras_disent.uncertainty.settings import CalibrationSettings

CONFIDENCE_NAMES = ["joint_margin_weight", "source_margin_weight", "softmax_weight"]
VALUE_NAMES = ["disagreement_weight", "novelty_weight"]
WIDTH_NAMES = [name for name in CalibrationSettings.model_fields if name.endswith("_width")]
FITTED_NAMES = [*CONFIDENCE_NAMES, *VALUE_NAMES, *WIDTH_NAMES]
LOWER_MISS_RATE, UPPER_MISS_RATE = 0.01, 0.05
"""The lower one is below the stated 0.05, since a few datasets understate how badly adaptation can fail."""
MIN_WIDTHS = dict.fromkeys(WIDTH_NAMES, 0.05) | {"lower_novelty_width": 1.5}
"""No term is switched off because the fitted datasets do not need it, and a mostly novel target reaches chance."""


class FittingRun(NamedTuple):
    """A run's label-free evidence, and whether each of its target predictions is correct."""

    evidence: BatchEvidence
    is_correct: np.ndarray


def fit_settings(runs: Sequence[FittingRun]) -> CalibrationSettings:
    """Return the default settings with every weight and width fitted to `runs`, rounded to two decimals."""
    settings = CalibrationSettings()
    settings = settings.but(**fit_confidence_weights(runs, settings), **fit_value_weights(runs, settings))
    return settings.but(**fit_widths(runs, settings))


def fit_confidence_weights(runs: Sequence[FittingRun], settings: CalibrationSettings) -> dict[str, float]:
    """Logistic regression of each row's correctness. Every run has its own intercept and the same total weight."""
    features = np.hstack([run.evidence.features for run in runs]).T
    targets = np.concatenate([run.is_correct for run in runs])
    penalties = settings.ood_penalty * np.concatenate([run.evidence.ood_excess for run in runs])
    row_counts = np.array([len(run.is_correct) for run in runs])
    run_indices, weight_count = np.arange(len(runs)).repeat(row_counts), len(CONFIDENCE_NAMES)
    row_weights = 1 / row_counts[run_indices]

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = features @ parameters[:weight_count] + parameters[weight_count:][run_indices] - penalties
        errors = row_weights * (special.expit(log_odds) - targets)
        loss = row_weights @ (np.logaddexp(0, log_odds) - targets * log_odds)
        return loss, np.r_[errors @ features, np.bincount(run_indices, errors)]

    bounds = [(0, 30)] * weight_count + [(-10, 10)] * len(runs)
    result = optimize.minimize(compute_loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6)
    return dict(zip(CONFIDENCE_NAMES, result.x[:weight_count].round(2).tolist(), strict=True))


def fit_value_weights(runs: Sequence[FittingRun], settings: CalibrationSettings) -> dict[str, float]:
    """Minimize the mean absolute error of the estimated accuracy."""

    def compute_mean_error(weights: np.ndarray) -> float:
        candidate = settings.model_copy(update=dict(zip(VALUE_NAMES, weights, strict=True)))
        return np.mean([abs(estimate_point(run.evidence, candidate).value - run.is_correct.mean()) for run in runs])

    options = {"xatol": 0.01, "fatol": 1e-4}
    result = optimize.minimize(
        compute_mean_error, [0.5, 0.5], method="Nelder-Mead", bounds=[(0, 9)] * 2, options=options
    )
    return dict(zip(VALUE_NAMES, result.x.round(2).tolist(), strict=True))


def fit_widths(runs: Sequence[FittingRun], settings: CalibrationSettings) -> dict[str, float]:
    """Minimize the mean interval score (Gneiting and Raftery 2007): the width plus a penalty for each miss."""
    points = PointEstimate(*np.array([estimate_point(run.evidence, settings) for run in runs]).T)
    accuracies = np.array([run.is_correct.mean() for run in runs])

    def compute_interval_score(widths: np.ndarray) -> float:
        candidate = settings.model_copy(update=dict(zip(WIDTH_NAMES, widths, strict=True)))
        low, high = np.clip(compute_bounds(points, candidate), 0, 1)
        penalty = np.maximum(low - accuracies, 0) / LOWER_MISS_RATE + np.maximum(accuracies - high, 0) / UPPER_MISS_RATE
        return np.mean(high - low + penalty)

    # The score is flat where a bound is clipped, so the search starts from the narrowest intervals.
    start, bounds = list(MIN_WIDTHS.values()), [(minimum, 30) for minimum in MIN_WIDTHS.values()]
    result = optimize.minimize(compute_interval_score, start, method="SLSQP", bounds=bounds)
    return dict(zip(WIDTH_NAMES, result.x.round(2).tolist(), strict=True))
