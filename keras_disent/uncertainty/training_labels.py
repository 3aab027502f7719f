"""The accuracy estimate from random target labels that the model was also trained on."""

import numpy as np
from keras.ops import convert_to_numpy

from keras_disent.self_training.neighbors import l2_normalize
from keras_disent.uncertainty import summaries
from keras_disent.uncertainty.accuracy import Estimate
from keras_disent.uncertainty.outputs import ModelOutputs, TargetLabels
from keras_disent.uncertainty.prediction_powered import estimate_accuracy_from_labels
from keras_disent.uncertainty.settings import CalibrationSettings
from keras_disent.uncertainty.state import CalibrationState, apply_ridge


def estimate_from_training_labels(
    state: CalibrationState,
    source: ModelOutputs,
    labels: np.ndarray,
    target: ModelOutputs,
    target_labels: TargetLabels,
    settings: CalibrationSettings,
) -> Estimate:
    """Score each random label against a prediction that was made without it, since the model itself has learned it."""
    scores = target_labels.held_out_probabilities
    if scores is None:
        scores = _predict_with_proxy(state, source, labels, target, target_labels, settings)
    label_count, is_random = len(target_labels.labels), target_labels.is_random
    margins = np.ptp(np.sort(scores, 1)[:, -2:], 1)
    confidences = np.tanh(3 * margins)  # only a control variate: any increasing function gives a valid interval
    is_correct = scores[-label_count:].argmax(1) == target_labels.labels
    return estimate_accuracy_from_labels(
        is_correct[is_random], confidences[-label_count:][is_random], confidences, settings.level
    )


def _predict_with_proxy(
    state: CalibrationState,
    source: ModelOutputs,
    labels: np.ndarray,
    target: ModelOutputs,
    target_labels: TargetLabels,
    settings: CalibrationSettings,
) -> np.ndarray:
    """Class scores for the unlabelled target rows, then leave-one-out scores for the labelled ones.

    Of a ridge classifier and a nearest-neighbor classifier, the proxy is the one that agrees more with the model. It is
    not fitted on the model's predictions: through them, each label would reach its own row.
    """
    from sklearn.neighbors import KNeighborsClassifier

    parts = target_labels.outputs, target, source
    labelled_rows, target_rows, source_rows = (convert_to_numpy(state.center_embeddings(p.embeddings)) for p in parts)
    is_unlabelled = ~summaries.find_copies(target_rows, labelled_rows)
    is_source_only = ~summaries.find_copies(source_rows, np.vstack([labelled_rows, target_rows]))
    rows = np.vstack([labelled_rows, source_rows[is_source_only]])
    classes = np.r_[target_labels.labels, labels[is_source_only]]
    one_hot, label_count = summaries.encode_one_hot(classes, target.probabilities.shape[1]), len(labelled_rows)
    if len(rows) < 2:
        return np.zeros((len(target_rows) + label_count, one_hot.shape[1]))

    directions, search = l2_normalize(rows), KNeighborsClassifier(min(5, len(rows) - 1)).fit(rows, classes)
    ridge_weights = summaries.fit_ridge(directions, one_hot, settings.joint_penalty)

    def compute_votes(distances: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        closeness = 1 / (distances + 1e-6)
        return np.einsum("nk,nkc->nc", closeness / closeness.sum(1, keepdims=True), one_hot[neighbors])

    candidates = [
        (
            convert_to_numpy(apply_ridge(l2_normalize(target_rows), ridge_weights)),
            summaries.predict_leave_one_out(directions, one_hot, settings.joint_penalty),
        ),
        (compute_votes(*search.kneighbors(target_rows)), compute_votes(*search.kneighbors())),
    ]
    predictions = target.probabilities.argmax(1)
    target_scores, held_out_scores = max(candidates, key=lambda scores: np.sum(scores[0].argmax(1) == predictions))
    return np.vstack([target_scores[is_unlabelled], held_out_scores[:label_count]])
