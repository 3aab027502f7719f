"""`Adapter`: `adapt` on a matrix of features, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from keras_disent.self_training.pseudo_labeler import find_unlabelled_rows
from keras_disent.training.trainer import Trainer


class Adapter(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator):
    """A classifier that adapts to the rows whose label is -1, and transforms rows into their task code.

    With no such rows it is a plain classifier. The parameters are those of `kd.adapt`; `settings` overrides the
    method's settings.

    Attributes:
        classes_: The labels, without -1.
        model_: The Keras model. Its classes are indices into `classes_`.
        metrics_: The label-free metrics of `kd.adapt`, such as `adaptation_failed` and `underfitting`.
    """

    def __init__(
        self, method: Any = None, *, seed: int = 0, steps: int | None = None, settings: dict[str, Any] | None = None
    ) -> None:
        self.method, self.seed, self.steps, self.settings = method, seed, steps, settings

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the labelled rows, and adapt to the others.

        Args:
            X: Features, `(n, feature_count)`.
            y: Labels, `(n,)`. -1 marks a target row.
            sample_weight: How often each labelled row is drawn, relative to the others, `(n,)`. A row of weight 0
                is left out, in either domain. Other weights of target rows have no effect.
        """
        X, y = validate_data(self, X, y, dtype=np.float32)
        weights = _validate_sample_weight(sample_weight, len(X))
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        is_target = find_unlabelled_rows(y)
        source_labels = np.asarray(y[~is_target].tolist())
        check_classification_targets(source_labels)
        self.classes_, class_indices = np.unique(source_labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"The rows whose label is not -1 have {len(self.classes_)} class; at least 2 are needed.")
        result = Trainer.from_data(
            (X[~is_target], class_indices),
            X[is_target] if is_target.any() else None,
            sample_weight=weights[~is_target] if np.ptp(weights[~is_target]) else None,
            method=self.method,
            seed=self.seed,
            steps=self.steps,
            changes={"model": self.settings or {}},
        ).fit()
        self.model_, self.metrics_ = result.model, result.metrics
        self._n_features_out = self.model_.encode(X[:1])[0].shape[1]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities, with one column for each of `classes_`."""
        return self._call_model("predict", X)

    def predict(self, X: Any) -> np.ndarray:
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def transform(self, X: Any) -> np.ndarray:
        """Return the task codes."""
        return self._call_model("encode", X)[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows whose label is not -1."""
        y = np.ravel(y)
        is_labelled = ~find_unlabelled_rows(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labelled]
        return float(np.average(self.predict(X)[is_labelled] == y[is_labelled], weights=weights))

    def _call_model(self, method: str, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.model_, method)(validate_data(self, X, dtype=np.float32, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _validate_sample_weight(sample_weight: Any, row_count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(row_count)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {row_count} rows.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one must be positive.")
    return weights
