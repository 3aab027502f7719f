"""Scaling images of more than 8 bits."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from keras_disent import UserError
from keras_disent.data import as_image_set, pair, read
from keras_disent.data.joining import join_image_sets
from keras_disent.data.storage import intensity
from tests.unit.data.builders import encode_image, make_noise, write_file

COLOUR = make_noise(1, 12, 16)[0]
COLOUR[0], COLOUR[1], COLOUR[-1] = 0, 255, 0
GREY = COLOUR[..., 0]
RAMP = np.linspace(0, 1, 1024).reshape(32, 32)
STANDARD_FORMATS = {
    "8 bits in 16": lambda x: x.astype("uint16"),
    "10 bits in 16": lambda x: x.astype("uint16") * 4,
    "12 bits in 16": lambda x: x.astype("uint16") * 16 + 7,
    "16 bits": lambda x: x.astype("uint16") * 256 + 99,
    "thermal": lambda x: x.astype("uint16") + 29000,
    "half floats": lambda x: (x / 255).astype("float16"),
}
OTHER_FORMATS = {
    "signed": lambda x: x.astype("int16") * 12 - 1000,
    "32 bits": lambda x: x.astype("uint32") * 16_000_000,
    "just over 1": lambda x: x.astype("float32") / 250,
    "faint": lambda x: x.astype("float32") / 1e9,
    "degrees": lambda x: x / 17 + 20,
}
FORMATS = STANDARD_FORMATS | OTHER_FORMATS


def encode_tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **{"photometric": "rgb" if samples.ndim == 3 else "minisblack"} | options)
    return file.getvalue()


def write_exposures(directory, peaks):
    for index, peak in enumerate(peaks):
        write_file(directory / f"{index}.png", encode_image((RAMP * peak).astype("uint16")))
    return directory


def get_means(images):
    return images.pixels(32).mean((1, 2, 3))


@pytest.fixture
def decode(tmp_path):
    return lambda data: read(write_file(tmp_path / "image.tif", data)).image(0).astype(int)


@pytest.mark.parametrize("format", STANDARD_FORMATS)
def test_a_standard_range_gives_the_eight_bit_image(decode, format):
    samples = FORMATS[format](COLOUR)
    np.testing.assert_allclose(decode(encode_tiff(samples[..., 0]))[..., 0], GREY, atol=1)
    np.testing.assert_allclose(decode(encode_tiff(samples, compression="lzw")), COLOUR, atol=1)
    if samples.dtype == np.uint16:
        np.testing.assert_allclose(decode(imagecodecs.png_encode(samples)), COLOUR, atol=1)
        np.testing.assert_allclose(decode(encode_image(samples[..., 0]))[..., 0], GREY, atol=1)


@pytest.mark.parametrize("format", OTHER_FORMATS)
def test_any_other_range_is_linear_with_at_least_half_contrast(decode, format):
    pixels = decode(encode_tiff(FORMATS[format](COLOUR))).ravel()
    slope, intercept = np.polyfit(COLOUR.ravel(), pixels, 1)
    assert slope >= 0.5
    np.testing.assert_allclose(pixels, slope * COLOUR.ravel() + intercept, atol=1)


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (12, 12), (32896, 128), (65535, 255)])
def test_a_uniform_image_keeps_its_level(decode, value, expected):
    np.testing.assert_allclose(decode(encode_tiff(np.full((8, 8), value, "uint16"))), expected, atol=1)


@pytest.mark.parametrize(
    ("format", "marker", "is_declared", "expected_level"),
    [
        ("degrees", np.nan, False, 0),
        ("degrees", -9999, False, 0),
        ("just over 1", -3.4e38, False, 0),
        ("just over 1", 9.97e36, False, 0),
        ("12 bits in 16", 65535, False, 255),
        ("thermal", 0, False, 0),
        ("signed", -32768, False, 0),
        ("thermal", 29300, True, 0),
    ],
)
def test_no_data_values_do_not_affect_the_scale(decode, format, marker, is_declared, expected_level):
    samples = FORMATS[format](GREY)
    expected = decode(encode_tiff(samples))
    samples[-1], expected[-1] = marker, expected_level
    actual = decode(encode_tiff(samples, extratags=[(42113, "s", 0, str(marker))] * is_declared))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("peak", [900, 4000, 4200, 12000])
@pytest.mark.parametrize("hot_value", [20000, 65535])
def test_hot_pixels_do_not_affect_the_other_pixels(decode, peak, hot_value):
    samples = (RAMP * peak).astype("uint16")
    expected = decode(encode_tiff(samples))
    samples[0, :3] = hot_value
    np.testing.assert_allclose(decode(encode_tiff(samples))[1:], expected[1:], atol=2)


@pytest.mark.parametrize("offset", [0, -500, 300, 29000])
@pytest.mark.parametrize("is_integer", [True, False])
def test_the_scale_is_continuous_and_never_nearly_blank(offset, is_integer):
    """The level of each of five samples, as their width grows from 255 to 65,535 in steps of 0.5%."""
    levels = []
    for width in np.geomspace(255, 65535, 1100):
        black, white = intensity.fit_intensity_range([intensity.Extent(offset, offset + width, is_integer)])
        levels.append(255 * (offset + width * np.linspace(0, 1, 5) - black) / (white - black))
    levels = np.array(levels)
    assert np.abs(np.diff(levels, axis=0)).max() < 5
    assert levels.min() > -1e-6 and levels.max() < 255 + 1e-6 and np.ptp(levels, axis=1).min() > 80


def test_one_cameras_images_keep_their_relative_brightness(tmp_path):
    peaks = np.array([500, 2000, 4000, 4200])
    images = read(write_exposures(tmp_path, peaks))
    means = get_means(images)
    np.testing.assert_allclose(means / means[-1], peaks / peaks[-1], rtol=0.02)
    assert means[-1] > 100
    np.testing.assert_array_equal(get_means(images.take([0])), means[:1])
    for form in list(images.paths), [Image.fromarray((RAMP * peak).astype("uint16")) for peak in peaks]:
        np.testing.assert_array_equal(as_image_set(form).pixels(32), images.pixels(32))


@pytest.mark.parametrize("intensity_range", [None, (0, 4095), [100.0, 3000.0]])
@pytest.mark.parametrize("is_decoded", [False, True])
def test_under_a_given_range_an_image_is_the_same_alone_as_in_a_set(tmp_path, intensity_range, is_decoded):
    images = read(write_exposures(tmp_path, [500, 60000]))
    together = (images.decoded(32) if is_decoded else images).with_default_intensity_range(intensity_range)
    alone = read(tmp_path / "0.png").with_default_intensity_range(intensity_range)
    np.testing.assert_array_equal(together.pixels(32)[:1], alone.pixels(32))
    assert next(together.keys("pixels")) == next(alone.keys("pixels")) != next(images.keys("pixels"))
    if intensity_range:
        expected = np.interp((RAMP * 500).astype(int), intensity_range, [0, 255])
        np.testing.assert_allclose(alone.image(0)[..., 0], expected, atol=0.501)


def test_eight_bit_images_ignore_the_range(tmp_path):
    images = read(write_file(tmp_path / "a.png", encode_image(COLOUR)))
    scaled = images.with_default_intensity_range((0, 1000))
    assert images.intensity_range is None
    assert list(scaled.keys("pixels")) == list(images.keys("pixels")) == [f"pixels 4 {images.digest(0)}"]
    np.testing.assert_array_equal(scaled.image(0), COLOUR)


@pytest.mark.parametrize(("target_peak", "expected"), [(900, (0, 4095)), (4000, (0, 4095)), (60000, (0, 65535))])
def test_a_target_shares_the_sources_range_if_it_fits(tmp_path, target_peak, expected):
    source = read(write_exposures(tmp_path / "source", [500, 4000])).with_labels([0, 1])
    target = read(write_exposures(tmp_path / "target", [target_peak]))
    data = pair(source, target)
    assert data.source.with_default_intensity_range((0, 1e6)).intensity_range == (0, 4095)  # it is fixed
    assert data.target.intensity_range == pytest.approx(expected, rel=0.01)
    joined = join_image_sets([source, target.with_labels([0])])
    np.testing.assert_array_equal(joined.image(2), data.target.image(0))


def test_a_target_from_a_much_shallower_camera_gets_its_own_range(tmp_path):
    source = read(write_exposures(tmp_path / "source", [60000])).with_labels([0])
    assert pair(source, write_exposures(tmp_path / "target", [4000])).target.intensity_range == (0, 4095)


def test_a_range_that_blanks_images_or_is_invalid_is_reported(tmp_path, caplog):
    images = read(write_exposures(tmp_path, [500, 60000]))
    images.with_default_intensity_range((0, 4095))
    assert not caplog.text
    images.with_fitted_intensity_range()
    assert "1 of the images" in caplog.text and "0.png" in caplog.text
    with pytest.raises(UserError, match="black < white"):
        images.with_default_intensity_range((5, 5))


def test_tiff_layouts(decode):
    samples = COLOUR * np.uint16(257)
    for order in "<>":
        white_is_zero = encode_tiff(65535 - samples[..., 0], photometric="miniswhite", byteorder=order)
        np.testing.assert_array_equal(decode(white_is_zero)[..., 0], GREY)
    np.testing.assert_allclose(decode(encode_tiff(samples[..., 0] >> 4, bitspersample=12))[..., 0], GREY, atol=1)
    np.testing.assert_array_equal(decode(encode_tiff(samples.transpose(2, 0, 1), planarconfig="separate")), COLOUR)
    np.testing.assert_array_equal(decode(encode_tiff(np.rot90(samples), extratags=[(274, "H", 1, 6)])), COLOUR)
    with_alpha = np.dstack([samples, np.where(GREY > 99, 65535, 0).astype("uint16")])
    for data in encode_tiff(with_alpha, extrasamples=["unassalpha"]), imagecodecs.png_encode(with_alpha):
        np.testing.assert_array_equal(decode(data), np.where(GREY[..., None] > 99, COLOUR, 255))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (encode_tiff(np.zeros((8, 8, 13), "uint16"), photometric="minisblack", planarconfig="contig"), "13 bands"),
        (encode_tiff(COLOUR / 255)[:-500], "corrupt"),
    ],
    ids=["bands", "cut"],
)
def test_a_tiff_that_cannot_be_shown_says_why(decode, data, cause):
    with pytest.raises(UserError, match=rf"image\.tif: .*{cause}"):
        decode(data)
