"""Label-free diagnostics: a model's predicted class proportions, and its agreement with a baseline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_disent import data
from keras_disent.data.sampling import sample

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_IMAGES = 2000


def evidence(model: "Disentangler", images: Any, baseline: "Disentangler | None" = None) -> dict[str, Any]:
    """Label-free diagnostics, on a sample of up to 2,000 `images`.

    Returns:
        `class_shares`, the predicted class proportions by class name. With a source-only `baseline`, also its own
            proportions under `source_only`, and `agreement`, the fraction of images with the same predicted class.
    """
    models = [model] if baseline is None else [model, baseline]
    return compare_predictions(model.class_names, *predict_uncalibrated(images, *models))


def predict_uncalibrated(images: Any, *models: "Disentangler") -> list[np.ndarray]:
    """Each model's uncalibrated probabilities for the same sample of up to `MAX_IMAGES` images."""
    images = sample(data.as_image_set(images), MAX_IMAGES)
    return [model.traits(images)[2] for model in models]


def compare_predictions(
    class_names: Sequence[str], probabilities: np.ndarray, baseline_probabilities: np.ndarray | None = None
) -> dict[str, Any]:
    """The diagnostics that `evidence` returns, from probabilities of shape `(n, classes)`."""
    proportions = compute_class_proportions(probabilities).tolist()
    diagnostics: dict[str, Any] = {"class_shares": dict(zip(class_names, proportions, strict=True))}
    if baseline_probabilities is not None:
        diagnostics["source_only"] = compare_predictions(class_names, baseline_probabilities)
        diagnostics["agreement"] = float(np.mean(probabilities.argmax(1) == baseline_probabilities.argmax(1)))
    return diagnostics


def compute_class_proportions(probabilities: np.ndarray) -> np.ndarray:
    """For each class, the fraction of rows in which it has the highest probability."""
    return np.bincount(probabilities.argmax(1), minlength=probabilities.shape[1]) / len(probabilities)
