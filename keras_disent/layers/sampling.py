"""A variational encoder's output: a diagonal Gaussian that can be sampled with gradients."""

from typing import NamedTuple

import keras
from keras import ops

from keras_disent.tensors import Tensor


class Gaussian(NamedTuple):
    """q(z | x) for each example of a batch. Both tensors are `(n, units)`."""

    mean: Tensor
    log_variance: Tensor

    def sample(self, seed: keras.random.SeedGenerator) -> Tensor:
        """Sample with the reparameterization trick: z = μ + σ·ε, with ε from N(0, I)."""
        return self.mean + ops.exp(self.log_variance / 2) * keras.random.normal(ops.shape(self.mean), seed=seed)
