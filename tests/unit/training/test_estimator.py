import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import keras_disent as kd
from tests.unit.models import tiny

SOURCE, LABELS = tiny.make_features(60)
TARGET, TARGET_LABELS = tiny.make_features(45, 1, 0.5)
BOTH, CLASS_NAMES = np.vstack([SOURCE, TARGET]), np.array(["cat", "dog", "emu"])
EXPECTED_FAILURES = {
    "check_classifiers_classes": "It uses -1 as a class. scikit-learn exempts its own semi-supervised ones by name.",
    "check_methods_subset_invariance": "It allows 1e-7, and float32 products round by the size of the batch.",
    "check_methods_sample_order_invariance": "Likewise: they round by a row's index in the batch.",
    "check_sample_weight_equivalence_on_dense_data": "Weights and repeated rows give different random batches.",
}


def test_it_equals_adapt_with_the_target_marked_by_minus_one(eager_training):
    adapter = kd.Adapter("dann", steps=24).fit(BOTH, [*CLASS_NAMES[LABELS], *[-1] * len(TARGET)])
    assert tiny.has_same_weights(adapter.model_, kd.adapt((SOURCE, LABELS), TARGET, method="dann", steps=24).model)
    assert (adapter.classes_.tolist(), adapter.model_.adapts) == (CLASS_NAMES.tolist(), True)
    accuracy = np.mean(adapter.predict(TARGET) == CLASS_NAMES[TARGET_LABELS])
    assert adapter.score(BOTH, [*[-1] * len(SOURCE), *CLASS_NAMES[TARGET_LABELS]]) == accuracy > 0.9
    restored = pickle.loads(pickle.dumps(adapter))
    np.testing.assert_array_equal(restored.transform(TARGET), adapter.model_.encode(TARGET)[0])


def test_sample_weight_decides_between_contradictory_labels():
    """Each row has the right label with weight 20, twice a wrong one with weight 1, and a fourth class with 0."""
    labels = np.r_[LABELS, (LABELS + 1) % 3, (LABELS + 1) % 3, [3] * len(SOURCE), [-1] * len(TARGET)]
    weights = np.repeat([20, 1, 1, 0, 1], [len(SOURCE)] * 4 + [len(TARGET)])
    adapter = kd.Adapter(steps=40).fit(np.vstack([*[SOURCE] * 4, TARGET]), labels, sample_weight=weights)
    assert adapter.classes_.tolist() == [0, 1, 2]
    assert adapter.score(TARGET, TARGET_LABELS) > 0.9


@pytest.mark.parametrize(
    ("weights", "message"), [([1, 2], "shape"), ([0] * 60, "zero"), ([-1] * 60, "Negative"), ([np.nan] * 60, "NaN")]
)
def test_an_invalid_sample_weight_raises_a_value_error(weights, message):
    with pytest.raises(ValueError, match=message):
        kd.Adapter().fit(SOURCE, LABELS, sample_weight=weights)


@pytest.mark.slow
def test_in_a_pipeline_in_a_grid_search(eager_training):
    pipeline = make_pipeline(StandardScaler(), kd.Adapter("dann"))
    split = [(np.arange(len(BOTH)), np.arange(len(SOURCE)))]
    search = GridSearchCV(pipeline, {"adapter__steps": [1, 15]}, cv=split, error_score="raise")
    search.fit(BOTH, np.r_[LABELS, [-1] * len(TARGET)])
    assert search.best_params_ == {"adapter__steps": 15}
    assert search.score(TARGET, TARGET_LABELS) > 0.9


@pytest.mark.slow
@parametrize_with_checks([kd.Adapter(steps=1)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learns_estimator_checks(estimator, check, eager_training):
    if check.func.__name__ == "check_classifiers_train":  # the one check that needs accuracy
        estimator = kd.Adapter(steps=30)
    check(estimator)
