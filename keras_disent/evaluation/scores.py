"""Classification metrics on labelled images, overall and per class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_disent import data
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import match_classes
from keras_disent.evaluation.overlap import find_run_overlap
from keras_disent.evaluation.predictions import assess_chunks, require_classifier
from keras_disent.models.assessment import Predictor

MIN_PROBABILITY = 1e-12


def compute_class_accuracies(labels: np.ndarray, predictions: np.ndarray) -> dict[int, float]:
    """The accuracy (recall) of each class index that occurs in `labels`."""
    image_counts = np.bincount(labels)
    correct_counts = np.bincount(labels, labels == predictions)
    return {int(label): float(correct_counts[label] / image_counts[label]) for label in np.flatnonzero(image_counts)}


def evaluate(
    model: Predictor, images: Any, domain: str | None = None, *, run_directory: str | Path | None = None
) -> dict[str, Any]:
    """Score labelled images, whose classes are matched to the model's by name.

    Args:
        model: A classifier of any method.
        images: Labelled images, in any form that `as_image_set` takes.
        domain: The images' domain. Default: the target, for an adapted model.
        run_directory: The run that trained `model`. The images that it had labels for are excluded.

    Returns:
        A dict of metrics on the images of the model's classes. The scalar ones are None if no such image remains.

            - `images` and `test_images_in_source`: the number scored, and the number excluded as training images.
            - `accuracy`, and `loss`, the mean cross-entropy.
            - `per_class`, the accuracy by class name, and `balanced_accuracy`, its mean.
            - `class_metrics`: `precision`, `recall`, `f1` and `images` for each class that occurs or is predicted.
              An undefined ratio is 0.
            - `precision`, `recall` and `f1`: the macro averages over those classes.
            - `confusion_matrix`: counts by true class (rows) and predicted class, in the order of `class_metrics`.
            - `unknown`, only if there are images of other classes: their `classes` and number of `images`. A
              calibrated model adds the fraction of them `flagged` by a novelty above 1, the same fraction of the
              scored images (`known_flagged`), and the `auroc`.
    """
    require_classifier(model)
    class_names = model.class_names
    if isinstance(images, str | Path):
        images = data.read(images, labelled=True, known=class_names)
    images = data.as_image_set(images, labelled=True)
    labels = match_classes(images.class_names, class_names, model.classes_listed)[images.labels]
    if (labels < 0).all():
        images.with_classes(class_names)  # raises an error that lists the classes of both
    is_overlap = np.zeros(len(images), bool)
    if run_directory is not None:
        is_overlap = find_run_overlap(images, Path(run_directory).expanduser())
        images, labels = images.take(~is_overlap), labels[~is_overlap]

    is_known = labels >= 0
    novelty = None
    if is_known.any():
        predictions, likelihoods, novelty = _predict_labelled(model, images, labels, domain)
        scores = _compute_metrics(labels[is_known], predictions[is_known], likelihoods[is_known], class_names)
    else:
        scores = dict.fromkeys(("accuracy", "balanced_accuracy", "loss", "precision", "recall", "f1"))
        scores |= {"images": 0, "per_class": {}, "class_metrics": {}, "confusion_matrix": []}
    scores["test_images_in_source"] = int(is_overlap.sum())
    if not is_known.all():
        scores["unknown"] = _score_unknown_classes(images, is_known, novelty)
    return scores


def _predict_labelled(
    model: Predictor, images: ImageSet, labels: np.ndarray, domain: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """For each image: the predicted class index, the probability of its label, and its novelty if calibrated."""
    predictions, likelihoods, novelties = [], [], []
    start = 0
    for chunk, (probabilities, novelty, _) in assess_chunks(model, images, domain, warn=True):
        predictions.append(probabilities.argmax(1))
        likelihoods.append(probabilities[np.arange(len(chunk)), labels[start : start + len(chunk)]])
        if novelty is not None:
            novelties.append(novelty)
        start += len(chunk)
    return np.concatenate(predictions), np.concatenate(likelihoods), np.concatenate(novelties) if novelties else None


def _compute_metrics(
    labels: np.ndarray, predictions: np.ndarray, likelihoods: np.ndarray, class_names: Sequence[str]
) -> dict[str, Any]:
    class_indices = np.union1d(labels, predictions)
    matrix = np.zeros((len(class_indices), len(class_indices)), int)
    np.add.at(matrix, (np.searchsorted(class_indices, labels), np.searchsorted(class_indices, predictions)), 1)
    correct_counts, image_counts, predicted_counts = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    ratios = {
        "precision": correct_counts / predicted_counts.clip(1),
        "recall": correct_counts / image_counts.clip(1),
        "f1": 2 * correct_counts / (image_counts + predicted_counts),
    }
    class_metrics = {}
    for row, class_index in enumerate(class_indices):
        row_ratios = {name: float(values[row]) for name, values in ratios.items()}
        class_metrics[class_names[class_index]] = row_ratios | {"images": int(image_counts[row])}
    per_class = {name: metrics["recall"] for name, metrics in class_metrics.items() if metrics["images"]}
    return {
        "accuracy": float(np.mean(labels == predictions)),
        "balanced_accuracy": float(np.mean(list(per_class.values()))),
        "loss": float(-np.log(likelihoods.clip(MIN_PROBABILITY), dtype="float64").mean()),
        **{name: float(values.mean()) for name, values in ratios.items()},
        "images": len(labels),
        "per_class": per_class,
        "class_metrics": class_metrics,
        "confusion_matrix": matrix.tolist(),
    }


def _score_unknown_classes(images: ImageSet, is_known: np.ndarray, novelty: np.ndarray | None) -> dict[str, Any]:
    from sklearn.metrics import roc_auc_score

    unknown_labels = images.required_labels()[~is_known]
    scores: dict[str, Any] = {
        "classes": [images.class_names[label] for label in np.unique(unknown_labels)],
        "images": len(unknown_labels),
    }
    if novelty is not None:
        scores["flagged"] = float(np.mean(novelty[~is_known] > 1))
        scores["known_flagged"] = float(np.mean(novelty[is_known] > 1))
        scores["auroc"] = float(roc_auc_score(~is_known, novelty))
    return scores
