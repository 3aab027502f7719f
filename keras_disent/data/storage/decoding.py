"""Decoding an image file's bytes to the upright, opaque uint8 image that a viewer shows."""

import contextlib
import io
import struct
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from keras_disent.data.storage import intensity
from keras_disent.data.storage.intensity import Extent, IntensityRange
from keras_disent.data.storage.pixels import to_uint8
from keras_disent.errors import OutOfMemoryError, UserError

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 1_000_000_000
# An allowlist, because some of Pillow's other formats start an external program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF", "GIF", "AVIF", "HEIF", "JPEG2000")
MIN_DRAFT_SIZE = 336
"""The shortest side to which a JPEG is reduced while decoding. Below it, the result differs visibly from a resize."""

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = range(3)  # TIFF's photometric interpretations
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_BIT_DEPTH = slice(24, 25)
PNG_IMAGE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
HIGH_BIT_DEPTH_SIGNATURES = (*TIFF_SIGNATURES, b"P2", b"P5", b"Pf", b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")
"""With PNG, the formats that can give more than 8 bits: TIFF, PGM, PFM and JPEG 2000."""
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
# Pillow's default limit would reject a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class HighBitDepthImage(NamedTuple):
    """Unscaled `samples`, `(height, width, bands)`, and the metadata needed to display them."""

    samples: np.ndarray
    orientation: Any = None
    has_alpha: bool = False
    no_data: float | None = None
    is_inverted: bool = False

    @property
    def colour_samples(self) -> np.ndarray:
        return self.samples[..., : 1 if self.samples.shape[2] < 3 else 3]

    def measure_extent(self) -> Extent:
        return intensity.measure_extent(
            self.colour_samples, intensity.get_valid_mask(self.colour_samples, self.no_data)
        )

    def to_pillow(self, intensity_range: IntensityRange | None) -> Image.Image:
        """The 8-bit image, not yet rotated. With no `intensity_range`, one is fitted to this image alone."""
        intensity_range = intensity_range or intensity.fit_intensity_range([self.measure_extent()])
        valid = intensity.get_valid_mask(self.colour_samples, self.no_data)
        pixels = intensity.scale_to_uint8(self.colour_samples, valid, intensity_range)
        if self.is_inverted:
            pixels = (255 - pixels) * valid
        if self.has_alpha:
            alpha = np.nan_to_num(self.samples[..., -1], posinf=0)
            opaque = intensity.estimate_full_scale(float(alpha.max()))
            pixels = np.dstack([pixels, intensity.scale_to_uint8(alpha, alpha >= 0, (0, opaque))])
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def decode_image(
    data: bytes, name: str, size: int | None = None, intensity_range: IntensityRange | None = None
) -> np.ndarray:
    """Decode `data` to uint8 `(height, width, 1 or 3)`.

    Args:
        data: The file's bytes.
        name: The file's name, for error messages.
        size: The side that the caller resizes to. A large JPEG is then decoded at reduced resolution.
        intensity_range: The sample values of black and white, if the image has more than 8 bits.
    """
    with _translate_errors(name):
        image = _open_image(data)
        if size and isinstance(image, Image.Image) and image.format != "HEIF":  # HEIF's draft is a separate thumbnail
            full_size = image.size
            draft = image.draft(None, (max(MIN_DRAFT_SIZE, 3 * size // 2),) * 2)
            if draft and image.size != full_size:
                # The reduced JPEG is padded to whole pixels. `draft[1]` is the box that the original covers.
                image = image.resize((size, size), Image.Resampling.BILINEAR, draft[1])
        return to_array(image, intensity_range)


def check_image(data: bytes, name: str) -> Extent | None:
    """Raise a UserError unless `decode_image` will succeed. Returns the extent of a high-bit-depth image."""
    with _translate_errors(name):
        image = _open_image(data)
        if isinstance(image, HighBitDepthImage):
            return image.measure_extent()
        if image.format != "HEIF":
            image.draft(None, (1, 1))  # a JPEG is read to its end at an eighth of its size
        to_array(image.crop((0, 0, 1, 1)))  # loads every pixel, and converts only one
        return None


def can_have_high_bit_depth(data: bytes) -> bool:
    """A fast test of the file's header. Only `check_image` is conclusive."""
    if data.startswith(PNG_SIGNATURE):
        return data[PNG_BIT_DEPTH] == b"\x10"
    return data.startswith(HIGH_BIT_DEPTH_SIGNATURES)


def has_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def to_array(image: Image.Image | HighBitDepthImage, intensity_range: IntensityRange | None = None) -> np.ndarray:
    """An open image as upright, opaque uint8 `(height, width, 1 or 3)`."""
    if isinstance(image, Image.Image) and has_high_bit_depth(image):
        image = extract_samples(image)
    if isinstance(image, HighBitDepthImage):
        orientation, image = image.orientation, image.to_pillow(intensity_range)
    else:
        orientation = _read_orientation(image)
    # ImageOps.exif_transpose also serializes the EXIF data again, which fails on any mistyped tag.
    if (transpose := TRANSPOSE_BY_ORIENTATION.get(orientation)) is not None:
        image = image.transpose(transpose)
    if image.has_transparency_data:
        return to_uint8(np.asarray(image.convert("RGBA"))[None], 1)[0]
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def extract_samples(image: Image.Image) -> HighBitDepthImage:
    """The samples of a high-bit-depth greyscale image, which Pillow's `convert` would clip to white."""
    orientation = _read_orientation(image)
    return HighBitDepthImage(np.asarray(image)[..., None], orientation)


def _read_orientation(image: Image.Image) -> Any:
    image.load()  # Pillow rotates a TIFF while loading it, and removes the tag
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers ignore EXIF data that they cannot parse
        return None


@contextlib.contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        # Pillow warns about invalid metadata that leaves the pixels intact, and about sizes that MAX_PIXELS covers.
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except Image.DecompressionBombError:
        raise UserError(f"{name}: the image exceeds the limit of {MAX_PIXELS:,} pixels.") from None
    except UnidentifiedImageError:
        raise UserError(f"{name}: corrupt, or not in a supported format ({', '.join(FORMATS)}).") from None
    except Exception as error:  # each decoder has its own exception types
        if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
            raise OutOfMemoryError(name) from error
        raise UserError(f"{name}: the image is corrupt ({error}).") from error


def _open_image(data: bytes) -> Image.Image | HighBitDepthImage:
    if not data:
        raise UserError("the image file is empty.")
    if data.startswith(TIFF_SIGNATURES) and (tiff := _open_high_bit_depth_tiff(data)):
        return tiff
    if not data.startswith(PNG_SIGNATURE):
        return _open_with_pillow(data)
    try:
        return _open_png(data)
    except (ValueError, SyntaxError, UnidentifiedImageError):  # Pillow rejects a profile or text above 1 MB
        return _open_png(_strip_png_metadata(data))


def _open_with_pillow(data: bytes) -> Image.Image | HighBitDepthImage:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    _check_pixel_count(image.width * image.height)
    return extract_samples(image) if has_high_bit_depth(image) else image


def _open_png(data: bytes) -> Image.Image | HighBitDepthImage:
    image = _open_with_pillow(data)
    if isinstance(image, HighBitDepthImage):
        return image
    image.load()  # metadata may follow the pixels
    if data[PNG_BIT_DEPTH] != b"\x10":
        return image
    import imagecodecs  # Pillow keeps only the high byte of 16-bit colour

    samples = imagecodecs.png_decode(_strip_png_metadata(data))
    return HighBitDepthImage(samples, _read_orientation(image), has_alpha=samples.shape[2] in (2, 4))


def _strip_png_metadata(data: bytes) -> bytes:
    """The PNG with only the chunks that determine the displayed image."""
    chunks, start = [PNG_SIGNATURE], len(PNG_SIGNATURE)
    while start + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length  # the length, the type and the CRC take 4 bytes each
        if chunk_type in PNG_IMAGE_CHUNKS:
            chunks.append(data[start:end])
        start = end
    return b"".join(chunks)


def _open_high_bit_depth_tiff(data: bytes) -> HighBitDepthImage | None:
    """Pillow opens few kinds of high-bit-depth TIFF. Returns None for the 8-bit ones, which it handles."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if np.max(page.bitspersample) <= 8 or page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB):
            return None
        _check_pixel_count(page.imagewidth * page.imagelength * page.imagedepth)
        if (band_count := page.samplesperpixel) > 4:
            raise UserError(f"the image has {band_count} bands. Save it with one or three.")
        planes = page.asarray(squeeze=False)[:, 0]
        if planes.dtype.kind not in "uif":
            raise UserError(f"the image has samples of type {planes.dtype}. Save it with integers or floats.")
        return HighBitDepthImage(
            planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1),
            page.tags.valueof("Orientation"),
            has_alpha=band_count in (2, 4) and any(page.extrasamples[-1:]),
            no_data=page.nodata if "GDAL_NODATA" in page.tags else None,
            is_inverted=page.photometric == WHITE_IS_ZERO,
        )


def _check_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise Image.DecompressionBombError
