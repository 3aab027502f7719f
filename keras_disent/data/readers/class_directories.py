"""Determining which level of a directory tree holds the classes."""

import itertools
import logging
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from keras_disent.data.labels import LIST_CLASSES_HINT, format_list, match_classes, normalize_class_name
from keras_disent.data.readers.file_listing import is_image_name
from keras_disent.errors import UserError

SPLIT_DIRECTORIES = {"train", "training", "val", "valid", "validation", "test", "testing"}
"""Identifies splits that hold only images, whose structure alone is that of class directories."""
INITIAL_DIRECTORY = re.compile(r"([a-z])/\1[a-z]", re.I)
"""A class inside a directory named for its first letter, as in `a/airfield`."""
DOCUMENT_SUFFIXES = (".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".log", ".py", ".ipynb")
log = logging.getLogger(__name__)


def find_class_directories(images: Sequence[str], known: Sequence[str] = ()) -> list[str]:
    """Each image's class directory, such as `images/cat` for `images/cat/1.png`. `known` classes resolve ambiguity."""
    image_counts = Counter(map(posixpath.dirname, images))
    class_by_parent = _match_known_level(image_counts, known) or _infer_level(image_counts)
    if unclassified := [image for image in images if not class_by_parent[posixpath.dirname(image)]]:
        raise UserError(
            f"labelled images need one subdirectory for each class, but these are in none: "
            f"{format_list(unclassified, 3)}."
        )
    directories_by_name = defaultdict(list)
    for directory in sorted(set(class_by_parent.values())):
        directories_by_name[posixpath.basename(directory)].append(directory)
    for directories in directories_by_name.values():
        if len(directories) > 1:
            raise UserError(
                f"{format_list(directories, 3)} are one class in several splits or domains. Give one of those."
            )
    return [class_by_parent[posixpath.dirname(image)] for image in images]


def check_empty_classes(files: Sequence[str], classes: Collection[str], name: str, known: Sequence[str]) -> None:
    """Report siblings of the `classes` directories without images: an error if they hold files of other formats."""
    class_parents = set(map(posixpath.dirname, classes))
    image_parents = {posixpath.dirname(file) for file in files if is_image_name(file)}
    with_images = {directory for parent in image_parents for directory in _list_ancestors(f"{parent}/")}
    unreadable_by_directory: dict[str, list[str]] = defaultdict(list)
    for file in itertools.filterfalse(is_image_name, files):
        may_be_image = not file.lower().endswith((*DOCUMENT_SUFFIXES, "/"))
        for directory in _list_ancestors(file):
            if directory not in with_images and posixpath.dirname(directory) in class_parents:
                unreadable_by_directory[directory] += [file] if may_be_image else []
    for directory, unreadable in unreadable_by_directory.items():
        if unreadable and (not known or match_classes([posixpath.basename(directory)], known)[0] >= 0):
            raise UserError(
                f"the class {directory!r} has no image that can be read, only files such as {unreadable[0]!r}. "
                "Convert them, or move the directory out."
            )
    if empty := list(unreadable_by_directory):
        log.warning("%s: there is no image in %s, which is left out of the classes.", name, format_list(empty))


def _list_ancestors(file: str) -> list[str]:
    """`a` and `a/b`, for `a/b/c.png`."""
    parts = file.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def _match_known_level(parents: Collection[str], known: Sequence[str]) -> dict[str, str] | None:
    """For each parent of images, its ancestor at the only level where every directory is a `known` class."""
    if not known:
        return None
    matching_levels = []
    for directories in zip(*(_list_ancestors(f"{parent}/") for parent in parents), strict=False):
        names = [normalize_class_name(posixpath.basename(directory)) for directory in directories]
        if match_classes(names, known).min() >= 0:
            matching_levels.append(directories)
    return dict(zip(parents, matching_levels[0], strict=True)) if len(matching_levels) == 1 else None


def _infer_level(image_counts: Counter[str]) -> dict[str, str]:
    """For each parent of images, its ancestor at the first level where the tree branches, or "" if it has none."""
    parts_by_parent = {parent: parent.split("/") if parent else [] for parent in image_counts}
    all_parts, level = parts_by_parent.values(), 0
    while level + 1 < min(map(len, all_parts)) and len({parts[level] for parts in all_parts}) == 1:
        level += 1  # a wrapper directory, as in `amazon/images/`
    if all(INITIAL_DIRECTORY.match("/".join(parts[level:])) for parts in all_parts):
        level += 1
    _reject_groups(image_counts, parts_by_parent, level)
    return {
        parent: "/".join(parts[: level + 1]) if len(parts) > level else "" for parent, parts in parts_by_parent.items()
    }


def _reject_groups(image_counts: Counter[str], parts_by_parent: dict[str, list[str]], level: int) -> None:
    """A directory with most of its images in several subdirectories may be a split, a domain or a group of classes."""
    counts_by_candidate: dict[str, Counter[str]] = defaultdict(Counter)
    for parent, parts in parts_by_parent.items():
        if len(parts) > level:
            counts_by_candidate[parts[level]]["/".join(parts[level + 1 :])] += image_counts[parent]
    candidates = sorted(counts_by_candidate)
    for candidate, counts in counts_by_candidate.items():
        subdirectories = sorted(counts.keys() - {""})
        if len(subdirectories) > 1 and 2 * counts[""] < counts.total():
            raise UserError(
                f"its subdirectories {format_list(candidates, 5)} may be splits, domains or groups, not classes: "
                f"{candidate!r} holds {format_list(subdirectories, 3)}. Give one of them, or {LIST_CLASSES_HINT}."
            )
    if len(candidates) > 1 and {candidate.lower() for candidate in candidates} <= SPLIT_DIRECTORIES:
        raise UserError(f"its subdirectories {format_list(candidates)} are splits, not classes. Give one of them.")
