"""A sequential container that passes the domain index to its normalization layers."""

from typing import Any

from keras import layers, ops

from keras_disent.layers.normalization import DomainBatchNormalization
from keras_disent.tensors import Tensor


class Stack(layers.Layer):
    """Applies layers in sequence, and passes `domain`, `training` and `update` to each `DomainBatchNormalization`.

    Args:
        parts: The layers. They are built immediately.
        shape: The input shape, without the batch axis.
    """

    def __init__(self, parts: list[layers.Layer], shape: tuple[int | None, ...], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.parts = parts
        self.output_shape: tuple[Any, ...] = (None, *shape)
        for part in parts:
            part.build(self.output_shape)
            self.output_shape = part.compute_output_shape(self.output_shape)
        self.build((None, *shape))  # records the input shape, without which `summary` shows no output shape

    def call(self, x: Tensor, domain: int = 0, training: bool = False, update: bool = True) -> Tensor:
        for part in self.parts:
            if isinstance(part, DomainBatchNormalization):
                # A layer with a single set of statistics uses it for both domains.
                x = part(x, domain=min(domain, part.domains - 1), training=training, update=update)
            else:
                x = part(x)
        return ops.cast(x, self.compute_dtype)
