"""Self-training with class prototypes: each class's mean direction moves to its members in the target."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from keras_disent.self_training.label_propagation import build_neighbor_graph, propagate_labels
from keras_disent.self_training.linear_probe import compute_class_means, encode_one_hot
from keras_disent.self_training.neighbors import l2_normalize


class Refinement(NamedTuple):
    """The target's `(n, classes)` probabilities, and the `source_recall` of the prototypes that gave them.

    The recall is relative to that of the source's own prototypes, and weighted by the target's class proportions.
    """

    probabilities: np.ndarray
    source_recall: float


def whiten_embeddings(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, component_count: int, shrinkage: float
) -> tuple[np.ndarray, np.ndarray]:
    """Both domains as unit rows in their principal components, scaled down where the source varies within a class.

    `shrinkage` times the mean within-class variance is added to each variance.
    """
    from sklearn.utils.extmath import randomized_svd

    rows = np.vstack([source, target])
    rows -= rows.mean(0)
    components = randomized_svd(rows, max(component_count, labels.max() + 1), n_iter=2, random_state=0)[2]
    rows = l2_normalize(rows @ components.T)
    residuals = rows[: len(source)] - compute_class_means(rows[: len(source)], labels)[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    scales = (variances.clip(0) + shrinkage * variances.mean() + 1e-9) ** -0.5
    rows = l2_normalize(rows @ (axes * scales).astype("float32"))
    return rows[: len(source)], rows[len(source) :]


def refine_prototypes(
    source: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    log_prior: np.ndarray,
    *,
    prior_weight: float,
    inverse_temperature: float,
    source_weight: float,
    balance: float,
    proportion_weight: float,
    neighbor_count: int,
    propagation_alpha: float,
    iterations: int,
) -> Refinement:
    """Alternate between assigning the `target`'s unit rows to prototypes and averaging them into new prototypes.

    `log_prior`, `(n, classes)`, anchors every assignment. `PseudoLabeler` describes the keyword arguments.
    """
    source_prototypes = l2_normalize(encode_one_hot(labels).T @ source)
    probabilities = special.softmax(inverse_temperature * target @ source_prototypes.T + prior_weight * log_prior, 1)
    proportions = probabilities.mean(0) + 1e-4
    # Only a target that already looks balanced is pushed to be so. Any other leans to its own proportions.
    class_coverage = np.exp(stats.entropy(np.bincount(probabilities.argmax(1)))) / len(source_prototypes)
    uniformity = float(class_coverage) ** 8
    prior_logits = prior_weight * log_prior + proportion_weight * (1 - uniformity) * np.log(proportions)
    # With few examples per class, even the nearest neighbors belong to other classes.
    rows_per_class = len(target) / np.exp(stats.entropy(proportions))
    neighbor_count = int(np.clip(rows_per_class / 2, 1, neighbor_count))
    graph = build_neighbor_graph(target, np.zeros(1, "float32"), neighbor_count, mutual=True)

    sums = source_prototypes
    for _ in range(iterations):
        memberships = np.square(propagate_labels(graph, probabilities, propagation_alpha, iterations))
        memberships /= memberships.sum(1, keepdims=True)
        sums = source_weight * source_prototypes + memberships.T @ target
        # Each row is compared with the prototypes that the other rows give, so that it cannot confirm its own label.
        products = target @ sums.T
        squared_norms = np.square(sums).sum(1) - 2 * memberships * products + np.square(memberships)
        similarities = (products - memberships) / np.sqrt(squared_norms.clip(1e-6))
        crowding = balance * uniformity * np.log(memberships.mean(0) + 1e-3)
        probabilities = special.softmax(inverse_temperature * similarities + prior_logits - crowding, 1)

    def compute_recall(prototypes: np.ndarray) -> float:
        is_correct = (source @ prototypes.T).argmax(1) == labels
        return float(np.bincount(labels, is_correct) / np.bincount(labels) @ probabilities.mean(0))

    recall = compute_recall(l2_normalize(sums)) / max(compute_recall(source_prototypes), 1e-9)
    return Refinement(propagate_labels(graph, probabilities, propagation_alpha, iterations), recall)
