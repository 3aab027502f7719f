"""Reading the labelled target examples of one or more labelling rounds as one set."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.data.joining import SAMPLED_AT_RANDOM, join_image_sets
from keras_disent.data.labels import get_class_key
from keras_disent.data.readers.tables import SUFFIXES as TABLE_SUFFIXES

MAX_CONFLICTS_SHOWN = 10
log = logging.getLogger(__name__)


def is_local_table(dataset: Any) -> bool:
    """Return whether `dataset` is the path of a label table, whose rows may name target examples or be blank."""
    if not isinstance(dataset, str | Path) or "://" in str(dataset):
        return False
    return Path(dataset).suffix.lower() in TABLE_SUFFIXES


def get_label_names(examples: ImageSet) -> list[str]:
    """Return each example's class name."""
    return [examples.class_names[label] for label in examples.required_labels()]


def get_random_label_mask(labelled: ImageSet) -> np.ndarray:
    """Return the mask of the examples that were drawn at random. A set that does not say counts as random."""
    return np.asarray(labelled.factors.get(SAMPLED_AT_RANDOM, np.ones(len(labelled))), bool)


def merge_labelled_sets(sets: Sequence[ImageSet]) -> ImageSet:
    """Join labelled sets. An example that a later set also holds is taken from that set, and conflicts are logged.

    Merging the result with the same later sets again returns the same examples in the same order.
    """
    later_labels: dict[str, tuple[str, str]] = {}
    parts: list[ImageSet] = []
    conflicts = []
    for examples in reversed(sets):
        digests, labels = [examples.digest(row) for row in range(len(examples))], get_label_names(examples)
        is_superseded = np.array([digest in later_labels for digest in digests])
        for row in np.flatnonzero(is_superseded):
            later_label, later_name = later_labels[digests[row]]
            if get_class_key(later_label) != get_class_key(labels[row]):
                conflicts.append(
                    f"{examples.paths[int(row)]}: {labels[row]!r} in {examples.name}, {later_label!r} in {later_name}"
                )
        if not is_superseded.all():
            parts.insert(0, examples.take(~is_superseded))
        for digest, label in zip(digests, labels, strict=True):
            later_labels.setdefault(digest, (label, examples.name))
    if conflicts:
        shown = "\n  ".join(conflicts[:MAX_CONFLICTS_SHOWN])
        log.warning("%d of the labels conflict, and the later label is used:\n  %s", len(conflicts), shown)
    merged = join_image_sets(parts)
    # Encoding the labels again drops a class that only superseded labels had, and fixes the order of the others.
    return merged.with_labels(get_label_names(merged))
