import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import keras_disent as kd
from keras_disent.evaluation import predictions
from tests.unit.evaluation.conftest import NAMES, SIZE


def test_evaluate_agrees_with_scikit_learn_across_chunks_and_matches_classes_by_name(model, images, monkeypatch):
    monkeypatch.setattr(predictions, "IMAGES_PER_CHUNK", 7)
    subset = images.take(np.flatnonzero(images.labels != 0)[:-5])
    probabilities, labels = model.predict(subset), subset.labels
    renumbered = subset.with_labels(np.array(NAMES)[labels])
    assert renumbered.labels.tolist() != labels.tolist()
    scores = kd.evaluation.evaluate(model, renumbered)
    recalls = metrics.recall_score(labels, probabilities.argmax(1), labels=[1, 2], average=None)
    assert 0 < scores["accuracy"] == metrics.accuracy_score(labels, probabilities.argmax(1)) < 1
    assert scores["per_class"] == pytest.approx(dict(zip(NAMES[1:], recalls, strict=True)))
    assert scores["balanced_accuracy"] == pytest.approx(recalls.mean())
    assert scores["loss"] == pytest.approx(metrics.log_loss(labels, probabilities, labels=[0, 1, 2]), rel=1e-4)
    assert scores["images"] == 25
    predicted = probabilities.argmax(1)
    assert list(scores["class_metrics"]) == NAMES  # the first class is predicted, though no image has it
    assert scores["confusion_matrix"] == metrics.confusion_matrix(labels, predicted).tolist()
    per_class = metrics.precision_recall_fscore_support(labels, predicted, zero_division=0)
    for key, expected in zip(("precision", "recall", "f1", "images"), per_class, strict=True):
        assert [row[key] for row in scores["class_metrics"].values()] == pytest.approx(expected)
    macro = metrics.precision_recall_fscore_support(labels, predicted, average="macro", zero_division=0)
    assert (scores["precision"], scores["recall"], scores["f1"]) == pytest.approx(macro[:3])


def test_predicting_ten_times_the_images_takes_no_more_memory(model, tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "IMAGES_PER_CHUNK", 256)

    def measure_peak_memory(count):
        images = kd.data.as_image_set(np.broadcast_to(np.uint8(7), (count, SIZE, SIZE, 3)))
        tracemalloc.start()
        kd.evaluation.predict_to_csv(tmp_path / "out.csv", model, images)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len((tmp_path / "out.csv").read_text("utf-8").splitlines()) == count + 1
        return peak

    assert measure_peak_memory(10_240) < 1.3 * measure_peak_memory(1024)


def test_a_regression_model_is_rejected(images, tmp_path):
    model = kd.DiCyR(1, regression=True)
    with pytest.raises(kd.UserError, match="regression model"):
        kd.evaluation.predict_to_csv(tmp_path / "out.csv", model, images)
    assert not list(tmp_path.iterdir())
