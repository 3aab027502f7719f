"""The script that wrote aa871a7/. It runs only on that commit: `PYTHONPATH=CHECKOUT python write_aa871a7.py OUT`."""

import os
import sys
from pathlib import Path

import keras
import numpy as np

import keras_disent as kd


def make_images(count, seed):
    labels = np.arange(count) % 3
    pixels = np.random.default_rng(seed).integers(0, 2, (count, 16, 16, 3), np.uint8) * np.uint8(100)
    return pixels + np.uint8(120) * (np.arange(16) * 3 // 16 == labels[:, None])[:, :, None, None], labels


def make_features(count, seed, shift=0.0):
    labels = np.arange(count) % 3
    features = 4 * np.eye(6)[labels] + np.random.default_rng(seed).normal(shift, 0.7, (count, 6))
    return features.astype("float32"), labels


def record_outputs(name, model, inputs):
    expected[f"{name}/inputs"] = inputs
    expected[f"{name}/uncalibrated"] = model.traits(inputs)[2]
    expected[f"{name}/codes"] = np.hstack([*model.encode(inputs), *model.encode(inputs, "source")])
    expected[f"{name}/probabilities"] = model.predict(inputs)
    expected[f"{name}/novelty"] = model.novelty(inputs)


Path(sys.argv[1]).mkdir()
os.chdir(sys.argv[1])
expected = {}

for file_name, seed in ("source.npz", 0), ("target.npz", 1), ("test.npz", 2):
    pixels, labels = make_images(60, seed)
    np.savez_compressed(file_name, images=pixels + np.uint8(20 * bool(seed)), labels=labels)
settings = {"size": 16, "width": 4, "task_units": 6, "style_units": 3}
changes = {"model": settings, "training": {"batch_size": 16}}
data = {"source": "source.npz", "target": "target.npz", "test": "test.npz"}
kd.runs.train(**data, out="run", method="dicyr", steps=120, changes=changes, report=False)
recipe_path = Path("run/recipe.json")
recipe_path.write_text(recipe_path.read_text().replace(f"{Path.cwd()}/", ""))  # make the data's paths relative
images = np.load("test.npz")["images"][:6]
record_outputs("run", kd.zoo.load("run"), np.concatenate([images, 255 - images[:2]]))

dsr = kd.DSR(seed=0, task_units=6, task_hidden=8)
dsr.fit(kd.data.pair(make_features(90, 0), make_features(90, 1, 0.5)[0], 30), epochs=40, verbose=0)
dsr.save("dsr.keras")
record_outputs("dsr.keras", dsr, np.vstack([make_features(6, 2, 0.5)[0], -make_features(2, 3)[0]]))

backbone = keras.Sequential(
    [keras.Input((16, 16, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, (16, 4), 4)]
)
dann = kd.DANN(["top", "middle", "bottom"], seed=0, backbone=backbone, fine_tune=True, task_units=12)
dann.fit(kd.data.pair(make_images(60, 0), "target.npz", 20), epochs=20, verbose=0)
dann.save("dann.keras")
record_outputs("dann.keras", dann, images)
np.savez_compressed("expected.npz", **expected)

digits = kd.data.load("mnist_sample", "test").pixels(28)[:24]
zoo = {
    "images": np.concatenate([digits, digits[:8] // np.array([1, 2, 4], np.uint8)]),
    "features": np.random.default_rng(0).normal(size=(16, 768)).astype("float16"),
}
for record in kd.zoo.list():
    model = kd.zoo.load(record.name)
    zoo[record.name] = model.traits(zoo["features" if model.takes_features else "images"])[2]
np.savez_compressed("zoo.npz", **zoo)
