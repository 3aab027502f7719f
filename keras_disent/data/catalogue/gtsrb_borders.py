"""Cropping GTSRB's images to their signs, as in the checkpoint's training data.

Its authors leave a border of 10% of the sign, and of at least 5 pixels. The Hub's copy lacks their boxes.
"""

import dataclasses

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.data.storage.stores import Store

MIN_BORDER = 5
SIZE_SAMPLE_COUNT = 100


def crop_borders(images: ImageSet) -> ImageSet:
    """The same labelled set without its borders."""
    return dataclasses.replace(ImageSet.of(_CroppedStore(images)), labels=images.labels, class_names=images.class_names)


def has_uniform_size(images: ImageSet) -> bool:
    """Whether a copy was resized. The published images have many sizes."""
    rows = np.linspace(0, len(images) - 1, SIZE_SAMPLE_COUNT, dtype=int)
    return len({images.image(row).shape for row in rows}) == 1


def _get_inner_slice(side: int) -> slice:
    border = min(max(MIN_BORDER, round(side / 12)), side // 3)  # a side is 1.2 times its sign's
    return slice(border, side - border)


class _CroppedStore(Store):
    def __init__(self, images: ImageSet) -> None:
        self.name, self._images = images.name, images

    def __len__(self) -> int:
        return len(self._images)

    def get_image(self, row: int) -> np.ndarray:
        image = self._images.image(row)
        return image[_get_inner_slice(image.shape[0]), _get_inner_slice(image.shape[1])]

    def get_content(self, row: int) -> bytes:
        return f"cropped {self._images.digest(row)}".encode()

    def get_path(self, row: int) -> str:
        return self._images.paths[row]

    def check_image(self, row: int) -> None:
        self.get_image(row)
