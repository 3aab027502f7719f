"""Selection of the target rows whose pseudo-labels are reliable enough to serve as a surrogate source."""

import numpy as np

from keras_disent.self_training.label_propagation import smooth_probabilities


def select_confident_rows(
    embeddings: np.ndarray, probabilities: np.ndarray, min_quantile: float = 0.1
) -> tuple[np.ndarray, np.ndarray]:
    """The more confident half of each predicted class after label propagation, as row indices and their pseudo-labels.

    Args:
        embeddings: `(n, width)`.
        probabilities: `(n, class_count)`.
        min_quantile: Rows below this quantile of all confidences are never selected, even if their class has no
            others. Rows above the overall median always are.
    """
    smoothed = smooth_probabilities(probabilities, embeddings)
    labels, confidences = smoothed.argmax(1), smoothed.max(1)
    thresholds = np.zeros(smoothed.shape[1])
    for label in np.unique(labels):
        thresholds[label] = np.median(confidences[labels == label])
    thresholds = thresholds.clip(*np.quantile(confidences, [min_quantile, 0.5]))
    rows = np.flatnonzero(confidences >= thresholds[labels])
    return rows, labels[rows]
