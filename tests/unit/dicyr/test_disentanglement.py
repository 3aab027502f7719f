"""MIG, SAP and DCI on constructed codes whose scores are known, and latent traversals."""

import itertools
import json

import numpy as np
import pytest
from PIL import Image

import keras_disent as kd
from keras_disent.evaluation.disentanglement import score_codes
from tests.unit.models import tiny

FIRST, SECOND = np.array(list(itertools.product(range(4), repeat=2)) * 150).T
CONSTANT = np.zeros(len(FIRST))
# The units, and their MIG, SAP, disentanglement, completeness and informativeness.
CASES = {
    "one unit per factor": ([FIRST, SECOND], (1, 0.75, 1, 1, 1)),
    "permuted and rescaled, with an unused unit": ([-3 * SECOND, CONSTANT, FIRST + 7], (1, 0.75, 1, 1, 1)),
    "two units per factor": ([FIRST // 2, FIRST % 2, SECOND // 2, SECOND % 2], (0, 0, 1, 0.5, 1)),
    "half of one factor": ([FIRST, SECOND // 2], (0.75, 0.5, 1, 1, 0.75)),
    "one bit of each factor per unit": (
        [2 * (FIRST // 2) + SECOND // 2, 2 * (FIRST % 2) + SECOND % 2],
        (0, 0, 0, 0, 1),
    ),
    "no information": ([CONSTANT, CONSTANT], (0, 0, 0, 0, 0.25)),
}


@pytest.mark.parametrize("case", CASES)
def test_scores_of_constructed_codes(case):
    units, expected = CASES[case]
    scores = score_codes(np.stack(units, 1).astype("float32"), [FIRST, SECOND, CONSTANT])
    assert scores["mig"] == pytest.approx(expected[0], abs=1e-9)
    assert (scores["sap"], *scores["dci"].values()) == pytest.approx(expected[1:], abs=0.04)  # sampling error


@pytest.mark.parametrize(("shape", "factor"), [((99, 2), FIRST), ((200, 1), FIRST), ((200, 2), CONSTANT)])
def test_too_few_images_units_or_factors_are_rejected(shape, factor):
    with pytest.raises(kd.UserError, match="at least 100 images"):
        score_codes(np.zeros(shape), [factor[: shape[0]]])


@pytest.fixture(scope="module")
def model():
    return kd.zoo.load("dicyr-toy-shapes")


@pytest.fixture(scope="module")
def images():
    return kd.data.load("toy_shapes", "test").take(np.arange(1000))


def test_probe_command_reports_a_high_mig_for_the_toy_shapes_checkpoint(command, images, monkeypatch):
    monkeypatch.setattr(kd.data, "load", lambda *arguments: images)
    monkeypatch.setattr(kd.evaluation, "probe", lambda *arguments: {})  # the probes are slow, and tested elsewhere
    assert json.loads(command("probe", "dicyr-toy-shapes", "toy_shapes:test", "--json"))["mig"] > 0.6


def test_images_without_factors_are_rejected(model):
    with pytest.raises(kd.UserError, match="labelled factors"):
        kd.evaluation.score_disentanglement(model, tiny.make_images(4)[0])


def test_each_traversal_row_varies_one_unit_over_its_range(model, images, monkeypatch):
    images, calls, decode = images.take(np.arange(200)), [], model.decode
    task, style = model.encode(images)
    monkeypatch.setattr(model, "decode", lambda *arguments: calls.append(arguments) or decode(*arguments))
    kd.evaluation.draw_traversal(model, images, index=5, columns=3)
    ((decoded_task, decoded_style, _),) = calls
    np.testing.assert_allclose(decoded_task, task[[5] * 24], atol=1e-4)
    for unit, row in enumerate(decoded_style.reshape(6, 4, 6)):
        expected = style[[5] * 4]
        expected[1:, unit] = np.linspace(*np.percentile(style[:, unit], [2, 98]), 3)
        np.testing.assert_allclose(row, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("count", "options", "message"), [(1, {}, "at least 2"), (3, {"index": 3}, "0 to 2"), (3, {"columns": 1}, "2 to")]
)
def test_invalid_traversal_arguments_are_rejected(model, count, options, message):
    with pytest.raises(kd.UserError, match=message):
        kd.evaluation.draw_traversal(model, tiny.make_images(count)[0], **options)


def test_traverse_command_writes_the_grid(command, tmp_path):
    np.savez(data := tmp_path / "images.npz", images=tiny.make_images(5)[0])
    command("traverse", "dicyr-toy-shapes", data, "--rows=2", "--columns=3", "--out", tmp_path / "grid.png")
    with Image.open(tmp_path / "grid.png") as grid:
        assert (grid.width // 64, grid.height // 64) == (4, 2)
