"""The tests that test_backends.py runs in a JAX or PyTorch process, on the files that it wrote with TensorFlow."""

import os
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_disent as kd
from tests.unit.models import tiny

IMAGES = tiny.make_images(7, seed=7)[0]
BACKEND = keras.backend.backend()


def take_deterministic_step(directory):
    model = kd.zoo.load(directory / "deterministic.keras")
    model.compile(keras.optimizers.SGD(0.1), run_eagerly=BACKEND != "jax")
    model.train_on_batch(tiny.make_pair())
    return model


@pytest.fixture
def directory():
    return Path(os.environ["EXCHANGE_DIRECTORY"])


@pytest.mark.parametrize("method", tiny.METHODS)
def test_a_tensorflow_model_gives_the_same_outputs(method, directory):
    model = kd.zoo.load(directory / f"{method}.keras")
    outputs = np.hstack([model.predict(IMAGES), *model.encode(IMAGES)])
    np.testing.assert_allclose(outputs, np.load(directory / f"{method}.npy"), atol=1e-4)
    model.save(directory / f"{method}-{BACKEND}.keras")


def test_one_step_is_saved_for_comparison(directory):
    model = take_deterministic_step(directory)
    assert int(model.steps_taken.numpy()) == 1
    model.save(directory / f"deterministic-{BACKEND}.keras")


def test_every_augmentation_runs():
    augmentation = kd.layers.Augmentation(**dict.fromkeys(kd.layers.Augmentation.model_fields, 1))
    images = keras.ops.convert_to_tensor(IMAGES / np.float32(255))
    assert tuple(augmentation(images, keras.random.SeedGenerator(0)).shape) == IMAGES.shape
