"""A model's predictions on a set of any size, computed in chunks."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_disent import data
from keras_disent.data.image_set import ImageSet
from keras_disent.data.input_protection import protect_inputs
from keras_disent.data.predictions import COLUMNS, format_top_classes, write_prediction_table
from keras_disent.data.progress import show_progress
from keras_disent.errors import UserError
from keras_disent.models.assessment import Assessment, Predictor, warn_if_out_of_distribution

IMAGES_PER_CHUNK = 2048


def require_classifier(model: Predictor) -> None:
    if not model.classifies:
        raise UserError("This is a regression model, not a classifier. Call its `predict` or `evaluate` in Python.")


def split_into_chunks(images: ImageSet) -> Iterator[ImageSet]:
    return (images.take(slice(start, start + IMAGES_PER_CHUNK)) for start in range(0, len(images), IMAGES_PER_CHUNK))


def assess_chunks(
    model: Predictor, images: ImageSet, domain: str | None = None, *, warn: bool = False
) -> Iterator[tuple[ImageSet, Assessment]]:
    """Each chunk of `images` with its assessment. With `warn`, mostly out-of-distribution input is then logged."""
    require_classifier(model)
    chunk_count = math.ceil(len(images) / IMAGES_PER_CHUNK)
    ood_count = 0
    for chunk in show_progress(split_into_chunks(images), "Predicting", chunk_count, "chunk"):
        assessment = model.assess(chunk, domain)
        if assessment.is_out_of_distribution is not None:
            ood_count += int(assessment.is_out_of_distribution.sum())
        yield chunk, assessment
    if warn:
        warn_if_out_of_distribution(ood_count, len(images))


def classify(model: Predictor, images: ImageSet, domain: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each image's predicted class index and that class's probability, each `(n,)`."""
    class_indices, confidences = [], []
    for _, assessment in assess_chunks(model, images, domain):
        class_indices.append(assessment.probabilities.argmax(1))
        confidences.append(assessment.probabilities.max(1))
    return np.concatenate(class_indices), np.concatenate(confidences)


def predict_to_csv(
    out: str | Path,
    model: Predictor,
    images: Any,
    domain: str | None = None,
    unknown: bool = False,
    top_k: int = 1,
) -> None:
    """Write `path,label,confidence,novelty` for every image, holding one chunk in memory at a time.

    Args:
        out: The output file. An existing one must be an unedited predictions file, and not an input.
        model: A classifier of any method.
        images: Images in any form that `predict` takes.
        domain: The images' domain. Default: the target, for an adapted model.
        unknown: Leave the labels and confidences empty for an image whose novelty is above 1.
        top_k: The number of classes per image, capped at the model's class count. Those after the first go in the
            columns `label_2,confidence_2,...`, in descending order of probability.
    """
    require_classifier(model)
    if top_k < 1:
        raise UserError(f"top_k must be at least 1, not {top_k}.")
    if unknown:
        model.require_calibration()
    path, images = Path(out), data.as_image_set(images)
    protect_inputs(path, [], images)
    class_names = model.class_names
    top_k = min(top_k, len(class_names))

    def generate_rows() -> Iterator[list[str]]:
        for chunk, (probabilities, novelty, _) in assess_chunks(model, images, domain, warn=True):
            for index, image_path in enumerate(chunk.paths):
                cells = format_top_classes(probabilities[index], class_names, top_k)
                if unknown and novelty is not None and novelty[index] > 1:
                    cells = [""] * len(cells)
                novelty_cell = "" if novelty is None else f"{novelty[index]:.4f}"
                yield [image_path, *cells[:2], novelty_cell, *cells[2:]]

    ranked_columns = [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "confidence")]
    write_prediction_table(path, (*COLUMNS, "novelty", *ranked_columns), generate_rows())
