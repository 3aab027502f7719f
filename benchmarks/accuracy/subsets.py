"""Seeded subsets and pixel transformations of labeled image sets, from which the cases are built."""

from collections.abc import Callable, Collection

import numpy as np
from scipy.ndimage import gaussian_filter

import keras_disent as kd
from keras_disent.data.image_set import ImageSet

Blend = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Combines float32 background patches with uint8 digits, both of shape (n, 32, 32, channels)."""
TINTS = np.array([(1, 0.3, 0.3), (0.3, 1, 0.3), (0.3, 0.3, 1), (1, 1, 0.3)])
MAX_IMAGES_PER_CLASS = 10_000


def split_randomly(images: ImageSet, *sizes: int) -> list[ImageSet]:
    """Return disjoint random subsets of at most the given `sizes`."""
    order = np.random.default_rng(0).permutation(len(images))
    return [images.take(np.sort(indices)) for indices in np.split(order, np.cumsum(sizes))[:-1]]


def sample_per_class(images: ImageSet, get_size: Callable[[int], int]) -> ImageSet:
    """Return at most `get_size(label)` random images of each class."""
    order = np.random.default_rng(0).permutation(len(images))
    labels = np.asarray(images.labels)[order]
    indices = [order[labels == label][: get_size(label)] for label in range(len(images.class_names))]
    return images.take(np.sort(np.concatenate(indices)))


def select_labels(images: ImageSet, labels: Collection[int], max_per_class: int = MAX_IMAGES_PER_CLASS) -> ImageSet:
    """Return the images with one of `labels`. The set keeps all its class names."""
    return sample_per_class(images, lambda label: max_per_class if label in labels else 0)


def select_classes(images: ImageSet, class_names: Collection[str]) -> ImageSet:
    """Return the images of `class_names`. The set keeps all its class names."""
    return select_labels(images, [images.class_names.index(name) for name in class_names])


def restrict_classes(images: ImageSet, class_names: Collection[str]) -> ImageSet:
    """Return the images of `class_names`, in a set that has no other class."""
    images = select_classes(images, class_names)
    return images.with_labels(np.array(images.class_names)[images.labels])


def list_known_classes(images: ImageSet) -> list[str]:
    """Return the classes that an open-set case's source has: all but every third."""
    return [name for label, name in enumerate(images.class_names) if label % 3 != 2]


def drop_every_third_class(images: ImageSet) -> ImageSet:
    return sample_per_class(images, lambda label: 0 if label % 3 == 0 else len(images))


def skew_classes(images: ImageSet, ratio: int = 10) -> ImageSet:
    """Subsample so that class sizes fall geometrically, by `ratio` from the first class to the last."""
    class_count = len(images.class_names)
    largest_size = len(images) / class_count
    return sample_per_class(images, lambda label: round(largest_size * (1 / ratio) ** (label / (class_count - 1))))


def add_blur_and_noise(images: ImageSet) -> ImageSet:
    blurred = gaussian_filter(images.pixels(32)[..., 0].astype("float32"), (0, 1.8, 1.8))
    noise = np.random.default_rng(len(images)).normal(40, 25, blurred.shape)
    return _replace_pixels(images, 0.7 * blurred + noise)


def add_backgrounds(images: ImageSet, photos: ImageSet, blend: Blend) -> ImageSet:
    """Blend each digit with a random 32×32 patch of one of `photos`."""
    rng, backgrounds = np.random.default_rng(0), photos.pixels(96)
    indices = rng.integers(len(photos), size=len(images))
    tops, lefts = rng.integers(64, size=(2, len(images)))
    patches = [
        backgrounds[index, top : top + 32, left : left + 32]
        for index, top, left in zip(indices, tops, lefts, strict=True)
    ]
    return _replace_pixels(images, blend(np.stack(patches).astype("float32"), images.pixels(32)))


def overlay_digits(patches: np.ndarray, digits: np.ndarray) -> np.ndarray:
    """Draw white strokes over patches dimmed to 80%."""
    return digits + 0.8 * patches * (1 - digits / np.float32(255))


def subtract_digits(patches: np.ndarray, digits: np.ndarray) -> np.ndarray:
    """Invert the patches under the strokes, as in MNIST-M."""
    return np.abs(patches - digits)


def relabel_by_tint(images: ImageSet) -> ImageSet:
    """Multiply each image by a random one of `TINTS`, whose index becomes its label."""
    labels = np.random.default_rng(len(images)).integers(len(TINTS), size=len(images))
    pixels = images.pixels(224 if images.image(0).shape[0] > 64 else 32)
    return kd.data.as_image_set((pixels * TINTS[labels, None, None].astype("float32")).astype("uint8"), labels)


def _replace_pixels(images: ImageSet, pixels: np.ndarray) -> ImageSet:
    return kd.data.as_image_set(pixels.clip(0, 255).astype("uint8"), np.array(images.class_names)[images.labels])
