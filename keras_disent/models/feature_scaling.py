"""A fitted `FeatureScaler` as a Keras layer."""

import keras
import numpy as np
from keras import ops

from keras_disent.layers.normalization import normalize_l2
from keras_disent.models.domains import SOURCE, TARGET
from keras_disent.self_training.feature_scaler import FeatureScaler
from keras_disent.tensors import Tensor


class FeatureScaling(keras.layers.Layer):
    """Scales `(n, width)` features to a mean square of about 1: each column of a table, or each row of an embedding.

    Attributes:
        centre: The source's mean.
        target_shift: Also subtracted from the target's rows.
        scale: One factor per column.
        row_normalization: 1 for an embedding, 0 for a table. It is a weight, since `fit` decides it after building.
    """

    def __init__(self, width: int) -> None:
        super().__init__(name="feature_normalization")
        self.centre = self.add_weight((width,), "zeros", trainable=False, name="centre")
        self.target_shift = self.add_weight((width,), "zeros", trainable=False, name="target_shift")
        self.scale = self.add_weight((width,), "ones", trainable=False, name="scale")
        self.row_normalization = self.add_weight((), "ones", trainable=False, name="row_normalization")
        self.output_shape = None, width
        self.build(self.output_shape)

    def set_scale(self, scaler: FeatureScaler) -> None:
        self.scale.assign(scaler.scale)
        self.row_normalization.assign(np.float32(scaler.normalize_rows))

    def call(self, features: Tensor, domain: int = SOURCE) -> Tensor:
        centered = features - self.centre
        scaled = (centered - self.target_shift if domain == TARGET else centered) * self.scale
        normalized = normalize_l2(scaled, -1) * features.shape[-1] ** 0.5
        return ops.where(self.row_normalization > 0, normalized, scaled)
