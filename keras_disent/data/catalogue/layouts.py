"""Finding a benchmark dataset in a local directory, in any of its known layouts."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_disent.data.catalogue import cars, photo_shifts
from keras_disent.data.catalogue.datasets import DATASETS, Dataset
from keras_disent.data.catalogue.samples import sample_split_rows
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list, match_classes, normalize_identifier
from keras_disent.data.readers import columnar, tfds
from keras_disent.data.readers.directories import read_directory
from keras_disent.data.readers.file_listing import list_subdirectories
from keras_disent.data.readers.shards import get_split, list_shards, select_shards
from keras_disent.errors import UserError

MAX_DEPTH = 3
WRAPPER_DIRECTORIES = {"data", "cropped_digits", "raw"}
DOMAIN_ALIASES = {"real": "realworld", "artpainting": "art"}


def find_split(dataset: Dataset, split: str, data_dir: Path) -> ImageSet:
    """Read a split from `data_dir`, which is a directory of datasets or this dataset's root."""
    if not data_dir.is_dir():
        raise UserError(f"Cannot load {dataset.name}: {data_dir} is not a directory.")
    if (dataset.name, split) in photo_shifts.DOMAINS:
        for root in _list_roots(dataset, data_dir):
            if (images := photo_shifts.read_domain(dataset.name, split, root)) is not None:
                return images
    finders: list[Callable[[Dataset, str, Path], ImageSet | None]]
    finders = [_find_shards, _find_originals, _find_prepared, _find_class_directories]
    if dataset.name == "cars3d":
        finders = [cars.find_cars]
    elif dataset.has_domains:
        finders = [_find_domain_paths, _find_domain_column]
    for directory in _iterate_candidates(dataset, data_dir):
        for find_images in finders:
            if (images := find_images(dataset, split, directory)) is not None:
                return images
    raise UserError(f"Found no {dataset.name} ({split}) in {data_dir}.")


def read_shards(dataset: Dataset, split: str, shards: Sequence[Path]) -> ImageSet:
    in_domain = (lambda domain: _get_domain_key(domain) == _get_domain_key(split)) if dataset.has_domains else None
    numbered = bool(dataset.numbered_class_count)
    return columnar.read_shards(shards, f"{dataset.name}/{split}", True, numbered=numbered, in_domain=in_domain)


def read_originals(dataset: Dataset, split: str, files: Sequence[Path]) -> ImageSet:
    if dataset.read_files is None:
        raise TypeError(f"{dataset.name} declares `files` but no `read_files`")
    try:
        return dataset.read_files(files, f"{dataset.name}/{split}", split)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # gzip, SciPy, h5py and NumPy each have their own exception types
        raise UserError(f"{' or '.join(map(str, files))} is corrupt ({error}).") from error


def read_prepared(dataset: Dataset, split: str, builder: Any) -> ImageSet:
    images = tfds.read_prepared(builder, "train" if dataset.is_sampled else split, f"{dataset.name}/{split}", True)
    return images.take(sample_split_rows(len(images), split)) if dataset.is_sampled else images


def _is_other_dataset(directory: Path, dataset: Dataset) -> bool:
    return any(other.is_named(directory.name) for other in DATASETS.values() if other is not dataset)


def _list_roots(dataset: Dataset, data_dir: Path) -> list[Path]:
    """The subdirectories named for `dataset`, or else `data_dir` itself unless it is named for another dataset."""
    roots = [directory for directory in list_subdirectories(data_dir) if dataset.is_named(directory.name)]
    return roots or ([] if _is_other_dataset(data_dir.resolve(), dataset) else [data_dir])


def _iterate_candidates(dataset: Dataset, data_dir: Path) -> Iterator[Path]:
    """The directories that may hold `dataset`, breadth first. Another dataset's `train.parquet` must never match."""
    level = _list_roots(dataset, data_dir)
    # Domain names identify a dataset in any directory. Split names do not.
    is_identified = level != [data_dir] or dataset.is_named(data_dir.resolve().name) or dataset.has_domains
    for _ in range(MAX_DEPTH):
        yield from level
        level = [
            child
            for directory in level
            for child in list_subdirectories(directory)
            if not _is_other_dataset(child, dataset) and (is_identified or child.name in WRAPPER_DIRECTORIES)
        ]
    yield from level


def _find_shards(dataset: Dataset, split: str, directory: Path) -> ImageSet | None:
    files = [file for file in list_shards(directory) if get_split(file) == split]
    return read_shards(dataset, split, select_shards(files, split, dataset.name)) if files else None


def _find_originals(dataset: Dataset, split: str, directory: Path) -> ImageSet | None:
    files = [directory / name for name in dataset.files.get(split, ())]
    files = [file.with_suffix("") if file.suffix == ".gz" and not file.is_file() else file for file in files]
    return read_originals(dataset, split, files) if files and all(file.is_file() for file in files) else None


def _find_prepared(dataset: Dataset, split: str, directory: Path) -> ImageSet | None:
    builder = tfds.find_prepared_builder(directory)
    return read_prepared(dataset, split, builder) if builder and builder.name == dataset.tfds else None


def _find_class_directories(dataset: Dataset, split: str, directory: Path) -> ImageSet | None:
    root = directory / split
    return read_directory(root, True) if root.is_dir() and list_subdirectories(root) else None


def _find_domain_column(dataset: Dataset, domain: str, directory: Path) -> ImageSet | None:
    files = [file for file in list_shards(directory) if get_split(file) == "train" and columnar.has_domain_column(file)]
    return read_shards(dataset, domain, select_shards(files, "train", dataset.name)) if files else None


def _find_domain_paths(dataset: Dataset, domain: str, directory: Path) -> ImageSet | None:
    """The layout with one directory of class directories, or one Parquet file, for each domain."""
    children = {_get_domain_key(path.stem): path for path in (*list_subdirectories(directory), *list_shards(directory))}
    paths = {name: children[key] for name in dataset.splits if (key := _get_domain_key(name)) in children}
    if not paths:
        return None
    if domain not in paths:
        raise UserError(
            f"{directory} has no directory for {dataset.name}'s domain {domain!r}, only {format_list(list(paths))}."
        )
    path = paths[domain]
    images = read_directory(path, True) if path.is_dir() else columnar.read_shards([path], str(path), True)
    classes_by_domain = {name: _read_class_names(path) for name, path in paths.items()}
    _check_same_classes(classes_by_domain, directory)
    return images.with_classes(next(iter(classes_by_domain.values())))  # one spelling and order for every domain


def _check_same_classes(classes_by_domain: dict[str, Sequence[str]], directory: Path) -> None:
    for domain_pair in itertools.combinations(classes_by_domain, 2):
        differences = []
        for first, second in itertools.permutations(domain_pair):
            is_missing = match_classes(classes_by_domain[first], classes_by_domain[second]) < 0
            if missing := list(itertools.compress(classes_by_domain[first], is_missing)):
                differences.append(f"{first} has {format_list(missing)}, which {second} lacks")
        if differences:
            raise UserError(f"The domains in {directory} must have the same classes, but {', and '.join(differences)}.")


def _read_class_names(path: Path) -> Sequence[str]:
    return read_directory(path, True).class_names if path.is_dir() else columnar.read_class_names(path)


def _get_domain_key(name: str) -> str:
    return DOMAIN_ALIASES.get(normalize_identifier(name), normalize_identifier(name))
