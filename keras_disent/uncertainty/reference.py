"""The held-out source reference, and a batch's shift from it."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from keras.ops import convert_to_numpy

from keras_disent.self_training.neighbors import l2_normalize
from keras_disent.uncertainty import summaries
from keras_disent.uncertainty.settings import CalibrationSettings
from keras_disent.uncertainty.state import compute_margin


class Shift(NamedTuple):
    """How a batch differs from held-out source rows.

    Attributes:
        distance: In 0..1: the relative loss of cosine similarity to the nearest class mean, or the relative change of
            the mean norm if that is larger.
        margin_change: The change of the predicted class's mean source margin, in standard deviations.
    """

    distance: float
    margin_change: float


@dataclasses.dataclass(frozen=True, eq=False)
class SourceReference:
    """Cross-validated statistics of the source: each row is scored by classifiers that were fitted without it.

    Attributes:
        row_count: The number of source rows.
        accuracy: The best accuracy of a ridge, a class-mean and a nearest-neighbor classifier on the embeddings, or
            the model's training accuracy if that is lower.
        mean_cosine: The mean cosine similarity to the nearest class mean.
        mean_norm: The mean length of the centered embeddings.
        mean_margin, margin_deviation: The moments of the predicted class's ridge margin.
        median_similarity: The median class similarity, as `CalibrationState.compute_class_similarity` defines it.
        low_similarity: Its quantile at `max_source_novel_fraction`.
    """

    row_count: float
    accuracy: float
    mean_cosine: float
    mean_norm: float
    mean_margin: float
    margin_deviation: float
    median_similarity: float
    low_similarity: float

    @classmethod
    def cross_validate(
        cls, centered: np.ndarray, labels: np.ndarray, probabilities: np.ndarray, settings: CalibrationSettings
    ) -> tuple[Self, np.ndarray]:
        """Measure `(n, width)` source rows, given their `labels` and the model's `(n, classes)` `probabilities`.

        Returns:
            The reference, and the `(n,)` held-out ridge margins of the ridge classifier's own top classes.
        """
        from sklearn.neighbors import KNeighborsClassifier

        directions, class_count = l2_normalize(centered), probabilities.shape[1]
        one_hot = summaries.encode_one_hot(labels, class_count)
        scores = summaries.predict_leave_one_out(directions, one_hot, settings.source_penalty) - 1 / class_count

        folds = np.argsort(np.argsort(labels, kind="stable")) % settings.fold_count
        cosines = np.zeros_like(scores)
        for is_held_out in (folds == fold for fold in np.unique(folds)):
            class_means = summaries.compute_class_means(directions[~is_held_out], labels[~is_held_out], class_count)
            cosines[is_held_out] = directions[is_held_out] @ class_means
        # With no query rows, scikit-learn leaves each row out of its own neighbors.
        neighbors = KNeighborsClassifier(min(5, len(labels) - 1), weights="distance").fit(centered, labels)
        held_out_predictions = scores.argmax(1), cosines.argmax(1), neighbors.predict(None)

        predictions = probabilities.argmax(1)
        held_out_accuracy = max(np.mean(each == labels) for each in held_out_predictions)
        margins = convert_to_numpy(compute_margin(scores, summaries.encode_one_hot(predictions, class_count)))
        similarities = scores.max(1) + cosines.max(1)
        reference = cls(
            row_count=len(labels),
            accuracy=float(min(held_out_accuracy, np.mean(predictions == labels))),
            mean_cosine=float(cosines.max(1).mean()),
            mean_norm=float(np.linalg.norm(centered, axis=1).mean()),
            mean_margin=float(margins.mean()),
            margin_deviation=float(margins.std()),
            median_similarity=float(np.median(similarities)),
            low_similarity=float(np.quantile(similarities, settings.max_source_novel_fraction)),
        )
        return reference, np.ptp(np.sort(scores, 1)[:, -2:], 1)

    def measure_shift(self, centered: np.ndarray, class_means: np.ndarray, source_margins: np.ndarray) -> Shift:
        """Compare `(n, width)` rows, whose predicted classes have `(n,)` `source_margins`, with the reference."""
        cosine_ratio = (l2_normalize(centered) @ class_means).max(1).mean() / max(self.mean_cosine, 1e-3)
        smaller_norm, larger_norm = sorted([np.linalg.norm(centered, axis=1).mean(), self.mean_norm])
        return Shift(
            distance=float(np.clip(1 - min(cosine_ratio, smaller_norm / (larger_norm + 1e-12)), 0, 1)),
            margin_change=float((source_margins.mean() - self.mean_margin) / (self.margin_deviation + 1e-2)),
        )
