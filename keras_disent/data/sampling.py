"""Seeded sampling of rows, for metrics and figures."""

import numpy as np

from keras_disent.data.image_set import ImageSet


def sample_rows(count: int, max_count: int, seed: int = 0) -> np.ndarray:
    """Up to `max_count` of `count` row indices, in a seeded random order."""
    return np.random.default_rng(seed).permutation(count)[:max_count]


def sample(images: ImageSet, max_count: int, seed: int = 0) -> ImageSet:
    """Up to `max_count` random images, in their original order."""
    return images.take(np.sort(sample_rows(len(images), max_count, seed)))


def sample_stratified(labels: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Up to `count` random rows, sorted by class, taken from the classes in round-robin order."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    rank_in_class = np.empty(len(labels), int)
    rank_in_class[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    selected = shuffled[np.argsort(rank_in_class[shuffled], kind="stable")[:count]]
    return selected[np.argsort(labels[selected], kind="stable")]


def select_cluster_medoids(
    codes: np.ndarray, count: int, seed: int = 0, weights: np.ndarray | None = None
) -> np.ndarray:
    """The rows nearest to `count` k-means centres: diverse, but not outliers. Fewer if `codes` has duplicates.

    With `weights`, k-means is weighted, and the clusters are sorted by descending total weight.
    """
    from sklearn.cluster import KMeans

    clusters = KMeans(min(count, len(np.unique(codes, axis=0))), n_init=1, random_state=seed)
    distances = clusters.fit_transform(codes, sample_weight=weights)
    rows = distances.argmin(0)
    if weights is not None:
        nearest_members = np.where(clusters.labels_[:, None] == np.arange(len(rows)), distances, np.inf).argmin(0)
        rows = nearest_members[np.argsort(-np.bincount(clusters.labels_, weights, len(rows)), kind="stable")]
    # Duplicates are compared with a tolerance, because rounding depends on a row's index in its batch.
    is_duplicate = [
        np.isclose(codes[rows[:index]], codes[row], atol=1e-5).all(-1).any() for index, row in enumerate(rows)
    ]
    return rows[np.logical_not(is_duplicate)]
