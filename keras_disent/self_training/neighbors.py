"""Nearest-neighbor search by cosine similarity."""

import math
from collections.abc import Iterator

import numpy as np

MAX_SEARCH_ROWS = 5000
ROWS_PER_BATCH = 500


def l2_normalize(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit Euclidean norm. A zero row stays zero."""
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-12)


def find_nearest_rows(features: np.ndarray, center: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of row indices `(n,)`, with the indices `(n, count)` of each row's nearest other rows.

    Distance is the cosine distance after subtracting `center`. More than `MAX_SEARCH_ROWS` rows are split into random
    partitions that are searched separately, so time is linear in the row count.
    """
    order = np.random.default_rng(0).permutation(len(features))
    for partition in np.array_split(order, math.ceil(len(order) / MAX_SEARCH_ROWS)):
        directions = l2_normalize(features[partition] - center)
        neighbor_count = max(1, min(count, len(partition) - 1))
        for rows in np.array_split(np.arange(len(partition)), math.ceil(len(partition) / ROWS_PER_BATCH)):
            distances = -directions[rows] @ directions.T
            distances[np.arange(len(rows)), rows] = np.inf
            nearest = np.argpartition(distances, neighbor_count - 1, axis=1)[:, :neighbor_count]
            yield partition[rows], partition[nearest]


def compute_neighbor_agreement(features: np.ndarray, center: np.ndarray, labels: np.ndarray) -> float:
    """The rate at which a row's nearest neighbor has its label, rescaled so that chance is 0 and always is 1."""
    has_classmate = np.bincount(labels)[labels] > 1  # a class's only example has no neighbor of its class
    features, labels = features[has_classmate], labels[has_classmate]
    if len(set(labels)) < 2:
        return 1.0
    batches = find_nearest_rows(features, center, 1)
    match_count = sum(np.sum(labels[nearest[:, 0]] == labels[rows]) for rows, nearest in batches)
    chance = np.sum(np.square(np.bincount(labels) / len(labels)))
    return max(0.0, float((match_count / len(labels) - chance) / max(1 - chance, 1e-9)))
