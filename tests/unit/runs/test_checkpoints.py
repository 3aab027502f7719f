"""The shipped checkpoints and the demo, on the data that come with the package."""

import re

import numpy as np
import pytest
from PIL import Image

import keras_disent as kd
from keras_disent import run_files


@pytest.mark.parametrize(("name", "min_accuracy"), [("dicyr-usps-mnist", 0.98), ("dicyr-svhn-mnist", 0.97)])
def test_an_mnist_checkpoint_classifies_and_disentangles(name, min_accuracy):
    model, test = kd.zoo.load(name), kd.data.load("mnist_sample", "test")
    accuracy = np.mean(model.predict(test).argmax(1) == test.labels)
    assert accuracy >= min_accuracy
    assert accuracy == pytest.approx(kd.zoo.find(name).accuracy, abs=0.01)  # the sample is a fifth of the test set
    assert kd.evaluation.probe(model, test, codes=["style"])["style"] <= 0.25
    swaps = kd.evaluation.swap_scores(model, test)
    assert swaps["accuracy"] >= 0.9
    assert swaps["error_ratio"] <= 0.6


@pytest.mark.slow
def test_the_demo_adapts_and_draws_swaps(tmp_path, command):
    output = command("demo", "--out", tmp_path, "--steps=150")
    before, after = map(float, re.findall(r"adaptation: +([\d.]+)%", output))
    assert after >= max(before + 2, 80)
    decisions = run_files.read_result(tmp_path)["augmentation"]
    assert [name for name in decisions if decisions[name]["kept"]] == ["colour", "polarity", "texture"]
    assert np.array(Image.open(tmp_path / "swap.png")).std() > 30
