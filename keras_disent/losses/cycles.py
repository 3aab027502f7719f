"""DiCyR's losses (Bertoin and Rachelson, Section 4.1). Codes are `(n, width)`; every result is a batch mean."""

from collections.abc import Callable

from keras import ops

from keras_disent.layers.preprocessing import standardise
from keras_disent.tensors import Tensor


def _compute_norms(difference: Tensor) -> Tensor:
    # The constant keeps the gradient finite where two codes are equal.
    return ops.sqrt(ops.sum(ops.square(difference), -1) + 1e-8)


def direction(codes: Tensor) -> Tensor:
    """L2-normalize each row of `codes`."""
    return codes / _compute_norms(codes)[:, None]


def distance(a: Tensor, b: Tensor) -> Tensor:
    """‖a − b‖₂: the predictors' losses in C3, a regression's C1, and parts of C4 and the cross-domain loss."""
    return ops.mean(_compute_norms(a - b))


def mean_square(a: Tensor, b: Tensor) -> Tensor:
    """The mean squared error, which the authors' code uses instead of `distance`."""
    return ops.mean(ops.square(a - b))


def reconstruction(images: Tensor, logits: Tensor) -> Tensor:
    """C2: binary cross-entropy per pixel, between `images` in 0..1 and the decoder's `logits`."""
    return ops.mean(ops.softplus(logits) - images * logits)


def structure(images: Tensor, logits: Tensor) -> Tensor:
    """An addition to C2: the mean squared error between the images, each scaled to mean 0 and variance 1."""
    return ops.mean(ops.square(standardise(images)[0] - standardise(ops.sigmoid(logits))[0]))


def triplet(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0) -> Tensor:
    """max(‖anchor − positive‖₂ − ‖anchor − negative‖₂ + margin, 0)."""
    return ops.mean(ops.relu(_compute_norms(anchor - positive) - _compute_norms(anchor - negative) + margin))


def cyclic(
    task: Tensor,
    task_again: Tensor,
    style_again: Tensor,
    given_style: Tensor,
    own_style: Tensor,
    margin: float = 1.0,
    compare: Callable[[Tensor, Tensor], Tensor] = distance,
) -> Tensor:
    """C4: an image decoded with another style code keeps its task code and takes that style.

    Args:
        task: τ, the original image's task code.
        task_again: The task code of the decoded image.
        style_again: σ̃, the style code of the decoded image: the triplet's anchor.
        given_style: σ′, the style code that was decoded: the triplet's positive.
        own_style: σ, the original image's style code: the triplet's negative.
        margin: The triplet's margin.
        compare: The distance between the two task codes.
    """
    return compare(task_again, task) + triplet(style_again, given_style, own_style, margin)
