"""Augmentation selection: a strong augmentation is kept only if held-out source images keep their class under it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import pydantic
from pydantic import PositiveInt

from keras_disent.data.image_set import ImageSet
from keras_disent.data.sampling import sample_stratified
from keras_disent.layers.augmentation import Augmentation
from keras_disent.models.base import Disentangler
from keras_disent.models.settings import Fraction
from keras_disent.options import Options

AUGMENTATION_OPTIONS = {"colour": "recolour", "polarity": "invert", "texture": "texture"}
"""The option of `Augmentation` that each strong augmentation sets."""
Decisions = dict[str, dict[str, Any]]
"""For each augmentation: whether it is `kept`, the `class` that it harms most, and that class's recall on `plain`
and on `changed` images."""


class AugmentationSelection(Options):
    """How the strong augmentations are trained with, and when one is dropped."""

    colour: Fraction = 0.3
    """The probability of `Augmentation.recolour`. Most images must escape a strong augmentation, so that the model
    can still learn a class that it erases."""
    polarity: Fraction = 0.2
    """The probability of `Augmentation.invert`."""
    texture: Fraction = 0.25
    """The probability of `Augmentation.texture`."""
    step_fraction: float = pydantic.Field(default=0.6, gt=0, lt=1)
    """The fraction of the source-only model's steps that precede the selection."""
    validation_fraction: float = pydantic.Field(default=0.2, gt=0, lt=1)
    """The largest fraction of each source class that is held out."""
    max_validation_images: PositiveInt = 600
    max_recall_drop: Fraction = 1 / 3
    """The most recall that any class may lose. Of two classes that become identical, one loses at least 0.5."""

    def get_probabilities(self, names: Iterable[str]) -> dict[str, float]:
        """Return the options of `Augmentation` that enable the named strong augmentations."""
        return {AUGMENTATION_OPTIONS[name]: getattr(self, name) for name in names}


def split_validation_rows(labels: np.ndarray, fraction: float, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows and the validation rows. A class too small to spare a row has one in both.

    Args:
        labels: Class indices, `(n,)`.
        fraction: The largest fraction of each class to hold out.
        max_count: The most validation rows, unless there are more classes.
    """
    spare_counts = (np.bincount(labels) * fraction).astype(int)
    rows = sample_stratified(labels, max(max_count, len(spare_counts)))
    rank_in_class = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    held_out_rows = rows[rank_in_class < spare_counts[labels[rows]]]
    validation_rows = rows[rank_in_class < spare_counts.clip(1)[labels[rows]]]
    return np.setdiff1d(np.arange(len(labels)), held_out_rows), validation_rows


def select_augmentations(
    model: Disentangler, validation: ImageSet, names: Iterable[str], options: AugmentationSelection
) -> Decisions:
    """Decide which strong augmentations to keep.

    Args:
        model: A model trained with all of them, so that an error shows what cannot be learnt.
        validation: Labelled source images that it did not train on.
        names: Keys of `AUGMENTATION_OPTIONS`.
        options: The thresholds.
    """
    labels = validation.with_classes(model.class_names).required_labels()
    pixels = validation.pixels(model.input_size)
    class_sizes = np.bincount(labels).clip(1)
    repeat_count = max(2, 2 * options.max_validation_images // len(labels))
    seed_generator = keras.random.SeedGenerator(0)

    def compute_recalls(images: np.ndarray) -> np.ndarray:
        is_correct = model.predict(images).argmax(1).reshape(-1, len(labels)) == labels
        return np.bincount(labels, is_correct.mean(0)) / class_sizes

    plain_recalls, decisions = compute_recalls(pixels), {}
    for name in names:
        repeated = np.tile(pixels, (repeat_count, 1, 1, 1))
        recalls = compute_recalls(augment_pixels(repeated, {AUGMENTATION_OPTIONS[name]: 1}, seed_generator))
        worst = int(np.argmax(plain_recalls - recalls))
        decisions[name] = {
            "kept": bool(plain_recalls[worst] - recalls[worst] <= options.max_recall_drop),
            "class": model.class_names[worst],
            "plain": float(plain_recalls[worst]),
            "changed": float(recalls[worst]),
        }
    return decisions


def augment_pixels(pixels: np.ndarray, augmentation: Mapping[str, Any], seed_generator: Any) -> np.ndarray:
    """Apply the `Augmentation` with these options to uint8 `(n, size, size, channels)` images."""
    images = keras.ops.convert_to_tensor(pixels / np.float32(255))
    augmented = keras.ops.convert_to_numpy(Augmentation.of(augmentation)(images, seed_generator))
    return np.rint(255 * augmented).astype("uint8")


def list_augmentations(decisions: Decisions | None, *, kept: bool) -> Sequence[str]:
    """Return the names of the augmentations that were kept, or of those that were dropped."""
    return [name for name, decision in (decisions or {}).items() if decision["kept"] == kept]


def describe_dropped(decisions: Decisions) -> str:
    """Return the dropped augmentations, each with its evidence, or an empty string."""
    return ", ".join(
        "{} (recall of {class!r} fell from {plain:.0%} to {changed:.0%})".format(name, **decisions[name])
        for name in list_augmentations(decisions, kept=False)
    )
