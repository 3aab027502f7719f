"""`monitor_batch`: the estimated accuracy, drift, novelty and class proportions of one batch."""

import logging
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.data.pairing import to_image_set_without_labels
from keras_disent.data.sampling import sample
from keras_disent.evaluation.label_free import compute_class_proportions
from keras_disent.evaluation.predictions import require_classifier
from keras_disent.uncertainty.outputs import ModelOutputs
from keras_disent.uncertainty.summaries import MIN_GROUP_SIZE

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_ROWS = 5000
log = logging.getLogger(__name__)


class BatchInspection(NamedTuple):
    """A batch's `status`, and the sampled `images` with their predicted class indices and novelty scores."""

    status: dict[str, Any]
    images: ImageSet
    predictions: np.ndarray
    novelty: np.ndarray


def monitor_batch(model: "Disentangler", images: Any) -> dict[str, Any]:
    """Check a model on new data. It reads no labels and does not change the model.

    Args:
        model: A calibrated classifier.
        images: Anything that `model.predict` takes. Of more than 5,000 images, a random 5,000 are read.

    Returns:
        `estimated_accuracy`: its `value` between `low` and `high`, at the confidence `level`.
        `drift`: whether it is `detected`, and its `p_value`, against the data that the model was calibrated to serve.
        Both are None if the model has no reference data.
        `novel_fraction`: the fraction of images whose novelty is above 1.
        `class_proportions`: the fraction that is predicted as each class, by name.
        `image_count`: the size of the batch.
    """
    return inspect_batch(model, images).status


def inspect_batch(model: "Disentangler", images: Any) -> BatchInspection:
    """`monitor_batch`, with the per-image results that the monitoring page shows."""
    require_classifier(model)
    model.require_calibration()
    calibrator = model.calibration.calibrator
    assert calibrator is not None
    if calibrator.drift_reference is None or calibrator.source_reference is None:
        log.warning(
            "This model lacks the reference data that bounds its accuracy or tests for drift: an older version saved "
            "it, or it had fewer than %d examples per class. model.calibrate(kd.data.pair(source, target)) adds it.",
            MIN_GROUP_SIZE,
        )
    images = to_image_set_without_labels(images)
    sampled = sample(images, MAX_ROWS)
    outputs = ModelOutputs(*model.traits(sampled))
    novelty, proportions = calibrator.score_novelty(outputs), compute_class_proportions(outputs.probabilities)
    status = {
        "estimated_accuracy": calibrator.estimate_accuracy(outputs),
        "drift": calibrator.detect_drift(outputs),
        "novel_fraction": float(np.mean(novelty > 1)),
        "class_proportions": dict(zip(model.class_names, proportions.tolist(), strict=True)),
        "image_count": len(images),
    }
    return BatchInspection(status, sampled, outputs.probabilities.argmax(1), novelty)
