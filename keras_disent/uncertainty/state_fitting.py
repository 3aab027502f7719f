"""Fitting a `CalibrationState` and its references. Rows of a class that is too small to save are left out."""

import dataclasses
from typing import NamedTuple

import numpy as np
from keras.ops import convert_to_numpy

from keras_disent.self_training.label_propagation import smooth_probabilities
from keras_disent.self_training.neighbors import l2_normalize
from keras_disent.uncertainty import summaries
from keras_disent.uncertainty.drift import DriftReference
from keras_disent.uncertainty.outputs import ModelOutputs, TargetLabels
from keras_disent.uncertainty.reference import SourceReference
from keras_disent.uncertainty.settings import CalibrationSettings
from keras_disent.uncertainty.state import CalibrationState, project_embeddings
from keras_disent.uncertainty.summaries import MIN_GROUP_SIZE


class NoveltyEvidence(NamedTuple):
    """Signs, one row per target row, that an adapted model's embeddings hide.

    Attributes:
        baseline_probabilities: `(n, classes)` from the source-only model, if adaptation changed the embeddings.
        name_similarities: `(n, classes)` image-text cosines, in a zero-shot run.
    """

    baseline_probabilities: np.ndarray | None = None
    name_similarities: np.ndarray | None = None


class FittedState(NamedTuple):
    """`held_out_margins` are those of `SourceReference.cross_validate`, or None with no reference."""

    state: CalibrationState
    source_reference: SourceReference | None
    drift_reference: DriftReference | None
    held_out_margins: np.ndarray | None


def fit_state(
    source: ModelOutputs,
    labels: np.ndarray,
    target: ModelOutputs | None,
    target_labels: TargetLabels | None,
    novelty_evidence: NoveltyEvidence | None,
    settings: CalibrationSettings,
) -> FittedState:
    """Fit everything but the state's `offset`. The arguments are those of `Calibrator.fit`."""
    parts = [part for part in (source, target_labels and target_labels.outputs, target) if part is not None]
    embeddings, channel_means, probabilities = map(np.concatenate, zip(*parts, strict=True))
    given_labels = labels if target_labels is None else np.r_[labels, target_labels.labels]
    classes, class_count = np.r_[given_labels, probabilities[len(given_labels) :].argmax(1)], probabilities.shape[1]
    is_target = np.arange(len(classes)) >= len(given_labels)

    signs = np.zeros(0, "float32")
    if embeddings.shape[1] > settings.projection_units:
        signs = np.random.default_rng(0).choice(np.array([-1, 1], "float32"), embeddings.shape[1])
    rows = convert_to_numpy(project_embeddings(embeddings.astype("float32"), signs, settings.projection_units))

    is_saved = np.ones(len(rows), bool)
    if target is not None:  # a row that is in both sets is one example
        is_saved[is_target] = ~summaries.find_copies(rows[is_target], rows[~is_target])
    is_large = np.bincount(classes[is_saved], minlength=class_count)[classes] >= MIN_GROUP_SIZE
    is_saved &= is_large
    # A class with too few labels is completed with the target rows that are predicted as it.
    has_few_labels = np.bincount(given_labels, minlength=class_count)[classes] < MIN_GROUP_SIZE
    is_labelled = is_saved & (~is_target | has_few_labels)
    is_served = is_large & (is_target if target is not None else True)

    center = (rows[is_labelled].sum(0, dtype="float64") / max(1, is_labelled.sum())).astype("float32")
    centered = rows - center
    directions, one_hot = l2_normalize(centered), summaries.encode_one_hot(classes, class_count)
    source_weights = summaries.fit_ridge(directions[is_labelled], one_hot[is_labelled], settings.source_penalty)
    source_weights[-1] -= 1 / class_count  # an unrelated row then scores 0 for any number of classes
    joint_weights = source_weights
    if target is not None:
        joint_weights = summaries.fit_ridge(directions[is_saved], one_hot[is_saved], settings.joint_penalty)
    low, high = np.quantile(channel_means, [0.005, 0.995], axis=0)
    state = CalibrationState(
        projection_signs=signs,
        center=center,
        joint_weights=joint_weights,
        source_weights=source_weights,
        class_means=summaries.compute_class_means(directions[is_labelled], classes[is_labelled], class_count),
        similarity_weights=np.zeros((len(center) + 1, 1), "float32"),
        cluster_centers=summaries.fit_cluster_centers(directions[is_saved], settings.cluster_count),
        channel_range=np.array([(low + high) / 2, np.maximum(0.75 * (high - low), 0.2)], "float32"),
        max_norm=float(2 * np.quantile(np.linalg.norm(centered[~is_target], axis=1), 0.995) + 1e-3),
    )

    reference, held_out_margins, source_rows = None, None, slice(len(labels))
    if summaries.find_large_classes(labels).mean() > 0.5:
        reference, held_out_margins = SourceReference.cross_validate(
            centered[source_rows], labels, source.probabilities, settings
        )
    served_directions = directions[source_rows if target is None else is_target]
    state = _fit_thresholds(state, served_directions, directions[source_rows], reference, settings)
    if target is not None and is_served.sum() >= MIN_GROUP_SIZE:
        corrections = _compute_similarity_corrections(
            state, served_directions, target.probabilities, novelty_evidence or NoveltyEvidence(), settings
        )
        weights = summaries.fit_ridge(directions[is_served], corrections[is_large[is_target]], settings.source_penalty)
        state = dataclasses.replace(state, similarity_weights=weights)
    drift_reference = DriftReference.from_rows(centered[is_served]) if is_served.sum() >= MIN_GROUP_SIZE else None
    return FittedState(state, reference, drift_reference, held_out_margins)


def _fit_thresholds(
    state: CalibrationState,
    served_directions: np.ndarray,
    source_directions: np.ndarray,
    reference: SourceReference | None,
    settings: CalibrationSettings,
) -> CalibrationState:
    """Set `ood_threshold` and `reference_similarity` from the rows of the inference domain and of the source."""
    ood_threshold = max(
        np.quantile(convert_to_numpy(state.compute_cluster_distance(served_directions)), settings.ood_quantile),
        np.quantile(convert_to_numpy(state.compute_cluster_distance(source_directions)), settings.source_ood_quantile),
        0.01,
    )
    similarities = convert_to_numpy(state.compute_class_similarity(served_directions))
    reference_similarity = np.quantile(similarities, settings.reference_quantile)
    if reference is not None:
        reference_similarity = max(reference_similarity, settings.min_reference_fraction * reference.median_similarity)
        reference_similarity = min(reference_similarity, reference.low_similarity / settings.novelty_threshold)
    return dataclasses.replace(
        state, ood_threshold=float(ood_threshold), reference_similarity=float(max(reference_similarity, 0.1))
    )


def _compute_similarity_corrections(
    state: CalibrationState,
    directions: np.ndarray,
    probabilities: np.ndarray,
    evidence: NoveltyEvidence,
    settings: CalibrationSettings,
) -> np.ndarray:
    """`(n, 1)`: what each target row's neighbors and `evidence` add to its class similarity."""
    similarities = scores = convert_to_numpy(state.compute_class_similarity(directions))
    if evidence.baseline_probabilities is not None:
        # Adaptation pulls unknown objects into known classes, so the two models' uncertainty says more than embeddings.
        margins = np.ptp(np.sort(np.log(probabilities + 1e-9), 1)[:, -2:], 1)
        baseline_confidences = smooth_probabilities(evidence.baseline_probabilities, directions).max(1)
        scores = _standardize(baseline_confidences) + _standardize(margins) / 2
    smoothed = smooth_probabilities(scores[:, None], directions)[:, 0]
    corrected = _standardize(smoothed) * similarities.std() + similarities.mean()
    if evidence.name_similarities is not None:
        mismatch = np.maximum(0, 1 - evidence.name_similarities.max(1) / settings.min_name_similarity)
        corrected -= 2 * mismatch * state.reference_similarity
    return (corrected - similarities)[:, None]


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-6)
