"""`Calibrator`: confidence, novelty, estimated accuracy and drift, from a model's outputs as arrays."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
from keras import ops

from keras_disent.layers.normalization import normalize_l2
from keras_disent.tensors import Tensor
from keras_disent.uncertainty import accuracy, state_fitting
from keras_disent.uncertainty.accuracy import BatchEvidence, Estimate
from keras_disent.uncertainty.drift import DriftReference
from keras_disent.uncertainty.outputs import ModelOutputs, TargetLabels
from keras_disent.uncertainty.reference import SourceReference
from keras_disent.uncertainty.settings import CalibrationSettings
from keras_disent.uncertainty.state import CalibrationState, replace_top_probability
from keras_disent.uncertainty.training_labels import estimate_from_training_labels


class RowScores(NamedTuple):
    """Calibrated `(n, classes)` probabilities, `(n,)` novelty and `(n,)` out-of-distribution flags."""

    probabilities: Tensor
    novelty: Tensor
    is_out_of_distribution: Tensor


class Calibrator:
    """Turns a classifier's `ModelOutputs` into calibrated probabilities, novelty scores and an accuracy estimate.

    Attributes:
        settings: Its parameters.
        state: The arrays that score single rows.
        source_reference: Held-out source statistics. None if the source was too small, or for a version 1 model.
        drift_reference: Moments of the inference domain. None if that was too small, or for a version 1 model.
        target_estimate: The estimated accuracy on the target of `fit`, with any labels. None without a target.
        estimate_cap: An upper limit on the value and the lower bound of every estimate, or None.
        uses_labels: Whether `target_estimate` rests on random labels.
    """

    state: CalibrationState

    def __init__(self, settings: CalibrationSettings | None = None) -> None:
        self.settings = settings or CalibrationSettings()
        self.source_reference: SourceReference | None = None
        self.drift_reference: DriftReference | None = None
        self.target_estimate: Estimate | None = None
        self.estimate_cap: Estimate | None = None
        self.uses_labels = False

    def fit(
        self,
        source: ModelOutputs,
        labels: np.ndarray,
        target: ModelOutputs | None = None,
        *,
        target_labels: TargetLabels | None = None,
        estimate_cap: Estimate | None = None,
        novelty_evidence: state_fitting.NoveltyEvidence | None = None,
    ) -> Self:
        """Fit on the outputs for the source and for the inference domain.

        Args:
            source: The outputs for labelled source rows.
            labels: `(len(source),)` class indices.
            target: The outputs for unlabelled target rows. None makes the source the inference domain.
            target_labels: Labelled target rows that the model was trained on.
            estimate_cap: For a surrogate source, which is no evidence of accuracy: the estimate before training.
            novelty_evidence: Further signs that target rows belong to no class.
        """
        fitted = state_fitting.fit_state(source, labels, target, target_labels, novelty_evidence, self.settings)
        self.state, self.source_reference, self.drift_reference, held_out_margins = fitted
        self.estimate_cap, self.target_estimate, self.uses_labels = estimate_cap, None, False

        evidence = self.collect_evidence(source if target is None else target)
        estimate = self._estimate_without_labels(evidence)
        mean_confidence = estimate["value"]
        if target is not None:
            self.target_estimate = estimate
            if target_labels is not None and target_labels.is_random.any():
                self._apply_labels(estimate, source, labels, target, target_labels)
            mean_confidence = self.target_estimate["value"]
        elif self.source_reference is not None:  # new rows will have held-out margins, not those of training rows
            evidence = evidence._replace(features=np.array([held_out_margins, held_out_margins, evidence.features[2]]))
            mean_confidence = self.source_reference.accuracy
        offset = accuracy.fit_offset_to_accuracy(evidence, mean_confidence, self.settings)
        self.state = dataclasses.replace(self.state, offset=offset)
        return self

    def assess(self, embeddings: Tensor, channel_means: Tensor, probabilities: Tensor) -> RowScores:
        """Score each row of the fields of `ModelOutputs`, independently of the others, as tensor operations."""
        state, centered = self.state, self.state.center_embeddings(embeddings)
        directions, ood_excess = normalize_l2(centered, -1), state.compute_ood_excess(centered, channel_means)
        features = state.compute_confidence_features(directions, probabilities)
        log_odds = accuracy.compute_log_odds(features, ops.relu(ood_excess), self.settings) + state.offset
        return RowScores(
            replace_top_probability(probabilities, ops.sigmoid(log_odds)),
            state.compute_novelty(directions, ood_excess, self.settings),
            ood_excess > 0,
        )

    def predict_proba(self, outputs: ModelOutputs) -> np.ndarray:
        """`(n, classes)` probabilities with the same top class, whose value is the probability that it is correct."""
        return ops.convert_to_numpy(self.assess(*outputs.to_tensors()).probabilities)

    def score_novelty(self, outputs: ModelOutputs) -> np.ndarray:
        """`(n,)` scores. A row above 1 probably belongs to no known class."""
        return ops.convert_to_numpy(self.assess(*outputs.to_tensors()).novelty)

    def estimate_accuracy(self, outputs: ModelOutputs) -> Estimate:
        """The accuracy on a batch, as `value`, `low`, `high` and `level`. Labels count only if it has not drifted."""
        labelled = self.target_estimate if self.uses_labels and self.drift_reference else None
        if labelled and not self.detect_drift(outputs)["detected"]:
            return accuracy.add_sampling_error(labelled, len(outputs.embeddings))
        return self._estimate_without_labels(self.collect_evidence(outputs))

    def detect_drift(self, outputs: ModelOutputs) -> dict[str, Any]:
        """Test a batch against the inference domain of `fit`. `detected` and `p_value` are None with no reference."""
        if self.drift_reference is None:
            return {"detected": None, "p_value": None}
        centered = ops.convert_to_numpy(self.state.center_embeddings(outputs.to_tensors()[0]))
        p_value = self.drift_reference.compute_p_value(centered)
        return {"detected": p_value < self.settings.drift_significance, "p_value": p_value}

    def collect_evidence(self, outputs: ModelOutputs) -> BatchEvidence:
        """The statistics of a batch that the label-free estimate reads."""
        embeddings, channel_means, probabilities = outputs.to_tensors()
        state, reference = self.state, self.source_reference
        centered = state.center_embeddings(embeddings)
        directions, ood_excess = normalize_l2(centered, -1), state.compute_ood_excess(centered, channel_means)
        features = ops.convert_to_numpy(ops.stack(state.compute_confidence_features(directions, probabilities)))
        shift = None
        if reference is not None:
            shift = reference.measure_shift(ops.convert_to_numpy(centered), state.class_means, features[1])
        return BatchEvidence(
            features=features,
            ood_excess=ops.convert_to_numpy(ops.relu(ood_excess)),
            is_novel=ops.convert_to_numpy(state.compute_novelty(directions, ood_excess, self.settings)) > 1,
            class_count=probabilities.shape[1],
            shift=shift,
            reference=reference,
        )

    def _estimate_without_labels(self, evidence: BatchEvidence) -> Estimate:
        estimate = accuracy.estimate_without_labels(evidence, self.settings)
        return accuracy.clip_estimate(estimate, self.estimate_cap) if self.estimate_cap else estimate

    def _apply_labels(
        self,
        label_free: Estimate,
        source: ModelOutputs,
        labels: np.ndarray,
        target: ModelOutputs,
        target_labels: TargetLabels,
    ) -> None:
        """Update `target_estimate`, `estimate_cap` and `uses_labels` from the random rows of `target_labels`."""
        labelled = estimate_from_training_labels(self.state, source, labels, target, target_labels, self.settings)
        is_contradicted = not labelled["low"] <= label_free["value"] <= labelled["high"]
        is_narrower = labelled["high"] - labelled["low"] < label_free["high"] - label_free["low"]
        is_sufficient = target_labels.is_random.sum() >= self.settings.min_label_count
        if target_labels.trained_embeddings:  # the labels overrate the model, so they can only lower the estimate
            if labelled["high"] < label_free["value"]:
                self.estimate_cap = self.target_estimate = accuracy.clip_estimate(labelled, label_free)
        elif is_sufficient or is_contradicted or is_narrower:
            self.estimate_cap, self.target_estimate, self.uses_labels = labelled, labelled, True
