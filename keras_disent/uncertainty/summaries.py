"""Summaries of rows that may be saved: none describes fewer than `MIN_GROUP_SIZE` rows."""

import warnings

import numpy as np
from scipy import linalg

from keras_disent.self_training.neighbors import l2_normalize

MIN_GROUP_SIZE = 5
"""A privacy guarantee, not a tuned value: a mean of fewer rows would disclose them."""


def find_copies(rows: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """`(len(rows),)` booleans: whether each row equals one of `originals`, up to rounding error."""
    from sklearn.neighbors import KDTree

    sketch = np.random.default_rng(0).normal(size=(rows.shape[1], 8))
    distances = KDTree(originals @ sketch).query(rows @ sketch)[0][:, 0]
    return distances <= 1e-3 * np.linalg.norm((originals @ sketch).std(0))


def find_large_classes(labels: np.ndarray) -> np.ndarray:
    """`(n,)` booleans: True for the rows whose label occurs at least `MIN_GROUP_SIZE` times."""
    return np.bincount(labels)[labels] >= MIN_GROUP_SIZE


def encode_one_hot(labels: np.ndarray, class_count: int) -> np.ndarray:
    return np.asarray(labels[:, None] == np.arange(class_count), "float32")


def fit_ridge(directions: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Ridge regression of `(n, outputs)` `targets`: `(width + 1, outputs)` weights, with the bias in the last row."""
    from sklearn.linear_model import ridge_regression

    if not len(directions):
        return np.zeros((directions.shape[1] + 1, targets.shape[1]), "float32")
    mean_direction, mean_target = directions.mean(0), targets.mean(0)
    coefficients = ridge_regression(directions - mean_direction, targets - mean_target, penalty, solver="cholesky")
    weights = coefficients.reshape(targets.shape[1], -1).T
    return np.vstack([weights, mean_target - mean_direction @ weights]).astype("float32")


def predict_leave_one_out(directions: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """`(n, outputs)`: each row's scores from the ridge regression that is fitted on all the other rows."""
    centered = directions - directions.mean(0)
    covariance = centered.T @ centered + penalty * np.eye(centered.shape[1], dtype=centered.dtype)
    solved = linalg.solve(covariance, centered.T, assume_a="pos").T
    residuals = targets - targets.mean(0) - solved @ (centered.T @ targets)
    leverages = np.sum(solved * centered, 1) + 1 / len(centered)
    return targets - residuals / np.maximum(1 - leverages, 1e-6)[:, None]


def compute_class_means(directions: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    """`(width, class_count)` unit columns. A class with no rows has zeros."""
    return l2_normalize(encode_one_hot(labels, class_count).T @ directions).T


def fit_cluster_centers(directions: np.ndarray, cluster_count: int) -> np.ndarray:
    """`(width, clusters)` unit k-means centers. Clusters of fewer than `MIN_GROUP_SIZE` rows are dropped."""
    from sklearn.cluster import KMeans

    if len(directions) < MIN_GROUP_SIZE:
        return np.zeros((directions.shape[1], 1), "float32")
    cluster_count = int(np.clip(len(directions) // (2 * MIN_GROUP_SIZE), 1, cluster_count))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # rows can share a direction
        labels = KMeans(cluster_count, init="random", n_init=1, max_iter=4, random_state=0).fit_predict(directions)
    return compute_class_means(directions, labels, cluster_count)[:, np.unique(labels[find_large_classes(labels)])]
