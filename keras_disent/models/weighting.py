"""Sampling weights of the source's examples. Unlike loss weights, they apply to every term of any method."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_disent.data.labels import format_list, match_classes
from keras_disent.data.pairing import Pair
from keras_disent.errors import UserError


def parse_sample_weight(sample_weight: Any, example_count: int) -> np.ndarray:
    """`sample_weight` as a new `(example_count,)` array; ones if it is None."""
    weights = np.ones(example_count) if sample_weight is None else np.array(sample_weight, "float64")
    if weights.shape != (example_count,):
        raise UserError(f"sample_weight has shape {weights.shape}, but there are {example_count} examples.")
    return weights


def expand_class_weight(
    class_weight: Mapping[Any, float] | None, labels: np.ndarray, class_names: Sequence[str]
) -> np.ndarray:
    """One weight per label. The keys of `class_weight` are class names or class indices; other classes weigh 1."""
    if not class_weight:
        return np.ones(len(labels))
    keys = list(map(str, class_weight))
    class_indices = match_classes(keys, class_names, listed=True)
    if labels.ndim > 1 or class_indices.min() < 0:
        raise UserError(f"class_weight names {format_list(keys)}, but the classes are {format_list(class_names)}.")
    weights = np.ones(len(class_names))
    weights[class_indices] = list(class_weight.values())
    return weights[labels]


def split_validation(data: Pair, fraction: float) -> tuple[np.ndarray, Any]:
    """The indices of a random `fraction` of the source, and their `(examples, labels)`.

    Keras would take the last rows, which are all of one class in a directory of class directories.
    """
    validation_count = round(fraction * len(data.source))
    if not 0 < validation_count < len(data.source):
        raise UserError(f"validation_split={fraction} leaves no examples to validate on, or none to train on.")
    indices = np.random.default_rng(data.seed).permutation(len(data.source))[:validation_count]
    labels = np.asarray(data.labels)[indices]
    if data.class_names is not None:
        labels = np.take(data.class_names, labels)
    return indices, (data.source.take(indices), labels)


def validate_weights(weights: np.ndarray) -> np.ndarray | None:
    """`weights`, or None if they are all equal. Raises a `UserError` if they cannot be sampled from."""
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise UserError("class_weight and sample_weight must be finite and not negative, and not all 0.")
    return weights if np.ptp(weights) else None
