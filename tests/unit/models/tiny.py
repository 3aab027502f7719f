"""Models and data small enough to train in a few steps."""

import keras
import numpy as np

import keras_disent as kd

SIZE = 16
DICYR = {"size": SIZE, "width": 4, "task_units": 6, "style_units": 3}
TASK_ONLY = DICYR | {"ablation": "source-only"}  # the quickest to trace


def make_images(count, classes=3, seed=0):
    """Noise with a bright horizontal band whose position is the class: `(pixels, labels)`."""
    labels = np.arange(count) % classes
    pixels = np.random.default_rng(seed).integers(0, 120, (count, SIZE, SIZE, 3), np.uint8)
    band = np.arange(SIZE) * classes // SIZE == labels[:, None]
    return pixels + np.uint8(120) * band[:, :, None, None], labels


def make_features(count, seed=0, shift=0.0):
    """Three clusters in six dimensions: `(features, labels)`."""
    labels = np.arange(count) % 3
    return 4 * np.eye(6)[labels] + np.random.default_rng(seed).normal(shift, 0.7, (count, 6)), labels


def make_pair(batch_size=8):
    """A source of 24 images, and a target of 18 inverted ones."""
    return kd.data.pair(make_images(24), 255 - make_images(18, seed=1)[0], batch_size)


def make_backbone():
    initializer = keras.initializers.GlorotUniform(0)
    convolution = keras.layers.Conv2D(8, (SIZE, 4), 4, data_format="channels_last", kernel_initializer=initializer)
    return keras.Sequential([keras.Input((SIZE, SIZE, 3)), keras.layers.Rescaling(1 / 255), convolution])


def make_dicyr(**settings):
    return kd.DiCyR(**{"seed": 0} | DICYR | settings)


def make_dsr(**settings):
    return kd.DSR(**{"seed": 0, "backbone": make_backbone(), "task_units": 6} | settings)


def make_dann(**settings):
    return kd.DANN(**{"seed": 0, "backbone": make_backbone(), "task_units": 12} | settings)


METHODS = {"dicyr": make_dicyr, "dsr": make_dsr, "dann": make_dann}


def compile_eagerly(model, optimizer="adam", **options):
    """Compile `model` to run without tracing, which takes longer than a few steps, and return it."""
    model.compile(optimizer, run_eagerly=True, **options)
    return model


def has_same_weights(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first.get_weights(), second.get_weights(), strict=True))
