"""A confidence interval for accuracy from randomly drawn labels, by prediction-powered inference."""

import numpy as np
from scipy import special


def estimate_accuracy_from_labels(
    correct: np.ndarray, labelled_confidences: np.ndarray, confidences: np.ndarray, level: float = 0.9
) -> dict[str, float]:
    """Estimate the accuracy on a population from a labelled random sample of it, under any domain shift.

    The value is the PPI++ estimate (Angelopoulos et al. 2023): the sample's accuracy, corrected by how far its mean
    confidence is from the population's. The bounds are those of Clopper and Pearson at the effective sample size
    (Korn and Graubard 1998), since a normal approximation fails for few labels and for an accuracy near 1.

    Args:
        correct: `(n,)` booleans, one per labelled row. Each prediction must be made without that row's label.
        labelled_confidences: `(n,)` confidences of the same predictions. They need not be calibrated.
        confidences: `(population_size,)` confidences of the whole population.
        level: The two-sided confidence level.

    Returns:
        `value`, `low` and `high` in 0..1, and `level`. With `n == 0`, the interval is 0 to 1.
    """
    correct, label_count = np.asarray(correct, "float64"), len(correct)
    if not label_count:
        return {"value": float(np.mean(confidences)), "low": 0.0, "high": 1.0, "level": level}
    deviations = labelled_confidences - np.mean(labelled_confidences)
    covariance = np.mean(deviations * correct)
    # The slope is tuned on the same few labels, so it is kept in 0..1, where it cannot add much variance.
    slope = np.clip(covariance / (np.var(deviations) + 1e-12), 0, 1) / (1 + label_count / len(confidences))
    value = np.clip(correct.mean() + slope * (np.mean(confidences) - np.mean(labelled_confidences)), 0, 1)

    variance = np.var(correct - slope * deviations) + slope**2 * np.var(confidences) * label_count / len(confidences)
    pseudo_variance = 1 / label_count  # shrinks the gain toward none when the sample has few errors
    effective_count = label_count * (np.var(correct) + pseudo_variance) / (variance + pseudo_variance)
    successes, failures, tail = value * effective_count, (1 - value) * effective_count, (1 - level) / 2
    low = special.betaincinv(successes, failures + 1, tail) if successes > 0 else 0.0
    high = special.betaincinv(successes + 1, failures, 1 - tail) if failures > 0 else 1.0
    return {"value": float(value), "low": float(low), "high": float(high), "level": level}
