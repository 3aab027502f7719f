"""Scaling high-bit-depth samples (more than 8 bits, or float) to uint8.

An intensity range is the pair of sample values `(black, white)` that map to 0 and 255. It is a continuous function of
the samples' extent, so a small change in the samples gives a small change in the pixels.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

IntensityRange = tuple[float, float]

FULL_SCALES = np.array([4.0**power - (power >= 4) for power in range(-64, 65)])
"""The standard white levels: ..., 0.25, 1, 4, 16, 64, 255, 1023, 4095, 16383, 65535, ..."""
OUTLIER_FRACTION, MIN_OUTLIER_COUNT = 0.001, 4
"""How many pixels at each end of an image's histogram may be hot or dead without changing its extent."""
STRETCHED_CONTRAST, UNSTRETCHED_CONTRAST = 1 / 8, 1 / 3
"""Samples that span less than the first fraction of full scale are stretched fully, and above the second not at all."""
NO_DATA_VALUES = (-9999, -(2**15), -(2**31))
MAX_VALID_MAGNITUDE = 1e30  # GDAL and NetCDF fill float rasters with larger values
MAX_SHARED_SPAN_RATIO = 4
"""A target shares the source's range if that is at most this many times as wide as its own."""
MIN_VISIBLE_LEVELS = 4


class Extent(NamedTuple):
    """The lowest and highest sample of an image or a set, without outliers."""

    low: float
    high: float
    is_integer: bool


def get_valid_mask(samples: np.ndarray, no_data: float | None) -> np.ndarray:
    """False where a sample is NaN, infinite, a conventional fill value, or the file's declared `no_data`."""
    valid = np.ones(samples.shape, bool) if no_data is None else samples != no_data
    if samples.dtype.kind == "f":
        valid &= np.abs(samples) < np.float64(MAX_VALID_MAGNITUDE)
    if samples.dtype.kind != "u":
        valid &= ~np.isin(samples, NO_DATA_VALUES)
    return valid


def measure_extent(samples: np.ndarray, valid: np.ndarray) -> Extent:
    """The extent of the `valid` entries of `samples`, `(height, width, channels)`."""
    values, channel_count, is_integer = samples[valid], samples.shape[2], samples.dtype.kind != "f"
    if not values.size:
        return Extent(0, 0, is_integer)
    low, high = _compute_trimmed_bounds(values, channel_count)
    # Sensors mark masked and saturated regions with 0 and 65535. These set no scale if all other samples are far away.
    is_marker = (values == 0) | (values == np.float32(65535))
    if low < high and 0 < np.count_nonzero(is_marker) < values.size / 2:
        inner_low, inner_high = _compute_trimmed_bounds(values[~is_marker], channel_count)
        weight = float(np.interp((inner_high - inner_low) / (high - low), [1 / 8, 1 / 4], [1, 0]))
        low, high = low + weight * (inner_low - low), high + weight * (inner_high - high)
    return Extent(low, high, is_integer)


def fit_intensity_range(extents: Collection[Extent]) -> IntensityRange:
    """One range for all `extents`: 0 to the sensor's full scale, narrowed where that would leave little contrast."""
    low, high = min(extent.low for extent in extents), max(extent.high for extent in extents)
    origin, width = min(low, 0), high - low
    full_scale = estimate_full_scale(high - origin)
    min_span = full_scale / 256
    if all(extent.is_integer for extent in extents):  # one count never becomes more than one level
        full_scale, min_span = max(full_scale, 255), max(min_span - 1, 255)
    contrast = np.interp(width / full_scale, [STRETCHED_CONTRAST, UNSTRETCHED_CONTRAST], [1, UNSTRETCHED_CONTRAST])
    span = min(full_scale, max(width / float(contrast), min_span))
    # The unused levels lie below and above the samples in the same proportion as they do at full scale.
    fraction_below = (low - origin) / (full_scale - width) if full_scale > width else 0
    black = low - fraction_below * (span - width)
    return float(black), float(black + span)


def estimate_full_scale(peak: float) -> float:
    """The standard white level of which `peak` reaches at least half, interpolated between two levels otherwise."""
    if peak <= FULL_SCALES[0]:
        return 1.0
    index = int(np.searchsorted(FULL_SCALES, peak))
    lower, upper = FULL_SCALES[index - 1 : index + 1]
    if peak >= upper / 2:
        return float(upper)
    return float(lower * (upper / lower) ** (math.log(peak / lower) / math.log(upper / 2 / lower)))


def align_intensity_range(fitted: IntensityRange, reference: IntensityRange) -> IntensityRange:
    """`reference` if it suits samples whose own range is `fitted`, as with one camera. Otherwise closer to `fitted`."""
    black, white = fitted
    union = min(black, reference[0]), max(white, reference[1])
    span_ratio = (union[1] - union[0]) / (white - black)
    if span_ratio >= 2 * MAX_SHARED_SPAN_RATIO:
        return fitted
    weight = max(0, span_ratio / MAX_SHARED_SPAN_RATIO - 1)
    return union[0] + weight * (black - union[0]), union[1] + weight * (white - union[1])


def scale_to_uint8(samples: np.ndarray, valid: np.ndarray, intensity_range: IntensityRange) -> np.ndarray:
    """Map `samples` linearly from `intensity_range` to 0..255, with clipping. Invalid samples become 0."""
    black, white = intensity_range
    values = samples.astype(np.result_type(samples.dtype, np.float32))
    values[~valid] = black
    return np.rint((values.clip(black, white) - black) / (white - black) * 255).astype(np.uint8)


def is_blank(extent: Extent, intensity_range: IntensityRange) -> bool:
    """Whether an image that has contrast loses nearly all of it under `intensity_range`."""

    def count_levels(black: float, white: float) -> float:
        return 255 * (min(extent.high, white) - max(extent.low, black)) / (white - black)

    return count_levels(*intensity_range) < MIN_VISIBLE_LEVELS <= count_levels(*fit_intensity_range([extent])) / 8


def _compute_trimmed_bounds(values: np.ndarray, channel_count: int) -> tuple[float, float]:
    pixel_count = values.size // channel_count
    outlier_count = min(max(MIN_OUTLIER_COUNT, math.ceil(OUTLIER_FRACTION * pixel_count)), pixel_count // 16)
    ranks = [outlier_count * channel_count, values.size - 1 - outlier_count * channel_count]
    low, high = np.partition(values, ranks)[ranks]
    return float(low), float(high)
