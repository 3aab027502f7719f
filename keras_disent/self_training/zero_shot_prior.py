"""Combining a classifier's probabilities with the zero-shot logits of the class names."""

import numpy as np
from scipy import optimize, special

from keras_disent.self_training.linear_probe import compute_class_means

CANDIDATE_TEMPERATURES = np.r_[0, 2.0 ** np.arange(-4, 1, 0.5)]


def select_usable_names(
    source_logits: np.ndarray, labels: np.ndarray, target_logits: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """For each class, whether the best one-to-one matching of classes with names gives it its own name.

    The matching is made on the source's `labels` and on the target's predicted `probabilities`. Either suffices,
    since a name can describe a field photograph and not the laboratory's. A class without a name has logits of 0.
    """
    has_name = np.asarray(source_logits.any(0))
    source_affinity = compute_class_means(source_logits, labels)
    target_affinity = probabilities.T @ target_logits / (probabilities.sum(0)[:, None] + 1e-9)
    is_usable = np.zeros(len(has_name), bool)
    for affinity in source_affinity, target_affinity:
        classes, names = optimize.linear_sum_assignment(affinity[np.ix_(has_name, has_name)], maximize=True)
        is_usable[has_name] |= classes == names
    return is_usable


def fit_name_weight(zero_shot_logits: np.ndarray, probabilities: np.ndarray) -> float:
    """The factor on `zero_shot_logits` under which they best predict a classifier's `probabilities`.

    It is 0 for names that say nothing about the images, such as part numbers.
    """
    likelihoods = [
        np.sum(probabilities * special.log_softmax(factor * zero_shot_logits, 1)) for factor in CANDIDATE_TEMPERATURES
    ]
    return float(CANDIDATE_TEMPERATURES[np.argmax(likelihoods)])


def add_zero_shot_prior(log_probabilities: np.ndarray, zero_shot_logits: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Redistribute the probability of the classes in the mask `is_used` among them. Other classes keep theirs."""
    result, used = log_probabilities.copy(), log_probabilities[:, is_used]
    total = special.logsumexp(used, 1, keepdims=True)
    result[:, is_used] = special.log_softmax(used + zero_shot_logits[:, is_used], 1) + total
    return result
