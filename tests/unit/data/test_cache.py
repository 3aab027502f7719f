import numpy as np
import pytest

from keras_disent import UserError
from keras_disent.data import as_image_set, read
from keras_disent.data.storage import decoding
from keras_disent.data.storage.cache import create_pixel_array
from tests.unit.data.builders import make_noise, make_parquet, write_file


def test_pixels_are_decoded_once_for_each_content_and_size(tmp_path, monkeypatch):
    images = make_noise(300, 4, 4)
    file = write_file(tmp_path / "a.parquet", make_parquet(images))
    read(file).pixels(4)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "decode_image", lambda *_: pytest.fail("decoded again"))
        np.testing.assert_array_equal(read(file.rename(tmp_path / "b.parquet")).pixels(4), images)
    images[150] = 0
    changed = read(write_file(tmp_path / "b.parquet", make_parquet(images)))
    np.testing.assert_array_equal(changed.pixels(4), images)
    assert changed.pixels(2).shape == (300, 2, 2, 3)


@pytest.mark.parametrize("count", [20, 600])
def test_a_decoded_set_is_the_same_set_and_decodes_no_more(count, tmp_path, monkeypatch):
    full_set = read(
        write_file(tmp_path / "a.parquet", make_parquet(make_noise(count, 6, 6), [0, 1] * (count // 2), ["a", "b"]))
    )
    rows = np.random.default_rng(0).permutation(count)[: count // 2]
    encoded, decoded = full_set.take(rows), full_set.take(rows).decoded(4)
    assert (decoded.name, decoded.paths, decoded.fingerprint) == (encoded.name, encoded.paths, encoded.fingerprint)
    np.testing.assert_array_equal(decoded.labels, encoded.labels)
    np.testing.assert_array_equal(decoded.image(3), encoded.image(3))
    np.testing.assert_array_equal(decoded.pixels(5), encoded.pixels(5))
    expected = full_set.pixels(4)[rows]
    monkeypatch.setattr(decoding, "decode_image", lambda *_: pytest.fail("decoded again"))
    np.testing.assert_array_equal(decoded.pixels(4), expected)
    np.testing.assert_array_equal(np.concatenate(list(decoded.take([7, 2, 5]).batches(4, 2))), expected[[7, 2, 5]])


def test_many_pixels_are_mapped_from_a_file_that_has_no_name(cache, monkeypatch):
    """Windows could neither rename nor delete a named one while it is mapped."""
    for module in "storage.cache", "image_set":
        monkeypatch.setattr(f"keras_disent.data.{module}.MAX_BYTES_IN_MEMORY", 1000)
    images = make_noise(300, 4, 4)
    assert isinstance(create_pixel_array(images.shape), np.memmap)
    pixels = as_image_set(images).take(slice(None, None, -1)).pixels(4)
    np.testing.assert_array_equal(pixels, images[::-1])
    assert not pixels.flags.writeable
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_a_cache_that_cannot_be_written_says_how_to_move_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_DISENT_CACHE", str(write_file(tmp_path / "file", b"")))
    with pytest.raises(UserError, match="KERAS_DISENT_CACHE"):
        read(write_file(tmp_path / "a.parquet", make_parquet(make_noise(300, 4, 4)))).pixels(4)
