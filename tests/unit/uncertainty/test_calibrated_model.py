"""A trained model's confidence, novelty and estimate, against labels that the model never saw."""

import csv
import json
import logging
from pathlib import Path

import numpy as np
import pytest
from keras import ops
from sklearn.metrics import roc_auc_score

import keras_disent as kd
from keras_disent.export import FORMATS, save
from tests.unit.uncertainty.samples import make_clusters, mark_correct

NEW_ROWS = make_clusters(900, 2, spread=1.4, shift=0.3)
OLD_RUN = Path(__file__).parents[2] / "integration/released/585eb30/run"


def test_confidence_and_the_estimate_match_the_accuracy_on_new_rows(result):
    correct, confidence = mark_correct(result.model, *NEW_ROWS), result.model.predict(NEW_ROWS[0]).max(1)
    estimate = result.metrics["estimated_accuracy"]
    assert 0.7 < correct.mean() < 0.92
    assert estimate["low"] < correct.mean() < estimate["high"]
    assert confidence.mean() == pytest.approx(correct.mean(), abs=0.08)
    assert roc_auc_score(correct, confidence) > 0.78


def test_a_row_gets_the_same_alone_in_a_batch_copied_and_saved(result, tmp_path):
    model, rows = result.model, NEW_ROWS[0][:9]
    model.save(tmp_path / "model.keras")
    for other in model.copy(), kd.zoo.load(tmp_path / "model.keras"):
        np.testing.assert_allclose(other.predict(rows[4:5])[0], model.predict(rows)[4], atol=1e-5)
        np.testing.assert_allclose(other.novelty(rows[4:5])[0], model.novelty(rows)[4], atol=1e-5)
    np.testing.assert_allclose(ops.convert_to_numpy(model(rows)), model.predict(rows), atol=1e-5)


def test_an_unknown_class_is_scored_apart_and_gets_no_label(result, tmp_path, command):
    features, names = make_clusters(400, 3, class_count=4, spread=0.7, shift=0.3)
    np.savez(data := tmp_path / "set.npz", features=features, labels=names)
    result.model.save(saved := tmp_path / "model.keras")
    scores, novelty, fox = (
        json.loads(command("evaluate", saved, data, "--json")),
        result.model.novelty(data),
        names == "fox",
    )
    assert (scores["images"], scores["unknown"]["classes"], scores["unknown"]["images"]) == (300, ["fox"], 100)
    assert scores["accuracy"] == mark_correct(result.model, features[~fox], names[~fox]).mean()
    assert scores["unknown"]["auroc"] == pytest.approx(roc_auc_score(fox, novelty))
    assert scores["unknown"]["auroc"] > 0.9
    assert "'fox'" in command("evaluate", saved, data)

    command("predict", saved, data, "--unknown", "--out", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    empty = np.array([not row["label"] for row in rows])
    np.testing.assert_array_equal(empty, novelty > 1)
    np.testing.assert_allclose([float(row["novelty"]) for row in rows], novelty, atol=1e-4)
    assert empty[fox].mean() > 0.5 > 0.15 > empty[~fox].mean()


def test_a_digit_reader_says_once_that_a_blank_page_or_dark_ink_is_out_of_distribution(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("keras_disent"), "propagate", True)
    model, digits = kd.zoo.load("dicyr-usps-mnist"), kd.data.load("mnist_sample", "test").pixels(28)[:200]
    assert model.predict(digits).max(1).mean() > 0.9
    assert not caplog.messages
    for images in 255 - digits, np.full((1, 28, 28, 3), 255, "uint8"):
        assert model.predict(images).max(1).mean() < 0.3
        assert model.novelty(images).min() > 1
    assert ["out of distribution" in message for message in (r.message for r in set(caplog.records))] == [True]


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("name", "projection_units"), [("dicyr-usps-mnist", 50), ("dicyr-digits", None)])
def test_an_export_has_the_same_confidence_on_familiar_and_inverted_images(name, projection_units, kind, tmp_path):
    """Only the first model checks channel means and projects its embeddings."""
    model, sample = kd.zoo.load(name), kd.data.load("mnist_sample", "test").take(np.arange(200))
    if projection_units:
        model.settings = model.settings.but(calibration={"projection_units": projection_units})
        model.calibrate(kd.data.pair(sample))
    digits = sample.pixels(28)[:100]
    run, images = FORMATS[kind].open(save(model, tmp_path / kind, kind)), np.vstack([digits, 255 - digits[:5]])
    np.testing.assert_allclose(run(images)["probabilities"], model.predict(images), atol=1e-4)
    np.testing.assert_allclose(run(images[:1])["probabilities"], model.predict(images)[:1], atol=1e-4)


def test_other_weights_clear_the_calibration(result):
    (model := result.model.copy()).set_weights(result.source_only.get_weights())
    np.testing.assert_allclose(model.predict(NEW_ROWS[0]), result.source_only.traits(NEW_ROWS[0])[2], atol=1e-6)


def test_a_model_without_calibration_says_so(command, tmp_path):
    command("predict", OLD_RUN, "sklearn_digits:test", "--out", out := tmp_path / "out.csv")
    assert {row["novelty"] for row in csv.DictReader(out.read_text().splitlines())} == {""}
    with pytest.raises(SystemExit, match=r"is not calibrated.*--from"):
        command("predict", OLD_RUN, "sklearn_digits:test", "--unknown", "--out", out)
