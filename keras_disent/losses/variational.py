"""The two parts of DSR's ELBO (Cai et al., Eq. 2), negated so that both are minimised. Results are batch means."""

from keras import ops

from keras_disent.tensors import Tensor


def gaussian_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """D_KL(N(mean, exp(log_variance)) ‖ N(0, I)), for `(n, units)` tensors."""
    return ops.mean(ops.sum(ops.square(mean) + ops.exp(log_variance) - log_variance - 1, -1)) / 2


def gaussian_reconstruction(features: Tensor, decoded: Tensor) -> Tensor:
    """−log P(G(x) | z_y, z_d) under N(decoded, I), without its constant term, for `(n, width)` tensors."""
    return ops.mean(ops.sum(ops.square(features - decoded), -1)) / 2
