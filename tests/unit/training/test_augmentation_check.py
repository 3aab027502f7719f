"""The check of the always-on augmentations, on ellipses whose classes differ in one attribute."""

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.training.augmentation_check import AugmentationCheck, check_augmentations
from keras_disent.training.augmentation_selection import list_augmentations
from keras_disent.training.trainer import Trainer
from tests.unit.models import tiny

SMALL_PROBE = {"max_training_images": 150, "max_validation_images": 120, "tree_count": 15}


def make_ellipses(count=300, seed=0, **class_values):
    """Return noisy 32×32 images and their labels. Each keyword gives one attribute's value in class 0 and class 1."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    defaults = {"radius": (8, 0.2), "aspect": (1, 0), "angle": (0, 2), "x": (15.5, 0.5), "y": (15.5, 2), "edge": (1, 0)}
    radius, aspect, angle, center_x, center_y, edge_width = (
        (np.take(class_values.get(name, [mean] * 2), labels) + random.uniform(-jitter, jitter, count))[:, None, None]
        for name, (mean, jitter) in defaults.items()
    )
    rows, columns = np.mgrid[:32, :32]
    position = (columns - center_x + 1j * (rows - center_y)) * np.exp(1j * np.radians(angle))
    depth = radius - np.hypot(position.real, position.imag * aspect)
    images = 20 + 200 * np.clip(depth / edge_width + 0.5, 0, 1) + random.normal(0, 4, depth.shape)
    return images.clip(0, 255).astype("uint8"), labels


def list_dropped(source, names):
    settings = Trainer.from_data(source).recipe.model
    decisions = check_augmentations(kd.data.as_image_set(source), settings, names, AugmentationCheck.of(SMALL_PROBE))
    return list_augmentations(decisions, kept=False)


@pytest.mark.parametrize(
    ("class_values", "harmful", "harmless"),
    [
        ({"radius": (7, 8.5)}, "zoom", "rotate"),
        ({"x": (14.5, 16.5)}, "shift", "blur"),
        ({"aspect": (1, 1.15)}, "stretch", "gamma"),
        ({"angle": (0, 10), "aspect": (3, 3)}, "rotate", "noise"),
        ({"edge": (1, 3)}, "blur", "gamma"),
    ],
)
def test_only_the_augmentation_that_erases_the_class_is_dropped(class_values, harmful, harmless):
    assert list_dropped(make_ellipses(**class_values), [harmful, harmless]) == [harmful]


@pytest.mark.parametrize("digits", [range(10), (4, 9)])
def test_digits_keep_every_augmentation(digits):
    source = kd.data.load("mnist_sample", "train")
    source = source.take(np.isin(source.labels, digits))
    names = Trainer.from_data(source).recipe.training.checked_augmentations
    assert {"zoom", "rotate", "shift", "stretch", "blur", "gamma", "erase"} <= set(names)
    assert list_dropped(source, names) == []


def test_a_run_disables_a_dropped_augmentation_in_both_domains_and_keeps_the_users_own(eager_training):
    source = make_ellipses(radius=(7, 8.5))
    default_names = Trainer.from_data(source, changes={"model": {"augment": {"zoom": 0.3}}}).recipe.training
    assert "zoom" not in default_names.checked_augmentations

    training = {"checked_augmentations": ["zoom", "rotate"], "augmentation_check": SMALL_PROBE}
    changes = {"model": tiny.DICYR, "training": training | {"strong_augmentations": []}}
    settings = Trainer.from_data(source, steps=1, changes=changes).fit_source_only().model.settings
    assert settings.augment.zoom == settings.strong_augment.zoom == 0 < settings.augment.rotate
