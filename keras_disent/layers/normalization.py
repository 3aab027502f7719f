"""Normalization layers: batch normalization with per-domain statistics, and L2 normalization of features."""

from typing import Any

import keras
from keras import ops

from keras_disent.tensors import Tensor


@keras.saving.register_keras_serializable("keras_disent")
class DomainBatchNormalization(keras.layers.Layer):
    """Batch normalization over the last axis, with moving statistics per domain and a shared scale and offset.

    Args:
        domains: The number of sets of moving statistics.
        affine: Whether to learn the scale and offset.
        momentum: The momentum of the moving statistics. Keras's default of 0.99 lags in a run of 1,000 steps.
    """

    EPSILON = 1e-5

    def __init__(self, domains: int = 2, affine: bool = True, momentum: float = 0.95, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.domains, self.affine, self.momentum = domains, affine, momentum

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = input_shape[-1:]
        if self.affine:
            self.gamma = self.add_weight(shape=shape, initializer="ones", name="gamma")
            self.beta = self.add_weight(shape=shape, initializer="zeros", name="beta")

        def add_statistics(name: str, initializer: str) -> list[keras.Variable]:
            return [
                self.add_weight(
                    shape=shape, initializer=initializer, trainable=False, name=f"{name}_{domain}", aggregation="mean"
                )
                for domain in range(self.domains)
            ]

        self.means = add_statistics("mean", "zeros")
        self.variances = add_statistics("variance", "ones")

    def call(self, x: Tensor, domain: int = 0, training: bool = False, update: bool = True) -> Tensor:
        """Normalize `x` as a batch of the domain with index `domain`.

        With `training=True` and `update=False`, the batch statistics are used and the moving statistics are left
        unchanged, as generated or strongly augmented images require.
        """
        if training and self.trainable:
            axes = tuple(range(len(x.shape) - 1))
            mean = ops.mean(x, axes)
            centered = x - mean
            variance = ops.mean(ops.square(centered), axes)
            if update:
                self._update_moving_average(self.means[domain], mean)
                self._update_moving_average(self.variances[domain], variance)
        else:
            centered, variance = x - self.means[domain], self.variances[domain]
        scale = ops.rsqrt(variance + self.EPSILON)
        return centered * (scale * self.gamma) + self.beta if self.affine else centered * scale

    def _update_moving_average(self, average: keras.Variable, value: Tensor) -> None:
        average.assign(self.momentum * average + (1 - self.momentum) * ops.stop_gradient(value))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def normalize_l2(x: Tensor, axis: int) -> Tensor:
    """Scale `x` to unit Euclidean norm along `axis`."""
    return x * ops.rsqrt(ops.sum(ops.square(x), axis, keepdims=True) + 1e-12)


class Normalisation(keras.layers.Layer):
    """Subtracts `centre`, which `fit` sets, from `(n, width)` features and scales each row to a mean square of 1."""

    def __init__(self, width: int, name: str = "feature_normalization") -> None:
        super().__init__(name=name)
        self.centre = self.add_weight((width,), "zeros", trainable=False, name="centre")
        self.output_shape = None, width
        self.build(self.output_shape)

    def call(self, features: Tensor) -> Tensor:
        return normalize_l2(features - self.centre, -1) * features.shape[-1] ** 0.5
