"""An addition: an invertible change of the style code's coordinates, fitted without labels, that separates factors.

Independent component analysis aligns the units with linear factors. A cyclic factor, such as a hue, lies on a circle
that no linear map reduces to one unit, so such pairs of units are replaced by polar coordinates.
"""

import itertools
import warnings
from typing import Any, Self

import numpy as np
from keras import ops

from keras_disent.options import Options
from keras_disent.tensors import Tensor

Vector = tuple[float, ...]
MIN_VARIANCE = 1e-4
"""Added to each variance before dividing by it, so that the map stays invertible if the code is rank-deficient."""


class StyleAlignment(Options):
    """The fitted map: an affine transformation, polar coordinates for some pairs of units, and standardization."""

    input_mean: Vector
    unmixing_matrix: tuple[Vector, ...]
    """`(units, units)`. With k = `pair_count`, columns i and k + i are the x and y of pair i."""
    pair_count: int
    harmonic_count: int
    trend_weights: tuple[Vector, ...]
    """The linear regression of the other units on the angles' Fourier features, which is subtracted from them. It
    removes the dependence of a radius on its angle where a circle is off-center or deformed."""
    output_deviation: Vector

    @classmethod
    def fit(cls, codes: np.ndarray, min_polar_gain: float, harmonic_count: int) -> Self:
        """Fit on `(n, units)` style codes. The other arguments are described in `StyleAlignmentOptions`."""
        codes = codes.astype("float64")
        centered = codes - codes.mean(0)
        matrix = _fit_unmixing_matrix(centered)
        pairs = _select_polar_pairs(centered @ matrix, min_polar_gain)
        for pair in pairs:
            matrix[:, pair] = matrix[:, pair] @ _find_branch_cut_rotation(centered @ matrix[:, pair])
        paired_units = [pair[axis] for axis in (0, 1) for pair in pairs]
        matrix = matrix[:, paired_units + [unit for unit in range(len(matrix)) if unit not in paired_units]]

        polar = ops.convert_to_numpy(_to_polar(_to_tensor(centered @ matrix), len(pairs)))
        features = ops.convert_to_numpy(_compute_fourier_features(_to_tensor(polar), len(pairs), harmonic_count))
        trend_weights = np.linalg.lstsq(features, polar)[0]
        trend_weights[:, : len(pairs)] = 0  # the angles stay as they are, so that `invert` can recompute the trend
        return cls(
            input_mean=codes.mean(0).tolist(),
            unmixing_matrix=matrix.tolist(),
            pair_count=len(pairs),
            harmonic_count=harmonic_count,
            trend_weights=trend_weights.tolist(),
            output_deviation=np.sqrt(np.var(polar - features @ trend_weights, 0) + MIN_VARIANCE).tolist(),
        )

    def transform(self, codes: Tensor) -> Tensor:
        """Map the encoder's style codes to the angles, the radii and the other components, in this order."""
        components = ops.matmul(codes - _to_tensor(self.input_mean), _to_tensor(self.unmixing_matrix))
        polar = _to_polar(components, self.pair_count)
        return (polar - self._compute_trend(polar)) / _to_tensor(self.output_deviation)

    def invert(self, aligned_codes: np.ndarray) -> np.ndarray:
        """Map the result of `transform` back to the decoder's style input."""
        detrended = np.asarray(aligned_codes) * self.output_deviation
        polar = detrended + ops.convert_to_numpy(self._compute_trend(_to_tensor(detrended)))
        angles, radii, others = np.split(polar, [self.pair_count, 2 * self.pair_count], axis=1)
        components = np.hstack([radii * np.cos(angles), radii * np.sin(angles), others])
        return components @ np.linalg.inv(self.unmixing_matrix) + self.input_mean

    def _compute_trend(self, polar: Tensor) -> Tensor:
        features = _compute_fourier_features(polar, self.pair_count, self.harmonic_count)
        return ops.matmul(features, _to_tensor(self.trend_weights))


def _to_tensor(values: Any) -> Tensor:
    return ops.convert_to_tensor(np.array(values, "float32"))


def _to_polar(components: Tensor, pair_count: int) -> Tensor:
    if not pair_count:
        return components
    x, y = components[:, :pair_count], components[:, pair_count : 2 * pair_count]
    return ops.concatenate([ops.arctan2(y, x), ops.sqrt(x * x + y * y), components[:, 2 * pair_count :]], -1)


def _compute_fourier_features(polar: Tensor, pair_count: int, harmonic_count: int) -> Tensor:
    """A constant, then the cosine and sine of each multiple of the angles, which are the first `pair_count` columns."""
    features = [ops.ones_like(polar[:, :1])]
    for harmonic in range(1, harmonic_count + 1) if pair_count else ():
        features += [ops.cos(harmonic * polar[:, :pair_count]), ops.sin(harmonic * polar[:, :pair_count])]
    return ops.concatenate(features, -1)


def _fit_unmixing_matrix(centered: np.ndarray) -> np.ndarray:
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
    whitening = axes / np.sqrt(variances + MIN_VARIANCE)
    # FastICA cannot converge within the plane of a circle, where every rotation is equivalent.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return whitening @ FastICA(whiten=False, random_state=0).fit(centered @ whitening).components_.T


def _select_polar_pairs(components: np.ndarray, min_gain: float) -> list[list[int]]:
    """Select disjoint pairs of columns greedily, in descending order of `_compute_polar_gain`."""
    gains = {
        pair: _compute_polar_gain(*components[:, pair].T)
        for pair in itertools.combinations(range(components.shape[1]), 2)
    }
    candidates = [pair for pair, gain in gains.items() if min_gain < gain < np.inf]
    selected: list[list[int]] = []
    for pair in sorted(candidates, key=lambda pair: -gains[pair]):
        if set(pair).isdisjoint(itertools.chain(*selected)):
            selected.append(list(pair))
    return selected


def _compute_polar_gain(x: np.ndarray, y: np.ndarray) -> float:
    """I(x; y) − I(radius; angle) in nats. The joint entropies differ by the mean log radius, and otherwise cancel.

    The result is not finite if many values are equal.
    """
    from scipy.stats import differential_entropy

    radii = np.hypot(x, y)
    with np.errstate(divide="ignore", invalid="ignore"):
        entropies = differential_entropy([x, y, radii, np.arctan2(y, x)], axis=1)
        return float(entropies[:2].sum() - entropies[2:].sum() - np.log(radii).mean())


def _find_branch_cut_rotation(points: np.ndarray) -> np.ndarray:
    """The 2×2 rotation that moves the sparsest direction of `points` to the angle ±π, where the angle wraps around."""
    angles = np.sort(np.arctan2(points[:, 1], points[:, 0]))
    window = max(1, len(angles) // 100)
    spans = np.concatenate([angles[window:], angles[:window] + 2 * np.pi]) - angles
    rotation = np.pi - (angles[spans.argmax()] + spans.max() / 2)
    return np.array([[np.cos(rotation), np.sin(rotation)], [-np.sin(rotation), np.cos(rotation)]])
