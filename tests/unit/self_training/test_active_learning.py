"""The low-rank Gaussian process, against scikit-learn and against dense computations."""

import tracemalloc

import numpy as np
import pytest
from scipy import special
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from keras_disent.self_training.active_learning import (
    ActiveLearningOptions,
    GaussianProcessLearner,
    compute_kernel_features,
    predict_ridge_scores,
)
from keras_disent.self_training.sample_selection import select_confident_rows

OPTIONS = ActiveLearningOptions()


def make_clusters(row_count, seed, class_count=3, width=20, spread=0.7):
    labels = np.arange(row_count) % class_count
    centers = np.random.default_rng(99).normal(size=(class_count, width))
    return np.float32(centers[labels] + spread * np.random.default_rng(seed).normal(size=(row_count, width))), labels


def make_prior(labels, class_count=3, confidence=0.8):
    return confidence * np.eye(class_count)[labels] + (1 - confidence) / class_count


def compute_dense_kernel(embeddings):
    directions = normalize(np.float64(embeddings - embeddings.mean(0)))
    return directions @ directions.T + OPTIONS.intercept_variance


def predict_with_sklearn(embeddings, prior, rows, labels):
    directions = normalize(np.float64(embeddings - embeddings.mean(0)))
    kernel = kernels.DotProduct(OPTIONS.intercept_variance**0.5)
    process = GaussianProcessRegressor(kernel, alpha=OPTIONS.noise_variance, optimizer=None)
    process.fit(directions[rows], np.eye(prior.shape[1])[labels] - prior[rows])
    return prior + process.predict(directions)


@pytest.mark.parametrize("width", [20, 300])
def test_posterior_and_leave_one_out_match_sklearn(width):
    embeddings, labels = make_clusters(60, 0, width=width, spread=3)
    prior, rows = np.random.default_rng(1).dirichlet(np.ones(3), 60), np.arange(8)
    expected = predict_with_sklearn(embeddings, prior, rows, labels[rows])
    for row in rows:
        others = np.delete(rows, row)
        expected[row] = predict_with_sklearn(embeddings, prior, others, labels[others])[row]
    result = GaussianProcessLearner(embeddings, prior).fit(rows, labels[rows]).predict_held_out()
    np.testing.assert_allclose(result, special.softmax(expected / OPTIONS.temperature, 1), atol=2e-4)


def test_self_training_matches_ridge_regression_without_each_row():
    embeddings, labels = make_clusters(30, 0, spread=3)
    prior, rows = np.random.default_rng(1).dirichlet(np.ones(3), 30), np.arange(5)
    scores = predict_with_sklearn(embeddings, prior, rows, labels[rows])
    pseudo_labels = special.softmax(scores / OPTIONS.temperature, 1)
    pseudo_labels[rows] = np.eye(3)[labels[rows]]
    features = compute_kernel_features(embeddings, OPTIONS.rank, OPTIONS.intercept_variance)
    result = GaussianProcessLearner(embeddings, prior).fit(rows, labels[rows]).predict_proba()
    np.testing.assert_array_equal(result[rows], pseudo_labels[rows])
    for row in range(5, 30):
        ridge = Ridge(OPTIONS.noise_variance, fit_intercept=False)
        ridge.fit(np.delete(features, row, 0), np.delete(pseudo_labels, row, 0))
        mixed = np.average([ridge.predict(features[[row]])[0], scores[row]], 0, [0.5, 0.5])
        np.testing.assert_allclose(result[row], special.softmax(mixed / OPTIONS.temperature), atol=2e-4)


@pytest.mark.parametrize("seed", range(3))
def test_selection_matches_dense_greedy_variance_reduction(seed):
    embeddings, labels = make_clusters(80, seed, spread=2)
    prior = np.random.default_rng(seed).dirichlet(np.ones(3), 80)
    labelled_rows, excluded_rows = [0, 1, 2], list(range(60, 80))
    scores = np.sort(predict_with_sklearn(embeddings, prior, labelled_rows, labels[labelled_rows]), 1)
    margins = scores[:, -1] - scores[:, -2]
    weights, kernel = np.exp(-OPTIONS.margin_decay * margins / np.median(margins)), compute_dense_kernel(embeddings)

    def compute_weighted_variance(rows):
        noisy = kernel[np.ix_(rows, rows)] + OPTIONS.noise_variance * np.eye(len(rows))
        return weights @ np.diag(kernel - kernel[:, rows] @ np.linalg.solve(noisy, kernel[rows]))

    expected = list(labelled_rows)
    for _ in range(12):
        candidates = sorted(set(range(60)) - set(expected))
        expected.append(min(candidates, key=lambda row: compute_weighted_variance([*expected, row])))
    learner = GaussianProcessLearner(embeddings, prior).fit(labelled_rows, labels[labelled_rows])
    assert learner.select_rows(12, excluded_rows).tolist() == expected[3:]


def test_source_scores_match_sklearn_ridge():
    (source, labels), (target, _) = make_clusters(50, 0), make_clusters(20, 1)
    one_hot, center = np.eye(3)[labels], source.mean(0)
    ridge = Ridge(0.5, fit_intercept=False).fit(normalize(source - center), one_hot - one_hot.mean(0))
    expected = ridge.predict(normalize(target - center)) + one_hot.mean(0)
    np.testing.assert_allclose(predict_ridge_scores(source, labels, target, 3, 0.5), expected, atol=1e-5)


def test_zero_labels_give_the_prior_also_after_a_fit():
    embeddings, labels = make_clusters(40, 1)
    prior = np.float32(make_prior((labels + 1) % 3))
    learner = GaussianProcessLearner(embeddings, prior, make_clusters(30, 0))
    np.testing.assert_array_equal(learner.predict_proba(), prior)
    np.testing.assert_array_equal(learner.fit([0, 1], [0, 3]).fit([], []).predict_proba(), prior)


@pytest.mark.parametrize("seed", range(3))
def test_labels_overrule_a_wrong_prior_and_source_and_add_a_class(seed):
    embeddings, labels = make_clusters(200, seed, class_count=4)
    source, source_labels = make_clusters(90, 9)
    learner = GaussianProcessLearner(embeddings, make_prior((labels + 1) % 3), (source, (source_labels + 1) % 3))
    for _ in range(2):
        rows = np.r_[learner.rows, learner.select_rows(10)]
        learner.fit(rows, labels[rows])
    assert np.mean(learner.predict_proba().argmax(1) == labels) > 0.95


def test_a_class_without_source_rows_keeps_its_prior():
    embeddings, labels = make_clusters(90, 1)
    source, source_labels = make_clusters(90, 0)
    learner = GaussianProcessLearner(
        embeddings, make_prior(labels), (source[source_labels < 2], source_labels[source_labels < 2])
    )
    assert (learner.fit([0], [0]).predict_proba().argmax(1) == labels).all()


@pytest.mark.parametrize("width", [4, 300])
@pytest.mark.parametrize("distinct_count", [1, 5])
def test_selection_stops_at_the_distinct_rows(distinct_count, width):
    embeddings = np.tile(make_clusters(distinct_count, 0, width=width)[0], (4, 1))
    learner = GaussianProcessLearner(embeddings, np.full((len(embeddings), 2), 0.5))
    assert sorted(learner.select_rows(100) % distinct_count) == list(range(distinct_count))
    assert sorted(learner.fit([0], [1]).select_rows(100) % distinct_count) == list(range(1, distinct_count))


def test_memory_is_linear_in_the_row_count():
    embeddings, labels = make_clusters(10_000, 0)
    tracemalloc.start()
    GaussianProcessLearner(embeddings, make_prior(labels)).fit([0, 1], [0, 1]).select_rows(10)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20 * embeddings.nbytes  # a dense kernel takes 500 times


def test_confident_rows_cover_each_class_and_omit_the_least_confident():
    labels = np.arange(20) % 2
    confidences = np.where(labels, 0.6, 0.9) + np.arange(20) / 1000
    probabilities = np.zeros((20, 6))  # too few rows per class for label propagation
    probabilities[np.arange(20), labels] = confidences
    rows, pseudo_labels = select_confident_rows(make_clusters(20, 0)[0], probabilities)
    assert rows.tolist() == sorted([*range(0, 20, 2), *range(11, 20, 2)])
    np.testing.assert_array_equal(pseudo_labels, labels[rows])
