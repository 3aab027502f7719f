"""MIG, SAP and DCI: how far each unit of a code corresponds to exactly one labelled factor.

Throughout, `codes` is `(n, units)` and each factor is an `(n,)` array of discrete values.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from keras_disent import data
from keras_disent.data.sampling import sample, sample_rows
from keras_disent.errors import UserError, make_unknown_name_error
from keras_disent.evaluation.probes import CODES, MAX_PROBE_IMAGES

if TYPE_CHECKING:
    from keras_disent.data.image_set import ImageSet
    from keras_disent.models.base import Disentangler

MIN_IMAGES = 100
MIG_BIN_COUNT = 20
"""Equal-width bins per unit."""
DCI_TREE_COUNT = 10


def can_score_disentanglement(model: "Disentangler", images: "ImageSet", domain: str | None = None) -> bool:
    """Whether `images` and the style code of `model` meet the requirements of `score_disentanglement`."""
    has_varying_factor = any(len(np.unique(values)) > 1 for values in images.factors.values())
    if not has_varying_factor or len(images) < MIN_IMAGES:
        return False
    return model.encode(sample(images, 1), domain)[1].shape[1] >= 2


def score_disentanglement(
    model: "Disentangler", images: Any, domain: str | None = None, code: Literal["task", "style", "both"] = "style"
) -> dict[str, Any]:
    """Compute MIG, SAP and DCI of a code against the labelled factors of up to 9,000 `images`.

    Args:
        model: A trained model.
        images: An `ImageSet` with discrete `factors`, such as `kd.data.load("toy_shapes", "test")`.
        domain: As in `predict`.
        code: The code to score. With `"task"` or `"both"`, the class counts as one more factor.

    Returns:
        `{"mig", "sap", "dci": {"disentanglement", "completeness", "informativeness"}}`. Each score is between 0 and 1,
        and higher is better.
    """
    images = sample(data.as_image_set(images), MAX_PROBE_IMAGES)
    if code not in CODES:
        raise make_unknown_name_error("code", code, CODES)
    if not images.factors:
        raise UserError(f"MIG, SAP and DCI need labelled factors besides the classes, and {images.name} has none.")
    factors = list(images.factors.values())
    if code != "style" and images.labels is not None:
        factors.append(images.labels)
    task, style = model.encode(images, domain)
    return score_codes(np.hstack({"task": [task], "style": [style], "both": [task, style]}[code]), factors)


def score_codes(codes: np.ndarray, factors: Sequence[np.ndarray]) -> dict[str, Any]:
    """`score_disentanglement` on arrays. SAP and DCI fit on two thirds of the rows, and score the other third."""
    factors = [np.unique(values, return_inverse=True)[1] for values in factors if len(np.unique(values)) > 1]
    if len(codes) < MIN_IMAGES or codes.shape[1] < 2 or not factors:
        raise UserError(
            f"MIG, SAP and DCI need at least {MIN_IMAGES} images, 2 code units and 1 factor that varies, "
            f"not {len(codes)}, {codes.shape[1]} and {len(factors)}."
        )
    test_rows, train_rows = np.split(sample_rows(len(codes), len(codes)), [len(codes) // 3])
    return {
        "mig": compute_mig(codes, factors),
        "sap": compute_sap(codes, factors, train_rows, test_rows),
        "dci": compute_dci(codes, factors, train_rows, test_rows),
    }


def compute_mig(codes: np.ndarray, factors: Sequence[np.ndarray]) -> float:
    """The mutual information gap (Chen et al. 2018).

    For each factor: its mutual information with the best unit minus that with the second best, over its entropy.
    """
    from sklearn.metrics import mutual_info_score

    binned_units = [np.digitize(unit, np.histogram_bin_edges(unit, MIG_BIN_COUNT)[:-1]) for unit in codes.T]
    information = np.array([[mutual_info_score(values, unit) for values in factors] for unit in binned_units])
    entropies = np.array([mutual_info_score(values, values) for values in factors])
    return _compute_mean_gap(information / entropies)


def compute_sap(
    codes: np.ndarray, factors: Sequence[np.ndarray], train_rows: np.ndarray, test_rows: np.ndarray
) -> float:
    """The separated attribute predictability (Kumar et al. 2018), in its form for discrete factors.

    For each factor: the accuracy from the best single unit minus that from the second best. The classifier is a set of
    thresholds, with one interval per value of the factor.
    """
    from sklearn.tree import DecisionTreeClassifier

    accuracies = np.empty((codes.shape[1], len(factors)))
    for unit_index, factor_index in np.ndindex(accuracies.shape):
        unit, values = codes[:, [unit_index]], factors[factor_index]
        tree = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=int(values.max()) + 1, random_state=0)
        tree.fit(unit[train_rows], values[train_rows])
        accuracies[unit_index, factor_index] = tree.score(unit[test_rows], values[test_rows])
    return _compute_mean_gap(accuracies)


def compute_dci(
    codes: np.ndarray, factors: Sequence[np.ndarray], train_rows: np.ndarray, test_rows: np.ndarray
) -> dict[str, float]:
    """Disentanglement, completeness and informativeness (Eastwood and Williams 2018).

    A random forest predicts each factor from all units. Disentanglement is high if each unit is important for one
    factor, and completeness if each factor has one important unit. Informativeness is the forests' mean accuracy.
    """
    from sklearn.ensemble import RandomForestClassifier

    importances, accuracies = [], []
    for values in factors:
        forest = RandomForestClassifier(DCI_TREE_COUNT, criterion="entropy", max_features=None, random_state=0)
        forest.fit(codes[train_rows], values[train_rows])
        importances.append(forest.feature_importances_)
        accuracies.append(forest.score(codes[test_rows], values[test_rows]))
    return {
        "disentanglement": _compute_concentration(np.transpose(importances)),
        "completeness": _compute_concentration(np.array(importances)),
        "informativeness": float(np.mean(accuracies)),
    }


def _compute_mean_gap(scores: np.ndarray) -> float:
    """The mean over the columns of `scores` of the largest value minus the second largest."""
    second_best, best = np.sort(scores, axis=0)[-2:]
    return float(np.mean(best - second_best))


def _compute_concentration(importances: np.ndarray) -> float:
    """The mean over rows of 1 − the row's normalized entropy, weighted by the row's sum."""
    from scipy.stats import entropy

    rows = importances[importances.sum(1) > 0]
    if not len(rows):
        return 0.0
    entropies = entropy(rows, base=max(2, rows.shape[1]), axis=1)
    return float(np.average(1 - entropies, weights=rows.sum(1)))
