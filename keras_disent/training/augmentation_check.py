"""The augmentation check: before training, drop each always-on augmentation that makes two source classes overlap.

A network that trains under such an augmentation never learns the classes, so it cannot show which one is at fault.
A cheap probe can: it is fitted once on plain source images and once under each augmentation, and scored on plain
held-out images.
"""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import keras
import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from keras_disent.data.image_set import ImageSet
from keras_disent.data.sampling import sample_stratified
from keras_disent.models.settings import Fraction
from keras_disent.options import Options
from keras_disent.training.augmentation_selection import Decisions, augment_pixels, split_validation_rows

CheckedAugmentation = Literal[
    "rotate", "zoom", "stretch", "shear", "shift", "elastic", "blur", "gamma", "lighting", "noise", "erase"
]
CHECKED_AUGMENTATIONS: tuple[CheckedAugmentation, ...] = get_args(CheckedAugmentation)
AUGMENTATION_GROUPS = ("augment", "strong_augment")
"""The model settings that hold an `Augmentation`."""
BORDER_OPTIONS = ("black_border", "plain_border")
PROBE_SIZE, THUMBNAIL_SIZE = 32, 8


class AugmentationCheck(Options):
    """When one of `checked_augmentations` is dropped."""

    max_training_images: PositiveInt = 1000
    """The most source images that a probe is fitted on."""
    max_validation_images: PositiveInt = 1000
    validation_fraction: Fraction = 0.4
    """The largest fraction of each source class that the probes are scored on."""
    copy_count: PositiveInt = 2
    """The number of augmented copies of each training image."""
    tree_count: PositiveInt = 40
    """The size of the probe, a forest of extremely randomised trees."""
    max_confusion_increase: Fraction = 0.1
    """The most by which the probe's mean probability of one wrong class, on the images of another class, may rise,
    beyond sampling error. For two classes that become identical it rises by up to 0.5."""
    standard_errors: NonNegativeFloat = 2.0
    """The allowance for sampling error."""


def list_enabled_augmentations(settings: Mapping[str, Any]) -> list[CheckedAugmentation]:
    """Return the checkable augmentations to which model `settings` give a strength above 0."""
    return [name for name in CHECKED_AUGMENTATIONS if _get_strength(settings, name)]


def disable_augmentations(settings: Mapping[str, Any], names: Any) -> dict[str, Any]:
    """Return model `settings` in which the named augmentations have strength 0."""
    groups = [group for group in AUGMENTATION_GROUPS if group in settings]
    return {**settings, **{group: settings[group] | dict.fromkeys(names, 0) for group in groups}}


def check_augmentations(
    source: ImageSet, settings: Mapping[str, Any], names: Any, options: AugmentationCheck
) -> Decisions:
    """Decide which always-on augmentations to keep.

    Args:
        source: Labelled images.
        settings: The model's settings, which give each augmentation's strength.
        names: The options of `Augmentation` to check.
        options: The probe's size and the thresholds.
    """
    from sklearn.ensemble import ExtraTreesClassifier

    labels = source.required_labels()
    training_rows, validation_rows = split_validation_rows(
        labels, options.validation_fraction, options.max_validation_images
    )
    training_rows = training_rows[sample_stratified(labels[training_rows], options.max_training_images)]
    pixels = np.tile(source.take(training_rows).pixels(PROBE_SIZE), (options.copy_count, 1, 1, 1))
    training_labels = np.tile(labels[training_rows], options.copy_count)
    validation_features = extract_probe_features(source.take(validation_rows).pixels(PROBE_SIZE))
    validation_labels = labels[validation_rows]

    def predict_with_probe(training_pixels: np.ndarray) -> np.ndarray:
        probe = ExtraTreesClassifier(options.tree_count, random_state=0)
        probe.fit(extract_probe_features(training_pixels), training_labels)
        probabilities = np.zeros((len(validation_labels), len(source.class_names)))
        probabilities[:, probe.classes_] = probe.predict_proba(validation_features)
        return probabilities

    plain, decisions = predict_with_probe(pixels), {}
    border = {name: settings["augment"][name] for name in BORDER_OPTIONS}
    for name in names:
        augmentation = border | {name: _get_strength(settings, name)}
        changed = predict_with_probe(augment_pixels(pixels, augmentation, keras.random.SeedGenerator(0)))
        worst, increase = _find_worst_confusion(validation_labels, changed - plain, options.standard_errors)
        decisions[name] = {
            "kept": bool(increase <= options.max_confusion_increase),
            "class": source.class_names[worst],
            "plain": float(plain[validation_labels == worst, worst].mean()),
            "changed": float(changed[validation_labels == worst, worst].mean()),
        }
    return decisions


def extract_probe_features(pixels: np.ndarray) -> np.ndarray:
    """Return a thumbnail and global statistics of brightness, sharpness, position, size and orientation.

    Args:
        pixels: uint8, `(n, PROBE_SIZE, PROBE_SIZE, 3)`.
    """
    grey = pixels.mean(-1, dtype="float32")
    block = PROBE_SIZE // THUMBNAIL_SIZE
    thumbnails = grey.reshape(len(grey), THUMBNAIL_SIZE, block, THUMBNAIL_SIZE, block).mean((2, 4))

    flat = grey.reshape(len(grey), -1)
    low, median, high = np.quantile(flat, [0.05, 0.5, 0.95], axis=1)
    deviation = flat.std(1) + 1e-3
    brightness = [*pixels.mean((1, 2), dtype="float32").T, low, median, high, deviation]

    gradient_y, gradient_x = np.diff(grey, axis=1)[:, :, 1:], np.diff(grey, axis=2)[:, 1:]
    products = gradient_x * gradient_x, gradient_y * gradient_y, gradient_x * gradient_y
    energy_x, energy_y, energy_xy = (product.mean((1, 2)) for product in products)
    energy = energy_x + energy_y + 1e-3
    gradients = [energy / deviation**2, energy_x / energy, energy_xy / energy]

    # The foreground is whatever differs from the median, so it may be darker or lighter than the background.
    mass = np.square(flat - median[:, None]) + 1e-3
    mass /= mass.sum(1, keepdims=True)
    y, x = np.mgrid[:PROBE_SIZE, :PROBE_SIZE].reshape(2, -1).astype("float32")
    mean_x, mean_y = mass @ x, mass @ y
    variance_x, variance_y = mass @ (x * x) - mean_x**2, mass @ (y * y) - mean_y**2
    covariance = mass @ (x * y) - mean_x * mean_y
    spread = variance_x + variance_y + 1e-3
    moments = [mean_x, mean_y, spread, variance_x / spread, covariance / spread, 1 / np.square(mass).sum(1)]

    return np.column_stack([thumbnails.reshape(len(grey), -1), *brightness, *gradients, *moments])


def _get_strength(settings: Mapping[str, Any], name: str) -> float:
    return max((settings[group][name] for group in AUGMENTATION_GROUPS if group in settings), default=0)


def _find_worst_confusion(labels: np.ndarray, increases: np.ndarray, standard_errors: float) -> tuple[int, float]:
    """Return the class whose images moved most towards one other class, and a lower bound of that mean increase.

    Args:
        labels: The true classes, `(n,)`.
        increases: The change in each class's probability, `(n, class_count)`.
        standard_errors: The distance of the bound from the mean.
    """
    bounds = {}
    for label in np.unique(labels).tolist():
        wrong = np.delete(increases[labels == label], label, axis=1)
        # Two pseudo-observations of ±0.25 keep a class of a few images from looking certain.
        wrong = np.vstack([wrong, np.outer([0.25, -0.25], np.ones(wrong.shape[1]))])
        bounds[label] = np.max(wrong.mean(0) - standard_errors * wrong.std(0) / np.sqrt(len(wrong)))
    worst = max(bounds, key=bounds.__getitem__)
    return worst, float(bounds[worst])
