import csv

import keras
import numpy as np
import pytest
from PIL import Image

import keras_disent as kd
from keras_disent.zoo.loading import locate

NAMES = ["<b>x</b>", "=1+1", "猫 $5$"]
SIZE = 16


def make_noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, SIZE, SIZE, 3), np.uint8)


def make_tinted_images(count, seed):
    """Labelled noise with a class-dependent tint, weak enough that a classifier makes errors."""
    labels = np.arange(count) % 3
    images = make_noise(count, seed) // 2 + np.uint8(12) * np.eye(3, dtype=np.uint8)[labels][:, None, None]
    return kd.data.as_image_set(images, np.array(NAMES)[labels]).with_classes(NAMES)


def build_tiny_model(classes=NAMES, seed=0, **settings):
    """An untrained DiCyR whose domains differ, and whose predictions and decoded images vary with the image."""
    model = kd.DiCyR(classes, size=SIZE, width=4, task_units=8, seed=seed, **settings)
    model.build()
    rng = np.random.default_rng(seed)
    for weight in model.encoder.weights:
        if weight.name.startswith("mean"):  # the per-domain normalization statistics
            weight.assign(rng.normal(0, 0.1, weight.shape))
    for weight in [*model.decoders[0].weights, *model.decoders[1].weights]:
        weight.assign(3 * weight.numpy())
    kernel, bias = model.classifier.weights
    bias.assign(-model.encode(make_tinted_images(30, 9))[0].mean(0) @ kernel.numpy())
    return model


@pytest.fixture(scope="package")
def model():
    return build_tiny_model()


@pytest.fixture(scope="package")
def source_only():
    return build_tiny_model(seed=1, ablation="source-only")


@pytest.fixture(scope="package")
def dsr():
    backbone = keras.Sequential([keras.Input((72, 72, 3)), keras.layers.Conv2D(8, 8, 8, activation="relu")])
    return kd.DSR(NAMES, backbone=backbone, task_units=8, seed=0)


@pytest.fixture(scope="package")
def images():
    return make_tinted_images(45, 1)


@pytest.fixture(scope="package")
def other_images():
    return make_tinted_images(30, 2)


@pytest.fixture(scope="package")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.keras"
    model.save(path)
    return path


@pytest.fixture
def labels_csv(images, tmp_path):
    """`images` as PNG files, listed with their labels in a CSV."""
    (tmp_path / "images").mkdir()
    lines = ["path,label"]
    for row, label in enumerate(images.labels):
        Image.fromarray(images.image(row)).save(tmp_path / f"images/{row:02}.png")
        lines.append(f"images/{row:02}.png,{NAMES[label]}")
    (tmp_path / "labels.csv").write_text("\n".join(lines), "utf-8")
    return tmp_path / "labels.csv"


@pytest.fixture
def reuse_loaded_model(model, model_path, monkeypatch):
    """Commands get `model` for any copy of its file, since loading would trace the same functions again."""
    load, content = kd.zoo.load, model_path.read_bytes()

    def load_or_reuse(name):
        return model if locate(name).weights.read_bytes() == content else load(name)

    monkeypatch.setattr(kd.zoo, "load", load_or_reuse)


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
