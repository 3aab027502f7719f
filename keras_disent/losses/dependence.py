"""Non-adversarial penalties on the statistical dependence between codes and labels."""

from keras import ops

from keras_disent.losses.cycles import distance
from keras_disent.tensors import Tensor


def hsic(codes: Tensor, labels: Tensor) -> Tensor:
    """An addition: the normalized Hilbert-Schmidt independence criterion, from 0 (independent) to 1.

    Args:
        codes: `(n, width)` with about unit variance, under a Gaussian kernel exp(−‖a − b‖² / width).
        labels: `(n, classes)` one-hot rows, probabilities or regression values, under a linear kernel.
    """
    code_kernel, label_kernel = _compute_centered_kernels(codes, labels, 1)
    return ops.sum(code_kernel * label_kernel) * _compute_inverse_norms(code_kernel, label_kernel)


def unbiased_dependence(
    codes: Tensor, labels: Tensor, narrow_kernel_weight: float = 2.0, decorrelation_weight: float = 0.2
) -> Tensor:
    """An addition: `hsic` without the kernels' diagonals, at two bandwidths, plus a decorrelation penalty.

    On a small batch the diagonals make `hsic` lowest for low-rank codes, which removes information from a style code.
    The minimum of this loss is near 0.

    Args:
        codes: As in `hsic`.
        labels: As in `hsic`.
        narrow_kernel_weight: The weight of a second Gaussian kernel with a quarter of the variance, which detects a
            class that lies on a thin manifold among the others.
        decorrelation_weight: The weight of ‖codesᵀ codes / n − I‖² / width.
    """
    row_count, width = ops.shape(codes)[0], codes.shape[-1]
    off_diagonal = 1 - ops.eye(row_count)
    total = 0.0
    for weight, precision in (1, 1), (narrow_kernel_weight, 4):
        code_kernel, label_kernel = _compute_centered_kernels(codes, labels, precision)
        code_kernel, label_kernel = off_diagonal * code_kernel, off_diagonal * label_kernel
        inverse_norms = ops.stop_gradient(_compute_inverse_norms(code_kernel, label_kernel))
        total += weight * ops.sum(code_kernel * label_kernel) * inverse_norms
    second_moments = ops.matmul(ops.transpose(codes), codes) / ops.cast(row_count, "float32")
    return total + decorrelation_weight * ops.sum(ops.square(second_moments - ops.eye(width))) / width


def _compute_centered_kernels(codes: Tensor, labels: Tensor, precision: float) -> tuple[Tensor, Tensor]:
    """The `(n, n)` kernels exp(−precision · ‖a − b‖² / width) of `codes` and a · b of `labels`, doubly centered."""
    squared_norms = ops.sum(ops.square(codes), -1)
    squared_distances = squared_norms[:, None] + squared_norms[None, :] - 2 * ops.matmul(codes, ops.transpose(codes))
    kernel = ops.exp(-squared_distances / (codes.shape[-1] / precision))
    kernel = kernel - ops.mean(kernel, 0, keepdims=True)
    labels = labels - ops.mean(labels, 0)
    return kernel - ops.mean(kernel, 1, keepdims=True), ops.matmul(labels, ops.transpose(labels))


def _compute_inverse_norms(code_kernel: Tensor, label_kernel: Tensor) -> Tensor:
    """1 / (‖code_kernel‖ · ‖label_kernel‖), with Frobenius norms."""
    return ops.rsqrt(ops.sum(ops.square(code_kernel)) * ops.sum(ops.square(label_kernel)) + 1e-8)


def within_class_spread(codes: Tensor, labels: Tensor) -> Tensor:
    """An addition: the mean distance from each code to its class's centroid in the batch. Arguments as in `hsic`."""
    centroids = ops.matmul(ops.transpose(labels), codes) / (ops.sum(labels, 0)[:, None] + 1e-8)
    return distance(codes, ops.matmul(labels, centroids))
