"""The selection of strong augmentations, with a trained model on held-out source images."""

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.training.augmentation_selection import (
    AugmentationSelection,
    list_augmentations,
    select_augmentations,
    split_validation_rows,
)
from keras_disent.training.trainer import Trainer
from tests.unit.models import tiny


class RuleModel:
    """A model that classifies by one rule on the pixels."""

    class_names, input_size = ("0", "1"), 16

    def __init__(self, rule):
        self.rule = rule

    def predict(self, pixels):
        return np.eye(2)[self.rule(pixels.astype(float)).astype(int)]


def is_red(pixels):
    return np.ptp(pixels[..., 0], axis=(1, 2)) > np.ptp(pixels[..., 2], axis=(1, 2))


def is_vertical(pixels):
    return np.abs(np.diff(pixels, axis=2)).sum((1, 2, 3)) > np.abs(np.diff(pixels, axis=1)).sum((1, 2, 3))


def is_bright(pixels):
    return pixels.mean((1, 2, 3)) > 127


STRIPES = np.tile(np.uint8([0, 255])[None, :, None], (16, 8, 3))


@pytest.mark.parametrize(
    ("rule", "images", "expected"),
    [
        (is_vertical, [STRIPES.swapaxes(0, 1), STRIPES], {"colour", "polarity"}),
        (is_red, [STRIPES * np.uint8([0, 0, 1]), STRIPES * np.uint8([1, 0, 0])], {"polarity"}),
        (is_bright, [STRIPES // 8, 255 - STRIPES // 8], set()),
    ],
)
def test_an_augmentation_that_changes_the_class_is_dropped(rule, images, expected):
    validation = kd.data.as_image_set(np.stack(images), [0, 1])
    decisions = select_augmentations(RuleModel(rule), validation, ["colour", "polarity"], AugmentationSelection())
    assert set(list_augmentations(decisions, kept=True)) == expected
    assert {decision["plain"] for decision in decisions.values()} == {1}


@pytest.mark.parametrize("seed", range(5))
def test_every_class_is_in_both_splits_and_only_a_tiny_one_shares_a_row(seed):
    class_sizes = np.random.default_rng(seed).choice([1, 4, 5, 30, 900], 6)
    labels = np.repeat(np.arange(6), class_sizes)
    training_rows, validation_rows = split_validation_rows(labels, 0.2, 600)
    assert set(labels[training_rows]) == set(labels[validation_rows]) == set(range(6))
    assert set(labels[np.intersect1d(training_rows, validation_rows)]) == set(np.flatnonzero(class_sizes < 5))


@pytest.mark.slow
def test_a_run_continues_with_only_the_selected_augmentations():
    labels = np.arange(120) % 2
    images = tiny.make_images(120)[0] // 2 * np.eye(3, dtype="uint8")[labels, None, None] + np.uint8(20)
    training = {"batch_size": 16, "strong_augmentations": ["colour"], "checked_augmentations": []}
    changes = {"model": tiny.DICYR, "training": training}
    result = Trainer.from_data((images, labels), ablation="source-only", steps=40, changes=changes).fit_source_only()
    assert not result.augmentation["colour"]["kept"]
    assert result.model.settings.augment.recolour == 0
