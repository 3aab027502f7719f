"""The arrays that score single rows. The methods use `keras.ops`, so they are part of an exported model."""

import dataclasses

import numpy as np
from keras import ops

from keras_disent.layers.normalization import normalize_l2
from keras_disent.tensors import Tensor
from keras_disent.uncertainty.settings import CalibrationSettings

SOFTMAX_EPSILON = 1e-4


@dataclasses.dataclass(frozen=True, eq=False)
class CalibrationState:
    """Linear maps on directions: projected embeddings, centered and scaled to unit length.

    Attributes:
        projection_signs: `(embedding_width,)` of -1 and 1, or empty if the embeddings are not projected.
        center: `(width,)`, the source's mean projected embedding.
        joint_weights: `(width + 1, classes)`, a ridge classifier fitted on labels and the target's predictions. The
            last row is its bias.
        source_weights: The same, fitted on labels alone.
        class_means: `(width, classes)`, each class's mean direction in the source, or zeros.
        similarity_weights: `(width + 1, 1)`, a ridge regression that adds neighborhood evidence to a row's similarity.
        cluster_centers: `(width, clusters)`, directions that cover both domains.
        channel_range: `(2, channels)`, the midpoint and the half-width of the accepted channel means.
        max_norm: The distance from `center` beyond which a row is out of distribution.
        ood_threshold: The cosine distance to the nearest cluster center beyond which a row is out of distribution.
        reference_similarity: The class similarity of a typical row of a known class.
        offset: The log-odds of a correct prediction where all confidence features are 0.
    """

    projection_signs: np.ndarray
    center: np.ndarray
    joint_weights: np.ndarray
    source_weights: np.ndarray
    class_means: np.ndarray
    similarity_weights: np.ndarray
    cluster_centers: np.ndarray
    channel_range: np.ndarray
    max_norm: float
    ood_threshold: float = 1.0
    reference_similarity: float = 1.0
    offset: float = 0.0

    def center_embeddings(self, embeddings: Tensor) -> Tensor:
        """Project `(n, embedding_width)` embeddings to `(n, width)` and subtract `center`."""
        return ops.subtract(project_embeddings(embeddings, self.projection_signs, len(self.center)), self.center)

    def compute_class_similarity(self, directions: Tensor) -> Tensor:
        """`(n,)`: each row's similarity to the most similar source class."""
        ridge_score = ops.max(apply_ridge(directions, self.source_weights), -1)
        cosine = ops.max(ops.matmul(directions, self.class_means), -1)
        return ridge_score + cosine + apply_ridge(directions, self.similarity_weights)[:, 0]

    def compute_cluster_distance(self, directions: Tensor) -> Tensor:
        """`(n,)`: each row's cosine distance to the nearest cluster center."""
        return 1 - ops.max(ops.matmul(directions, self.cluster_centers), -1)

    def compute_ood_excess(self, centered: Tensor, channel_means: Tensor) -> Tensor:
        """`(n,)`: the largest ratio of a distance to its threshold, minus 1. A positive row is out of distribution."""
        cluster_ratio = self.compute_cluster_distance(normalize_l2(centered, -1)) / self.ood_threshold
        midpoint, half_width = self.channel_range
        channel_ratio = ops.max(ops.divide(ops.abs(ops.subtract(channel_means, midpoint)), half_width), -1)
        norm_ratio = ops.sqrt(ops.sum(ops.square(centered), -1) + 1e-12) / self.max_norm
        return ops.maximum(ops.maximum(cluster_ratio, channel_ratio), norm_ratio) - 1

    def compute_novelty(self, directions: Tensor, ood_excess: Tensor, settings: CalibrationSettings) -> Tensor:
        """`(n,)`: above 1 for a row that is unlike every class or out of distribution."""
        dissimilarity = 1 - self.compute_class_similarity(directions) / self.reference_similarity
        return ops.maximum(dissimilarity / (1 - settings.novelty_threshold), 1 + 2 * ood_excess)

    def compute_confidence_features(self, directions: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Three `(n,)` tensors: the predicted class's joint margin, its source margin and its softmax log-odds."""
        predicted = select_top_class(probabilities)
        top_probability = ops.sum(probabilities * predicted, -1)
        other_probability = ops.sum(probabilities * (1 - predicted), -1)
        return (
            compute_margin(apply_ridge(directions, self.joint_weights), predicted),
            compute_margin(apply_ridge(directions, self.source_weights), predicted),
            ops.log(top_probability + SOFTMAX_EPSILON) - ops.log(other_probability + SOFTMAX_EPSILON),
        )


def project_embeddings(embeddings: Tensor, signs: np.ndarray, width: int) -> Tensor:
    """A count sketch: flip columns by `signs` and add up blocks of `width`. It preserves inner products on average."""
    if not len(signs):
        return embeddings
    padded = ops.pad(ops.multiply(embeddings, signs), [[0, 0], [0, -len(signs) % width]])
    return ops.sum(ops.reshape(padded, (-1, padded.shape[-1] // width, width)), 1)


def apply_ridge(directions: Tensor, weights: np.ndarray) -> Tensor:
    """`(n, outputs)` scores from `(width + 1, outputs)` `weights`, whose last row is the bias."""
    return ops.add(ops.matmul(directions, weights[:-1]), weights[-1])


def compute_margin(scores: Tensor, predicted: Tensor) -> Tensor:
    """`(n,)`: the score of the one-hot class `predicted`, minus the best other class's."""
    return ops.sum(ops.multiply(scores, predicted), -1) - ops.max(ops.subtract(scores, 1e4 * predicted), -1)


def select_top_class(probabilities: Tensor) -> Tensor:
    """One-hot rows of the first largest column. `ops.argmax` does not export to ONNX."""
    is_largest = ops.cast(ops.greater_equal(probabilities, ops.max(probabilities, -1, keepdims=True)), "float32")
    return is_largest * ops.cast(ops.cumsum(is_largest, -1) < 1.5, "float32")


def replace_top_probability(probabilities: Tensor, confidence: Tensor) -> Tensor:
    """Give each row's top class the probability `confidence` `(n,)`, at least chance. It stays the top class."""
    class_count, predicted = probabilities.shape[-1], select_top_class(probabilities)
    confidence = ops.maximum(confidence, 1.01 / class_count)[:, None]
    others, uniform = (probabilities + 1e-12) * (1 - predicted), (1 - predicted) / (class_count - 1)
    others = others / ops.sum(others, -1, keepdims=True)
    # Move the other classes toward uniform, just far enough that none exceeds `confidence`.
    second = ops.max(others, -1, keepdims=True)
    excess = ops.relu(second - 0.999 * confidence / (1 - confidence + 1e-9))
    others = others + (uniform - others) * excess / ops.maximum(second - 1 / (class_count - 1), 1e-6)
    return confidence * predicted + (1 - confidence) * others
