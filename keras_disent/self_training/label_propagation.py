"""Label propagation on a nearest-neighbor graph."""

import numpy as np
from scipy import sparse

from keras_disent.self_training.neighbors import find_nearest_rows


def build_neighbor_graph(
    embeddings: np.ndarray, center: np.ndarray, neighbor_count: int, mutual: bool = False
) -> sparse.csr_array:
    """The row-stochastic `(n, n)` matrix that links each row of `embeddings` with its nearest neighbors.

    Args:
        embeddings: `(n, width)`.
        center: Subtracted from each row before cosine distances are taken.
        neighbor_count: Neighbors per row.
        mutual: Give almost all the weight to pairs that are among each other's nearest neighbors. The rows of a rare
            class are not among a common class's neighbors, so the common class does not absorb them.
    """
    row_count = len(embeddings)
    rows, nearest = map(np.concatenate, zip(*find_nearest_rows(embeddings, center, neighbor_count), strict=True))
    edges = rows.repeat(nearest.shape[1]), nearest.ravel()
    directed = sparse.csr_array((np.ones(nearest.size, "float32"), edges), (row_count, row_count))
    graph = directed + directed.T
    if mutual:  # the self-loop and the weak one-way edges keep a row without mutual neighbors connected
        graph = directed * directed.T + 0.02 * graph + 0.3 * sparse.eye_array(row_count)
    return (sparse.diags_array(1 / graph.sum(1)) @ graph).astype("float32").tocsr()


def propagate_labels(graph: sparse.csr_array, values: np.ndarray, alpha: float, iterations: int) -> np.ndarray:
    """Iterate `smoothed = (1 - alpha) * values + alpha * graph @ smoothed` on `(n, classes)` values."""
    smoothed = values
    for _ in range(iterations):
        smoothed = (1 - alpha) * values + alpha * (graph @ smoothed)
    return smoothed


def smooth_probabilities(
    probabilities: np.ndarray,
    embeddings: np.ndarray,
    neighbor_count: int = 10,
    alpha: float = 0.8,
    iterations: int = 20,
) -> np.ndarray:
    """Propagate `(n, classes)` `probabilities` over the neighbor graph of the `(n, width)` `embeddings`."""
    # With few examples per class, even the nearest neighbors belong to other classes.
    neighbor_count = min(neighbor_count, len(embeddings) // (4 * probabilities.shape[1]))
    if not neighbor_count:
        return probabilities
    graph = build_neighbor_graph(embeddings, embeddings.mean(0), neighbor_count)
    return propagate_labels(graph, probabilities, alpha, iterations)
