"""An addition to DiCyR: target pseudo-labels regularized toward the model's predictions before adaptation.

`prior_probabilities` are those predictions, shaped `(n, classes)`.
"""

import numpy as np
from keras import ops
from scipy import stats

from keras_disent.tensors import Tensor


def combine_with_prior(probabilities: Tensor, prior_probabilities: Tensor, floor: float) -> Tensor:
    """Return the normalized product of `probabilities + floor` and `prior_probabilities + floor`."""
    product = (probabilities + floor) * (prior_probabilities + floor)
    return product / ops.sum(product, -1, keepdims=True)


def compute_class_coverage(prior_probabilities: np.ndarray) -> float:
    """Return (effective number of predicted classes / classes)²: 1 for a balanced target, near 0 for few classes."""
    effective_class_count = np.exp(stats.entropy(np.bincount(prior_probabilities.argmax(1))))
    return float((effective_class_count / prior_probabilities.shape[1]) ** 2)


def compute_class_thresholds(prior_probabilities: np.ndarray, floor: float) -> np.ndarray:
    """Return the mean confidence of each class's initial pseudo-labels, or 1 for a class that has none.

    With a single threshold for all classes, a class with low confidence would get no pseudo-labels.
    """
    class_count = prior_probabilities.shape[1]
    probabilities = ops.convert_to_numpy(combine_with_prior(prior_probabilities, prior_probabilities, floor))
    pseudo_labels = probabilities.argmax(1)
    confidence_sums = np.bincount(pseudo_labels, probabilities.max(1), class_count)
    counts = np.bincount(pseudo_labels, minlength=class_count)
    return np.where(counts, confidence_sums / np.maximum(counts, 1), 1).astype("float32")
