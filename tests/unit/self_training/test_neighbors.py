import numpy as np
import pytest

from keras_disent.self_training import label_propagation, neighbors


def average_neighbors(features, center, count):
    rows, nearest = map(np.concatenate, zip(*neighbors.find_nearest_rows(features, center, count), strict=True))
    return features[nearest].mean(1)[rows.argsort()]


@pytest.mark.parametrize(("rows", "count"), [(2, 5), (9, 1), (40, 3)])
def test_nearest_rows_against_a_plain_search(rows, count, monkeypatch):
    monkeypatch.setattr(neighbors, "ROWS_PER_BATCH", 7)
    center, *features = np.random.default_rng(rows).normal(size=(rows + 1, 4))
    features = np.array(features)
    result = average_neighbors(features, center, count)
    for row in range(rows):
        others = np.delete(features, row, 0)
        cosines = (others - center) @ (features[row] - center) / np.linalg.norm(others - center, axis=1)
        np.testing.assert_allclose(result[row], others[np.argsort(-cosines)[:count]].mean(0))


def test_a_set_searched_in_parts_still_finds_neighbours_of_the_same_cluster(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_SEARCH_ROWS", 50)
    clusters = np.eye(3)[np.repeat([0, 1, 2], 60)]
    np.testing.assert_array_equal(average_neighbors(clusters, np.zeros(3), 2), clusters)


def test_neighbor_agreement_runs_from_chance_to_always():
    features = np.repeat(np.eye(4), 2, 0)  # four pairs of twins

    def compute_agreement(*labels):
        return neighbors.compute_neighbor_agreement(features, np.zeros(4), np.array(labels))

    assert compute_agreement(0, 0, 0, 0, 1, 1, 1, 1) == 1
    assert compute_agreement(0, 1, 0, 1, 0, 1, 0, 1) == 0
    assert compute_agreement(0, 0, 1, 1, 2, 3, 2, 3) == pytest.approx((0.5 - 0.25) / 0.75)


@pytest.mark.parametrize("mutual", [False, True])
def test_label_propagation_is_the_power_series_of_the_neighbor_graph(mutual):
    rows = neighbors.l2_normalize(np.random.default_rng(0).normal(size=(12, 3))).astype("float32")
    nearest = np.zeros((12, 12))
    np.put_along_axis(nearest, np.argsort(-rows @ rows.T)[:, 1:3], 1, 1)
    edges = nearest * nearest.T + 0.02 * (nearest + nearest.T) + 0.3 * np.eye(12) if mutual else nearest + nearest.T
    powers = [np.linalg.matrix_power(0.8 * edges / edges.sum(1, keepdims=True), k) for k in range(11)]
    graph = label_propagation.build_neighbor_graph(rows, np.zeros(1), 2, mutual)
    result = label_propagation.propagate_labels(graph, np.eye(12), alpha=0.8, iterations=10)
    np.testing.assert_allclose(result, 0.2 * sum(powers[:10]) + powers[10], atol=1e-5)
