"""Losses on class predictions. `logits` are `(n, classes)`; every result is a mean over the batch."""

from keras import ops

from keras_disent.tensors import Tensor


def cross_entropy(labels: Tensor, logits: Tensor, weights: Tensor = 1.0) -> Tensor:
    """DiCyR's C1 and DSR's L_y and L_d, for integer `labels` `(n,)`."""
    one_hot = ops.one_hot(labels, logits.shape[-1])
    return -ops.mean(weights * ops.sum(one_hot * ops.log_softmax(logits), -1))


def domain(index: int, logits: Tensor) -> Tensor:
    """The cross-entropy of a domain classifier, on a batch that is all from the domain `index`."""
    return cross_entropy(ops.full_like(logits[:, 0], index, "int32"), logits)


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each prediction, in nats: L_E of DSR's Eq. 4."""
    return -ops.mean(ops.sum(ops.softmax(logits) * ops.log_softmax(logits), -1))


def information_maximisation(logits: Tensor, balance: float = 1.0) -> Tensor:
    """An addition: the mean entropy of the predictions, minus `balance` times the entropy of their mean."""
    class_proportions = ops.mean(ops.softmax(logits), 0)
    return entropy(logits) + balance * ops.sum(class_proportions * ops.log(class_proportions + 1e-8))


def pseudo_label(guesses: Tensor, logits: Tensor, threshold: Tensor) -> Tensor:
    """An addition: cross-entropy against hard pseudo-labels, counting only the confident ones.

    Args:
        guesses: `(n, classes)` pseudo-label probabilities. Each row's argmax is its label.
        logits: `(n, classes)`.
        threshold: A scalar or `(n,)`. Rows whose maximum probability does not exceed it contribute 0.
    """
    is_confident = ops.cast(ops.max(guesses, -1) > threshold, "float32")
    return cross_entropy(ops.argmax(guesses, -1), logits, ops.stop_gradient(is_confident))
