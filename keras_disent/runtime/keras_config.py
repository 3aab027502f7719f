"""Isolation from the global Keras settings that would change what a model computes."""

import contextlib
from collections.abc import Iterator

import keras


@contextlib.contextmanager
def use_default_keras_config() -> Iterator[None]:
    """Use the `float32` dtype policy and `channels_last` within the scope, and restore the user's settings after it.

    Layers read both settings when they are created, and image operations read the data format when they are called.
    The data format is shared by all threads, so enter the scope before starting any worker thread.
    """
    policy, data_format = keras.config.dtype_policy(), keras.config.image_data_format()
    keras.config.set_dtype_policy("float32")
    keras.config.set_image_data_format("channels_last")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
        keras.config.set_image_data_format(data_format)
