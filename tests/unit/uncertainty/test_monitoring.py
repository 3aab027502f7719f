"""`monitor_batch` and `keras-disent monitor`."""

import json
from pathlib import Path

import numpy as np
import pytest

import keras_disent as kd
from tests.unit.uncertainty.samples import make_clusters, mark_correct

STABLE, STABLE_NAMES = make_clusters(300, 7, spread=1.4, shift=0.3)
SHIFTED = make_clusters(200, 8, spread=3, shift=4)[0]


@pytest.fixture
def files(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result.model.save("model.keras")
    np.savez("week1.npz", features=STABLE)
    np.savez("<b>week2.npz", features=SHIFTED)
    return "model.keras", "week1.npz", "<b>week2.npz"


def test_the_status_matches_the_models_predictions_and_the_true_accuracy(result):
    model, status = result.model, kd.monitor_batch(result.model, STABLE)
    estimate = status["estimated_accuracy"]
    assert estimate["low"] < mark_correct(model, STABLE, STABLE_NAMES).mean() < estimate["high"]
    assert (status["image_count"], status["drift"]["detected"]) == (300, False)
    assert status["novel_fraction"] == np.mean(model.novelty(STABLE) > 1)
    proportions = np.bincount(model.predict(STABLE).argmax(1)) / 300
    assert status["class_proportions"] == dict(zip(["cat", "dog", "emu"], proportions, strict=True))


def test_one_image_has_a_wide_interval(result):
    estimate = kd.monitor_batch(result.model, STABLE[:1])["estimated_accuracy"]
    assert estimate["high"] - estimate["low"] > 0.3


def test_the_command_prints_a_row_per_batch_and_writes_a_page(files, command, result):
    rows = json.loads(command("monitor", *files, "--json", "--out=page.html"))
    assert rows[0] == {"data": "week1.npz", **kd.monitor_batch(result.model, STABLE)}
    assert rows[1]["drift"]["detected"] is True
    assert rows[1]["estimated_accuracy"]["low"] < 1 / 3
    page = Path("page.html").read_text("utf-8")
    assert "&lt;b&gt;week2" in page
    assert "<b>week2" not in page

    lines = command("monitor", *files, "--out=page.html").splitlines()
    assert [line.split()[:2] for line in lines[:3]] == [["Data", "Images"], ["week1.npz", "300"], [files[2], "200"]]
    assert lines[2].split()[2] == "unknown"


def test_fail_below_names_only_the_batches_whose_lower_bound_is_too_low(files, command, result):
    low = kd.monitor_batch(result.model, STABLE)["estimated_accuracy"]["low"]
    command("monitor", *files[:2], f"--fail-below={low - 0.01}")
    with pytest.raises(SystemExit, match=r"may be below \d+% on '<b>week2.npz'\.$"):
        command("monitor", *files, f"--fail-below={low - 0.01}")


@pytest.mark.parametrize("out", ["week1.npz", "notes.html"])
def test_the_page_replaces_no_other_file(files, command, out):
    Path("notes.html").write_text("<p>Notes</p>")
    before = Path(out).read_bytes()
    with pytest.raises(SystemExit, match="Choose another --out"):
        command("monitor", *files, "--out", out)
    assert Path(out).read_bytes() == before


def test_a_model_without_references_reports_novelty_and_claims_nothing_else(result, files, command):
    model = kd.zoo.load(files[0])
    model.calibration.calibrator.drift_reference = model.calibration.calibrator.source_reference = None
    status = kd.monitor_batch(model, STABLE)
    assert status["drift"] == {"detected": None, "p_value": None}
    assert (status["estimated_accuracy"]["low"], status["estimated_accuracy"]["high"]) == (0, 1)
    assert status["novel_fraction"] == np.mean(result.model.novelty(STABLE) > 1)
    model.save(files[0])
    assert "not tested" in command("monitor", *files[:2], "--out=page.html")
