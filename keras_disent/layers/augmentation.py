"""Random image augmentation in `keras.ops`, so that it runs inside the training step on the model's device."""

import math

import keras
import numpy as np
from keras import ops
from pydantic import NonNegativeFloat

from keras_disent.options import Options
from keras_disent.tensors import Tensor


class Augmentation(Options):
    """The maximum magnitude of each transformation, in either direction; 0 disables it.

    Lengths are fractions of the image's side.
    """

    rotate: NonNegativeFloat = 0
    """Rotation angle in degrees."""
    zoom: NonNegativeFloat = 0
    """Natural logarithm of the zoom factor."""
    zoom_out: float = 0
    """The center of the `zoom` range, on the same scale. Positive values shrink the image."""
    stretch: NonNegativeFloat = 0
    """Logarithm of an additional zoom factor on the width."""
    shear: NonNegativeFloat = 0
    """Horizontal shear factor."""
    shift: NonNegativeFloat = 0
    """Translation along each axis."""
    elastic: NonNegativeFloat = 0
    """Standard deviation of a smooth random displacement field."""
    black_border: bool = False
    """Fill the area outside the image with black. By default edge pixels are repeated, which smears strokes there."""
    plain_border: bool = False
    """Fill the area outside the image with the mean color of its four corners."""
    neighbours: NonNegativeFloat = 0
    """Probability that another image of the batch is overlaid at the left edge, and likewise at the right edge."""
    stroke: NonNegativeFloat = 0
    """Probability of adding a short line segment with the image's maximum brightness."""
    blur: NonNegativeFloat = 0
    """Standard deviation of a Gaussian blur."""
    gamma: NonNegativeFloat = 0
    """Logarithm of the gamma correction's exponent. On line drawings it changes the stroke thickness."""
    colour: NonNegativeFloat = 0
    """Logarithm of each channel's gain."""
    tint: NonNegativeFloat = 0
    """Probability that a drawing on black takes the foreground color of another image of the batch."""
    recolour: NonNegativeFloat = 0
    """Probability that the channels are mixed by a random matrix around a random mean color. Contrast may invert."""
    texture: NonNegativeFloat = 0
    """Probability that the image is replaced by its absolute difference from a random pattern of patches."""
    lighting: NonNegativeFloat = 0
    """Standard deviation of a smooth additive brightness field, relative to the image's standard deviation."""
    noise: NonNegativeFloat = 0
    """Standard deviation of Gaussian pixel noise, relative to the image's standard deviation."""
    invert: NonNegativeFloat = 0
    """Probability that the image is replaced by its negative."""
    erase: NonNegativeFloat = 0
    """Side of a square that is filled with the image's mean color."""

    def __call__(self, images: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
        """Augment float `(n, size, size, channels)` images in 0..1."""
        random = _RandomParameters(images, seed)
        if self.neighbours:
            images = _add_neighbors(images, self.neighbours, random)
        if any((self.rotate, self.zoom, self.zoom_out, self.stretch, self.shear, self.shift, self.elastic)):
            images = self._apply_warp(images, random)
        if self.stroke:
            images = _add_stroke(images, self.stroke, random)
        if self.blur:
            images = _apply_blur(images, self.blur, random)
        if self.gamma:
            exponent = ops.exp(random.sample_uniform(self.gamma))
            images = ops.exp(ops.log(ops.relu(images) + 1e-6) * exponent)
        if self.colour:
            images = images * ops.exp(random.sample_uniform(self.colour, random.channels))
        if self.tint:
            images = random.select_images(self.tint, _apply_tint(images), images)
        if self.recolour:
            images = random.select_images(self.recolour, _mix_channels(images, random), images)
        if self.texture:
            images = random.select_images(self.texture, _apply_texture(images, random), images)
        if self.lighting or self.noise:
            images = self._add_noise(images, random)
        if self.invert:
            images = images + random.sample_mask(self.invert) * (1 - 2 * images)
        if self.erase:
            images = _mask_square(images, self.erase, random)
        return ops.clip(images, 0.0, 1.0)

    def _apply_warp(self, images: Tensor, random: "_RandomParameters") -> Tensor:
        """Apply the affine transformation and the elastic displacement in a single resampling."""
        angle = random.sample_uniform(math.radians(self.rotate))
        zoom = ops.exp(random.sample_uniform(self.zoom) + self.zoom_out)
        x = random.grid_x + random.sample_uniform(self.shear) * random.grid_y
        x = x * (zoom * ops.exp(random.sample_uniform(self.stretch)))
        y = random.grid_y * zoom
        cosine, sine = ops.cos(angle), ops.sin(angle)
        source_x = cosine * x - sine * y + random.sample_uniform(self.shift) + random.sample_field(self.elastic)
        source_y = sine * x + cosine * y + random.sample_uniform(self.shift) + random.sample_field(self.elastic)
        corners = images[:, :: random.size - 1, :: random.size - 1]
        fill = ops.mean(corners, (1, 2), keepdims=True) if self.plain_border else 0.0
        return fill + sample_bilinear(images - fill, source_x, source_y, self.black_border or self.plain_border)

    def _add_noise(self, images: Tensor, random: "_RandomParameters") -> Tensor:
        offset = random.sample_field(self.lighting)
        if self.noise:
            deviation = random.sample_uniform(self.noise)
            offset = offset + deviation * random.sample_normal(random.size, random.size, random.channels)
        return images + offset * ops.std(images, (1, 2, 3), keepdims=True)


class _RandomParameters:
    """Samples per-image parameters that broadcast against a batch of `images`. A magnitude of 0 samples nothing."""

    def __init__(self, images: Tensor, seed: keras.random.SeedGenerator) -> None:
        self.seed = seed
        self.batch_size, self.size, self.channels = ops.shape(images)[0], images.shape[1], images.shape[3]
        coordinates = np.linspace(-0.5, 0.5, self.size, dtype="float32")
        self.grid_x = ops.convert_to_tensor(coordinates[None, None, :, None])
        self.grid_y = ops.convert_to_tensor(coordinates[None, :, None, None])

    def sample_uniform(self, limit: float, channels: int = 1) -> Tensor:
        """`(n, 1, 1, channels)` values in `-limit..limit`."""
        if not limit:
            return 0.0
        return keras.random.uniform((self.batch_size, 1, 1, channels), -limit, limit, "float32", self.seed)

    def sample_normal(self, *shape: int) -> Tensor:
        """`(n, *shape)` standard normal values."""
        return keras.random.normal((self.batch_size, *shape), seed=self.seed)

    def sample_mask(self, probability: float) -> Tensor:
        """`(n, 1, 1, 1)` values that are 1 with `probability`, else 0."""
        return ops.cast(self.sample_uniform(0.5) + 0.5 < probability, "float32")

    def sample_field(self, deviation: float, grid_size: int = 4, channels: int = 1) -> Tensor:
        """`(n, size, size, channels)` Gaussian noise, interpolated from `grid_size` control points per axis."""
        if not deviation:
            return 0.0
        weights = keras.random.normal((self.batch_size * channels, grid_size**2), stddev=deviation, seed=self.seed)
        planes = ops.matmul(weights, _make_radial_basis(self.size, grid_size))
        return ops.transpose(ops.reshape(planes, (-1, channels, self.size, self.size)), (0, 2, 3, 1))

    def select_images(self, probability: float, transformed: Tensor, images: Tensor) -> Tensor:
        """Take each row from `transformed` with `probability`, else from `images`."""
        return images + self.sample_mask(probability) * (transformed - images)


def _add_neighbors(images: Tensor, probability: float, random: _RandomParameters) -> Tensor:
    offset = round(0.6 * random.size)
    left = ops.pad(ops.roll(images, 1, 0)[:, :, offset:], ((0, 0), (0, 0), (0, offset), (0, 0)))
    right = ops.pad(ops.roll(images, 2, 0)[:, :, :-offset], ((0, 0), (0, 0), (offset, 0), (0, 0)))
    return ops.maximum(images, left * random.sample_mask(probability) + right * random.sample_mask(probability))


def _add_stroke(images: Tensor, probability: float, random: _RandomParameters) -> Tensor:
    x = random.grid_x - random.sample_uniform(0.2)
    y = random.grid_y - random.sample_uniform(0.3)
    angle = random.sample_uniform(0.8)
    along = ops.cos(angle) * x + ops.sin(angle) * y
    across = ops.cos(angle) * y - ops.sin(angle) * x
    half_length, half_width = 0.17 + random.sample_uniform(0.07), 0.05
    distance_to_edge = ops.minimum(half_length - ops.abs(along), half_width - ops.abs(across))
    opacity = ops.clip(distance_to_edge * random.size, 0.0, 1.0) * random.sample_mask(probability)
    return images + opacity * (ops.max(images, (1, 2), keepdims=True) - images)


def _apply_blur(images: Tensor, max_deviation: float, random: _RandomParameters) -> Tensor:
    """A separable Gaussian blur, as one matrix product per axis."""
    deviation = ops.abs(random.sample_uniform(max_deviation)) + 1e-4
    exponents = -0.5 * ops.square((random.grid_x - random.grid_y) / deviation)
    kernel = ops.softmax(exponents[..., 0], -1)[:, None]
    planes = ops.matmul(ops.matmul(kernel, ops.transpose(images, (0, 3, 1, 2))), ops.swapaxes(kernel, 2, 3))
    return ops.transpose(planes, (0, 2, 3, 1))


def _apply_tint(images: Tensor) -> Tensor:
    colors = ops.roll(ops.max(images, (1, 2), keepdims=True), 1, 0)
    return ops.max(images, -1, keepdims=True) * colors / (ops.max(colors, -1, keepdims=True) + 1e-6)


def _mix_channels(images: Tensor, random: _RandomParameters) -> Tensor:
    size, channels = random.size, random.channels
    centered = ops.reshape(images - ops.mean(images, (1, 2), keepdims=True), (-1, size * size, channels))
    mixed = ops.reshape(ops.matmul(centered, random.sample_normal(channels, channels)), (-1, size, size, channels))
    contrast = 0.7 * ops.std(images, (1, 2, 3), keepdims=True) / (ops.std(mixed, (1, 2, 3), keepdims=True) + 1e-3)
    return ops.clip(mixed * contrast + 0.5 + random.sample_uniform(0.3, channels), 0.0, 1.0)


def _apply_texture(images: Tensor, random: _RandomParameters) -> Tensor:
    plane_count = 1 + random.channels  # one for brightness, and a weaker one for each channel
    patches = 0.6 * ops.tanh(random.sample_field(2, 4, plane_count)) + random.sample_field(0.3, 10, plane_count)
    mean_color = 0.5 + random.sample_uniform(0.5) + random.sample_uniform(0.2, random.channels)
    pattern = mean_color + random.sample_uniform(0.6) * (patches[..., :1] + 0.4 * patches[..., 1:])
    return ops.abs(images - ops.clip(pattern, 0.0, 1.0))


def _mask_square(images: Tensor, side: float, random: _RandomParameters) -> Tensor:
    distance_x = ops.abs(random.grid_x - random.sample_uniform(0.5))
    distance_y = ops.abs(random.grid_y - random.sample_uniform(0.5))
    is_inside = ops.maximum(distance_x, distance_y) < side / 2
    return ops.where(is_inside, ops.mean(images, (1, 2), keepdims=True), images)


def sample_bilinear(images: Tensor, x: Tensor, y: Tensor, black_border: bool = False) -> Tensor:
    """Sample `images` at the `(n, size, size, 1)` coordinates `x` and `y`, where the image spans -0.5..0.5."""
    size, channels = images.shape[1], images.shape[3]
    pixels_outside = (ops.maximum(ops.abs(x), ops.abs(y)) - 0.5) * (size - 1)
    x, y = (ops.clip((coordinate + 0.5) * (size - 1), 0, size - 1.001) for coordinate in (x, y))
    left, top = ops.floor(x), ops.floor(y)
    image_offsets = ops.reshape(ops.arange(ops.shape(images)[0], dtype="int32"), (-1, 1, 1)) * size * size
    top_left_index = image_offsets + ops.cast(top * size + left, "int32")[..., 0]
    pixels = ops.reshape(images, (-1, channels))
    top_left, top_right, bottom_left, bottom_right = (
        ops.take(pixels, top_left_index + offset, axis=0) for offset in (0, 1, size, size + 1)
    )
    upper = top_left + (x - left) * (top_right - top_left)
    lower = bottom_left + (x - left) * (bottom_right - bottom_left)
    samples = upper + (y - top) * (lower - upper)
    return samples * ops.clip(1 - pixels_outside, 0.0, 1.0) if black_border else samples


def _make_radial_basis(size: int, grid_size: int) -> np.ndarray:
    """`(grid_size**2, size**2)` Gaussian basis functions, scaled so that unit-variance weights give unit variance."""
    basis = np.exp(-0.5 * ((np.linspace(0, grid_size - 1, size) - np.arange(grid_size)[:, None]) / 0.6) ** 2)
    basis[basis < 1e-6] = 0  # products of the tails would be subnormal floats, which are slow on a CPU
    basis /= np.linalg.norm(basis, axis=0)
    return np.kron(basis, basis).astype("float32")
