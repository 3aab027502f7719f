"""Active learning in closed form: a Gaussian process that corrects zero-label probabilities with a few labels."""

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy import linalg, special

from keras_disent.data.sampling import sample_rows, sample_stratified
from keras_disent.options import Options
from keras_disent.self_training.neighbors import l2_normalize

MAX_SOURCE_ROWS = 3000
"""Source rows in the ridge classifier, whose cost is cubic in their count."""
MAX_BASIS_ROWS = 2000
"""Target rows from which the principal components are computed."""
ROWS_PER_BATCH = 2000


class ActiveLearningOptions(Options):
    """Hyperparameters of `GaussianProcessLearner`. Variances are relative to the kernel's, which is 1 for each row."""

    rank: PositiveInt = 256
    """The number of principal components of the target that the kernel keeps."""
    noise_variance: PositiveFloat = 0.5
    """Of a label, in the Gaussian process and in the ridge classifier of the source."""
    intercept_variance: NonNegativeFloat = 0.02
    """Of a score that all target rows share, through which labels correct the class proportions."""
    source_weight: float = Field(default=0.5, ge=0, le=1)
    """The prior weight of the source's ridge classifier in the mean. The zero-label probabilities have the rest."""
    source_weight_deviation: PositiveFloat = 0.3
    """The prior standard deviation of `source_weight`, which the labels update."""
    margin_decay: NonNegativeFloat = 2.0
    """Selection weights a row by `exp(-margin_decay * margin / median margin)`."""
    self_training_weight: float = Field(default=0.5, ge=0, le=1)
    """The weight of the scores that the other rows' pseudo-labels give a row. 0 turns self-training off."""
    temperature: PositiveFloat = 0.1
    """Of the softmax from scores to probabilities."""


class GaussianProcessLearner:
    """Gaussian process regression on one-hot labels, with a low-rank cosine kernel on the target's embeddings.

    The prior mean mixes the zero-label probabilities with a ridge classifier of the source. Without labels, the
    predictions are the zero-label probabilities exactly. A refit costs `O(n * rank * class_count)` and a selection
    `O(n * rank**2)`; no `(n, n)` matrix is formed.

    Args:
        embeddings: `(n, width)`, of the target.
        prior_probabilities: `(n, class_count)`, predicted without target labels.
        source: The source's `(m, width)` embeddings and `(m,)` class indices, if it is available.
        options: The hyperparameters.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        prior_probabilities: np.ndarray,
        source: tuple[np.ndarray, np.ndarray] | None = None,
        options: ActiveLearningOptions | None = None,
    ) -> None:
        self.options = options = options or ActiveLearningOptions()
        self.prior_probabilities = np.asarray(prior_probabilities, "float32")
        self._features = compute_kernel_features(embeddings, options.rank, options.intercept_variance)
        self._source_scores = self.prior_probabilities
        if source is not None:
            class_count = self.prior_probabilities.shape[1]
            scores = predict_ridge_scores(*source, embeddings, class_count, options.noise_variance)
            # A class without source rows keeps its prior probability.
            absent = self.prior_probabilities * ~np.isin(np.arange(class_count), source[1])
            self._source_scores = absent + (1 - absent.sum(1, keepdims=True)) * scores
        # Ridge regression on all target rows, for self-training: its hat matrix is `_hat_factor @ _features.T`.
        self._hat_factor = self._features @ self._compute_weight_covariance(self._features) / options.noise_variance
        self._leverages = np.einsum("ij,ij->i", self._hat_factor, self._features)[:, None]
        self.fit(np.zeros(0, int), np.zeros(0, int))

    def fit(self, rows: np.ndarray, labels: np.ndarray) -> "GaussianProcessLearner":
        """Condition on the class indices `labels` of the distinct target `rows`, replacing any earlier labels.

        An index beyond the prior's columns is a new class, whose prior probability is 0.
        """
        self.rows, self.labels = np.asarray(rows, int), np.asarray(labels, int)
        features = self._features[self.rows]
        self._weight_covariance = self._compute_weight_covariance(features)
        if not len(self.rows):
            self._scores = self._probabilities = self.prior_probabilities
            self._held_out_scores = self._scores[:0]
            return self
        new_class_count = max(0, self.labels.max() + 1 - self.prior_probabilities.shape[1])
        prior, source_scores = (
            np.pad(scores, ((0, 0), (0, new_class_count))) for scores in (self.prior_probabilities, self._source_scores)
        )
        one_hot = np.asarray(self.labels[:, None] == np.arange(prior.shape[1]), "float32")
        # The hat matrix of the labelled rows is `features @ gain`.
        gain = self._weight_covariance @ features.T / self.options.noise_variance
        direction = source_scores - prior
        source_weight = self._infer_source_weight(one_hot - prior[self.rows], direction[self.rows], features, gain)
        mean = prior + source_weight * direction
        self._scores = mean + self._features @ (gain @ (one_hot - mean[self.rows]))

        leverages = np.einsum("ij,ji->i", features, gain)[:, None]
        self._held_out_scores = one_hot - (one_hot - self._scores[self.rows]) / (1 - leverages)
        self._probabilities = self._apply_softmax(self._apply_self_training(one_hot))
        self._probabilities[self.rows] = one_hot
        return self

    def predict_proba(self) -> np.ndarray:
        """`(n, class_count)` probabilities of the target's rows. A labelled row has its label."""
        return self._probabilities

    def predict_held_out(self) -> np.ndarray:
        """`(n, class_count)` probabilities before self-training. A labelled row's are its leave-one-out prediction."""
        if not len(self.rows):
            return self.prior_probabilities
        scores = self._scores.copy()
        scores[self.rows] = self._held_out_scores
        return self._apply_softmax(scores)

    def select_rows(self, count: int, excluded_rows: np.ndarray | None = None) -> np.ndarray:
        """Up to `count` rows to label next, the most useful first. None is labelled or in `excluded_rows`.

        Each is the row whose label removes the most posterior variance from the target, given the rows before it,
        where a row's variance counts more the smaller its margin is. Of rows with identical embeddings, one is chosen.
        """
        features, noise_variance = self._features, self.options.noise_variance
        weighted = features * np.sqrt(self._compute_margin_weights())[:, None]
        scatter = weighted.T @ weighted
        # Row i of `cross` is the posterior covariance of its score with the feature weights.
        cross = features @ self._weight_covariance
        variances = np.einsum("ij,ij->i", cross, features)
        reductions = np.einsum("ij,ij->i", cross @ scatter, cross)

        available = np.ones(len(features), bool)
        for row in self.rows:
            available[find_duplicate_rows(features, row)] = False
        if excluded_rows is not None:
            available[np.asarray(excluded_rows, int)] = False
        covariance, selected = self._weight_covariance.copy(), list[int]()
        while len(selected) < count and available.any():
            row = int(np.argmax(np.where(available, reductions / (variances + noise_variance), -np.inf)))
            selected.append(row)
            available[find_duplicate_rows(features, row)] = False
            # Labelling `row` subtracts `outer(update, update)` from the covariance, whatever its label is.
            update = covariance @ features[row] / np.sqrt(variances[row] + noise_variance)
            projections, scattered = features @ update, scatter @ update
            reductions += projections * (projections * (update @ scattered) - 2 * features @ (covariance @ scattered))
            variances -= np.square(projections)
            covariance -= np.outer(update, update)
        return np.array(selected, int)

    def _compute_weight_covariance(self, features: np.ndarray) -> np.ndarray:
        """The posterior covariance of the feature weights once the rows of `features` are observed."""
        precision = np.eye(features.shape[1]) + features.T @ features / self.options.noise_variance
        return linalg.inv(precision).astype("float32")

    def _infer_source_weight(
        self, residuals: np.ndarray, direction: np.ndarray, features: np.ndarray, gain: np.ndarray
    ) -> float:
        """The posterior mean of `w` in `residuals = w * direction + Gaussian process`, clipped to 0..1."""
        options, class_count = self.options, direction.shape[1]
        # The inverse covariance times `direction`. A one-hot entry has a variance of about 1 / class_count.
        whitened = class_count * (direction - features @ (gain @ direction)) / options.noise_variance
        prior_precision = options.source_weight_deviation**-2
        numerator = np.sum(whitened * residuals) + prior_precision * options.source_weight
        return float(np.clip(numerator / (np.sum(whitened * direction) + prior_precision), 0, 1))

    def _apply_self_training(self, one_hot: np.ndarray) -> np.ndarray:
        """Mix each row's scores with those of a ridge regression on all the other rows' pseudo-labels."""
        pseudo_labels = self._apply_softmax(self._scores)
        pseudo_labels[self.rows] = one_hot
        fitted = self._hat_factor @ (self._features.T @ pseudo_labels)
        held_out = (fitted - self._leverages * pseudo_labels) / (1 - self._leverages)
        return self._scores + self.options.self_training_weight * (held_out - self._scores)

    def _compute_margin_weights(self) -> np.ndarray:
        padded = np.pad(self._scores, ((0, 0), (1, 0)), constant_values=-1)  # a runner-up for a single class
        second, first = np.partition(padded, -2, axis=1)[:, -2:].T
        margins = first - second
        return np.exp(-self.options.margin_decay * margins / (np.median(margins) + 1e-6))

    def _apply_softmax(self, scores: np.ndarray) -> np.ndarray:
        return special.softmax(scores / self.options.temperature, axis=1)


def compute_kernel_features(embeddings: np.ndarray, rank: int, intercept_variance: float) -> np.ndarray:
    """`(n, at most rank + 1)` features whose inner products are the centered cosine kernel plus `intercept_variance`.

    Embeddings wider than `rank` are projected on their principal components first.
    """
    center = embeddings.mean(0, dtype="float64").astype("float32")
    if embeddings.shape[1] <= rank:
        components = np.asarray(embeddings - center, "float32")
    else:
        basis_rows = l2_normalize(embeddings[sample_rows(len(embeddings), MAX_BASIS_ROWS)] - center)
        row_count = len(basis_rows)
        variances, vectors = linalg.eigh(
            basis_rows @ basis_rows.T, subset_by_index=(max(0, row_count - rank), row_count - 1)
        )
        significant = variances > 1e-5 * max(variances[-1], 1)
        axes = basis_rows.T @ (vectors[:, significant] / np.sqrt(variances[significant]))
        components = np.vstack([(batch - center) @ axes for batch in split_rows(embeddings)])
    intercept = np.full((len(embeddings), 1), np.sqrt(intercept_variance))
    return np.hstack([l2_normalize(components), intercept], dtype="float32")


def predict_ridge_scores(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, class_count: int, penalty: float
) -> np.ndarray:
    """`(len(target), class_count)` scores of a ridge regression from the source's directions to its one-hot labels."""
    rows = sample_stratified(labels, MAX_SOURCE_ROWS)
    center = source[rows].mean(0)
    directions = l2_normalize(source[rows] - center)
    one_hot = np.asarray(labels[rows, None] == np.arange(class_count), "float32")
    proportions = one_hot.mean(0)
    gram = directions @ directions.T + penalty * np.eye(len(rows), dtype="float32")
    weights = directions.T @ linalg.cho_solve(linalg.cho_factor(gram), one_hot - proportions)
    scores = [l2_normalize(batch - center) @ weights + proportions for batch in split_rows(target)]
    return np.vstack(scores, dtype="float32")


def find_duplicate_rows(features: np.ndarray, row: int) -> np.ndarray:
    """The indices of the rows of `features` that equal `features[row]` up to rounding, including `row`."""
    candidates = np.flatnonzero(np.abs(features[:, 0] - features[row, 0]) < 1e-5)
    return candidates[np.abs(features[candidates] - features[row]).max(1) < 1e-5]


def split_rows(matrix: np.ndarray) -> list[np.ndarray]:
    """Views of at most `ROWS_PER_BATCH` rows, so that a wide matrix is never copied whole."""
    return [matrix[start : start + ROWS_PER_BATCH] for start in range(0, len(matrix), ROWS_PER_BATCH)]
