"""`Calibrator` on arrays, against labels that it never saw."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from keras_disent.self_training.neighbors import l2_normalize
from keras_disent.uncertainty import summaries
from keras_disent.uncertainty.accuracy import estimate_zero_shot
from keras_disent.uncertainty.calibrator import Calibrator
from keras_disent.uncertainty.outputs import ModelOutputs, TargetLabels
from keras_disent.uncertainty.saving import Calibration
from keras_disent.uncertainty.settings import CalibrationSettings
from keras_disent.uncertainty.state_fitting import NoveltyEvidence
from tests.unit.uncertainty.samples import make_outputs, make_rows

SOURCE, SOURCE_LABELS = make_rows(600, 0)
TARGET, TARGET_LABELS = make_rows(600, 1)


def fit_calibrator(target, settings=None, **options):
    outputs = None if target is None else make_outputs(target)
    return Calibrator(settings).fit(make_outputs(SOURCE), SOURCE_LABELS, outputs, **options)


def compute_accuracy(features, labels):
    return np.mean(features[:, :3].argmax(1) == labels)


def get_width(estimate):
    return estimate["high"] - estimate["low"]


def save_arrays(calibrator):
    layer, store = Calibration(), {}
    layer.calibrator = calibrator
    layer.save_own_variables(store)
    return store


@pytest.fixture(scope="module")
def calibrator():
    return fit_calibrator(TARGET)


@pytest.mark.parametrize("spread", [0.5, 1.0, 1.8])
def test_without_a_shift_the_estimate_is_the_held_out_accuracy(spread):
    (source, labels), (target, target_labels) = (make_rows(1500, seed, spread=spread) for seed in (0, 1))
    estimate = Calibrator().fit(make_outputs(source), labels, make_outputs(target)).target_estimate
    accuracy = compute_accuracy(target, target_labels)
    assert estimate["value"] == pytest.approx(accuracy, abs=0.03)
    assert estimate["low"] <= accuracy <= estimate["high"]
    assert get_width(estimate) < 0.08
    assert estimate["level"] == 0.9


def test_the_interval_widens_with_the_shift_and_with_its_level(calibrator):
    batches = [make_rows(600, 2, spread=spread) for spread in (1, 1.5, 2.5)]
    estimates = [calibrator.estimate_accuracy(make_outputs(features)) for features, _ in batches]
    assert get_width(estimates[0]) < get_width(estimates[1]) < get_width(estimates[2])
    for estimate, batch in zip(estimates, batches, strict=True):
        assert estimate["low"] <= compute_accuracy(*batch) <= estimate["high"]
    stricter = fit_calibrator(TARGET, CalibrationSettings(level=0.99)).target_estimate
    assert stricter["level"] == 0.99
    assert stricter["low"] < calibrator.target_estimate["low"]


@pytest.mark.parametrize("mean", [0, 5])
@pytest.mark.parametrize("spread", [0, 1])
def test_an_unrelated_target_is_novel_and_may_be_at_chance(mean, spread):
    rng, labels = np.random.default_rng(0), np.arange(500) % 2
    means = rng.normal(size=(2, 32))
    source, target = means[labels] + rng.normal(size=(500, 32)), rng.normal(mean, spread, (500, 32))
    source_outputs, target_outputs = (
        ModelOutputs(rows, np.zeros((500, 1)), np.eye(2)[((rows - means.mean(0)) @ means.T).argmax(1)])
        for rows in (source, target)
    )
    fitted = Calibrator().fit(source_outputs, labels, target_outputs)
    assert fitted.target_estimate["low"] <= 0.5
    assert np.mean(fitted.score_novelty(target_outputs) > 1) > 0.5


@pytest.mark.parametrize("class_count", [2, 3, 40, 150])
def test_probabilities_keep_each_top_class_and_sum_to_one(class_count):
    rng, labels = np.random.default_rng(class_count), np.arange(200) % class_count
    embeddings, one_hot = rng.normal(size=(200, 5)), np.eye(class_count)[labels]
    source = ModelOutputs(embeddings, np.zeros((200, 1)), one_hot)
    target = source._replace(probabilities=np.vstack([rng.dirichlet([0.3] * class_count, 150), one_hot[:50]]))
    probabilities = Calibrator().fit(source, labels, target).predict_proba(target)
    np.testing.assert_array_equal(probabilities.argmax(1), target.probabilities.argmax(1))
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert probabilities.min() >= 0


def test_with_no_target_the_mean_confidence_is_the_accuracy_on_new_rows():
    (source, labels), (rows, row_labels) = (make_rows(900, seed, spread=1.6, width=50) for seed in (0, 1))
    fitted = Calibrator().fit(make_outputs(source), labels)
    assert fitted.target_estimate is None
    confidence = fitted.predict_proba(make_outputs(rows)).max(1).mean()
    assert confidence == pytest.approx(compute_accuracy(rows, row_labels), abs=0.06)


def label_target(labels, is_random=True, trained_embeddings=False):
    outputs = make_outputs(TARGET[: len(labels)])
    return TargetLabels(outputs, labels, np.full(len(labels), is_random), trained_embeddings)


@pytest.mark.parametrize("trained_embeddings", [False, True])
def test_random_labels_reveal_that_two_classes_have_swapped(trained_embeddings):
    swapped = np.array([1, 0, 2])[TARGET_LABELS]
    fitted = fit_calibrator(TARGET, target_labels=label_target(swapped[:40], True, trained_embeddings))
    estimate = fitted.target_estimate
    assert estimate["low"] <= compute_accuracy(TARGET, swapped) <= estimate["high"] < 0.55
    assert fitted.predict_proba(make_outputs(TARGET)).max(1).mean() < 0.5
    assert fitted.estimate_accuracy(make_outputs(make_rows(100, 5)[0]))["value"] < 0.5


def test_only_random_labels_that_the_embeddings_did_not_learn_narrow_the_interval():
    target = TARGET + 4 * (np.arange(16) >= 3)  # a large shift that leaves the classes as they were
    outputs, labels = make_outputs(target[:40]), TARGET_LABELS[:40]
    widths = [
        get_width(fit_calibrator(target, target_labels=TargetLabels(outputs, labels, *flags)).target_estimate)
        for flags in ([np.ones(40, bool)], [np.zeros(40, bool)], [np.ones(40, bool), True])
    ]
    assert widths[0] < 0.22 < 0.3 < min(widths[1:])


def test_a_cap_limits_every_later_estimate():
    fitted = fit_calibrator(TARGET, estimate_cap={"value": 0.6, "low": 0.4})
    for estimate in fitted.target_estimate, fitted.estimate_accuracy(make_outputs(SOURCE)):
        assert (estimate["value"], estimate["low"]) == (0.6, 0.4)
        assert estimate["high"] > 0.95


def test_images_that_match_no_class_name_are_novel_and_may_be_at_chance():
    similarities = np.full((600, 3), 0.02)
    estimate = estimate_zero_shot(similarities, make_outputs(TARGET).probabilities, CalibrationSettings())
    assert estimate["low"] < estimate["value"] == pytest.approx(1 / 3)
    fitted = fit_calibrator(TARGET, novelty_evidence=NoveltyEvidence(name_similarities=similarities))
    assert np.mean(fitted.score_novelty(make_outputs(TARGET)) > 1) > 0.9


@pytest.mark.parametrize("batch_size", [5, 100])
def test_drift_has_few_false_alarms(calibrator, batch_size):
    rows = np.random.default_rng(0).permutation(make_rows(200 * batch_size, 3)[0])
    p_values = np.array([calibrator.detect_drift(make_outputs(batch))["p_value"] for batch in np.split(rows, 200)])
    assert np.mean(p_values < calibrator.settings.drift_significance) <= 0.03
    assert 0.2 < np.mean(p_values < 0.5) < 0.6


@pytest.mark.parametrize("change", [{"shift": 0.25}, {"spread": 1.2}, {"class_count": 2}])
def test_drift_detects_an_offset_noise_and_a_missing_class(calibrator, change):
    assert calibrator.detect_drift(make_outputs(make_rows(100, 4, **change)[0]))["detected"] is True


@pytest.mark.parametrize("with_target", [False, True])
@pytest.mark.parametrize("rare_count", [1, 4])
def test_no_saved_vector_depends_on_the_rows_of_a_small_class(rare_count, with_target):
    def fit_with_rare_rows(seed):
        rare = 6 * np.eye(16)[3] + np.random.default_rng(seed).normal(size=(rare_count, 16))
        source, labels = np.vstack([SOURCE, rare]).astype("float32"), np.r_[SOURCE_LABELS, [3] * rare_count]
        target = np.vstack([TARGET[TARGET[:, :4].argmax(1) < 3], rare]).astype("float32")  # copies are no new examples
        outputs = make_outputs(target, 4) if with_target else None
        return save_arrays(Calibrator().fit(make_outputs(source, 4), labels, outputs))

    first, second = fit_with_rare_rows(0), fit_with_rare_rows(1)
    # The similarity weights regress a neighborhood average, which a rare row shifts slightly.
    for name in first.keys() - {"config", "state.similarity_weights"}:
        np.testing.assert_allclose(first[name], second[name], atol=1e-6, err_msg=name)


def test_no_cluster_center_is_one_of_a_few_outliers():
    rng = np.random.default_rng(0)
    outliers = l2_normalize(rng.normal(size=(20, 64)))
    directions = np.vstack([l2_normalize(np.eye(64)[0] + rng.normal(0, 0.01, (300, 64))), outliers])
    assert (outliers @ summaries.fit_cluster_centers(directions.astype("float32"), 64)).max() < 0.8


def test_two_rows_still_give_finite_scores_and_an_interval_of_zero_to_one():
    fitted = Calibrator().fit(make_outputs(SOURCE[:2]), SOURCE_LABELS[:2], make_outputs(TARGET[:1]))
    assert (fitted.target_estimate["low"], fitted.target_estimate["high"]) == (0, 1)
    assert np.isfinite(fitted.predict_proba(make_outputs(TARGET))).all()
    assert not fitted.state.class_means.any()


def test_a_wide_embedding_of_65_classes_saves_in_half_a_megabyte_and_loads_whole():
    rng, labels = np.random.default_rng(0), np.arange(650) % 65
    embeddings = (rng.normal(size=(65, 5600))[labels] + rng.normal(size=(650, 5600))).astype("float32")
    outputs = ModelOutputs(embeddings, np.zeros((650, 1)), np.eye(65)[labels])
    source, target = (ModelOutputs(*(array[rows] for array in outputs)) for rows in (slice(390), slice(390, None)))
    fitted = Calibrator().fit(source, labels[:390], target)
    store = save_arrays(fitted)
    assert sum(array.nbytes // (2 if array.ndim == 2 else 1) for array in store.values()) < 500_000  # as in the zoo
    assert fitted.target_estimate["low"] > 0.95

    (layer := Calibration()).load_own_variables(store)
    np.testing.assert_array_equal(layer.calibrator.predict_proba(target), fitted.predict_proba(target))
    np.testing.assert_array_equal(layer.calibrator.score_novelty(target), fitted.score_novelty(target))
    assert layer.calibrator.estimate_accuracy(target) == fitted.target_estimate
    assert layer.calibrator.detect_drift(source) == fitted.detect_drift(source)


def test_a_version_1_state_gives_the_released_confidence_and_novelty():
    rng = np.random.default_rng(0)
    shapes = {"centre": 16, "joint": (17, 3), "source": (17, 3), "means": (16, 3), "correction": (17, 1)}
    store = {name: rng.normal(0, 0.1, shape).astype("float32") for name, shape in shapes.items()}
    store |= {"landmarks": l2_normalize(SOURCE[:9]).T, "looks": np.float32([[0], [0.2]])}
    store |= {name: np.float32([0.7]) for name in ("radius", "purity", "offset", "usual", "reach")}
    (layer := Calibration()).load_own_variables(store)

    directions, predictions = l2_normalize(TARGET - store["centre"]), TARGET[:, :3].argmax(1)
    scores = {name: directions @ store[name][:-1] + store[name][-1] for name in ("joint", "source", "correction")}
    joint, source = (
        np.array([row[top] - np.delete(row, top).max() for row, top in zip(scores[name], predictions, strict=True)])
        for name in ("joint", "source")
    )
    excess = (1 - (directions @ store["landmarks"]).max(1)) / 0.7 - 1
    confidence = 1 / (1 + np.exp(4 * excess.clip(0) - 5.5 * joint - 1.6 * source - 0.7))
    similarity = scores["source"].max(1) + (directions @ store["means"]).max(1) + scores["correction"][:, 0]
    novelty = np.maximum((1 - similarity / 0.7) / 0.45, 1 + 2 * excess)
    outputs = make_outputs(TARGET)
    np.testing.assert_allclose(layer.calibrator.predict_proba(outputs).max(1), confidence.clip(1.01 / 3), atol=1e-5)
    np.testing.assert_allclose(layer.calibrator.score_novelty(outputs), novelty, atol=1e-5)


def test_leave_one_out_scores_match_refitting_without_each_row():
    directions, targets = l2_normalize(SOURCE[:30]), np.eye(3)[SOURCE_LABELS[:30]]
    expected = cross_val_predict(Ridge(0.3), directions, targets, cv=LeaveOneOut())
    np.testing.assert_allclose(summaries.predict_leave_one_out(directions, targets, 0.3), expected, atol=1e-4)
