"""Combining image sets: concatenation, a common class list, and a common intensity range."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import is_all_numeric, match_classes
from keras_disent.data.storage.matrices import MatrixStore
from keras_disent.data.storage.stores import JoinedStore, Store
from keras_disent.errors import UserError

SAMPLED_AT_RANDOM = "sampled_at_random"
"""A boolean factor: False for examples that active learning selected. A set without it counts as a random sample."""


def merge_class_names(sets: Sequence[ImageSet]) -> list[str]:
    """The first set's classes, followed by those that each later set adds. Numeric names stay sorted."""
    names = list(sets[0].class_names)
    for images in sets[1:]:
        names += np.compress(match_classes(images.class_names, names) < 0, images.class_names).tolist()
    has_new_classes = len(names) > len(sets[0].class_names)
    return sorted(names, key=float) if has_new_classes and is_all_numeric(names) else names


def join_image_sets(sets: Sequence[ImageSet]) -> ImageSet:
    """Concatenate `sets`, which are all labelled or all unlabelled. Classes are matched by name."""
    first = sets[0]
    if len(sets) == 1:
        return first
    class_names, name = merge_class_names(sets), " + ".join(dict.fromkeys(images.name for images in sets))
    for other in sets:
        if other.holds_features != first.holds_features:
            raise UserError(f"Of {first.name} and {other.name}, one holds images and the other features.")
    store: Store
    if first.holds_features:
        matrices = [images.matrix(first.columns) for images in sets]
        if len(widths := {matrix.shape[1] for matrix in matrices}) > 1:
            raise UserError(f"{name}: the sets' rows differ in width: {sorted(widths)}.")
        store = MatrixStore(np.vstack(matrices), name, [path for images in sets for path in images.paths])
        store.columns = first.columns
    else:
        scaled_sets = [images.with_fitted_intensity_range(first.intensity_range) for images in sets]
        store = JoinedStore([(images._store, images._rows) for images in scaled_sets], name)
    joined = dataclasses.replace(ImageSet.of(store), extracted_by=first.extracted_by)
    if all(images.labels is None for images in sets):
        return joined
    labels = np.concatenate([images.with_classes(class_names).required_labels() for images in sets])
    factors = {}
    if any(SAMPLED_AT_RANDOM in images.factors for images in sets):
        flags = [images.factors.get(SAMPLED_AT_RANDOM, np.ones(len(images), bool)) for images in sets]
        factors[SAMPLED_AT_RANDOM] = np.concatenate(flags)
    return dataclasses.replace(joined, labels=labels, class_names=tuple(class_names), factors=factors)


def assign_intensity_ranges(
    source: ImageSet | None, target: ImageSet | None, *others: ImageSet | None
) -> tuple[Any, ...]:
    """Fix the intensity ranges of a run's sets, and return the sets in the same order. Any of them may be None.

    The target shares the source's range if that suits it. `others`, such as a test set, get the range that the trained
    model will apply: the target's, or else the source's.
    """
    intensity_range = None
    if source is not None:
        source = source.with_fitted_intensity_range()
        intensity_range = source.intensity_range
    if target is not None:
        target = target.with_fitted_intensity_range(intensity_range)
        intensity_range = target.intensity_range or intensity_range
    scaled = [None if images is None else images.with_default_intensity_range(intensity_range) for images in others]
    return source, target, *scaled
