"""Difficult targets and further domain shifts, built from the benchmark datasets."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import keras_disent as kd
from benchmarks.accuracy import subsets
from benchmarks.accuracy.subsets import sample_per_class, select_classes, select_labels, split_randomly
from keras_disent.data.image_set import ImageSet

Loader = Callable[[], ImageSet]
DatasetLoader = Callable[[str, str], ImageSet]
MAX_TARGET_IMAGES, MAX_TEST_IMAGES = 10_000, 3_000
TRAINING_FRACTION = 0.7
HELD_OUT_DOMAINS = {"art", "dslr"}


class Case(NamedTuple):
    """Functions that load a case's sets. Cases with the same `source` function can share a source-only model."""

    source: Loader
    target: Loader
    test: Loader
    held_out: bool = False
    """Whether the case is excluded from development, and run only to validate a finished recipe."""
    source_test: Loader | None = None
    """Source-domain images that training does not see, for the domain probes."""


def build_cases(method: str, data_dir: Path | None) -> dict[str, Case]:
    """Return the cases of `method` ("dicyr": small images; "dsr": photographs) by name. No data is read yet."""
    load_dataset = functools.cache(functools.partial(kd.data.load, data_dir=data_dir))
    if method == "dicyr":
        return build_small_image_cases(load_dataset)
    return build_photo_cases(load_dataset, data_dir or Path())


def build_small_image_cases(load_dataset: DatasetLoader) -> dict[str, Case]:
    """Return the digit and traffic-sign cases. Each has a test set that is disjoint from its target."""
    usps, svhn, signs = (functools.partial(load_dataset, name, "train") for name in ("usps", "svhn", "synsigns"))

    def load_mnist() -> ImageSet:
        return split_randomly(load_dataset("mnist", "train"), MAX_TARGET_IMAGES)[0]

    def build_case(source: Loader, dataset: str, transform: Callable[[ImageSet], ImageSet] = lambda x: x) -> Case:
        """Apply `transform` to both the target and the test set of `dataset`."""
        # MNIST's first subset is the source of other cases, so its target is the second.
        sizes = [MAX_TARGET_IMAGES] * (2 if dataset == "mnist" else 1)
        return Case(
            source,
            target=lambda: transform(split_randomly(load_dataset(dataset, "train"), *sizes)[-1]),
            test=lambda: split_randomly(transform(load_dataset(dataset, "test")), MAX_TEST_IMAGES)[0],
        )

    def build_background_case(source: Loader, blend: subsets.Blend) -> Case:
        digits = build_case(source, "mnist")
        return Case(
            source,
            target=lambda: subsets.add_backgrounds(digits.target(), load_dataset("office31", "dslr"), blend),
            test=lambda: subsets.add_backgrounds(digits.test(), load_dataset("office31", "webcam"), blend),
        )

    def select_most_frequent_signs(images: ImageSet) -> ImageSet:
        counts = np.bincount(np.asarray(load_dataset("gtsrb", "train").labels))
        return select_labels(images, np.argsort(-counts, kind="stable")[:5].tolist())

    def skew_to_threes_and_eights(images: ImageSet) -> ImageSet:
        minority_size = len(select_labels(images, [3, 8])) // 72  # the other 8 classes total a ninth of these two
        return sample_per_class(images, lambda label: len(images) if label in (3, 8) else minority_size)

    usps_to_mnist = build_case(usps, "mnist")
    development_cases = {
        "USPS → MNIST, 10:1 class imbalance": build_case(usps, "mnist", subsets.skew_classes),
        "USPS → MNIST, a third of the classes missing": build_case(usps, "mnist", subsets.drop_every_third_class),
        "USPS → MNIST's nines": build_case(usps, "mnist", lambda x: select_labels(x, [9])),
        "USPS → 100 MNIST images": usps_to_mnist._replace(
            target=lambda: split_randomly(usps_to_mnist.target(), 100)[0]
        ),
        "10 USPS images a class → MNIST": build_case(lambda: sample_per_class(usps(), lambda label: 10), "mnist"),
        "USPS → MNIST, colour is the class": build_case(
            lambda: subsets.relabel_by_tint(split_randomly(usps(), 2000)[0]), "mnist", subsets.relabel_by_tint
        ),
        "MNIST → MNIST, no shift": build_case(load_mnist, "mnist"),
        "MNIST → blur and noise": build_case(load_mnist, "mnist", subsets.add_blur_and_noise),
        "MNIST → digits on textured colour": build_background_case(load_mnist, subsets.overlay_digits),
        "MNIST → digits subtracted from photos": build_background_case(load_mnist, subsets.subtract_digits),
        "MNIST → 400 USPS fours": build_case(load_mnist, "usps", lambda x: select_labels(x, [4], 400)),
        "MNIST → 200 each of USPS's ones, fours and sevens": build_case(
            load_mnist, "usps", lambda x: select_labels(x, [1, 4, 7], 200)
        ),
        "MNIST → USPS, nine tenths threes and eights": build_case(load_mnist, "usps", skew_to_threes_and_eights),
        "MNIST → SVHN": build_case(load_mnist, "svhn"),
        "SVHN → MNIST": build_case(svhn, "mnist"),
        "signs → GTSRB": build_case(signs, "gtsrb"),
    }
    held_out_cases = {
        "SVHN → USPS": build_case(svhn, "usps"),
        "USPS → 8×8 digits": build_case(usps, "sklearn_digits"),
        "USPS → digits on textured colour": build_background_case(usps, subsets.overlay_digits),
        "MNIST → blurred, noisy threes and fives": build_case(
            load_mnist, "mnist", lambda x: subsets.add_blur_and_noise(select_labels(x, [3, 5]))
        ),
        "SVHN → MNIST's sevens": build_case(svhn, "mnist", lambda x: select_labels(x, [7])),
        "signs → GTSRB's five commonest classes": build_case(signs, "gtsrb", select_most_frequent_signs),
    }
    return development_cases | {name: case._replace(held_out=True) for name, case in held_out_cases.items()}


def build_photo_cases(load_dataset: DatasetLoader, data_dir: Path) -> dict[str, Case]:
    """Return the Office-31, PACS and blood-cell cases. Most are transductive: the target itself is scored."""
    loaders: dict[str, Loader] = {
        domain: functools.partial(load_dataset, dataset, domain)
        for dataset in ("office31", "pacs")
        for domain in kd.data.domains(dataset)
    }
    for laboratory in "tecom", "cellavision":
        path = data_dir / "blood" / f"{laboratory}.parquet"
        loaders[laboratory] = functools.partial(kd.data.read, path, labelled=True)

    def build_variants(source: str, target: str, narrow_classes: list[str]) -> dict[str, Case]:
        variants = build_shift_variants(loaders[source], loaders[target], narrow_classes)
        held_out = bool({source, target} & HELD_OUT_DOMAINS)
        return {f"{source} → {target}, {name}": case._replace(held_out=held_out) for name, case in variants.items()}

    def load_desk_objects() -> ImageSet:
        class_names = "desktop_computer", "keyboard", "laptop_computer", "monitor", "mouse", "mug"
        return subsets.restrict_classes(loaders["webcam"](), class_names)

    def load_monitors() -> ImageSet:
        return split_randomly(select_classes(loaders["amazon"](), ["monitor"]), 50)[0]

    def load_tinted(domain: str) -> ImageSet:
        """Only 200 images, since the feature cache cannot serve modified pixels."""
        return subsets.relabel_by_tint(split_randomly(loaders[domain](), 200)[0])

    return {
        **build_variants("webcam", "amazon", ["printer", "mug", "speaker"]),
        **build_variants("photo", "sketch", ["dog", "horse", "house"]),
        "six webcam classes → 50 amazon monitors": build_transductive_case(load_desk_objects, load_monitors),
        "amazon → amazon, no shift": build_transductive_case(
            lambda: split_train_test(loaders["amazon"]())[1], lambda: split_train_test(loaders["amazon"]())[0]
        ),
        "webcam → amazon, colour is the class": build_transductive_case(
            lambda: load_tinted("webcam"), lambda: load_tinted("amazon")
        ),
        "blood cells, Tecom → CellaVision": build_transductive_case(loaders["tecom"], loaders["cellavision"]),
        "blood cells, CellaVision → Tecom": build_transductive_case(loaders["cellavision"], loaders["tecom"]),
        **build_variants("dslr", "amazon", ["phone", "bottle", "ruler"]),
        **build_variants("sketch", "art", ["giraffe", "guitar", "person"]),
    }


def build_shift_variants(source: Loader, target: Loader, narrow_classes: list[str]) -> dict[str, Case]:
    """Return seven variants of one domain pair. `narrow_classes` are the three classes of the narrow targets."""
    return {
        "30% held back": Case(
            source=lambda: split_train_test(source())[0],
            target=lambda: split_train_test(target())[0],
            test=lambda: split_train_test(target())[1],
            source_test=lambda: split_train_test(source())[1],
        ),
        "one class": build_transductive_case(source, lambda: select_classes(target(), narrow_classes[:1])),
        "three classes": build_transductive_case(source, lambda: select_classes(target(), narrow_classes)),
        "20:1 skew": build_transductive_case(source, lambda: subsets.skew_classes(target(), 20)),
        "100 target images": Case(
            source,
            target=lambda: split_randomly(target(), 100)[0],
            test=lambda: split_randomly(target(), 100, len(target()))[1],
        ),
        "a third of the classes unknown": Case(
            source=lambda: subsets.restrict_classes(source(), subsets.list_known_classes(source())),
            target=target,
            test=lambda: select_classes(target(), subsets.list_known_classes(target())),
        ),
        "5 source images a class": build_transductive_case(lambda: sample_per_class(source(), lambda label: 5), target),
    }


def build_transductive_case(source: Loader, target: Loader) -> Case:
    return Case(source, target, test=target)


def split_train_test(images: ImageSet) -> list[ImageSet]:
    return split_randomly(images, round(TRAINING_FRACTION * len(images)), len(images))
