"""A two-sample drift test that needs only moments of the reference rows."""

import dataclasses
from typing import Self

import numpy as np
from scipy import special

from keras_disent.self_training.neighbors import l2_normalize


@dataclasses.dataclass(frozen=True, eq=False)
class DriftReference:
    """Moments of the centered embeddings of the inference domain.

    Attributes:
        row_count: The number of reference rows.
        mean_direction: `(width,)`, the mean of the rows scaled to unit length.
        traces: `(3,)`, the traces of the first three powers of those unit rows' covariance.
        mean_norm, norm_variance: The moments of the rows' lengths.
    """

    row_count: float
    mean_direction: np.ndarray
    traces: np.ndarray
    mean_norm: float
    norm_variance: float

    @classmethod
    def from_rows(cls, centered: np.ndarray) -> Self:
        directions, norms = l2_normalize(centered), np.linalg.norm(centered, axis=1)
        mean_direction = directions.mean(0)
        deviations = (directions - mean_direction) / np.sqrt(len(directions) - 1, dtype="float32")
        covariance = deviations.T @ deviations if len(deviations) > deviations.shape[1] else deviations @ deviations.T
        traces = np.array([np.trace(covariance), np.sum(covariance**2), np.sum(covariance @ covariance * covariance)])
        return cls(len(centered), mean_direction, traces, float(norms.mean()), float(norms.var(ddof=1)))

    def compute_p_value(self, centered: np.ndarray) -> float:
        """The p-value that `(n, width)` rows have the reference's mean direction and mean norm (Bonferroni)."""
        variance_scale = 1 / len(centered) + 1 / self.row_count
        # Without drift, the squared distance is a weighted sum of chi-squares. Match its first three cumulants to one
        # scaled and shifted chi-square (Zhang 2005).
        statistic = np.sum(np.square(l2_normalize(centered).mean(0) - self.mean_direction)) / variance_scale
        first, second, third = self.traces.astype("float64") + np.power(1e-6, [1, 2, 3])
        scale, degrees = third / second, second**3 / third**2
        direction_p_value = special.chdtrc(degrees, max(0, (statistic - first) / scale + degrees))

        # Rows of nearly one length differ by rounding error, which is no drift.
        norm_variance = self.norm_variance + np.square(1e-2 * self.mean_norm) + 1e-12
        norm_change = np.linalg.norm(centered, axis=1).mean() - self.mean_norm
        norm_p_value = 2 * special.stdtr(
            self.row_count - 1, -abs(norm_change) / np.sqrt(norm_variance * variance_scale)
        )
        return float(min(1, 2 * direction_p_value, 2 * norm_p_value))
