"""Keras's Muon optimizer, extended to convolution kernels."""

import math
import re
from typing import Any

import keras
from keras import ops

from keras_disent.tensors import Tensor


@keras.saving.register_keras_serializable("keras_disent")
class Muon(keras.optimizers.Muon):
    """Orthogonalises a convolution kernel as a matrix with one column for each filter, where Keras's uses AdamW.

    Args:
        min_matrix_side: A matrix with fewer rows or columns, such as a first or last layer's, uses AdamW.
        *arguments, **options: Those of `keras.optimizers.Muon`.
    """

    def __init__(self, *arguments: Any, min_matrix_side: int = 12, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.min_matrix_side = min_matrix_side

    def _should_use_adamw(self, variable: Any) -> bool:
        # Keras has no public hook for this choice, and its own rejects every variable that is not a matrix.
        is_embedding = self.exclude_embeddings and "embedding" in variable.path.lower()
        is_excluded = any(re.search(pattern, variable.path) for pattern in self.exclude_layers)
        return is_embedding or is_excluded or min(_get_matrix_shape(variable)) < self.min_matrix_side

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        matrix = ops.reshape(x, _get_matrix_shape(x))
        return ops.reshape(super().zeropower_via_newtonschulz5(matrix, steps), x.shape)

    def lr_adjust(self, x: Tensor) -> Tensor:
        return x * (self.rms_rate * math.sqrt(max(_get_matrix_shape(x))))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"min_matrix_side": self.min_matrix_side}


def _get_matrix_shape(x: Any) -> tuple[int, int]:
    return math.prod(x.shape[:-1]), math.prod(x.shape[-1:])
