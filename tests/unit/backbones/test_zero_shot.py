"""Class names, on a backbone whose features are an image's colour, and which reads the colours' names."""

import dataclasses
import re

import keras
import numpy as np
import pytest

import keras_disent as kd
from keras_disent.backbones.pretrained import BACKBONES, DEFAULT, Pretrained
from tests.unit.data.builders import write_class_directories
from tests.unit.dsr.tiny import make_photos

NAMES = ["red", "green", "blue"]
PHOTOS, LABELS = make_photos(60, 3)


@pytest.fixture(autouse=True)
def prompts(monkeypatch):
    """The sentences that the backbone was given."""
    sentences = []

    def compute_mean_color(directory, images):
        return keras.layers.GlobalAveragePooling2D()(images)

    def encode_text(batch):
        sentences.extend(batch)
        return np.array([[bool(re.search(name, sentence)) + 0.01 for name in NAMES] for sentence in batch])

    changes = {
        "size": 8,
        "width": 3,
        "features": compute_mean_color,
        "load_text_encoder": lambda directory: encode_text,
    }
    changes |= {"list_quantizable_layers": None, "list_intermediate_groups": None}
    monkeypatch.setitem(BACKBONES, DEFAULT, dataclasses.replace(BACKBONES[DEFAULT], **changes))
    monkeypatch.setattr(Pretrained, "download", lambda self: "")
    return sentences


def test_names_alone_give_a_model_that_also_knows_a_class_the_target_lacks(command, tmp_path, prompts):
    write_class_directories(tmp_path / "test", PHOTOS, np.take(NAMES, LABELS))
    write_class_directories(tmp_path / "target", PHOTOS[LABELS < 2], ["any"] * 40)
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    data = (part for name in ("target", "test") for part in (f"--{name}", tmp_path / name))
    output = command("train", "--classes", tmp_path / "names.txt", *data, "--steps", 60, "--out", tmp_path / "run")
    assert "Test accuracy: 100.00%" in output and "Not scored" not in output
    model = kd.zoo.load(tmp_path / "run")
    assert (model.class_names, model.settings.backbone) == (NAMES, DEFAULT)
    (tmp_path / "run/report.html").unlink()
    command("report", tmp_path / "run")
    assert "blue" in (tmp_path / "run/report.html").read_text("utf-8")
    assert len(prompts) == len(set(prompts))  # cached


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["0", "1"]}, "must say what it shows, unlike '0', '1'"),
        ({"classes": ["red"]}, "two classes or more"),
        ({"target": None}, "give the images as --target"),
        ({"target": np.ones((9, 3), "float32")}, "must be images"),
        ({"backbone": "resnet50"}, "which reads names"),
        ({"method": "dicyr"}, "needs labelled images"),
        ({"changes": {"model": {"fine_tune": True}}}, "needs labelled images"),
    ],
)
def test_what_names_cannot_do_is_refused(options, message):
    with pytest.raises(kd.UserError, match=message):
        kd.adapt(**{"classes": NAMES, "target": PHOTOS} | options)


@pytest.mark.parametrize(("ablation", "is_used"), [(None, True), ("no-names", False)])
def test_names_are_a_prior_on_a_shifted_target(caplog, ablation, is_used):
    caplog.set_level("INFO", "keras_disent")
    columns = kd.DSR(ablation=ablation).prepare(kd.data.pair((PHOTOS, np.take(NAMES, LABELS)), PHOTOS // 2 + 90))
    assert ("the names of 3 of 3 classes" in caplog.text) == is_used
    np.testing.assert_array_equal(np.take(sorted(NAMES), columns["target"]["guesses"]), np.take(NAMES, LABELS))


def test_numbers_are_never_embedded(prompts):
    assert kd.DSR().backbone.embed_class_names(["0", "1.5", "class_2", "n01440764"]) is None
    assert prompts == []
