"""Measures of the shipped DiCyR checkpoints that their records omit: transfer to other digits, and swap quality."""

import functools
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keras_disent as kd
from benchmarks.options import DataDirectory
from benchmarks.storage import RESULTS_DIRECTORY
from keras_disent.data.image_set import ImageSet
from keras_disent.data.sampling import sample
from keras_disent.evaluation.swaps import compute_reconstruction_error
from keras_disent.files import write_json

RESULT_PATH = RESULTS_DIRECTORY / "checkpoints.json"
DIGIT_CLASSIFIERS = "dicyr-digits", "dicyr-usps-mnist", "dicyr-svhn-mnist", "dicyr-svhn"
DIGIT_SETS = ("mnist", "test"), ("usps", "test"), ("svhn", "test"), ("digits", "paper")
REFERENCE_CLASSIFIER = "dicyr-digits"
SWAP_IMAGE_COUNT = 2000
SWAPS = (  # the checkpoint, the content's set and domain, and the styles' set and domain
    ("dicyr-svhn", ("svhn:test", None), ("svhn:test", None)),
    ("dicyr-mnist-svhn", ("svhn:test", "target"), ("svhn:test", "target")),
    ("dicyr-mnist-svhn", ("mnist:test", "source"), ("svhn:test", "target")),
    ("dicyr-svhn-mnist", ("mnist:test", "target"), ("svhn:test", "source")),
    ("dicyr-svhn-mnist", ("mnist:test", "target"), ("mnist:test", "target")),
    ("dicyr-usps-mnist", ("mnist:test", "target"), ("mnist:test", "target")),
    ("dicyr-mnist-usps", ("usps:test", "target"), ("usps:test", "target")),
)


def measure_checkpoints(data_dir: DataDirectory = None) -> None:
    """Score the digit checkpoints on each digit set, and their swaps with an independent classifier."""
    load_model = functools.cache(kd.zoo.load)
    digits = {f"{name}:{split}": kd.data.load(name, split, data_dir).decoded(32) for name, split in DIGIT_SETS}
    transfer = {
        name: {key: kd.evaluation.evaluate(load_model(name), images)["accuracy"] for key, images in digits.items()}
        for name in DIGIT_CLASSIFIERS
    }
    reference, swaps = load_model(REFERENCE_CLASSIFIER), []
    for name, (content, content_domain), (style, style_domain) in SWAPS:
        scores = score_swaps(load_model(name), reference, digits[content], digits[style], content_domain, style_domain)
        swaps.append({"name": name, "content": content, "style": style} | scores)
    cars = score_car_swaps(load_model("dicyr-cars3d"), kd.data.load("cars3d", "test", data_dir))
    sign_splits = (kd.data.load("gtsrb", split, data_dir) for split in ("train", "test"))
    signs = probe_style_across_splits(load_model("dicyr-synsigns-gtsrb"), *sign_splits)
    write_json(RESULT_PATH, {"transfer": transfer, "swaps": swaps, "cars": cars, "signs": signs})


def score_swaps(
    model: Any, reference: Any, content: ImageSet, style: ImageSet, content_domain: str | None, style_domain: str | None
) -> dict[str, float]:
    """Return the accuracy of the `reference` classifier on `content` and on its swaps, and the reconstruction error.

    `conditional_accuracy` is the swap accuracy among the content images that `reference` classifies correctly.
    """
    content, style = sample(content, SWAP_IMAGE_COUNT), sample(style, SWAP_IMAGE_COUNT)
    swapped = model.swap(content, style.take(np.roll(np.arange(len(style)), 1)), style_domain, content_domain)
    swap_correct, content_correct = (reference.predict(each).argmax(1) == content.labels for each in (swapped, content))
    reconstructions = model.decode(*model.encode(style, style_domain), style_domain)
    return {
        "content_accuracy": float(content_correct.mean()),
        "swap_accuracy": float(swap_correct.mean()),
        "conditional_accuracy": float(swap_correct[content_correct].mean()),
        "reconstruction_error": compute_reconstruction_error(reconstructions, style),
    }


def probe_style_across_splits(model: Any, train: ImageSet, test: ImageSet) -> float:
    """Return the accuracy on `test` of a style probe fitted on `train`, so that no physical sign is in both."""
    train, test = sample(train, 6000), sample(test, 3000)
    probe = make_pipeline(StandardScaler(), MLPClassifier((32,), max_iter=2000, random_state=0))
    return probe.fit(model.encode(train)[1], train.labels).score(model.encode(test)[1], test.labels)


def score_car_swaps(model: Any, test: ImageSet) -> dict[str, float]:
    """Rebuild each test image from another view of its car and another car in its view.

    Returns the mean squared error of that `swap`, and that of a `copy` of the closer of its two inputs.
    """
    rng, indices = np.random.default_rng(0), np.arange(len(test))

    def sample_partners(groups: np.ndarray) -> ImageSet:
        """For each image, another one with the same value in `groups`."""
        return test.take([rng.choice(indices[(groups == groups[index]) & (indices != index)]) for index in indices])

    def compute_errors(pixels: np.ndarray) -> np.ndarray:
        return np.square(pixels / np.float32(255) - test.pixels(model.input_size) / np.float32(255)).mean((1, 2, 3))

    views = test.factors["azimuth"] * 4 + test.factors["elevation"]
    content, style = sample_partners(np.asarray(test.labels)), sample_partners(views)
    copy_errors = np.minimum(*(compute_errors(images.pixels(model.input_size)) for images in (content, style)))
    return {"swap": float(compute_errors(model.swap(content, style)).mean()), "copy": float(copy_errors.mean())}
