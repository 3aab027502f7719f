"""Probes: the accuracy of a small classifier that predicts a labelled factor from a code."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_disent import data
from keras_disent.data.sampling import sample, sample_rows
from keras_disent.errors import UserError, make_unknown_name_error

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_PROBE_IMAGES = 9000
MIN_PROBE_IMAGES = 12
CODES = ("task", "style", "both")


def probe_codes(
    task: np.ndarray, style: np.ndarray, labels: np.ndarray, codes: Sequence[str] = CODES, balanced: bool = False
) -> dict[str, float]:
    """The probe accuracy for each of `codes`, and `chance`, the fraction of the most frequent label.

    Standardised codes train a network with one hidden layer of 32 units, to convergence, on two thirds of up to
    9,000 rows; the other third is scored. `balanced` weights every class equally, in training and in the score. A
    model without a style code has only `task`.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import accuracy_score
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import scale
    from sklearn.utils.class_weight import compute_sample_weight

    if len(labels) < MIN_PROBE_IMAGES:
        raise UserError(f"A probe needs at least {MIN_PROBE_IMAGES} labelled images, not {len(labels)}.")
    rows = sample_rows(len(labels), MAX_PROBE_IMAGES)
    test_rows, train_rows = np.split(rows, [len(rows) // 3])

    def compute_weights(selected_rows: np.ndarray) -> np.ndarray:
        return compute_sample_weight("balanced" if balanced else None, labels[selected_rows])

    scores = {}
    for name in codes:
        if name not in CODES:
            raise make_unknown_name_error("code", name, CODES)
        if name != "task" and not style.shape[1]:
            continue
        values = scale(np.hstack({"task": [task], "style": [style], "both": [task, style]}[name]).astype("float64"))
        network = MLPClassifier((32,), max_iter=2000, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(values[train_rows], labels[train_rows], sample_weight=compute_weights(train_rows))
        predictions = network.predict(values[test_rows])
        scores[name] = float(accuracy_score(labels[test_rows], predictions, sample_weight=compute_weights(test_rows)))
    counts = np.unique(labels[rows], return_counts=True)[1]
    return scores | {"chance": 1 / len(counts) if balanced else float(counts.max() / counts.sum())}


def probe(
    model: "Disentangler",
    images: Any,
    factor: str | None = None,
    domain: str | None = None,
    codes: Sequence[str] = CODES,
) -> dict[str, float]:
    """Probe the task code, the style code and both for the class, or for another labelled `factor` of `images`."""
    images = data.as_image_set(images)
    images = sample(images, MAX_PROBE_IMAGES)
    if factor is not None and factor not in images.factors:
        if images.factors:
            raise make_unknown_name_error("factor", factor, images.factors)
        raise UserError(f"{images.name} has no labelled factor {factor!r}: it has class labels at most.")
    remedy = "A probe needs one subdirectory per class, or a CSV."
    labels = images.required_labels(remedy) if factor is None else images.factors[factor]
    return probe_codes(*model.encode(images, domain), labels, codes)
