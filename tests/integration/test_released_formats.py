"""Models and runs that a release saved open in every later version. The files in released/ are never rewritten."""

import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_disent as kd
from keras_disent.runs.description import parse_recipe, read_description

RELEASED = Path(__file__).parent / "released"
FIRST, SECOND = RELEASED / "585eb30", RELEASED / "aa871a7"
ZOO_OUTPUTS = dict(np.load(SECOND / "zoo.npz"))
ZOO_INPUTS = {name: ZOO_OUTPUTS.pop(name) for name in ("images", "features")}


def get_codes(model, inputs):
    return np.hstack([*model.encode(inputs), *model.encode(inputs, "source")])


@pytest.mark.parametrize("name", ["run", "dsr.keras"])
def test_a_model_of_585eb30_gives_the_same_outputs(name):
    model, expected = kd.zoo.load(FIRST / name), np.load(FIRST / "expected.npz")
    images = expected["images"]
    outputs = np.hstack([model.predict(images), get_codes(model, images)])
    np.testing.assert_allclose(outputs, expected[Path(name).stem], atol=1e-4)
    if model.method == "dicyr":
        np.testing.assert_allclose(model.swap(images, images[::-1]).astype(int), expected["swapped"], atol=1)


@pytest.mark.parametrize("name", ["run", "dsr.keras", "dann.keras"])
def test_a_model_of_aa871a7_gives_the_same_outputs_before_and_after_migration(name, tmp_path):
    model, expected = kd.zoo.load(SECOND / name), np.load(SECOND / "expected.npz")
    inputs = expected[f"{name}/inputs"]
    np.testing.assert_allclose(model.traits(inputs)[2], expected[f"{name}/uncalibrated"], atol=1e-4)
    np.testing.assert_allclose(get_codes(model, inputs), expected[f"{name}/codes"], atol=1e-4)
    model.save(tmp_path / "migrated.keras")
    with zipfile.ZipFile(tmp_path / "migrated.keras") as archive:
        assert json.loads(archive.read("config.json"))["config"]["format_version"] == 2
    for each in model, kd.zoo.load(tmp_path / "migrated.keras"):
        assessment = each.assess(inputs)
        np.testing.assert_allclose(assessment.probabilities, expected[f"{name}/probabilities"], atol=1e-3)
        np.testing.assert_allclose(assessment.novelty, expected[f"{name}/novelty"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("name", "model_class", "steps"), [("dsr", kd.DSR, 120), ("dann", kd.DANN, 60)])
def test_a_model_of_aa871a7_resumes_with_its_optimizer(name, model_class, steps):
    model = keras.saving.load_model(SECOND / f"{name}.keras")
    assert type(model) is model_class
    model.run_eagerly = True
    inputs = np.load(SECOND / "expected.npz")[f"{name}.keras/inputs"][:6]
    assert np.isfinite(model.train_on_batch(inputs, np.arange(6) % 3)).all()
    assert int(model.optimizer.iterations.numpy()) == int(model.steps_taken.numpy()) == steps + 1


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)
def test_a_released_recipe_describes_its_models(release):
    recipe = parse_recipe(read_description(release / "run"))
    settings = kd.zoo.load(release / "run").settings
    # Training adds the selected strong augmentations to the recipe's.
    assert kd.DiCyR.settings_type.of(recipe.model).but(augment=settings.augment.model_dump()) == settings
    assert not kd.zoo.load(release / "run" / "source-only.keras").adapts


@pytest.mark.slow
def test_a_run_of_aa871a7_is_finished_and_writes_its_report(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SECOND, tmp_path / "copy"))
    metrics, model_bytes = json.loads(Path("run/metrics.json").read_text()), Path("run/model.keras").read_bytes()
    changes = {"model": {"size": 16, "width": 4, "task_units": 6, "style_units": 3}, "training": {"batch_size": 16}}
    data = {"source": "source.npz", "target": "target.npz", "test": "test.npz"}
    run = kd.runs.train(**data, out="run", method="dicyr", steps=120, changes=changes, report=False)
    assert run.metrics == metrics
    assert Path("run/model.keras").read_bytes() == model_bytes
    (report,) = kd.runs.report("run")
    assert "100.0%" in report.read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO_OUTPUTS)
def test_a_checkpoint_of_aa871a7_gives_the_same_predictions(name):
    model = kd.zoo.load(name)
    inputs, expected = ZOO_INPUTS["features" if model.takes_features else "images"], ZOO_OUTPUTS[name]
    np.testing.assert_allclose(model.traits(inputs)[2], expected, atol=1e-4)
    np.testing.assert_array_equal(model.predict(inputs).argmax(1), expected.argmax(1))
