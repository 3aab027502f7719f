"""How far the target's features have moved from the source's, and how much of that to subtract.

The difference between the two domains' means mixes a shift of the features with a change of the class proportions.
Subtracting it, which is per-domain centering, corrects the first and ruins a target that has few classes. Each
estimator here therefore scores the target both ways, and keeps the one that the source's classifier fits better.
"""

import numpy as np
from scipy import optimize

from keras_disent.self_training.linear_probe import LinearProbe, compute_class_means
from keras_disent.self_training.neighbors import l2_normalize

TABLE_SHIFT_ITERATIONS = 10


def measure_conditional_shift(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, predicted: np.ndarray
) -> float:
    """The squared mean offset of `target` from its `predicted` classes' source means, over the within-class variance.

    Sampling noise is subtracted, so the result is about 0 for a target that differs only in its class proportions.
    """
    means = compute_class_means(source, labels)
    degrees_of_freedom = max(len(source) - len(means), 1)
    variance = max(np.square(source - means[labels]).sum(dtype="float64") / degrees_of_freedom, 1e-9)
    proportions = np.bincount(predicted, minlength=len(means)) / len(target)
    offset = target.mean(0) - proportions @ means
    noise = 1 / len(target) + np.sum(np.square(proportions) / np.bincount(labels))
    # In a few dimensions the noise itself varies widely: allow three standard deviations of a chi-squared variable.
    noise *= 1 + 3 * np.sqrt(2 / source.shape[1])
    return max(0.0, float(offset @ offset / variance - noise))


def estimate_centering(probe: LinearProbe, target: np.ndarray, full_gain: float) -> float:
    """The fraction of its mean to subtract from the scaled, not yet row-normalized embeddings `target`.

    Centering widens the `probe`'s margins on a shifted target, and narrows them on one with few classes. The fraction
    rises from 0 to 1 as the relative gain in the mean margin rises from 0 to `full_gain`.
    """

    def compute_mean_margin(rows: np.ndarray) -> float:
        logits = np.partition(probe.compute_logits(l2_normalize(rows)), -2)
        return float(np.mean(logits[:, -1] - logits[:, -2]))

    gain = compute_mean_margin(target - target.mean(0)) / max(compute_mean_margin(target), 1e-9) - 1
    return float(np.clip(gain / full_gain, 0, 1))


def estimate_table_shift(
    probe: LinearProbe, source: np.ndarray, labels: np.ndarray, target: np.ndarray, min_gain: float
) -> np.ndarray:
    """The offset `(width,)` of the standardized table `target` from the source means of its rows' classes.

    The cautious estimate is the part of the target's mean that no class proportions can explain. Two more estimate
    classes and offset in turn, one from the cautious offset and one from the whole difference of the domains' means.
    Each replaces the best so far if it brings the rows closer to their classes by the fraction `min_gain`, and they
    are not already as close as the source's.
    Closeness is a Mahalanobis distance on the `probe`'s logits. Margins would not do: an offset can push every row
    deep into one class.
    An offset is unidentifiable if it leaves a single class, or if the whole target varies much less than one class
    does, since any class would then fit as well. It is never returned.
    """
    means = compute_class_means(source, labels)
    residual_logits = (source - means[labels]) @ probe.kernel
    covariance = residual_logits.T @ residual_logits / len(source)
    precision = np.linalg.inv(covariance + (1e-2 * covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance)))

    def compute_residuals(rows: np.ndarray) -> np.ndarray:
        return rows - means[probe.compute_logits(rows).argmax(1)]

    def measure_spread(residuals: np.ndarray) -> float:
        logits = residuals @ probe.kernel
        return float(np.mean(logits @ precision * logits))

    def measure_distance(rows: np.ndarray) -> float:
        return measure_spread(compute_residuals(rows))

    def is_identifiable(offset: np.ndarray) -> bool:
        return np.bincount(probe.compute_logits(target - offset).argmax(1)).max() < 0.99 * len(target)

    source_distance = measure_distance(source)
    if measure_spread(target - target.mean(0)) < source_distance / 2:
        return np.zeros(target.shape[1])
    # The heavily weighted last equation makes the non-negative proportions sum to 1.
    proportions = optimize.nnls(np.vstack([means.T, np.full(len(means), 1e3)]), np.r_[target.mean(0), 1e3])[0]
    cautious_offset = target.mean(0) - proportions @ means
    best_offset = cautious_offset if is_identifiable(cautious_offset) else np.zeros_like(cautious_offset)
    for offset in cautious_offset, target.mean(0):
        for _ in range(TABLE_SHIFT_ITERATIONS):
            offset = offset + compute_residuals(target - offset).mean(0)
        distance = max(measure_distance(target - offset), source_distance)
        if is_identifiable(offset) and distance < (1 - min_gain) * measure_distance(target - best_offset):
            best_offset = offset
    return best_offset
