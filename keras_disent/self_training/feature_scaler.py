"""The map from raw features to the embeddings that classifiers read, and how the source chooses it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_disent.data.sampling import sample_stratified
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.self_training.linear_probe import cross_validate_logistic, cross_validate_ridge, fit_ridge
from keras_disent.self_training.neighbors import l2_normalize

MAX_VALIDATION_ROWS, MIN_VALIDATION_ROWS_PER_CLASS = 700, 5


@dataclasses.dataclass(frozen=True)
class FeatureScaler:
    """`(features - center - target_shift) * scale`, then each row at unit norm if `normalize_rows`."""

    center: np.ndarray
    scale: np.ndarray
    normalize_rows: bool
    target_shift: np.ndarray
    """Subtracted from the target's rows only."""

    def transform(self, features: np.ndarray, is_target: bool = False) -> np.ndarray:
        scaled = (features - (self.center + self.target_shift if is_target else self.center)) * self.scale
        return l2_normalize(scaled) if self.normalize_rows else scaled


def fit_table_scaler(source: np.ndarray) -> FeatureScaler:
    """Standardize each column of `source`. A constant column becomes 0."""
    center, deviation = _compute_moments(source)
    return FeatureScaler(center, _invert(deviation), False, np.zeros_like(center))


def fit_embedding_scaler(source: np.ndarray, groups: Sequence[FeatureGroup] = ()) -> FeatureScaler:
    """Center `source`, give each of its `groups` its weight, and normalize the rows. By default, it is one group."""
    center, deviation = _compute_moments(source)
    groups, scales = groups or [FeatureGroup("features", source.shape[1])], []
    for group, deviations in zip(groups, split_groups(deviation, groups), strict=True):
        if not group.standardize:
            deviations = np.full_like(deviations, np.sqrt(np.mean(np.square(deviations))))
        scales.append(_invert(deviations) * np.float32(np.sqrt(group.weight / group.width)))
    return FeatureScaler(center, np.concatenate(scales), True, np.zeros_like(center))


def split_groups(features: np.ndarray, groups: Sequence[FeatureGroup]) -> list[np.ndarray]:
    """Each group's columns of `features`."""
    return np.split(features, np.cumsum([group.width for group in groups])[:-1], axis=-1)


def select_validation_rows(labels: np.ndarray) -> np.ndarray:
    """A stratified sample that is small enough to cross-validate on."""
    return sample_stratified(labels, max(MAX_VALIDATION_ROWS, MIN_VALIDATION_ROWS_PER_CLASS * len(set(labels))))


def compare_scalers(source: np.ndarray, labels: np.ndarray, penalty: float) -> float:
    """How much better `source` cross-validates as an embedding than as a table, in standard errors."""
    rows = select_validation_rows(labels)
    source, labels = source[rows], labels[rows]
    embedding_error = cross_validate_ridge(fit_embedding_scaler(source).transform(source), labels, penalty)
    table_error = cross_validate_logistic(fit_table_scaler(source).transform(source), labels)
    return (table_error - embedding_error) * len(rows) / np.sqrt((table_error + embedding_error) * len(rows) + 1)


def weigh_groups(
    groups: Sequence[FeatureGroup],
    source: tuple[np.ndarray, np.ndarray],
    labelled_target: tuple[np.ndarray, np.ndarray] | None = None,
    *,
    penalty: float = 0.3,
    error_floor: float = 0.05,
    error_exponent: float = 4.0,
    min_weight: float = 0.15,
) -> list[FeatureGroup]:
    """The groups worth reading, with weights that sum to 1.

    A group's weight is its prior times `(error + error_floor) ** -error_exponent`, where `error` is the leave-one-out
    error of ridge regression on the source. Its error on labelled target rows is a second such factor, whose exponent
    grows with their number.

    Args:
        groups: With their priors as weights.
        source: Features that hold every group, and their labels.
        labelled_target: The same for target rows whose labels the user gave.
        penalty: Of the ridge regression.
        error_floor: Keeps a difference between two small errors from deciding alone.
        error_exponent: Larger values concentrate the weight on the best group.
        min_weight: A group with a smaller fraction of the total is dropped.
    """
    features, labels = source
    weights = np.array([group.weight for group in groups])
    for index, group in enumerate(groups):
        columns = split_groups(features, groups)[index]
        scaler = fit_embedding_scaler(columns, [group])
        embeddings = scaler.transform(columns)
        weights[index] *= (cross_validate_ridge(embeddings, labels, penalty) + error_floor) ** -error_exponent
        if labelled_target is not None:
            target, target_labels = split_groups(labelled_target[0], groups)[index], labelled_target[1]
            probe = fit_ridge(embeddings, labels, np.ones(len(labels)), penalty, logit_scale=1)
            candidates = scaler.transform(target), scaler.transform(target - target.mean(0) + scaler.center)
            error = min(np.mean(probe.compute_logits(rows).argmax(1) != target_labels) for rows in candidates)
            # The add-one error keeps one lucky label from deciding.
            error = (error * len(target) + 1) / (len(target) + 2)
            weights[index] *= (error + error_floor) ** (-error_exponent * len(target) / (len(target) + 10))
    weights[weights < min(min_weight * weights.sum(), weights.max())] = 0
    weights /= weights.sum()
    return [group._replace(weight=float(weight)) for group, weight in zip(groups, weights, strict=True) if weight]


def _compute_moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    center = features.mean(0, dtype="float64").astype("float32")
    deviation = np.sqrt(np.square(features - center).mean(0, dtype="float64")).astype("float32")
    return center, np.where(np.ptp(features, axis=0) > 0, deviation, np.float32(0))


def _invert(deviations: np.ndarray) -> np.ndarray:
    return np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
