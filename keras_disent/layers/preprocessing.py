"""Conversion of raw pixels of any size to network inputs, in operations that every backend and exporter supports."""

from typing import Any

import keras
from keras import ops

from keras_disent.errors import UserError
from keras_disent.tensors import LUMA, Tensor

DIGIT_BASE = 2**11
"""Pillow's 22-bit fixed-point filter weights are split into two digits of this base."""


@keras.saving.register_keras_serializable("keras_disent")
class Resize(keras.layers.Layer):
    """Resizes `(n, h, w)` or `(n, h, w, 1 | 3)` pixels in 0..255, uint8 or float, to float32 `(n, size, size, 3)`.

    It computes Pillow's antialiased bilinear filter, which the data readers use, as matrix products. The backends'
    resize operations differ from Pillow and from each other, and cannot be exported with a dynamic height and width.

    Args:
        size: The output height and width.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**{"name": "resize", "dtype": "float32"} | kwargs)
        self.size = size
        self.build((None, None, None, 3))

    def call(self, images: Tensor) -> Tensor:
        input_shape = tuple(images.shape)
        if len(input_shape) == 3 and input_shape[-1] == 3:
            raise UserError(
                f"Calling a model takes a batch, but the shape {input_shape} is that of a single RGB image. "
                "Add a batch axis: model(image[None])."
            )
        if len(input_shape) == 3:
            images = ops.expand_dims(images, -1)
        if len(images.shape) != 4 or images.shape[-1] not in (1, 3):
            raise UserError(
                f"Calling a model takes pixels in 0..255 shaped (n, h, w) or (n, h, w, 1 or 3), not {input_shape}. "
                "model.predict takes other forms."
            )
        images = ops.cast(images, "float32")
        if tuple(images.shape[1:3]) != (self.size, self.size):
            resized_width = self._resample_last_axis(ops.transpose(images, (0, 3, 1, 2)))
            resized = self._resample_last_axis(ops.transpose(resized_width, (0, 1, 3, 2)))
            images = ops.transpose(resized, (0, 3, 2, 1))
        return images if images.shape[-1] == 3 else ops.tile(images, (1, 1, 1, 3))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.size, self.size, 3

    def _resample_last_axis(self, planes: Tensor) -> Tensor:
        """Apply a triangle filter at least one output pixel wide, and round to integer pixel values.

        With the weights split into two 11-bit digits, every sum is exact in float32, so each backend and runtime
        reproduces Pillow's output exactly.
        """
        input_size = ops.shape(planes)[-1]
        length = ops.cast(input_size, "float32")
        input_centers = (2 * ops.cast(ops.arange(input_size), "float32")[:, None] + 1) * self.size
        output_centers = (2 * ops.arange(self.size, dtype="float32")[None, :] + 1) * length
        weights = ops.relu(2 * ops.maximum(length, float(self.size)) - ops.abs(input_centers - output_centers))
        total = ops.sum(weights, 0, keepdims=True)
        high_digits = ops.floor(weights * DIGIT_BASE / total + 0.5)
        low_digits = ops.floor((weights * DIGIT_BASE - high_digits * total) * DIGIT_BASE / total + 0.5)
        fixed_point = ops.matmul(planes, high_digits) + ops.floor(ops.matmul(planes, low_digits) / DIGIT_BASE)
        return ops.floor((fixed_point + DIGIT_BASE // 2) / DIGIT_BASE)


def to_unit_range(pixels: Tensor, channels: int) -> Tensor:
    """Convert RGB `pixels` in 0..255 to float32 in 0..1, as RGB (`channels=3`) or grayscale (`channels=1`)."""
    images = ops.cast(pixels, "float32") / 255
    return images if channels == 3 else ops.sum(images * ops.convert_to_tensor(LUMA), -1, keepdims=True)


def standardise(images: Tensor) -> tuple[Tensor, Tensor]:
    """Scale each image to mean 0 and standard deviation 1.

    Returns:
        The standardized images, and `(n, channels + 1)` statistics: the channel means and the standard deviation.
    """
    centered = images - ops.mean(images, (1, 2, 3), keepdims=True)
    deviation = ops.sqrt(ops.mean(ops.square(centered), (1, 2, 3), keepdims=True) + 1e-4)
    return centered / deviation, ops.concatenate([ops.mean(images, (1, 2)), deviation[:, 0, 0]], -1)
