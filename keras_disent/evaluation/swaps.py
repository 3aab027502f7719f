"""Swap metrics: whether the decoder takes the class from the task code and the appearance from the style code."""

from typing import TYPE_CHECKING, Any

import numpy as np

from keras_disent import data
from keras_disent.data.sampling import sample_rows
from keras_disent.evaluation.predictions import classify
from keras_disent.tensors import LUMA

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_IMAGES = 2000


def swap_scores(model: "Disentangler", images: Any, domain: str | None = None) -> dict[str, float]:
    """Decode each of up to 2,000 images with the style code of a random other image. No labels are needed.

    Returns:
        `accuracy`, the fraction of swapped images that are classified as their content image is, and `error_ratio`,
        the squared error of reconstruction with an image's own style divided by that with the other's.
    """
    images = data.as_image_set(images)
    images = images.take(sample_rows(len(images), MAX_IMAGES))
    task, style = model.encode(images, domain)
    reconstructed = model.decode(task, style, domain)
    swapped = model.decode(task, np.roll(style, 1, 0), domain)
    original_classes, _ = classify(model, images, domain)
    swapped_classes, _ = classify(model, data.as_image_set(swapped), domain)
    error_ratio = compute_reconstruction_error(reconstructed, images) / compute_reconstruction_error(swapped, images)
    return {"accuracy": float(np.mean(swapped_classes == original_classes)), "error_ratio": error_ratio}


def compute_reconstruction_error(decoded: np.ndarray, images: data.ImageSet) -> float:
    """The mean squared error between uint8 `decoded` images, RGB or greyscale, and `images`, with pixels in 0..1."""
    originals = np.concatenate(list(images.batches(decoded.shape[1], MAX_IMAGES))).astype("float32")
    if decoded.shape[-1] == 1:
        originals = originals @ np.array(LUMA, "float32")[:, None]
    return float(np.mean((decoded - originals) ** 2)) / 255**2
