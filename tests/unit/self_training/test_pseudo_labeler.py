import subprocess
import sys

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from keras_disent.self_training import feature_scaler, linear_probe, pseudo_labeler, zero_shot_prior
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.self_training.pseudo_labeler import PseudoLabeler

WIDTH = 120


def make_embeddings(labels, shift=0.0, seed=0):
    """Gaussian clusters, one per class. `shift` moves them all towards class 0, and along an axis of its own."""
    centers = 6 * np.linalg.qr(np.random.default_rng(9).normal(size=(WIDTH, WIDTH)))[0]
    noise = np.random.default_rng(seed).normal(0, 0.6, (len(labels), WIDTH))
    return centers[labels] + shift * (centers[0] + centers[-1]) + noise, np.asarray(labels)


SOURCE = make_embeddings(np.arange(180) % 6)


def fit_labeler(source, target, fit_options=None, **parameters):
    rows, labels = np.vstack([source[0], target]), np.r_[source[1], np.full(len(target), -1)]
    return PseudoLabeler(**parameters).fit(rows, labels, **fit_options or {})


def compare_with_logistic(target, truth, source=SOURCE):
    """The accuracy of scaled logistic regression and of the pseudo-labels, on the classes that the source has."""
    baseline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(*source).predict(target)
    pseudo_labels = fit_labeler(source, target).transduction_[len(source[1]) :]
    return [np.mean((labels == truth)[np.isin(truth, source[1])]) for labels in (baseline, pseudo_labels)]


def split_in_half(features, labels):
    rows = np.array_split(np.random.default_rng(0).permutation(len(labels)), 2)
    return [(features[half], labels[half]) for half in rows]


def make_ordinal_table():
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, 600)
    return labels[:, None] + random.normal(0, 0.25, (600, 3)), labels


def test_it_passes_the_checks_of_scikit_learn():
    expected_failures = {"check_classifiers_classes": "-1 marks the target"}
    expected_failures["check_sample_weight_equivalence_on_dense_data"] = "the scaler is unweighted"
    check_estimator(PseudoLabeler(), expected_failed_checks=expected_failures, on_skip=None)


def test_it_never_imports_keras():
    code = "import sys, keras_disent as kd; kd.PseudoLabeler().fit([[0], [1], [2]], [0, 1, -1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "sklearn" in modules and not {"keras", "tensorflow"} & set(modules)


def test_a_shift_that_misleads_logistic_regression_is_corrected_also_for_new_rows():
    target, truth = make_embeddings(np.arange(240) % 6, shift=1.1, seed=1)
    before, after = compare_with_logistic(target, truth)
    assert before < 0.8 and after > 0.98
    labeler = fit_labeler(SOURCE, target)
    assert labeler.centering_ == 1 and labeler.score(*make_embeddings(truth, shift=1.1, seed=2)) > 0.98


def test_a_target_of_one_class_is_not_centered():
    labeler = fit_labeler(SOURCE, make_embeddings(np.full(80, 3), shift=0.4, seed=1)[0])
    assert labeler.centering_ == 0 and (labeler.transduction_[180:] == 3).all()


@pytest.mark.parametrize("seed", range(12))
def test_rare_missing_and_unknown_classes_cost_nothing(seed):
    random = np.random.default_rng(seed)
    counts = random.choice([0, 0, 3, 60], 8) + np.eye(8, dtype=int)[random.integers(6)] * 40
    before, after = compare_with_logistic(*make_embeddings(np.repeat(range(8), counts), shift=0.5, seed=seed))
    assert after >= before - 0.02


def test_large_sets_are_partitioned_and_keep_a_rare_class(monkeypatch):
    monkeypatch.setattr(pseudo_labeler, "MAX_ROWS", 60)
    source = make_embeddings(np.repeat(range(6), [300, 30, 30, 30, 30, 2]))
    assert compare_with_logistic(*make_embeddings(np.arange(200) % 6, 0.3, 1), source)[1] > 0.95


def test_one_example_per_class_is_enough():
    source = make_embeddings(np.arange(6))
    assert compare_with_logistic(*make_embeddings(np.arange(120) % 6, 0.2, 1), source)[1] > 0.95


def test_classes_that_are_not_clusters_are_not_self_trained():
    source = SOURCE[0], np.random.default_rng(0).permutation(SOURCE[1])
    options = {"feature_groups": [FeatureGroup("all", WIDTH)], "surrogate_source": True}
    assert "not clusters of features" in fit_labeler(source, SOURCE[0], options).skip_reason_


@pytest.mark.parametrize("name", ["wine", "iris", "breast_cancer", "digits", "ordinal"])
def test_a_table_without_a_shift_gets_scaled_logistic_regression(name):
    table = make_ordinal_table() if name == "ordinal" else getattr(datasets, f"load_{name}")(return_X_y=True)
    source, target = split_in_half(*table)
    before, after = compare_with_logistic(*target, source)
    assert after == pytest.approx(before, abs=0.003)


def test_an_offset_of_a_table_is_removed_but_one_class_is_not_taken_for_an_offset():
    source, (target, truth) = split_in_half(*make_ordinal_table())
    before, after = compare_with_logistic(target + np.array([1.5, 0.4, 0.9]), truth, source)
    assert before < 0.5 and after > 0.98
    for label in range(4):
        rows = truth == label
        assert compare_with_logistic(target[rows] + [0.3, -0.2, 0.4], truth[rows], source)[1] > 0.95


def test_a_table_target_that_is_one_cluster_is_not_moved_onto_a_class():
    source, (target, _) = split_in_half(*make_ordinal_table())
    unrelated = np.random.default_rng(0).normal([9, -9, 2], 0.1, target.shape)
    assert not fit_labeler(source, unrelated).scaler_.target_shift.any()


def test_the_mean_of_a_tiny_target_is_not_stored():
    assert not fit_labeler(SOURCE, make_embeddings(np.arange(4), shift=2)[0]).scaler_.target_shift.any()


def test_ridge_and_its_leave_one_out_error_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    for shape in (30, 5), (30, 50):
        features, labels, weights = random.normal(size=shape).astype("float32"), np.arange(30) % 3, random.random(30)
        targets = np.eye(3)[labels]
        expected = Ridge(2, fit_intercept=False).fit(features, targets - np.average(targets, 0, weights), weights)
        kernel = linear_probe.fit_ridge(features, labels, weights, penalty=2, logit_scale=1).kernel
        np.testing.assert_allclose(kernel, expected.coef_.T, atol=1e-4)
        scores = cross_val_predict(
            Ridge(2, fit_intercept=False), np.c_[features, np.ones(30)], targets, cv=LeaveOneOut()
        )
        assert linear_probe.cross_validate_ridge(features, labels, 2) == np.mean(scores.argmax(1) != labels)


def test_groups_are_weighed_by_the_source_and_then_by_target_labels():
    groups = [FeatureGroup("first", WIDTH), FeatureGroup("second", WIDTH, weight=0.1)]
    features, labels = SOURCE
    noise = np.random.default_rng(1).normal(size=features.shape)

    def select(source, target=None):
        labelled = None if target is None else (np.hstack(target), labels)
        return [group.name for group in feature_scaler.weigh_groups(groups, (np.hstack(source), labels), labelled)]

    assert select([features, features]) == ["first"]
    assert select([noise, features]) == ["second"]
    assert select([features, features], [noise, features]) == ["second"]


@pytest.mark.parametrize(
    ("name_order", "expected"), [([0, 1, 2, 3, 4, 5], [True] * 6), ([1, 0, 2, 3, 4, 5], [False] * 2 + [True] * 4)]
)
def test_swapped_class_names_are_not_used(name_order, expected):
    target, truth = make_embeddings(np.arange(120) % 6, shift=0.5, seed=1)
    logits = 20 * np.eye(6)[np.r_[SOURCE[1], truth]][:, name_order] + 1
    labeler = fit_labeler(SOURCE, target, {"zero_shot_logits": logits})
    assert labeler.used_names_.tolist() == expected
    np.testing.assert_array_equal(labeler.transduction_[180:], truth)


def test_names_that_say_nothing_get_no_weight():
    random = np.random.default_rng(0)
    probabilities = np.eye(4)[random.integers(4, size=4000)]
    assert zero_shot_prior.fit_name_weight(random.normal(0, 3, (4000, 4)), probabilities) == 0
    assert zero_shot_prior.fit_name_weight(3 * probabilities, probabilities) > 1


def test_the_zero_shot_prior_leaves_the_other_classes_their_probabilities():
    result = zero_shot_prior.add_zero_shot_prior(np.log([[0.5, 0.2, 0.3]]), np.array([[0, 1, 9]]), np.arange(3) < 2)
    odds = 0.2 / 0.5 * np.e
    np.testing.assert_allclose(np.exp(result), [[0.7 / (1 + odds), 0.7 * odds / (1 + odds), 0.3]])
