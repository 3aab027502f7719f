"""The small sets that need no download of their own: bundled, sampled or derived from another."""

from importlib import resources

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.data.storage.stores import ArrayStore

SAMPLE_SIZES = {"train": 30_000, "test": 9_000}
BLUE, YELLOW = (0, 0, 1), (1, 1, 0)


def sample_split_rows(total: int, split: str) -> np.ndarray:
    """A fixed random sample of a set that has no splits. `train` and `test` share no row."""
    order = np.random.RandomState(0).permutation(total)  # RandomState's stream is the same in every NumPy version
    test_count = min(SAMPLE_SIZES["test"], total * SAMPLE_SIZES["test"] // sum(SAMPLE_SIZES.values()))
    return order[:test_count] if split == "test" else order[test_count : test_count + SAMPLE_SIZES["train"]]


def load_mnist_sample(split: str) -> ImageSet:
    with (resources.files(__package__) / "mnist_sample.npz").open("rb") as file, np.load(file) as sample:
        images = ArrayStore(sample[f"{split}_images"], f"mnist_sample/{split}")
        return ImageSet.of(images).with_labels(sample[f"{split}_labels"])


def load_sklearn_digits(split: str) -> ImageSet:
    """scikit-learn's 1,797 digits of 8×8 pixels: two thirds to train, one third to test."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.rint(digits.images * 255 / 16).astype(np.uint8)
    test, train = np.split(np.random.RandomState(0).permutation(len(pixels)), [len(pixels) // 3])
    images = ImageSet.of(ArrayStore(pixels, f"sklearn_digits/{split}")).with_labels(digits.target)
    return images.take(test if split == "test" else train)


def make_biased_mnist(mnist: ImageSet, split: str) -> ImageSet:
    """MNIST's zeros in blue and its ones in yellow, each at its own intensity. `test` exchanges the colours, and
    `mixed` gives each digit either at random."""
    digits = np.array(mnist.class_names)[mnist.labels]
    is_selected = np.isin(digits, ["0", "1"])
    yellow = (digits[is_selected] == "1") == (split == "train")
    if split == "mixed":
        yellow = np.random.RandomState(2).permutation(yellow)
    intensity = np.random.RandomState(int(split == "test")).uniform(0.5, 1, (is_selected.sum(), 1))
    ink = (intensity * np.array([BLUE, YELLOW])[yellow.astype(int)]).astype(np.float32)
    pixels = np.rint(mnist.take(is_selected).pixels(28) * ink[:, None, None]).astype(np.uint8)
    images = ImageSet.of(ArrayStore(pixels, f"biased_mnist/{split}"))
    return images.with_labels(digits[is_selected]).with_factors(colour=yellow.astype(np.int32))
