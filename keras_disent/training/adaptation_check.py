"""Checks on a trained model that need no target label: whether adaptation broke it, and whether it underfits."""

from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from keras_disent.data.labels import format_list
from keras_disent.evaluation.label_free import compute_class_proportions
from keras_disent.models.settings import Fraction
from keras_disent.options import Options


class AdaptationCheck(Options):
    """When an adapted model is rejected in favour of the source-only model."""

    max_collapsed_fraction: Fraction = 1 / 3
    """The largest fraction of the source-only model's confident predictions that may belong to collapsed classes."""
    collapse_ratio: Fraction = 0.5
    """A class has collapsed if adaptation multiplies its proportion by less than this."""
    max_spread: NonNegativeFloat = 0.15
    """The largest fraction of the target that may be in excess of `spread_ratio`, multiplied by the source-only
    model's mean margin on the predictions that changed."""
    spread_ratio: NonNegativeFloat = 2.0
    """How many times its mean source-only probability a class's proportion may reach without counting as spread."""


class UnderfittingCheck(Options):
    """When a run reports that its model cannot fit the source that it trained on."""

    min_accuracy: Fraction = 0.8
    """The lowest acceptable mean of the classes' recalls."""
    min_recall: Fraction = 0.5
    """The lowest acceptable recall of one class."""
    min_class_size: PositiveInt = 5
    """`min_recall` applies to classes with at least this many source examples."""


def find_adaptation_failure(baseline: np.ndarray, adapted: np.ndarray, options: AdaptationCheck) -> str | None:
    """Return the reason to reject the adapted model, or None.

    Args:
        baseline: The source-only model's uncalibrated probabilities on the target, `(n, class_count)`.
        adapted: The adapted model's, for the same rows.
        options: The thresholds.
    """
    # The sum of squared proportions grows as the predictions concentrate on fewer classes.
    concentrations = [np.square(compute_class_proportions(each)).sum() for each in (baseline, adapted)]
    if concentrations[1] > concentrations[0]:
        collapsed_fraction = _measure_collapse(baseline, adapted, options.collapse_ratio)
        if collapsed_fraction > options.max_collapsed_fraction:
            return (
                f"its predictions collapsed: it shrank classes that hold {collapsed_fraction:.0%} of the source-only "
                "model's confident predictions"
            )
    else:
        excess = compute_class_proportions(adapted) - options.spread_ratio * baseline.mean(0)
        spread_fraction = np.maximum(excess, 0).sum()
        if spread_fraction * _measure_changed_margin(baseline, adapted) > options.max_spread:
            return (
                f"its predictions spread: {spread_fraction:.0%} of the target moved to classes that the source-only "
                "model rarely predicts there"
            )
    agreement = np.mean(adapted.argmax(1) == baseline.argmax(1))
    if agreement <= 1 / baseline.shape[1]:
        return f"it agrees with the source-only model on {agreement:.0%} of the target, which is no more than chance"
    return None


def find_underfitting(
    labels: np.ndarray, predictions: np.ndarray, class_names: Sequence[str], options: UnderfittingCheck
) -> tuple[float, str | None]:
    """Return the balanced accuracy on source examples, and the reason to call it underfitting or None.

    Args:
        labels: Indices into `class_names`, `(n,)`.
        predictions: The predicted indices, `(n,)`.
        class_names: The model's classes.
        options: The thresholds.
    """
    class_sizes = np.bincount(labels)
    recalls = np.bincount(labels, predictions == labels) / class_sizes.clip(1)
    accuracy = float(recalls[class_sizes > 0].mean())
    missed = np.flatnonzero((recalls < options.min_recall) & (class_sizes >= options.min_class_size))
    if accuracy >= options.min_accuracy and not len(missed):
        return accuracy, None
    reason = f"its balanced accuracy on the source examples that it trained on is {accuracy:.0%}"
    if len(missed):
        missed_names = format_list([class_names[label] for label in missed.tolist()])
        reason += f", and its recall is below {options.min_recall:.0%} for {missed_names}"
    return accuracy, reason


def _measure_collapse(baseline: np.ndarray, adapted: np.ndarray, collapse_ratio: float) -> float:
    """The fraction of the baseline's more confident half of the predictions that belongs to collapsed classes."""
    # On a target that lacks a class, that class should vanish. The baseline predicts it with low confidence.
    is_confident = baseline.max(1) >= np.median(baseline.max(1))
    before = compute_class_proportions(baseline[is_confident])
    after = compute_class_proportions(adapted[is_confident])
    return float(before[after < collapse_ratio * before].sum())


def _measure_changed_margin(baseline: np.ndarray, adapted: np.ndarray) -> float:
    """The baseline's mean margin on the rows whose class changed. Overruling an uncertain baseline is expected."""
    changed = np.sort(baseline[adapted.argmax(1) != baseline.argmax(1)])
    return float(np.sum(changed[:, -1] - changed[:, -2]) / max(len(changed), 1))
