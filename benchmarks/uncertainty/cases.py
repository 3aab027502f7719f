"""The runs of this suite. Sets are subsampled so that all of them train in minutes on one core."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from sklearn import datasets

import keras_disent as kd
from benchmarks.accuracy import subsets
from benchmarks.accuracy.cases import DatasetLoader, Loader, build_photo_cases
from keras_disent.data.image_set import ImageSet

REAL_SHIFTS, PHOTOS, SMALL_IMAGES, TABLES = "Real shifts", "Photos", "Small images", "Tables"
SOURCE_FREE, LABELLED = "Source-free", "40 random labels"
GROUPS = REAL_SHIFTS, PHOTOS, SMALL_IMAGES, TABLES, SOURCE_FREE, LABELLED
REAL_DOMAINS = {
    "plants": ("lab", "field"),
    "waste": ("studio", "landfill"),
    "sar": ("synthetic", "measured"),
    "steel": ("neu", "xsdd"),
    "blood": ("tecom", "cellavision"),
}
STANDARD_PAIRS = {
    "office31": ["webcam amazon", "amazon webcam", "dslr amazon", "dslr webcam"],
    "pacs": ["photo sketch", "photo art", "photo cartoon"],
    "office_home": ["art clipart", "clipart art", "product real_world", "real_world clipart"],
}
PHOTO_VARIANTS = {"webcam → amazon": "office31", "photo → sketch": "pacs", "amazon → amazon": "office31"}
CHECKPOINT_TARGETS = {
    ("usps-mnist", "usps"): "mnist usps sklearn_digits svhn blurred textured nines",
    ("mnist-usps", "mnist"): "usps mnist sklearn_digits svhn blurred",
    ("svhn-mnist", "svhn"): "mnist usps sklearn_digits blurred textured nines",
    ("mnist-svhn", "mnist"): "svhn mnist usps blurred textured",
    ("svhn", "svhn"): "svhn mnist usps sklearn_digits textured",
    ("synsigns-gtsrb", "synsigns"): "gtsrb",
}
"""For each bundled DiCyR checkpoint and its source, the sets that it is run on. The first is the one that it serves."""
TABLE_SHIFTS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "no shift": lambda x, rng: x,
    "added noise": lambda x, rng: x + x.std(0) * rng.normal(size=x.shape),
    "column offsets": lambda x, rng: x + x.std(0) * rng.normal(size=x.shape[1]),
    "column gains": lambda x, rng: x * np.exp(rng.normal(0, 0.5, x.shape[1])),
}


class Case(NamedTuple):
    """One run.

    Attributes:
        group: One of `GROUPS`.
        name: Unique within the group.
        dataset: The unit that is left out of the fit together.
        source, target: The labelled sets. The target's labels are for scoring, except for `LABELLED`'s 40.
        kind: `"standard"` for a published benchmark pair, `"unknown classes"` for an open set.
        checkpoint: A bundled model to run instead of training one.
    """

    group: str
    name: str
    dataset: str
    source: Loader
    target: Loader
    kind: Literal["standard", "unknown classes", "other"] = "other"
    checkpoint: str | None = None


def list_cases(data_dir: Path | None) -> list[Case]:
    """Every case. No data is read yet."""

    @functools.cache
    def load_dataset(dataset: str, split: str) -> ImageSet:
        if dataset == "blood":
            return kd.data.read((data_dir or Path()) / "blood" / f"{split}.parquet", labelled=True)
        return kd.data.load(dataset, split, data_dir)

    def build_case(group: str, dataset: str, source: str, target: str) -> Case:
        loaders = (functools.partial(load_dataset, dataset, domain) for domain in (source, target))
        return Case(group, f"{dataset}, {source} → {target}", dataset, *loaders)  # type: ignore[arg-type]

    real_shifts = [
        build_case(REAL_SHIFTS, dataset, *pair)
        for dataset, domains in REAL_DOMAINS.items()
        for pair in itertools.permutations(domains)
    ]
    standard = [
        build_case(PHOTOS, dataset, *pair.split())._replace(kind="standard")
        for dataset, pairs in STANDARD_PAIRS.items()
        for pair in pairs
    ]
    variants = [
        Case(PHOTOS, name, dataset, case.source, case.target, "unknown classes" if "unknown" in name else "other")
        for name, case in build_photo_cases(load_dataset, data_dir or Path()).items()
        if (dataset := PHOTO_VARIANTS.get(name.partition(",")[0])) and "colour" not in name and "held back" not in name
    ]
    first_pairs = [next(case for case in standard if case.dataset == dataset) for dataset in STANDARD_PAIRS]
    reruns = [
        case._replace(group=group, kind="other")
        for group in (LABELLED, SOURCE_FREE)
        for case in real_shifts + first_pairs
    ]
    return [*list_small_image_cases(load_dataset), *real_shifts, *standard, *variants, *list_table_cases(), *reruns]


def list_small_image_cases(load_dataset: DatasetLoader) -> Iterator[Case]:
    def load_target(name: str) -> ImageSet:
        if name not in ("blurred", "textured", "nines"):
            return load_dataset(name, "test")
        digits = subsets.split_randomly(load_dataset("mnist", "test"), 2000)[0]
        if name == "textured":
            photos = subsets.split_randomly(load_dataset("office31", "dslr"), 20)[0]
            return subsets.add_backgrounds(digits, photos, subsets.overlay_digits)
        return subsets.add_blur_and_noise(digits) if name == "blurred" else subsets.select_labels(digits, [9])

    for (task, source), targets in CHECKPOINT_TARGETS.items():
        for index, target in enumerate(targets.split()):
            loaders = functools.partial(load_dataset, source, "train"), functools.partial(load_target, target)
            dataset = "signs" if target == "gtsrb" else "digits"
            kind: Literal["standard", "other"] = "other" if index else "standard"
            yield Case(SMALL_IMAGES, f"dicyr-{task} on {target}", dataset, *loaders, kind, f"dicyr-{task}")


def list_table_cases() -> Iterator[Case]:
    """Random halves of scikit-learn's tables, with each of `TABLE_SHIFTS` applied to the target."""

    def load_half(dataset: str, half: int, shift: str) -> ImageSet:
        x, y = getattr(datasets, f"load_{dataset}")(return_X_y=True)
        rng = np.random.default_rng(0)
        rows = np.array_split(rng.permutation(len(y)), 2)[half]
        return kd.data.as_image_set((TABLE_SHIFTS[shift](x[rows], rng).astype("float32"), y[rows]))

    for dataset, shift in itertools.product(("wine", "breast_cancer", "digits"), TABLE_SHIFTS):
        loaders = functools.partial(load_half, dataset, 0, "no shift"), functools.partial(load_half, dataset, 1, shift)
        yield Case(TABLES, f"{dataset}, {shift}", f"{dataset} table", *loaders)
