"""Converting image arrays of any layout and dtype to uint8 RGB, and resizing them."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from keras_disent.errors import UserError

CHANNEL_COUNTS = (1, 2, 3, 4)  # grey, grey and alpha, RGB, RGBA
MIN_FLOAT_PEAK = 16  # fractional pixels with a lower maximum are standardised or overshoot 0..1
MIN_WHITE_LEVEL = 240


def to_channels_last(images: np.ndarray, name: str) -> np.ndarray:
    """A view, (n, h, w, channels), of images that are (n, h, w), (n, h, w, channels) or (n, channels, h, w)."""
    if images.dtype.kind not in "buif":
        raise UserError(f"{name}: images must hold numbers, not {images.dtype}.")
    if 0 in images.shape[1:]:
        raise UserError(f"{name}: images of shape {images.shape} have no pixels.")
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and images.shape[3] in CHANNEL_COUNTS:
        return images
    if images.ndim == 4 and images.shape[1] in CHANNEL_COUNTS:
        return images.transpose(0, 2, 3, 1)
    raise UserError(
        f"{name}: images must have shape (n, height, width) or (n, height, width, channels) with 1 to 4 channels, "
        f"not {images.shape}. For a single image, pass [image]."
    )


def infer_float_scale(chunks: Iterable[np.ndarray], name: str) -> int:
    """The factor, 255 or 1, that maps float pixels to 0..255. One factor serves a set, so a dark image stays dark."""
    peak, min_fractional_peak = 0.0, np.inf
    for chunk in chunks:
        if chunk.dtype in (np.uint8, np.bool_):
            continue
        low, high = float(chunk.min()), float(chunk.max())
        if not (low >= -1e-3 and high <= 255.001):  # also true of NaN
            raise UserError(
                f"{name}: pixel values range from {low:.4g} to {high:.4g}. Pass raw pixels (0..255, or floats in "
                "0..1): the model does its own normalisation."
            )
        if chunk.dtype.kind == "f":
            peak = max(peak, high)
            if high < min_fractional_peak and (chunk != np.rint(chunk)).any():
                min_fractional_peak = high
    if peak <= 1.001:
        return 255
    if min_fractional_peak <= 1.001 or (peak < MIN_FLOAT_PEAK and min_fractional_peak < np.inf):
        raise UserError(
            f"{name}: cannot tell whether these float pixels are in 0..1 or 0..255 (some images peak at "
            f"{min_fractional_peak:.4g}, the set at {peak:.4g}). Convert them to uint8."
        )
    return 1


def to_uint8(images: np.ndarray, scale: float) -> np.ndarray:
    """Opaque uint8 images, (n, h, w, 1 or 3), from (n, h, w, channels). `scale` multiplies floats."""
    if images.dtype.kind == "f":
        images = np.rint(images.astype(np.float32) * scale).clip(0, 255)
    elif images.dtype.kind == "b":
        images = images * np.uint8(255)
    images = images.astype(np.uint8, copy=False)
    return np.stack([_flatten_alpha(image) for image in images]) if images.shape[3] in (2, 4) else images


def _flatten_alpha(image: np.ndarray) -> np.ndarray:
    """Composite `image` over white, or over black if it is a white drawing that would be invisible."""
    pillow_image = Image.fromarray(image)
    on_white, on_black = (Image.new(pillow_image.mode[:-1], pillow_image.size, colour) for colour in ("white", "black"))
    on_white.paste(pillow_image, mask=pillow_image)
    composite = np.asarray(on_white)
    if composite.min() >= MIN_WHITE_LEVEL and image[..., -1].any():
        on_black.paste(pillow_image, mask=pillow_image)
        composite = np.asarray(on_black)
    return np.atleast_3d(composite)


def to_rgb(images: np.ndarray) -> np.ndarray:
    return np.concatenate([images] * 3, axis=-1) if images.shape[-1] == 1 else images


def resize(images: np.ndarray, size: int) -> np.ndarray:
    """Pillow's bilinear resize of uint8 (n, h, w, 1 or 3) to (n, size, size, 1 or 3).

    The width is resized before the height, as in the `Resize` layer. In a single call, Pillow reverses that order for
    a tall image, which rounds differently.
    """
    n, height, width, channels = images.shape
    if (height, width) == (size, size):
        return images
    rows = _resize_with_pillow(images.reshape(n * height, width, channels), n * height, size)
    side_by_side = rows.reshape(n, height, size, channels).swapaxes(0, 1).reshape(height, n * size, channels)
    return _resize_with_pillow(side_by_side, size, n * size).reshape(size, n, size, channels).swapaxes(0, 1)


def _resize_with_pillow(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    pillow_image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.asarray(pillow_image.resize((width, height), Image.Resampling.BILINEAR))
