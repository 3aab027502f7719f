"""The gradient reversal layer of Ganin and Lempitsky."""

import keras
from keras import ops

from keras_disent.tensors import Tensor


def reverse_gradient(x: Tensor, scale: Tensor = 1.0) -> Tensor:
    """Return `x` unchanged, and multiply its gradient by `-scale`. It needs no backend-specific custom gradient."""
    detached = ops.stop_gradient(x)
    return detached + scale * (detached - x)


@keras.saving.register_keras_serializable("keras_disent")
class GradientReversal(keras.layers.Layer):
    """The identity with a negated gradient: the layers before it maximize the loss that the layers after minimize."""

    def call(self, x: Tensor) -> Tensor:
        return reverse_gradient(x)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape
