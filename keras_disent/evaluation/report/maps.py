"""The report's t-SNE maps of the codes."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.manifold import TSNE

from keras_disent.data.image_set import ImageSet
from keras_disent.data.sampling import sample
from keras_disent.evaluation.predictions import classify

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_POINTS = 500
MIN_POINTS = 6
MAX_CLASSES = 12
"""The number of distinguishable colours. It also leaves each class enough points to form a cluster."""
TSNE_ITERATIONS = 400


class Point(NamedTuple):
    """One image on a map. `x` and `y` are in 0..100; `domain` is 0 for the source and 1 for the target."""

    x: float
    y: float
    domain: int
    legend_index: int | None


def build_domain_maps(
    models: dict[str, "Disentangler"], source: ImageSet, target: ImageSet, target_classes: np.ndarray
) -> dict[str, Any]:
    """For each of `models`, keyed by title, a map of the task codes of the same source and target images.

    `target_classes`, true or predicted, only select the images of the classes in the legend. If `target` has no labels,
    each model's map is coloured by that model's predictions.
    """
    classes = _select_frequent_classes(source)
    source = _sample_from_classes(source, source.required_labels(), classes, MAX_POINTS // 2)
    target = _sample_from_classes(target, target_classes, classes, MAX_POINTS // 2)
    domains = np.repeat([0, 1], [len(source), len(target)])
    panels = []
    for title, model in models.items():
        codes = np.concatenate([model.encode(source, "source")[0], model.encode(target)[0]])
        target_labels = classify(model, target)[0] if target.labels is None else target.labels
        labels = np.concatenate([source.required_labels(), target_labels])
        panels.append({"title": title, "points": project_codes(codes, labels, domains, classes)})
    return _build_section(panels, source, classes) | {"two_domains": True, "uses_predictions": target.labels is None}


def build_code_maps(model: "Disentangler", images: ImageSet, domain: str | None) -> dict[str, Any]:
    """A map of the task code and one of the style code, for one domain's labelled `images`."""
    classes = _select_frequent_classes(images)
    images = _sample_from_classes(images, images.required_labels(), classes, MAX_POINTS)
    domains = np.zeros(len(images), int)
    panels = [
        {"title": title, "points": project_codes(codes, images.required_labels(), domains, classes)}
        for title, codes in zip(("Task code", "Style code"), model.encode(images, domain), strict=True)
        if codes.size
    ]
    return _build_section(panels, images, classes) | {"two_domains": False, "uses_predictions": False}


def project_codes(codes: np.ndarray, labels: np.ndarray, domains: np.ndarray, classes: list[int]) -> list[Point]:
    """The t-SNE projection of `codes`, shuffled so that no group is drawn over another. `classes` is the legend."""
    if len(np.unique(codes, axis=0)) < MIN_POINTS:
        return []
    perplexity = min(30, (len(codes) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, init="random", max_iter=TSNE_ITERATIONS, random_state=0)
    positions = tsne.fit_transform(codes).astype("float64")
    center = (positions.min(0) + positions.max(0)) / 2
    positions = (50 + 100 * (positions - center) / np.ptp(positions, axis=0).max()).round(1)
    legend_indices = {label: index for index, label in enumerate(classes)}
    return [
        Point(float(positions[row, 0]), float(positions[row, 1]), int(domains[row]), legend_indices.get(labels[row]))
        for row in np.random.default_rng(0).permutation(len(codes))
    ]


def _build_section(panels: list[dict[str, Any]], images: ImageSet, classes: list[int]) -> dict[str, Any]:
    return {
        "panels": [panel for panel in panels if panel["points"]],
        "legend": [images.class_names[label] for label in classes],
    }


def _select_frequent_classes(images: ImageSet) -> list[int]:
    labels, counts = np.unique(images.required_labels(), return_counts=True)
    return sorted(labels[np.argsort(-counts, kind="stable")[:MAX_CLASSES]].tolist())


def _sample_from_classes(images: ImageSet, labels: np.ndarray, classes: list[int], max_count: int) -> ImageSet:
    """Up to `max_count` of the images whose label is in `classes`, or of all images if there is none."""
    is_selected = np.isin(labels, classes)
    return sample(images.take(is_selected) if is_selected.any() else images, max_count)
