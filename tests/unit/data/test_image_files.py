import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from keras_disent import UserError
from keras_disent.data import read
from tests.unit.data.builders import encode_image, make_noise, write_file

IMAGE = np.kron(make_noise(1, 2, 3)[0], np.ones((16, 16, 1), np.uint8))
GREY = IMAGE[..., 0]


def decode_file(tmp_path, data, name="image.png"):
    return read(write_file(tmp_path / name, data)).image(0)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr(GREY)), (3, np.rot90(GREY, 2)), (5, GREY.T), (6, np.rot90(GREY)), (8, np.rot90(GREY, -1))],
)
def test_exif_rotation_is_applied(tmp_path, format, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode_image(stored, format, exif=exif, lossless=True)
    np.testing.assert_allclose(decode_file(tmp_path, data)[..., 0], GREY, atol=2)


@pytest.mark.parametrize(
    ("stored", "format"),
    [
        *((GREY.astype(np.uint16) * 257, format) for format in ("PNG", "TIFF", "PPM")),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
        (GREY.astype(np.int32), "TIFF"),
    ],
)
def test_high_bit_depth_images_are_scaled_not_clipped(tmp_path, stored, format):
    np.testing.assert_array_equal(decode_file(tmp_path, encode_image(stored, format))[..., 0], GREY)


def test_palette_one_bit_and_cmyk(tmp_path):
    image = Image.fromarray(IMAGE)
    np.testing.assert_array_equal(decode_file(tmp_path, encode_image(image.quantize(6))), IMAGE)
    np.testing.assert_array_equal(decode_file(tmp_path, encode_image(GREY > 128))[..., 2], (GREY > 128) * 255)
    np.testing.assert_allclose(decode_file(tmp_path, encode_image(image.convert("CMYK"), "JPEG")), IMAGE, atol=2)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_shows_against_its_transparent_background(tmp_path, mode, ink):
    drawn = np.eye(8, dtype=bool)
    image = Image.fromarray(np.dstack([np.full((8, 8, 3), ink), drawn * 255]).astype(np.uint8))
    image = image.quantize() if mode == "P" else image.convert(mode)
    np.testing.assert_array_equal(decode_file(tmp_path, encode_image(image))[..., 0], np.where(drawn, ink, 255 - ink))


def test_every_format_is_read_whatever_its_suffix_and_size(tmp_path):
    formats = {"JPG": "JPEG", "jpeg": "JPEG", "webp": "WEBP", "bmp": "BMP", "ppm": "PPM", "tif": "TIFF", "jpg": "PNG"}
    for index, (suffix, format) in enumerate(formats.items()):
        write_file(
            tmp_path / f"{index}.{suffix}", encode_image(np.full((5 + index, 9, 3), 30 * index, np.uint8), format)
        )
    np.testing.assert_allclose(read(tmp_path).pixels(4).mean(axis=(1, 2, 3)), 30 * np.arange(7), atol=2)


def test_corrupt_images_among_many_are_named_or_skipped(tmp_path, caplog):
    good, jpeg = encode_image(GREY[:4, :4]), encode_image(make_noise(1, 64, 64)[0], "JPEG")
    for index in range(100):
        write_file(tmp_path / "ab"[index % 2] / f"{index}.png", good)
    bad = {
        "cut.jpg": jpeg[:-200],
        "cut.png": encode_image(make_noise(1)[0])[:-60],
        "empty.png": b"",
        "page.jpg": b"<html>",
    }
    for name, data in bad.items():
        write_file(tmp_path / "a" / name, data)
    with pytest.raises(UserError, match="--skip-damaged") as error:
        read(tmp_path, labelled=True)
    assert np.bincount(read(tmp_path, labelled=True, skip_damaged=True).labels).tolist() == [50, 50]
    assert len(read(tmp_path, labelled=False, skip_damaged=True)) == 100
    assert all(name in str(error.value) and name in caplog.text for name in bad)


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_rejected_from_the_header(tmp_path, side):
    data = encode_image(GREY)
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(UserError, match=r"huge\.png.*250,000,000 pixels"):
        decode_file(tmp_path, data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:], "huge.png")


def test_too_large_a_file_is_rejected_unread(tmp_path):
    with (tmp_path / "huge.tif").open("wb") as file:
        file.truncate(10**9 + 1)
    with pytest.raises(UserError, match=r"huge\.tif.*1,000,000,000 bytes"):
        read(tmp_path)


def test_a_phones_heic_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode_image(np.rot90(IMAGE), "HEIF", exif=exif.tobytes(), quality=-1, chroma=444)
    np.testing.assert_allclose(decode_file(tmp_path, data, "IMG_1.HEIC"), IMAGE, atol=3)
    with pytest.raises(UserError, match="corrupt"):
        decode_file(tmp_path, data[:-40], "IMG_1.HEIC")


@pytest.mark.parametrize("error", [MemoryError(), OSError("out of memory when reading image file")])
def test_running_out_of_memory_is_not_skipped_as_corruption(tmp_path, monkeypatch, error):
    def load(image):
        raise error

    write_file(tmp_path / "big.png", encode_image(IMAGE))
    monkeypatch.setattr(ImageFile.ImageFile, "load", load)
    with pytest.raises(UserError, match=r"^Ran out of memory while reading .*big\.png"):
        read(tmp_path, skip_damaged=True)


@pytest.mark.parametrize("size", [32, 224, 600])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_decoded_smaller_and_looks_the_same(tmp_path, monkeypatch, size, orientation):
    photo = Image.fromarray(make_noise(1, 30, 40)[0]).resize((3001, 2003), Image.Resampling.BICUBIC)
    (exif := Image.Exif())[274] = orientation
    images = read(write_file(tmp_path / "photo.jpg", encode_image(photo, "JPEG", exif=exif)))
    full_size, loaded, load = images.image(0), [], ImageFile.ImageFile.load
    assert sorted(full_size.shape[:2]) == [2003, 3001]
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: loaded.append(image.size) or load(image))
    expected = np.asarray(Image.fromarray(full_size).resize((size, size), Image.Resampling.BILINEAR), int)
    assert np.abs(images.pixels(size)[0] - expected).mean() < 2
    assert 1.5 * size <= min(loaded[0]) <= 1002


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_reduced_jpeg_is_resized_through_its_crop_box(tmp_path, orientation):
    """At a quarter of 1401 pixels, the decoder pads by three. Ignoring that would shift the edges at the far side."""
    y, x = np.indices((1401, 1401)) + 35
    checkerboard = (255 * ((x // 70 + y // 70) % 2)).astype(np.uint8)
    (exif := Image.Exif())[274] = orientation
    data = encode_image(checkerboard, "JPEG", exif=exif, quality=95)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).resize((224, 224), Image.Resampling.BILINEAR)
    actual = read(write_file(tmp_path / "photo.jpg", data)).pixels(224)[0, ..., 0]
    without_box = Image.open(io.BytesIO(data))
    without_box.draft(None, (336, 336))
    without_box = ImageOps.exif_transpose(without_box).resize((224, 224), Image.Resampling.BILINEAR)
    assert np.abs(actual - np.asarray(expected, int)).max() < 30
    assert np.abs(np.asarray(without_box) - np.asarray(expected, int)).max() > 60


def make_exif(*entries):
    """EXIF data with orientation 6, and `entries` of (tag, type, count, 4 value bytes)."""
    entries = sorted([(274, 3, 1, b"\6"), *entries])
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_mistyped_exif_tag_does_not_affect_the_image(tmp_path, format):
    for tag in 271, 282, 296, 306, 531, 34665, 34853:  # text, rational and short tags, and pointers to other tables
        for value_type, count, value in (
            (1, 2, b"72"),
            (2, 3, b"72"),
            (3, 2, b"\1\0\2"),
            (9, 1, b"\xff" * 4),
            (11, 1, b"?"),
        ):
            data = encode_image(np.rot90(GREY), format, exif=make_exif((tag, value_type, count, value)), lossless=True)
            np.testing.assert_allclose(decode_file(tmp_path, data)[..., 0], GREY, atol=2)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_unparseable_exif_is_ignored(tmp_path, format):
    data = encode_image(GREY, format, exif=b"Exif\0\0not a TIFF header", lossless=True)
    np.testing.assert_allclose(decode_file(tmp_path, data)[..., 0], GREY, atol=2)


@pytest.mark.parametrize("insert_before", [b"IDAT", b"IEND"])
@pytest.mark.parametrize(
    ("chunk_type", "header"), [(b"iCCP", b"p\0\0"), (b"zTXt", b"k\0\0"), (b"iTXt", b"k\0\1\0\0\0")]
)
@pytest.mark.parametrize("stored", [IMAGE, GREY * np.uint16(257)], ids=["8-bit", "16-bit"])
def test_a_png_with_megabytes_of_metadata_is_read(tmp_path, stored, chunk_type, header, insert_before):
    data = encode_image(np.rot90(stored), exif=make_exif())
    body = header + zlib.compress(bytes(2_000_000))
    chunk = struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", zlib.crc32(chunk_type + body))
    offset = data.index(insert_before) - 4
    np.testing.assert_array_equal(decode_file(tmp_path, data[:offset] + chunk + data[offset:])[..., 0], GREY)
    assert PngImagePlugin.MAX_TEXT_CHUNK == 2**20  # other users of Pillow keep its limit


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP"])
def test_any_file_that_passes_read_can_be_decoded(tmp_path, format):
    random, original = np.random.default_rng(0), encode_image(IMAGE, format, exif=make_exif((305, 2, 2, b"a")))
    for index in range(40):
        mutated = np.frombuffer(original, np.uint8).copy()
        mutated[random.integers(26, min(len(original), 200), 2)] = random.integers(0, 8, 2)
        write_file(tmp_path / f"{index}.png", mutated.tobytes())
    write_file(tmp_path / "original.png", original)
    images = read(tmp_path, skip_damaged=True)
    assert images.pixels(8).shape == (len(images), 8, 8, 3)
