"""Linear classifiers on fixed features, and their cross-validation."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import linalg


class LinearProbe(NamedTuple):
    """`logits = features @ kernel + bias`, with `kernel` of shape `(width, classes)`."""

    kernel: np.ndarray
    bias: np.ndarray

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias


def encode_one_hot(labels: np.ndarray, class_count: int | None = None) -> np.ndarray:
    return np.asarray(labels[:, None] == np.arange(class_count or labels.max() + 1), "float32")


def compute_class_means(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`(classes, width)`. Every label from 0 to the largest must occur."""
    one_hot = encode_one_hot(labels)
    return one_hot.T @ features / one_hot.sum(0)[:, None]


def fit_ridge(
    features: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, penalty: float, logit_scale: float
) -> LinearProbe:
    """Ridge regression on one-hot `labels`, for centered `features` of unit norm. Scores are times `logit_scale`."""
    targets, root_weight = encode_one_hot(labels), np.sqrt(sample_weight, dtype="float32")[:, None]
    targets = root_weight * (targets - np.average(targets, 0, sample_weight).astype("float32"))
    features = root_weight * features
    is_dual = len(features) < features.shape[1]
    gram = features @ features.T if is_dual else features.T @ features
    gram[np.diag_indices_from(gram)] += penalty
    factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    if is_dual:
        kernel = features.T @ linalg.cho_solve(factor, targets)
    else:
        kernel = linalg.cho_solve(factor, features.T @ targets)
    return LinearProbe(logit_scale * kernel, np.zeros(kernel.shape[1], "float32"))


def fit_logistic(
    features: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray | None = None, max_iterations: int = 1000
) -> LinearProbe:
    """scikit-learn's logistic regression, with one column for each label that occurs, even for two classes."""
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of convergence, and of few rows per class
        fitted = LogisticRegression(max_iter=max_iterations).fit(features, labels, sample_weight)
    kernel, bias = fitted.coef_.T, fitted.intercept_
    if len(bias) == 1:
        kernel, bias = np.hstack([-kernel, kernel]) / 2, np.hstack([-bias, bias]) / 2
    return LinearProbe(kernel.astype("float32"), bias.astype("float32"))


def cross_validate_ridge(features: np.ndarray, labels: np.ndarray, penalty: float) -> float:
    """The leave-one-out error rate of ridge regression with an intercept, in closed form."""
    inverse = np.linalg.inv(features @ features.T + 1 + penalty * np.eye(len(features), dtype="float32"))
    targets = encode_one_hot(labels)
    held_out_scores = targets - inverse @ targets / np.diag(inverse)[:, None]
    return float(np.mean(held_out_scores.argmax(1) != labels))


def cross_validate_logistic(features: np.ndarray, labels: np.ndarray, fold_count: int = 4) -> float:
    """The error rate of logistic regression over `fold_count` stratified folds."""
    folds = np.argsort(np.argsort(labels, kind="stable")) % fold_count
    predicted = np.zeros(len(labels), int)
    for fold in np.unique(folds):
        held_out = folds == fold
        classes = np.unique(labels[~held_out])
        if len(classes) > 1:
            probe = fit_logistic(features[~held_out], labels[~held_out], max_iterations=50)
            predicted[held_out] = classes[probe.compute_logits(features[held_out]).argmax(1)]
    return float(np.mean(predicted != labels))
