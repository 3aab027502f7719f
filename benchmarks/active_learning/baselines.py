"""Scaled logistic regression on the source and the labelled target rows, under five selection strategies."""

import warnings
from collections.abc import Sequence

import numpy as np
from skactiveml import pool
from skactiveml.classifier import SklearnClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler


def scale_features(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Both domains' rows, standardized by the source.

    Features wider than the row count are rotated into their row space. That changes no distance and no L2-penalized
    fit, and is faster.
    """
    features = StandardScaler().fit(source).transform(np.vstack([source, target]))
    if features.shape[1] <= len(features):
        return features.astype("float32")
    variances, vectors = np.linalg.eigh(np.float64(features @ features.T))
    return (vectors * np.sqrt(variances.clip(0))).astype("float32")


def measure_baseline_curve(
    strategy: str,
    features: np.ndarray,
    labels: np.ndarray,
    source_count: int,
    held_out_rows: np.ndarray,
    label_counts: Sequence[int],
    seed: int,
) -> list[float]:
    """The accuracy on the target's `held_out_rows` at each of `label_counts` that the other rows can supply.

    Args:
        strategy: `random`, `margin`, or scikit-activeml's `badge`, `clue` or `typiclust`.
        features: The source's rows, then the target's.
        labels: The class index of each row. A target row's is read only once it is selected.
        source_count: The number of source rows.
        held_out_rows: Indices into the target.
        label_counts: Increasing, from 0.
        seed: Of the selection.
    """
    held_out = source_count + held_out_rows
    known_labels = np.where(np.arange(len(labels)) < source_count, labels, -1)
    classifier, random, accuracies = LogisticRegression(max_iter=200, warm_start=True), np.random.default_rng(seed), []
    for batch_size in np.diff(label_counts, prepend=0).tolist():
        candidates = np.setdiff1d(np.flatnonzero(known_labels < 0), held_out)
        if batch_size > len(candidates):
            break
        if not batch_size:
            selected = candidates[:0]
        elif strategy == "random":
            selected = random.choice(candidates, batch_size, replace=False)
        elif strategy == "margin":
            probabilities = np.sort(classifier.predict_proba(features[candidates]), 1)
            selected = candidates[np.argsort(probabilities[:, -1] - probabilities[:, -2])[:batch_size]]
        else:
            # The source shapes the classifier, but is no part of the pool that the strategies cover.
            rows = np.setdiff1d(np.arange(source_count, len(labels)), held_out)
            selected = rows[query_peer(strategy, features[rows], known_labels[rows], classifier, batch_size, seed)]
        known_labels[selected] = labels[selected]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            classifier.fit(features[known_labels >= 0], known_labels[known_labels >= 0])
        accuracies.append(round(float(classifier.score(features[held_out], labels[held_out])), 4))
    return accuracies


def query_peer(
    strategy: str, features: np.ndarray, labels: np.ndarray, classifier: LogisticRegression, batch_size: int, seed: int
) -> np.ndarray:
    """The rows that a strategy of scikit-activeml selects, with its default settings. A label of -1 is missing."""
    options = {"missing_label": -1, "random_state": seed}
    if strategy == "typiclust":
        return pool.TypiClust(**options).query(features, labels, batch_size=batch_size)
    fitted = SklearnClassifier(classifier, classes=classifier.classes_, **options)
    strategy_type = {"badge": pool.Badge, "clue": pool.Clue}[strategy]
    return strategy_type(**options).query(features, labels, fitted, False, batch_size=batch_size)
