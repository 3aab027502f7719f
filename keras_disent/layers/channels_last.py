"""Keras's spatial layers with `data_format="channels_last"`, whatever `keras.config.image_data_format()` returns."""

from functools import partial

from keras import layers

Conv2D = partial(layers.Conv2D, padding="same", data_format="channels_last")
Flatten = partial(layers.Flatten, data_format="channels_last")
MaxPooling2D = partial(layers.MaxPooling2D, data_format="channels_last")
UpSampling2D = partial(layers.UpSampling2D, data_format="channels_last")
