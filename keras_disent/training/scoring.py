"""The scores in `metrics.json`. Test labels are read here and nowhere earlier."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_disent import evaluation
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list, match_classes
from keras_disent.data.sampling import sample
from keras_disent.evaluation.overlap import find_overlap
from keras_disent.evaluation.predictions import classify
from keras_disent.evaluation.probes import MAX_PROBE_IMAGES, MIN_PROBE_IMAGES
from keras_disent.models.base import Disentangler
from keras_disent.monitoring.status import monitor_batch
from keras_disent.training.splits import DataSplits

SITE_KEYS = ("image_count", "estimated_accuracy", "class_proportions", "novel_fraction")
log = logging.getLogger(__name__)


class ScoredImages(NamedTuple):
    """The test images that a run scores, and the counts of those that it leaves out."""

    test: ImageSet | None
    overlap_count: int = 0
    unknown_count: int = 0


def select_test_images(splits: DataSplits, class_names: Sequence[str], drop_overlap: bool) -> ScoredImages:
    """Leave out test images of a class outside `class_names` and, with `drop_overlap`, those that training labelled."""
    if (test := splits.test) is None:
        return ScoredImages(None)
    is_overlap = find_overlap(test, splits.supervised_sets) if drop_overlap else np.zeros(len(test), bool)
    is_unknown = match_classes(test.class_names, class_names)[test.required_labels()] < 0
    if is_unknown.any():
        names = format_list([test.class_names[label] for label in np.unique(test.required_labels()[is_unknown])])
        log.warning("The model lacks the test set's class %s, whose %d images are not scored.", names, is_unknown.sum())
    is_scored = ~(is_overlap | is_unknown)
    if is_overlap.any():
        message = "%d test images are also among the labelled ones. They are not scored, which leaves %d."
        log.warning(message, is_overlap.sum(), is_scored.sum())
    selected = test.take(is_scored).with_classes(class_names) if is_scored.any() else None
    return ScoredImages(selected, int(is_overlap.sum()), int(is_unknown.sum()))


def compute_accuracy(model: Disentangler, splits: DataSplits) -> float | None:
    """Return the accuracy on `splits.test`, or None without a test set."""
    if splits.test is None:
        return None
    return float(np.mean(classify(model, splits.test)[0] == splits.test.with_classes(model.class_names).labels))


def measure_disentanglement(model: Disentangler, splits: DataSplits) -> dict[str, Any]:
    """Return the class, factor and domain probes, and the swap scores of a model that decodes images."""
    metrics: dict[str, Any] = {"probes": None}
    if splits.test is not None and len(splits.test) >= MIN_PROBE_IMAGES:
        test = sample(splits.test, MAX_PROBE_IMAGES)
        codes = model.encode(test)
        metrics["probes"] = evaluation.probe_codes(*codes, test.required_labels())
        if test.factors:
            metrics["factor_probes"] = {
                name: evaluation.probe_codes(*codes, values) for name, values in test.factors.items()
            }
    if evaluation.can_swap(model):
        metrics["swap"] = evaluation.swap_scores(model, splits.test or splits.target or splits.source)
        if model.adapts:
            metrics["source_swap"] = evaluation.swap_scores(model, splits.source, "source")
    are_domains_comparable = splits.source_kind == "labelled" and not model.style_per_domain
    if are_domains_comparable and splits.target and (probes := probe_domains(model, splits.source, splits.target)):
        metrics["domain_probes"] = probes
    return metrics


def probe_domains(model: Disentangler, source: ImageSet, target: ImageSet) -> dict[str, float] | None:
    """Return the accuracy with which each code predicts the domain, or None if there are too few images.

    Both domains contribute equally many images of each class. An unlabelled image counts under its predicted class.
    """
    codes, labels = [], []
    for images, domain in (source, "source"), (target, None):
        sampled = sample(images, MAX_PROBE_IMAGES // 2)
        codes.append(model.encode(sampled, domain))
        if sampled.labels is None:
            labels.append(classify(model, sampled)[0])
        else:
            labels.append(sampled.with_classes(model.class_names).required_labels())
    class_sizes = np.minimum(*(np.bincount(each, minlength=len(model.class_names)) for each in labels))
    if class_sizes.sum() < MIN_PROBE_IMAGES:
        return None
    source_rows, target_rows = (
        np.concatenate([np.flatnonzero(each == label)[:size] for label, size in enumerate(class_sizes)])
        for each in labels
    )
    task, style = (
        np.concatenate([source_code[source_rows], target_code[target_rows]])
        for source_code, target_code in zip(*codes, strict=True)
    )
    domains = np.repeat([0, 1], class_sizes.sum())
    return evaluation.probe_codes(task, style, domains, ("task", "style"), balanced=True)


def monitor_sites(model: Disentangler, splits: DataSplits) -> list[dict[str, Any]] | None:
    """Return the label-free figures of each target set, or None unless there are several."""
    if not splits.site_sizes:
        return None
    figures = []
    for name, site in splits.sites.items():
        status = monitor_batch(model, site)
        figures.append({"name": name} | {key: status[key] for key in SITE_KEYS})
    return figures
