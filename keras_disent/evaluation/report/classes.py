"""The report's per-class accuracy and confusion matrix."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from keras_disent.data.image_set import ImageSet
from keras_disent.data.sampling import sample
from keras_disent.evaluation.predictions import classify
from keras_disent.evaluation.scores import compute_class_accuracies

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_BASELINE_IMAGES = 10_000
MAX_TABLE_CLASSES = 12
MAX_HEAT_MAP_SIZE = 512
MAX_LISTED_CONFUSIONS = 8


def score_classes(model: "Disentangler", test: ImageSet, baseline: "Disentangler | None") -> dict[str, Any]:
    """The section's values, from one pass of `model` over `test` and one of `baseline` over a bounded sample."""
    names = model.class_names
    labels = test.required_labels()
    predictions, _ = classify(model, test)
    image_counts = np.bincount(labels, minlength=len(names))
    accuracies = compute_class_accuracies(labels, predictions)
    baseline_accuracies = {} if baseline is None else _score_baseline(baseline, test)
    rows: list[dict[str, Any]] = [
        {
            "name": names[label],
            "count": image_counts[label],
            "value": accuracy,
            "baseline": baseline_accuracies.get(names[label]),
        }
        for label, accuracy in accuracies.items()
    ]
    if has_many_classes := len(names) > MAX_TABLE_CLASSES:
        rows.sort(key=lambda row: row["value"])
    is_error = labels != predictions
    confusions = Counter(zip(labels[is_error].tolist(), predictions[is_error].tolist(), strict=True))
    matrix = _count_confusions(labels, predictions, len(names))
    return {
        "images": len(test),
        "accuracy": float(np.mean(~is_error)),
        "balanced_accuracy": float(np.mean(list(accuracies.values()))),
        "majority_accuracy": float(image_counts.max() / len(test)),
        "baseline_images": min(len(test), MAX_BASELINE_IMAGES) if baseline_accuracies else None,
        "is_sorted": has_many_classes,
        "rows": rows,
        "top_confusions": [
            (names[label], names[prediction], count, image_counts[label])
            for (label, prediction), count in confusions.most_common(MAX_LISTED_CONFUSIONS)
        ],
        "matrix": None if has_many_classes else matrix.tolist(),
        "heat_map": _draw_heat_map(matrix) if has_many_classes else None,
    }


def _score_baseline(baseline: "Disentangler", test: ImageSet) -> dict[str, float]:
    """The baseline's accuracy by class name."""
    images = sample(test, MAX_BASELINE_IMAGES).with_classes(baseline.class_names)
    accuracies = compute_class_accuracies(images.required_labels(), classify(baseline, images)[0])
    return {baseline.class_names[label]: accuracy for label, accuracy in accuracies.items()}


def _count_confusions(labels: np.ndarray, predictions: np.ndarray, class_count: int) -> np.ndarray:
    """The confusion matrix. Above `MAX_HEAT_MAP_SIZE` classes, adjacent classes share a row and a column."""
    bin_count = min(class_count, MAX_HEAT_MAP_SIZE)
    return np.histogram2d(labels, predictions, bin_count, [(-0.5, class_count - 0.5)] * 2)[0].astype(int)


def _draw_heat_map(matrix: np.ndarray) -> Image.Image:
    """One pixel per cell. The intensity is the square root of the row fraction, so that rare errors are visible."""
    intensity = np.sqrt(matrix / matrix.sum(1, keepdims=True).clip(1))
    return ImageOps.colorize(Image.fromarray(np.uint8(255 * intensity)), "#f4f6fa", "#1d4ed8")
