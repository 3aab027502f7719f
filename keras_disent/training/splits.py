"""A run's source, target, labelled and test sets."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from keras_disent import data
from keras_disent.data.image_set import ImageSet
from keras_disent.data.joining import assign_intensity_ranges, join_image_sets, merge_class_names
from keras_disent.data.labelled import read_labelled
from keras_disent.data.labels import check_classes, format_list, match_classes
from keras_disent.errors import UserError
from keras_disent.training.data_arguments import list_sets
from keras_disent.training.label_merging import is_local_table, merge_labelled_sets

ROLES = ("source", "target", "test", "labelled")
MAX_CLASSES_SHOWN = 100
log = logging.getLogger(__name__)


class DataSplits(NamedTuple):
    """A run's data."""

    source: ImageSet
    """Its classes include any that only `labelled` has."""
    target: ImageSet | None
    """Every site's examples, without labels."""
    test: ImageSet | None
    """Its classes are the source's as read, then any others."""
    labelled: ImageSet | None = None
    """Labelled examples of the target domain, with the source's classes."""
    source_kind: Literal["labelled", "names", "model"] = "labelled"
    """Whether the source is the user's, or a surrogate built from class names or from a trained model."""
    site_sizes: tuple[tuple[str, int], ...] = ()
    """The name and size of each consecutive part of `target`, if it was given as several sets."""
    source_classes: tuple[str, ...] = ()
    """The source's classes as read, once `with_labelled` may have added some."""
    listed_classes: tuple[str, ...] = ()
    """The user's `classes` argument."""
    sample_weight: np.ndarray | None = None
    """How often each source example is drawn, relative to the others."""

    @property
    def sites(self) -> dict[str, ImageSet]:
        """Each target set by name."""
        if self.target is None:
            return {}
        sites, start = {}, 0
        for name, size in self.site_sizes or [(self.target.name, len(self.target))]:
            sites[name] = self.target.take(slice(start, start + size)).with_name(name)
            start += size
        return sites

    @property
    def supervised_sets(self) -> list[ImageSet]:
        """The sets whose true labels training reads."""
        source = self.source if self.source_kind == "labelled" else None
        return [examples for examples in (source, self.labelled) if examples is not None]

    def with_labelled(self, labelled: ImageSet) -> "DataSplits":
        """Return a copy with other labelled target examples. The source gains any class that only they have."""
        source = self._get_source_as_read()
        class_names = merge_class_names([source, labelled])
        return self._replace(
            source=source.with_classes(class_names),
            labelled=labelled.with_classes(class_names),
            source_classes=source.class_names,
        )

    def compute_fingerprints(self) -> dict[str, str]:
        """Return a hash of each set's examples and labels. Adding labels changes only that of `labelled`."""
        sets = self._asdict() | {"source": self._get_source_as_read()}
        return {role: compute_fingerprint(sets[role]) for role in ROLES if sets[role] is not None}

    def describe_sets(self) -> list[str]:
        """Return lines with each set's size and the source's classes, for a user to check before training."""
        lines = [self._describe_source()]
        for name, site in self.sites.items():
            lines.append(f"Target: {_format_size(site)}" + (f" in {name}" if self.site_sizes else ""))
        if self.labelled is not None:
            lines.append(f"Labelled: {_format_size(self.labelled)} of the target domain")
            if added := [name for name in self.source.class_names if name not in self.source_classes]:
                lines[-1] += f", which add the class {format_list(added)}" if self.source_classes else ""
        if self.test is not None:
            lines.append(f"Test: {_format_size(self.test)}")
        return lines

    def _describe_source(self) -> str:
        names = self.source.class_names
        if self.source_kind == "model":
            return f"Source: none. The surrogate is {len(self.source):,} examples that the model labels itself."
        if self.source_kind == "names":
            return f"Source: none. Zero-shot from {len(names):,} class names: {format_list(names, MAX_CLASSES_SHOWN)}"
        counts = np.bincount(self.source.required_labels(), minlength=len(names))
        shown = [f"{name!r} {count:,}" for name, count in zip(names, counts, strict=True)]
        if rest := counts[MAX_CLASSES_SHOWN:].tolist():
            shown[MAX_CLASSES_SHOWN:] = [f"and {len(rest):,} more with {min(rest):,} to {max(rest):,} each"]
        return f"Source: {_format_size(self.source)} in {len(names):,} classes: {', '.join(shown)}"

    def _get_source_as_read(self) -> ImageSet:
        return self.source.with_classes(self.source_classes) if self.source_classes else self.source


def compute_fingerprint(examples: ImageSet) -> str:
    """Return a hash of a set's content, order, labels and column names."""
    metadata = b"" if examples.labels is None else examples.labels.tobytes() + repr(examples.class_names).encode()
    metadata += ",".join(examples.columns).encode()
    return hashlib.sha256(examples.fingerprint.encode() + metadata).hexdigest()


def read_splits(
    source: Any,
    target: Any,
    test: Any,
    labelled: Any = None,
    skip_damaged: bool = False,
    classes: Sequence[str] = (),
    known: Sequence[str] = (),
) -> DataSplits:
    """Read and validate a user's sets.

    Args:
        source: DATA, a set in memory, or a list of either. Likewise `target` and `labelled`.
        target: May be None.
        test: One set, or None.
        labelled: May be None.
        skip_damaged: Skip corrupt images instead of raising `UserError`.
        classes: The user's list of classes.
        known: The classes of the model that the run starts from.
    """
    sources = [_read_set(each, True, skip_damaged, classes, known) for each in list_sets(source)]
    _warn_of_disjoint_sources(sources)
    source = join_image_sets(sources)
    if (match_classes(source.class_names, known) < 0).all():  # the model gets a new head
        known = ()
    sites = [_read_set(each, False, skip_damaged, classes) for each in list_sets(target, source.holds_features)]
    if test is not None:
        test = _read_set(test, True, skip_damaged, classes, [*source.class_names, *known])
    source, target, test = assign_intensity_ranges(source, join_image_sets(sites) if sites else None, test)

    splits = DataSplits(source, target, None, site_sizes=_list_site_sizes(sites), listed_classes=tuple(classes))
    if labelled is not None:
        splits = splits.with_labelled(read_labelled_sets(labelled, splits, skip_damaged))
    if len(present := np.unique(source.required_labels())) < 2:
        only_class = source.class_names[present[0]]
        raise UserError(f"{source.name} has only the class {only_class!r}; a classifier needs at least two.")
    if test is None:
        return splits
    return splits._replace(test=_align_test_classes(test, source.class_names, [*splits.source.class_names, *known]))


def read_labelled_sets(labelled: Any, splits: DataSplits, skip_damaged: bool) -> ImageSet:
    """Read the `labelled` argument as one set. A row of a table may name an example of `splits.target`."""
    if splits.target is None:
        raise UserError("--labelled goes with --target. With no target, give those images as another --source.")
    class_names, sets = splits.source.class_names, []
    for each in list_sets(labelled):
        dataset = each
        if is_local_table(each):
            dataset = read_labelled(Path(each).expanduser(), splits.target, skip_damaged, class_names)
        sets.append(_read_set(dataset, True, skip_damaged, splits.listed_classes, class_names))
    return merge_labelled_sets(sets)


def _read_set(
    dataset: Any, has_labels: bool, skip_damaged: bool, classes: Sequence[str], known: Sequence[str] = ()
) -> ImageSet:
    if isinstance(dataset, str | Path):
        examples = data.read(dataset, has_labels, skip_damaged, known=[*classes, *known])
    else:
        examples = data.as_image_set(dataset, labelled=has_labels)
        if not isinstance(dataset, ImageSet):
            check_classes(examples.class_names, [*classes, *known])
    if not has_labels:
        return examples.without_labels()
    return examples.with_classes(classes, listed=True) if classes else examples


def _warn_of_disjoint_sources(sources: Sequence[ImageSet]) -> None:
    for source in sources:
        others = [other for other in sources if other is not source]
        if others and (match_classes(source.class_names, merge_class_names(others)) < 0).all():
            log.warning("%s shares no class with the other sources. Classes are matched by name.", source.name)


def _list_site_sizes(sites: Sequence[ImageSet]) -> tuple[tuple[str, int], ...]:
    if len(sites) < 2:
        return ()
    names = [site.name for site in sites]
    if len(set(names)) < len(names):  # sets in memory have one name
        names = [f"target {number}" for number in range(1, len(sites) + 1)]
    return tuple(zip(names, map(len, sites), strict=True))


def _align_test_classes(test: ImageSet, source_classes: Sequence[str], model_classes: Sequence[str]) -> ImageSet:
    """Return `test` with the source's classes first. It must have an example of one of `model_classes`."""
    names = [test.class_names[label] for label in np.unique(test.required_labels())]
    if (match_classes(names, list(dict.fromkeys(model_classes))) < 0).all():
        test.with_classes(source_classes)  # raises the UserError that names both sets' classes
    other_names = np.compress(match_classes(names, source_classes) < 0, names).tolist()
    return test.with_classes([*source_classes, *other_names])


def _format_size(examples: ImageSet) -> str:
    return f"{len(examples):,} {examples.unit}{'' if len(examples) == 1 else 's'}"
