"""The checks that need no target label, on probabilities and through whole runs."""

from typing import ClassVar

import keras
import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import keras_disent as kd
from keras_disent.models.dann import DANNSettings
from keras_disent.self_training import domain_shift
from keras_disent.training.adaptation_check import (
    AdaptationCheck,
    UnderfittingCheck,
    find_adaptation_failure,
    find_underfitting,
)
from tests.unit.models import tiny


def make_probabilities(*groups):
    """Return rows of probabilities over ten classes, from groups of (row count, class, confidence)."""
    return np.concatenate(
        [
            np.tile(np.where(np.arange(10) == label, confidence, (1 - confidence) / 9), (row_count, 1))
            for row_count, label, confidence in groups
        ]
    )


def make_confident(*class_sizes):
    return make_probabilities(*((size, label, 0.99) for label, size in enumerate(class_sizes)))


UNIFORM = make_confident(*[10] * 10)


@pytest.mark.parametrize(
    ("baseline", "adapted", "expected"),
    [
        (UNIFORM, UNIFORM, None),
        (make_confident(95, 5), make_confident(100), None),
        (make_probabilities((60, 0, 0.9), (20, 1, 0.5), (20, 2, 0.5)), make_confident(100), None),
        (make_probabilities((50, 0, 0.3), *((10, label, 0.3) for label in range(5, 10))), UNIFORM, None),
        (make_confident(95, 5), UNIFORM, "spread"),
        (make_confident(34, 33, 33), make_confident(25, 25, 25, 9, 8, 8), "spread"),
        (UNIFORM, make_confident(90, 10), "collapsed"),
        (UNIFORM, make_confident(20, 20, 20, 20, 20), "collapsed"),
        (UNIFORM, np.roll(UNIFORM, 1, axis=1), "no more than chance"),
    ],
)
def test_spread_and_collapse_are_detected_without_labels(baseline, adapted, expected):
    reason = find_adaptation_failure(baseline, adapted, AdaptationCheck())
    assert reason is None if expected is None else expected in reason


@pytest.mark.parametrize("seed", range(20))
def test_a_model_that_only_became_more_confident_passes(seed):
    random = np.random.default_rng(seed)
    baseline = random.dirichlet(random.uniform(0.05, 3, random.integers(2, 40)), random.integers(1, 500))
    assert find_adaptation_failure(baseline, np.eye(baseline.shape[1])[baseline.argmax(1)], AdaptationCheck()) is None


@pytest.mark.parametrize(("missed_size", "is_reported"), [(0, False), (4, False), (5, True)])
def test_one_missed_class_of_many_is_underfitting_unless_it_is_tiny(missed_size, is_reported):
    labels = np.repeat(np.arange(10), [20] * 9 + [missed_size])
    predictions = np.where(labels == 9, 0, labels)
    accuracy, reason = find_underfitting(labels, predictions, list("abcdefghij"), UnderfittingCheck())
    assert accuracy == pytest.approx(balanced_accuracy_score(labels, predictions))
    assert reason.endswith("for 'j'") if is_reported else reason is None


class CollapsingSettings(DANNSettings):
    added_terms: ClassVar = ("collapse",)


class CollapsingDANN(kd.DANN):
    """Has a loss term that pushes the whole target into class 0."""

    settings_type = CollapsingSettings

    def loss_terms(self, source, target):
        terms = super().loss_terms(source, target)
        if target is not None:
            logits = self.classifier(self.encoder(self.batch_features(target, 1)))
            terms["collapse"] = lambda: kd.losses.cross_entropy(keras.ops.zeros_like(source["labels"]), logits)
        return terms


@pytest.fixture
def adapt_with_collapse():
    def run_adapt(weight):
        source, (target, labels) = tiny.make_features(60), tiny.make_features(45, 1)
        changes = {"model": {"weights": {"collapse": weight}}}
        return kd.adapt(source, target, test=(target, labels), method=CollapsingDANN, steps=30, changes=changes)

    keras.saving.register_keras_serializable("tests")(CollapsingDANN)
    yield run_adapt
    del keras.saving.get_custom_objects()["tests>CollapsingDANN"]


@pytest.mark.parametrize(("weight", "expected"), [(100, "its predictions collapsed"), (3e38, "training diverged")])
def test_a_broken_adaptation_returns_the_source_only_model(weight, expected, adapt_with_collapse):
    result = adapt_with_collapse(weight)
    assert result.metrics["adaptation_failed"].startswith(expected)
    assert (result.model, result.metrics["fallback"]) == (result.source_only, "source_only")
    assert result.metrics["target_accuracy"] > 0.95


def test_a_model_that_cannot_fit_its_source_is_reported(package_log, eager_training):
    features, labels = tiny.make_features(60)
    features[labels == 2] = features[labels == 1]  # two classes with the same rows
    result = kd.adapt((features, labels), method="dann", steps=10)
    assert result.metrics["source_accuracy"] == pytest.approx(2 / 3)
    assert "balanced accuracy on the source examples that it trained on is 67%" in result.metrics["underfitting"]
    assert f"The model underfits: {result.metrics['underfitting']}" in package_log.text


def test_closed_form_labels_are_never_replaced_by_the_source_only_network(eager_training, monkeypatch):
    monkeypatch.setattr(domain_shift, "estimate_centering", lambda *arguments: 0.0)  # or it counts as adapted
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    centers = random.normal(size=(3, 128))
    source, target = (centers[labels] + random.normal(shift, 1, (90, 128)) for shift in (0, 1))
    # No prototypes reach this minimum, so self-training is skipped.
    model = {"self_training": {"min_source_recall": 1.1}}
    changes = {"model": model}
    result = kd.adapt((source, labels), target, steps=2, changes=changes)
    assert result.model is not result.source_only
    assert (result.model.adapts, result.metrics["fallback"]) == (True, "safe_classifier")
    assert result.metrics["adaptation_failed"].startswith("self-training was skipped, because the target's clusters")
