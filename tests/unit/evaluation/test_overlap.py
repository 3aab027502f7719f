"""`evaluate RUN DATA` excludes the images that the run had labels for."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import keras_disent as kd
from keras_disent.evaluation.overlap import write_labelled_hashes
from keras_disent.run_files import write_recipe

pytestmark = pytest.mark.usefixtures("reuse_loaded_model")


@pytest.fixture
def run(model_path, images, labels_csv, tmp_path):
    """A run whose source has the pixels of rows 0 to 9 in another file format, and whose labelled set is row 10."""
    for row in range(10):
        (directory := tmp_path / "source" / str(row % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images.image(row)).save(directory / f"{row}.bmp")
    (tmp_path / "few.csv").write_text("path,label,guess\nimages/10.png,cat,cat\nimages/11.png,,cat\n")
    paths = {"source": "source", "target": "images", "labelled": "few.csv"}
    write_recipe(tmp_path / "run", {"task": None, "data": {role: str(tmp_path / path) for role, path in paths.items()}})
    shutil.copy(model_path, tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("file", ["", "model.keras"])
@pytest.mark.parametrize("has_hashes", [True, False])
def test_training_images_are_excluded_and_counted(command, run, model, images, labels_csv, file, has_hashes):
    if has_hashes:
        write_labelled_hashes(run, [kd.data.read(run.parent / "source"), kd.data.read(run.parent / "images/10.png")])
        shutil.rmtree(run.parent / "source")
    scores = json.loads(command("evaluate", run / file, labels_csv, "--json"))
    expected = np.mean(model.predict(images).argmax(1)[11:] == images.labels[11:])
    assert (scores["images"], scores["test_images_in_source"], scores["accuracy"]) == (34, 11, expected)
    assert "Not scored: 11 images that training had labels for" in command("evaluate", run / file, labels_csv)


def test_an_older_run_whose_source_has_moved_gets_a_warning(run, model, images, monkeypatch):
    warnings = []
    monkeypatch.setattr("keras_disent.evaluation.overlap.log.warning", lambda text, *values: warnings.append(values))
    shutil.rmtree(run.parent / "source")
    assert kd.evaluation.evaluate(model, images, run_directory=run)["test_images_in_source"] == 1
    assert warnings == [("source", run, str(run.parent / "source"))]


def test_evaluating_only_training_images_gives_no_accuracy(command, run, images, labels_csv):
    write_labelled_hashes(run, [images])
    assert json.loads(command("evaluate", run, labels_csv, "--json"))["accuracy"] is None
    assert "No image is left to score" in command("evaluate", run, labels_csv)
