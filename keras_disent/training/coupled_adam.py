"""Adam with coupled weight decay, as PyTorch's `Adam(weight_decay=...)` computes it."""

from typing import Any

import keras
from keras import ops

from keras_disent.tensors import Tensor


@keras.saving.register_keras_serializable("keras_disent")
class CoupledAdam(keras.optimizers.Adam):
    """Adds `l2_penalty * weight` to each gradient before Adam's moments. Keras's `weight_decay` is decoupled (AdamW).

    Args:
        learning_rate: A number or a schedule.
        l2_penalty: The coefficient of ½‖weight‖² in the loss, for every trainable weight.
        **options: The other arguments of `keras.optimizers.Adam`.
    """

    def __init__(self, learning_rate: Any = 1e-3, l2_penalty: float = 0.0, **options: Any) -> None:
        super().__init__(learning_rate, **options)
        self.l2_penalty = l2_penalty

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        super().update_step(ops.add(gradient, ops.multiply(self.l2_penalty, variable)), variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"l2_penalty": self.l2_penalty}
