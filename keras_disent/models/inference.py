"""Inputs and results of inference, and the adapter that feeds a stream of batches to Keras's loops."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
from keras import ops

from keras_disent.runtime import devices
from keras_disent.tensors import Tensor

BATCH_SIZE = 256
MAX_EAGER_BATCHES = 20
"""A head on features runs this many batches eagerly in about the time that it takes to compile."""


def is_single_image(inputs: Any) -> bool:
    """Whether `inputs` is one image without a batch axis: `(height, width, channels)`, or uint8 `(height, width)`."""
    shape = tuple(getattr(inputs, "shape", ()))
    if len(shape) == 2:
        return str(getattr(inputs, "dtype", "")).count("uint8") > 0
    return len(shape) == 3 and shape[-1] in (1, 3, 4)


def to_pixel_batch(images: Tensor) -> Tensor:
    """One image or a batch, as `(n, height, width, channels)` pixels in 0..255, of dtype uint8 or float32.

    As in `predict`, a float batch whose largest value is at most 1 is taken to be in 0..1.
    """
    if len(images.shape) == 2 or is_single_image(images):
        images = ops.expand_dims(images, 0)
    if len(images.shape) == 3:
        images = ops.expand_dims(images, -1)
    dtype = keras.backend.standardize_dtype(images.dtype)
    if dtype == "uint8":
        return images
    pixels = ops.cast(images, "float32")
    return pixels if "int" in dtype else pixels * ops.where(ops.max(pixels) <= 1.001, 255.0, 1.0)


def run_keras_loop(loop: Callable[..., Any], batches: Iterable[Any], **options: Any) -> Any:
    """Call `loop`, which is Keras's `predict` or `evaluate`, on `batches`, and re-raise any error in reading them.

    An error raised inside the loop would reach the caller as a `tf.errors.OpError` on TensorFlow, and would leave the
    model without its weights on JAX.
    """
    iterator = iter(batches)
    first_batch = next(iterator)
    errors: list[Exception] = []

    def generate_batches() -> Iterator[Any]:
        yield first_batch
        try:
            yield from iterator
        except Exception as error:
            errors.append(error)

    with devices.disable_distribution(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Your input ran out of data")
        result = loop(generate_batches(), **options)
    if errors:
        raise errors[0]
    return result
