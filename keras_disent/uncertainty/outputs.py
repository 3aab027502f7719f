"""The arrays that a `Calibrator` reads."""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_disent.tensors import Tensor


class ModelOutputs(NamedTuple):
    """What `model.traits` returns for `n` rows.

    Attributes:
        embeddings: `(n, width)`.
        channel_means: `(n, channels)` in 0..1: statistics of the input that the embeddings may be invariant to.
        probabilities: `(n, classes)`, the classifier's uncalibrated softmax.
    """

    embeddings: np.ndarray
    channel_means: np.ndarray
    probabilities: np.ndarray

    def to_tensors(self) -> tuple[Tensor, ...]:
        return tuple(ops.convert_to_tensor(np.asarray(array, "float32")) for array in self)


class TargetLabels(NamedTuple):
    """`n` labelled target rows that the model was trained on.

    Attributes:
        outputs: The model's outputs for them.
        labels: `(n,)` class indices.
        is_random: `(n,)` booleans: whether each row was drawn at random from the target.
        trained_embeddings: Whether training changed the embeddings, so that they reveal these labels.
        held_out_probabilities: What the model was taught for its unlabelled target rows, followed by `n` rows that are
            each predicted without their own label. None if training gives no such predictions.
    """

    outputs: ModelOutputs
    labels: np.ndarray
    is_random: np.ndarray
    trained_embeddings: bool = False
    held_out_probabilities: np.ndarray | None = None
