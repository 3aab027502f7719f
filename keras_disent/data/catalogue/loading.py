"""Loading the benchmark datasets by name."""

import functools
from pathlib import Path

import numpy as np

from keras_disent.data.catalogue import digits, gtsrb_borders, layouts, samples
from keras_disent.data.catalogue.datasets import DATASETS, Dataset
from keras_disent.data.catalogue.toy_shapes import make_toy_shapes
from keras_disent.data.image_set import ImageSet
from keras_disent.data.readers import tfds
from keras_disent.errors import UserError, make_unknown_name_error

BUILT_IN = {
    "toy_shapes": make_toy_shapes,
    "mnist_sample": samples.load_mnist_sample,
    "sklearn_digits": samples.load_sklearn_digits,
}


def describe(name: str) -> Dataset:
    """Get a dataset's entry in the catalogue, with its `credit`, `licence` and `splits`."""
    if name not in DATASETS:
        raise make_unknown_name_error("dataset", name, DATASETS)
    return DATASETS[name]


def domains(name: str) -> tuple[str, ...]:
    """Get a dataset's domains, which `load` takes as splits. Empty for a dataset that has only splits."""
    dataset = describe(name)
    return dataset.splits if dataset.has_domains else ()


def load(name: str, split: str, data_dir: str | Path | None = None) -> ImageSet:
    """Load one labelled split or domain of a benchmark dataset.

    Args:
        name: A dataset of the catalogue, such as `mnist` or `office_home`.
        split: `train` or `test`, or one of `domains(name)`.
        data_dir: A directory of datasets, or this dataset's root. Without it, the set is downloaded once.
    """
    dataset = describe(name)
    if split not in dataset.splits:
        raise make_unknown_name_error(f"{name} {'domain' if dataset.has_domains else 'split'}", split, dataset.splits)
    if name in BUILT_IN:
        return BUILT_IN[name](split)
    if name == "biased_mnist":
        return samples.make_biased_mnist(load("mnist", "train" if split == "train" else "test", data_dir), split)
    if name == "digits":
        return digits.make_combined_digits(functools.partial(load, data_dir=data_dir), split)
    try:
        images = (
            layouts.find_split(dataset, split, Path(data_dir).expanduser())
            if data_dir
            else _download_split(dataset, split)
        )
    except UserError as error:
        download_hint = " Without --data-dir it is downloaded." if data_dir and (dataset.hub or dataset.tfds) else ""
        raise UserError(
            f"{error}\nTo supply {name} by hand, {dataset.manual_download} into DIR/{name}/ "
            f"and pass --data-dir DIR.{download_hint}"
        ) from error
    images = images.with_name(f"{name}/{split}")
    if dataset.has_border and not (
        data_dir and gtsrb_borders.has_uniform_size(images)
    ):  # a resized copy is already cropped
        images = gtsrb_borders.crop_borders(images)
    return _normalize_numbered_classes(images, dataset.numbered_class_count) if dataset.numbered_class_count else images


def _download_split(dataset: Dataset, split: str) -> ImageSet:
    if dataset.hub:
        from keras_disent.data.readers import hub

        download = hub.download_dataset(f"{dataset.hub}:{'train' if dataset.has_domains else split}")
        return layouts.read_shards(dataset, split, download.shards)
    if not dataset.tfds:
        raise UserError(f"{dataset.name} cannot be downloaded automatically.")
    builder = tfds.get_builder(dataset.tfds)
    if builder.is_prepared():
        return layouts.read_prepared(dataset, split, builder)
    return layouts.read_originals(dataset, split, tfds.download_originals(builder, dataset.files[split]))


def _normalize_numbered_classes(images: ImageSet, class_count: int) -> ImageSet:
    """Name the classes 0, 1, ..., whether a copy writes `7` or `00007`, or lacks a class."""
    names = np.array([str(int(name)) if name.isdecimal() else name for name in images.class_names])
    return images.with_labels(names[images.labels]).with_classes([str(number) for number in range(class_count)])
