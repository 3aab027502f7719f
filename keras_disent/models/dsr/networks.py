"""The layers of DSR's Figure 3 that come after the backbone."""

from typing import Any

import keras
from keras import layers, ops

from keras_disent.layers.normalization import normalize_l2
from keras_disent.layers.sampling import Gaussian
from keras_disent.layers.stack import Stack
from keras_disent.models.dsr.settings import Head
from keras_disent.tensors import Tensor


def _create_dense(units: int, **options: Any) -> layers.Dense:
    # A short run stays near its initial weights, and large ones would pass on the features' noise.
    return layers.Dense(units, kernel_initializer=keras.initializers.VarianceScaling(0.03), **options)


class VariationalEncoder(layers.Layer):
    """H_y or H_d: from `width` features to the mean and the log-variance of a code of `units`.

    With `hidden_units`, the mean passes through a hidden layer and lies within ±1.
    """

    def __init__(self, width: int, units: int, hidden_units: int = 0, name: str | None = None) -> None:
        super().__init__(name=name)
        parts = [_create_dense(units)]
        if hidden_units:
            parts = [_create_dense(hidden_units, activation="relu"), _create_dense(units, activation="tanh")]
        self.mean = Stack(parts, (width,), name="mean")
        initializers = {"kernel_initializer": "zeros", "bias_initializer": keras.initializers.Constant(-1)}
        self.log_variance = Stack([layers.Dense(units, **initializers)], (width,), name="log_variance")
        self.output_shape = None, units
        self.build((None, width))

    def call(self, features: Tensor) -> Gaussian:
        return Gaussian(self.mean(features), self.log_variance(features))


class CosineLogits(layers.Layer):
    """`scale` times the cosine between the input and each class's weight vector."""

    def __init__(self, class_count: int, scale: float) -> None:
        super().__init__()
        self.class_count, self.scale = class_count, scale

    def build(self, input_shape: tuple[int, ...]) -> None:
        initializer = keras.initializers.VarianceScaling(0.1)
        self.kernel = self.add_weight((input_shape[-1], self.class_count), initializer, name="kernel")

    def call(self, code: Tensor) -> Tensor:
        return self.scale * ops.matmul(normalize_l2(code, -1), normalize_l2(self.kernel, 0))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.class_count)


def build_decoder(units: int, width: int) -> Stack:
    """P(G(x) | z_y, z_d): one layer from the concatenated codes to the features."""
    return Stack([_create_dense(width)], (units,), name="decoder")


def build_classifier(name: str, head: Head, units: int, class_count: int, cosine_scale: float | None = None) -> Stack:
    """C_y or C_d: from a code of `units` to logits."""
    parts = [layers.Dense(head.hidden, "relu")] if head.hidden else []
    parts += [layers.Dropout(head.dropout)] if head.dropout else []
    parts.append(CosineLogits(class_count, cosine_scale) if cosine_scale else layers.Dense(class_count))
    return Stack(parts, (units,), name=name)
