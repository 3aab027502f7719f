"""`PseudoLabeler`: unsupervised domain adaptation on fixed features, in closed form."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from keras_disent.data.sampling import sample_rows, sample_stratified
from keras_disent.self_training import domain_shift, feature_scaler, prototypes, zero_shot_prior
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.self_training.feature_scaler import FeatureScaler
from keras_disent.self_training.linear_probe import LinearProbe, fit_logistic, fit_ridge
from keras_disent.self_training.neighbors import compute_neighbor_agreement

MAX_ROWS = 20_000
"""Per domain at a time, so that time and memory are linear in the target's size."""
MIN_CENTERED_ROWS = 5
"""A model stores the target's mean, from which fewer rows could be recovered."""


def find_unlabelled_rows(y: np.ndarray) -> np.ndarray:
    """The mask of the labels that are -1. In an array of strings, NumPy has made -1 a string too."""
    return np.isin(y.astype(str), ["-1", "-1.0"])


class PseudoLabeler(ClassifierMixin, BaseEstimator):
    """A classifier that adapts to the rows whose label is -1, with no gradient steps and without importing Keras.

    Cross-validation on the labelled rows decides whether the columns are a table or an embedding. A table is
    standardized, corrected for any offset of the target, and classified by logistic regression. An embedding is
    classified by ridge regression, centered per domain if that widens the margins, and then self-trained: class
    prototypes move to the target, and neighbors share their labels. Nothing is corrected where no shift is measured.

    Args:
        min_embedding_width: Fewer columns are always a table.
        ridge_penalty: Of the ridge regression on unit rows.
        inverse_temperature: From ridge scores, and from cosines to prototypes, to logits.
        shift_threshold: The squared offset of the target, over the within-class variance, from which corrections
            apply in full. Below half of it, none does.
        centering_gain: The relative gain in margin at which the target is fully centered on its own mean. It is small,
            because the offset that partial centering leaves misleads self-training.
        offset_gain: The fraction by which a table's offset must bring its rows closer to their classes.
        zero_shot_gain: Multiplies the weight that is fitted for the class names. The product is at most 1.
        min_neighbor_agreement: Self-training is skipped unless a source row's nearest neighbor has its class this
            often, where 0 is chance and 1 always.
        min_source_recall: Self-training is undone if its prototypes keep less than this fraction of their recall on
            the source.
        component_count: Principal components that self-training works in.
        shrinkage: Of the within-class covariance that whitens those components, in mean variances.
        prior_weight: Of the linear classifier's log-probabilities in self-training. It is divided by the square of
            their neighbor agreement on the target, so clusters count for less where they are not classes.
        source_weight: How many target rows a class's source mean counts as in its prototype.
        balance: The strength of the push to equal class proportions, on a target that already looks balanced.
        proportion_weight: Of the logarithm of the estimated class proportions, on any other target. It keeps a rare
            class from absorbing part of a common one.
        neighbor_count: Of the graph for label propagation.
        propagation_alpha: The fraction of a row's label that comes from its neighbors, at full neighbor agreement.
        iterations: Of self-training, and of each label propagation.

    Attributes:
        classes_: The labels, without -1.
        transduction_: For each row of `X`, its given label or its pseudo-label.
        label_distributions_: The same as `(n, classes)` probabilities. They are not calibrated.
        scaler_: The map from features to embeddings, with the target's shift.
        centering_: From 0, if the target is read under the source's statistics, to 1, if under its own.
        used_names_: The mask of the classes whose zero-shot logits were used.
        skip_reason_: Why the pseudo-labels are only the source classifier's although the target has shifted, or None.
    """

    scaler_: FeatureScaler
    skip_reason_: str | None
    _probe: LinearProbe

    def __init__(
        self,
        *,
        min_embedding_width: int = 100,
        ridge_penalty: float = 1.0,
        inverse_temperature: float = 15.0,
        shift_threshold: float = 0.08,
        centering_gain: float = 0.05,
        offset_gain: float = 0.15,
        zero_shot_gain: float = 3.0,
        min_neighbor_agreement: float = 0.4,
        min_source_recall: float = 0.7,
        component_count: int = 128,
        shrinkage: float = 3.0,
        prior_weight: float = 0.6,
        source_weight: float = 3.0,
        balance: float = 3.0,
        proportion_weight: float = 1.0,
        neighbor_count: int = 8,
        propagation_alpha: float = 0.8,
        iterations: int = 10,
    ) -> None:
        self.min_embedding_width = min_embedding_width
        self.ridge_penalty = ridge_penalty
        self.inverse_temperature = inverse_temperature
        self.shift_threshold = shift_threshold
        self.centering_gain = centering_gain
        self.offset_gain = offset_gain
        self.zero_shot_gain = zero_shot_gain
        self.min_neighbor_agreement = min_neighbor_agreement
        self.min_source_recall = min_source_recall
        self.component_count = component_count
        self.shrinkage = shrinkage
        self.prior_weight = prior_weight
        self.source_weight = source_weight
        self.balance = balance
        self.proportion_weight = proportion_weight
        self.neighbor_count = neighbor_count
        self.propagation_alpha = propagation_alpha
        self.iterations = iterations

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        zero_shot_logits: np.ndarray | None = None,
        feature_groups: Sequence[FeatureGroup] = (),
        surrogate_source: bool = False,
        prior_probabilities: np.ndarray | None = None,
    ) -> Self:
        """Pseudo-label the target.

        Args:
            X: `(n, width)` features of both domains.
            y: `(n,)` labels. -1 marks the target. With no such row, this is a plain linear classifier.
            sample_weight: `(n,)`. Only the labelled rows' weights are read.
            zero_shot_logits: `(n, classes)` from an image-text model, in the order of `classes_`. The column of a
                class that has no name is 0.
            feature_groups: The groups that the columns consist of. They are then read as an embedding.
            surrogate_source: Whether the labelled rows are themselves drawn from the target, so that they cannot
                show a shift.
            prior_probabilities: `(target rows, classes)` to start from, instead of the linear classifier's.
        """
        X, y = validate_data(self, X, y, dtype=np.float32)
        is_target, weights = find_unlabelled_rows(y), _validate_weights(sample_weight, y)
        given = np.asarray(y[~is_target].tolist())
        check_classification_targets(given)
        source_rows = np.flatnonzero(~is_target & (weights > 0))
        self.classes_, labels = np.unique(given[weights[~is_target] > 0], return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"The rows whose label is not -1 have {len(self.classes_)} class; at least 2 are needed.")
        # A random sample keeps the class proportions, and a stratified one the rare classes.
        sampled = np.union1d(sample_rows(len(labels), MAX_ROWS), sample_stratified(labels, 10 * len(self.classes_)))
        source_rows, labels = source_rows[sampled], labels[sampled]
        source, weights, target_rows = X[source_rows], weights[source_rows], np.flatnonzero(is_target)
        partition_count = math.ceil(len(target_rows) / MAX_ROWS) or 1
        partitions = np.array_split(np.random.default_rng(0).permutation(len(target_rows)), partition_count)
        target_sample = X[target_rows[partitions[0]]]

        strength = self._fit_source(source, labels, weights, target_sample, feature_groups, surrogate_source)
        embeddings = self.scaler_.transform(source)
        self.centering_, self.used_names_, self.skip_reason_ = 0.0, np.zeros(len(self.classes_), bool), None
        if strength and not surrogate_source and len(target_sample) >= MIN_CENTERED_ROWS:
            self._fit_target_shift(embeddings, labels, target_sample, strength)

        self.label_distributions_ = np.zeros((len(X), len(self.classes_)), "float32")
        self.label_distributions_[~is_target] = given[:, None] == self.classes_
        for partition in filter(len, partitions):
            rows = target_rows[partition]
            target = self.scaler_.transform(X[rows], is_target=True)
            if prior_probabilities is None:
                log_prior = special.log_softmax(self._probe.compute_logits(target), 1)
            else:
                log_prior = np.log(prior_probabilities[partition] + 1e-6)
            if zero_shot_logits is not None and strength:
                log_prior = self._add_names(log_prior, zero_shot_logits[source_rows], labels, zero_shot_logits[rows])
            self.label_distributions_[rows] = self._self_train(embeddings, labels, target, log_prior, strength)
        self.transduction_ = self.classes_[self.label_distributions_.argmax(1)]
        if self.centering_ or self.used_names_.any():
            self.skip_reason_ = None

        if strength and self.scaler_.normalize_rows:  # `predict` should follow the pseudo-labels
            pseudo_labels = self.label_distributions_[target_rows[partitions[0]]].argmax(1)
            self._probe = self._fit_probe(
                np.vstack([embeddings, self.scaler_.transform(target_sample, is_target=True)]),
                np.r_[labels, pseudo_labels],
                np.r_[weights, np.full(len(pseudo_labels), weights.mean())],
            )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """`(n, classes)` for new rows of the target's kind, from a linear classifier that follows the pseudo-labels."""
        check_is_fitted(self)
        embeddings = self.scaler_.transform(validate_data(self, X, dtype=np.float32, reset=False), is_target=True)
        return special.softmax(self._probe.compute_logits(embeddings.astype("float64")), 1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable of `classes_` for each row."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]

    def _fit_probe(self, embeddings: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> LinearProbe:
        if self.scaler_.normalize_rows:
            return fit_ridge(embeddings, labels, weights, self.ridge_penalty, self.inverse_temperature)
        return fit_logistic(embeddings, labels, weights)

    def _fit_source(
        self,
        source: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        target: np.ndarray,
        groups: Sequence[FeatureGroup],
        surrogate_source: bool,
    ) -> float:
        """Choose `scaler_` and fit the source's classifier. Returns the strength of the corrections, from 0 to 1."""

        def fit_with(scaler: FeatureScaler) -> float:
            self.scaler_, embeddings = scaler, scaler.transform(source)
            self._probe = self._fit_probe(embeddings, labels, weights)
            if surrogate_source or not len(target):
                return float(len(target) > 0)
            moved = scaler.transform(target)
            predicted = self._probe.compute_logits(moved).argmax(1)
            shift = domain_shift.measure_conditional_shift(embeddings, labels, moved, predicted)
            return float(np.clip(2 * shift / self.shift_threshold - 1, 0, 1))

        if groups:
            return fit_with(feature_scaler.fit_embedding_scaler(source, groups))
        if source.shape[1] >= self.min_embedding_width:
            # Short of two standard errors, a shifted target gets what can self-train, and any other the plain table.
            advantage = feature_scaler.compare_scalers(source, labels, self.ridge_penalty)
            if advantage > -2:
                strength = fit_with(feature_scaler.fit_embedding_scaler(source))
                if strength or advantage > 2 or not len(target):
                    return strength
        return fit_with(feature_scaler.fit_table_scaler(source))

    def _fit_target_shift(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, strength: float) -> None:
        """Set `centering_` and the scaler's `target_shift`, from the source's embeddings and the target's features."""
        scaler = self.scaler_
        scaled = (target - scaler.center) * scaler.scale
        if scaler.normalize_rows:
            self.centering_ = strength * domain_shift.estimate_centering(self._probe, scaled, self.centering_gain)
            shift = self.centering_ * (target.mean(0) - scaler.center)
        else:
            offset = domain_shift.estimate_table_shift(self._probe, source, labels, scaled, self.offset_gain)
            self.centering_ = strength
            shift = strength * np.divide(offset, scaler.scale, out=np.zeros_like(offset), where=scaler.scale > 0)
        self.scaler_ = dataclasses.replace(scaler, target_shift=shift.astype("float32"))

    def _add_names(
        self, log_prior: np.ndarray, source_logits: np.ndarray, labels: np.ndarray, target_logits: np.ndarray
    ) -> np.ndarray:
        probabilities = np.exp(log_prior)
        is_usable = zero_shot_prior.select_usable_names(source_logits, labels, target_logits, probabilities)
        if is_usable.sum() < 2:
            return log_prior
        target_logits = target_logits - self.centering_ * target_logits.mean(0)
        fitted_weight = zero_shot_prior.fit_name_weight(target_logits, probabilities)
        self.used_names_ |= is_usable & (fitted_weight > 0)
        weight = min(1.0, self.zero_shot_gain * fitted_weight)
        return zero_shot_prior.add_zero_shot_prior(log_prior, weight * target_logits, is_usable)

    def _self_train(
        self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, log_prior: np.ndarray, strength: float
    ) -> np.ndarray:
        """The target's probabilities. They are the prior's wherever clusters are no evidence of classes."""
        prior = np.exp(log_prior)
        if not (strength and self.scaler_.normalize_rows):
            return prior
        source, target = prototypes.whiten_embeddings(source, labels, target, self.component_count, self.shrinkage)
        origin = np.zeros(1, "float32")
        if (agreement := compute_neighbor_agreement(source, origin, labels)) < self.min_neighbor_agreement:
            self.skip_reason_ = (
                f"the source's classes are not clusters of features: their neighbor agreement is {agreement:.2f}, "
                f"below the minimum of {self.min_neighbor_agreement:.2f}"
            )
            return prior
        agreement = max(compute_neighbor_agreement(target, origin, prior.argmax(1)), 0.3)
        refinement = prototypes.refine_prototypes(
            source,
            labels,
            target,
            log_prior,
            prior_weight=self.prior_weight / agreement**2,
            inverse_temperature=self.inverse_temperature,
            source_weight=self.source_weight,
            balance=self.balance,
            proportion_weight=self.proportion_weight,
            neighbor_count=self.neighbor_count,
            propagation_alpha=self.propagation_alpha * agreement,
            iterations=self.iterations,
        )
        if refinement.source_recall < self.min_source_recall:
            self.skip_reason_ = (
                "the target's clusters of features are not the source's classes: their prototypes keep "
                f"{refinement.source_recall:.0%} of the source's recall, "
                f"below the minimum of {self.min_source_recall:.0%}"
            )
            return prior
        return strength * refinement.probabilities + (1 - strength) * prior


def _validate_weights(sample_weight: Any, y: np.ndarray) -> np.ndarray:
    if sample_weight is None:
        return np.ones(len(y))
    weights = check_array(sample_weight, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight")
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have shape ({len(y)},), not {weights.shape}.")
    if not weights.any():
        raise ValueError("sample_weight must have at least one non-zero weight.")
    check_consistent_length(weights, y)
    return weights.astype("float64")
