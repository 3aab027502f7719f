"""The interval from random labels, against SciPy's exact binomial interval and simulated coverage."""

import numpy as np
import pytest
from scipy import stats

from keras_disent.uncertainty.prediction_powered import estimate_accuracy_from_labels


@pytest.mark.parametrize("correct_count", [0, 13, 40])
def test_constant_confidences_give_the_clopper_pearson_interval(correct_count):
    estimate = estimate_accuracy_from_labels(np.arange(40) < correct_count, np.full(40, 0.9), np.full(500, 0.9))
    expected = stats.binomtest(correct_count, 40).proportion_ci(0.9, "exact")
    assert (estimate["low"], estimate["high"]) == pytest.approx(tuple(expected))
    assert estimate["value"] == correct_count / 40


def simulate_intervals(distort_confidences, accuracy_exponent):
    rng = np.random.default_rng(0)
    chances = rng.beta(0.4, 0.3, 1000) ** accuracy_exponent
    correct, confidences = rng.random(1000) < chances, distort_confidences(chances)
    samples = [rng.choice(1000, 40, replace=False) for _ in range(1500)]
    estimates = [estimate_accuracy_from_labels(correct[rows], confidences[rows], confidences) for rows in samples]
    low, high = np.array([(estimate["low"], estimate["high"]) for estimate in estimates]).T
    return np.mean((low <= correct.mean()) & (correct.mean() <= high)), np.mean(high - low)


@pytest.mark.parametrize("accuracy_exponent", [0.05, 0.3, 1, 3])
@pytest.mark.parametrize("distort_confidences", [np.copy, lambda p: 1 - p, lambda p: 0.95 + p / 20])
def test_coverage_holds_for_calibrated_and_wrong_confidences(distort_confidences, accuracy_exponent):
    assert simulate_intervals(distort_confidences, accuracy_exponent)[0] >= 0.885  # 0.9 less 2 standard errors


def test_informative_confidences_narrow_the_interval():
    assert simulate_intervals(np.copy, 1)[1] < 0.85 * simulate_intervals(np.ones_like, 1)[1]


def test_no_labels_give_the_trivial_interval():
    estimate = estimate_accuracy_from_labels(np.zeros(0, bool), np.zeros(0), np.array([0.6, 0.8]))
    assert estimate == pytest.approx({"value": 0.7, "low": 0, "high": 1, "level": 0.9})
