"""A run's summary, which does not depend on the fitted constants, and its scores under given constants."""

from typing import Any, NamedTuple

import numpy as np
from keras.ops import convert_to_numpy
from sklearn.metrics import roc_auc_score

from keras_disent.uncertainty import accuracy
from keras_disent.uncertainty.accuracy import BatchEvidence, Estimate
from keras_disent.uncertainty.calibrator import Calibrator
from keras_disent.uncertainty.drift import DriftReference
from keras_disent.uncertainty.outputs import ModelOutputs
from keras_disent.uncertainty.settings import CalibrationSettings

MIN_ERROR_COUNT, BIN_COUNT = 5, 15
DRIFT_BATCH_SIZE, DRIFT_TRIALS = 100, 10


class CachedRun(NamedTuple):
    """A trained model's results on its target.

    Attributes:
        evidence: What the label-free estimate and the confidence read.
        is_correct: One boolean per target row. A row of a class that the model lacks is an error.
        is_scored: False for the rows whose labels the model was given.
        labelled_estimate: The estimate from those labels, or None.
        start_evidence: In a source-free run, the start model's evidence for the same target.
        measures: The results that no fitted constant affects.
    """

    evidence: BatchEvidence
    is_correct: np.ndarray
    is_scored: np.ndarray
    labelled_estimate: Estimate | None
    start_evidence: BatchEvidence | None
    measures: dict[str, Any]


def summarize_run(
    arguments: dict[str, Any],
    labels: np.ndarray,
    is_scored: np.ndarray,
    start: tuple[dict[str, Any], ModelOutputs] | None,
) -> CachedRun:
    """Fit a `Calibrator` with `arguments`. `start` has a start model's arguments and its outputs on the target."""
    calibrator, target = Calibrator().fit(**arguments), arguments["target"]
    is_correct, start_evidence = target.probabilities.argmax(1) == labels, None
    measures: dict[str, Any] = {
        "accuracy": float(is_correct[is_scored].mean()),
        "atc": estimate_atc(calibrator, arguments["source"], target),
        "softmax": score_confidence(target.probabilities.max(1)[is_scored], is_correct[is_scored]),
    }
    if start is not None:
        start_calibrator, start_outputs = Calibrator().fit(**start[0]), start[1]
        start_evidence = start_calibrator.collect_evidence(start_outputs)
        measures["start_accuracy"] = float(np.mean(start_outputs.probabilities.argmax(1) == labels))
        measures["drift_detection_rate"] = measure_detection_rate(start_calibrator, start_outputs)
    elif is_scored.all() and len(labels) >= 3 * DRIFT_BATCH_SIZE:
        measures["false_alarm_rate"] = measure_false_alarm_rate(calibrator, target)
    if (is_unknown := labels < 0).any():
        novelty = calibrator.score_novelty(target)
        measures["novelty"] = {
            "auroc": float(roc_auc_score(is_unknown, novelty)),
            "unknown_flagged": float(np.mean(novelty[is_unknown] > 1)),
            "known_flagged": float(np.mean(novelty[~is_unknown] > 1)),
        }
    labelled_estimate = calibrator.target_estimate if calibrator.uses_labels else None
    evidence = calibrator.collect_evidence(target)
    return CachedRun(evidence, is_correct, is_scored, labelled_estimate, start_evidence, measures)


def estimate_run(run: CachedRun, settings: CalibrationSettings) -> Estimate:
    estimate = run.labelled_estimate or accuracy.estimate_without_labels(run.evidence, settings)
    if run.start_evidence is None:
        return estimate
    return accuracy.clip_estimate(estimate, accuracy.estimate_without_labels(run.start_evidence, settings))


def score_run(run: CachedRun, settings: CalibrationSettings) -> dict[str, Any]:
    """The run's measures, with the estimate and the confidences that `Calibrator(settings)` gives."""
    estimate = estimate_run(run, settings)
    offset = accuracy.fit_offset_to_accuracy(run.evidence, estimate["value"], settings)
    confidences = accuracy.compute_confidences(run.evidence, offset, settings)
    calibrated = score_confidence(confidences[run.is_scored], run.is_correct[run.is_scored])
    return run.measures | {
        "row_count": len(run.is_correct),
        "estimate": estimate,
        "default_estimate": estimate_run(run, CalibrationSettings()),
        "calibrated": calibrated,
    }


def estimate_atc(calibrator: Calibrator, source: ModelOutputs, target: ModelOutputs) -> float | None:
    """Average thresholded confidence (Garg et al. 2022), with the threshold at the cross-validated source error."""
    if calibrator.source_reference is None:
        return None
    threshold = np.quantile(source.probabilities.max(1), 1 - calibrator.source_reference.accuracy)
    return float(np.mean(target.probabilities.max(1) >= threshold))


def score_confidence(confidences: np.ndarray, is_correct: np.ndarray) -> dict[str, float | None]:
    """The expected calibration error over equal bins, and the AUROC if there are enough errors for one."""
    bins = np.minimum(BIN_COUNT * confidences, BIN_COUNT - 1).astype(int)
    has_auroc = min(np.sum(is_correct), np.sum(~is_correct)) >= MIN_ERROR_COUNT
    return {
        "ece": float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(is_correct)),
        "auroc": float(roc_auc_score(is_correct, confidences)) if has_auroc else None,
    }


def measure_detection_rate(calibrator: Calibrator, shifted: ModelOutputs) -> float:
    """The fraction of random batches of `shifted` in which `calibrator` detects drift."""
    rng = np.random.default_rng(0)
    batches = (rng.permutation(len(shifted.embeddings))[:DRIFT_BATCH_SIZE] for _ in range(DRIFT_TRIALS))
    results = [calibrator.detect_drift(ModelOutputs(*(array[rows] for array in shifted))) for rows in batches]
    return float(np.mean([result["detected"] for result in results]))


def measure_false_alarm_rate(calibrator: Calibrator, target: ModelOutputs) -> float:
    """The fraction of random batches of `target` that are detected against a reference of its other rows."""
    centered, rng = convert_to_numpy(calibrator.state.center_embeddings(target.embeddings)), np.random.default_rng(0)
    splits = (np.split(rng.permutation(centered), [DRIFT_BATCH_SIZE]) for _ in range(DRIFT_TRIALS))
    p_values = np.array([DriftReference.from_rows(others).compute_p_value(batch) for batch, others in splits])
    return float(np.mean(p_values < calibrator.settings.drift_significance))
