import contextlib
import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.backbones import extraction
from keras_disent.data.storage import cache
from keras_disent.self_training.feature_group import FeatureGroup
from tests.unit.data.builders import encode_image, make_noise, write_class_directories
from tests.unit.dsr.tiny import make_convnet

PIXELS = make_noise(20)
IMAGES = kd.data.as_image_set(PIXELS)


class CountingExtractor:
    """A backbone that gives the mean colour, and counts its images."""

    def __init__(self, fails_after=None):
        self.image_count, self.fails_after = 0, fails_after

    def __call__(self, pixels):
        if self.image_count == self.fails_after:
            raise KeyboardInterrupt
        self.image_count += len(pixels)
        return pixels.mean((1, 2))


def extract_pooled(images, extractor, size, identity):
    groups = [FeatureGroup("pooled", 3), extraction.PIXEL_GROUP]
    return extraction.extract_groups(images, extractor, size, groups, ["pooled"], identity)


def count_extracted(images=IMAGES, identity="mean", run=None):
    """How many images had to pass through the backbone; the features are checked."""
    run = run or CountingExtractor()
    result = extract_pooled(images, run, 8, identity)
    np.testing.assert_allclose(result, images.pixels(8).mean((1, 2)), rtol=1e-6)
    return run.image_count


def test_an_image_is_extracted_once_in_any_set_and_order():
    assert count_extracted(IMAGES.take([0, 1, 1, 2, 0])) == 3
    assert count_extracted(kd.data.as_image_set(PIXELS[::-1])) == 17
    assert count_extracted() == 0


def test_a_set_larger_than_a_chunk_keeps_its_order(monkeypatch):
    monkeypatch.setattr(extraction, "IMAGES_PER_CHUNK", 7)
    assert count_extracted() == 20


def test_another_backbone_or_none_shares_nothing():
    assert [count_extracted(identity=identity) for identity in ("one", "two", None, None)] == [20] * 4


def test_a_file_is_known_by_its_content_not_its_name(tmp_path):
    directory = write_class_directories(tmp_path, PIXELS, ["a", "b"] * 10)
    assert count_extracted(kd.data.read(directory)) == 20
    (directory / "a/0000.png").rename(directory / "b/moved.png")
    (directory / "a/0002.png").write_bytes(encode_image(255 - PIXELS[2]))
    assert count_extracted(kd.data.read(directory)) == 1


def test_an_interrupted_extraction_resumes(monkeypatch):
    monkeypatch.setattr(extraction, "PIXELS_PER_BATCH", 1)
    with pytest.raises(KeyboardInterrupt):
        count_extracted(run=CountingExtractor(fails_after=16))
    assert count_extracted() == 4


def test_one_changed_byte_costs_one_image():
    count_extracted()
    content = bytearray(cache.get_cache_path().read_bytes())
    content[content.index(PIXELS[3].mean((0, 1)).astype("<f4").tobytes())] ^= 1
    cache.get_cache_path().write_bytes(content)
    assert (count_extracted(), count_extracted()) == (1, 0)


def test_no_corruption_gives_wrong_features_or_an_error():
    count_extracted()
    whole, random = cache.get_cache_path().read_bytes(), np.random.default_rng(0)
    corrupted = [b"", b"<html>", whole[:5000]]
    for _ in range(60):
        content = np.frombuffer(whole, "uint8").copy()
        content[random.choice(np.flatnonzero(content), 3)] = random.integers(256, size=3)
        corrupted.append(content.tobytes())
    recovered = []
    for content in corrupted:
        cache.get_cache_path().write_bytes(content)
        recovered.append(any(count_extracted() == 0 for _ in range(3)))
    assert np.mean(recovered) > 0.9  # a corrupted index can go on missing an image, which only costs time


def test_runs_share_the_cache_at_once():
    with ThreadPoolExecutor(4) as runs:
        assert sum(runs.map(count_extracted, [IMAGES.take(np.roll(range(20), 5 * n)) for n in range(4)])) >= 20
    assert count_extracted() == 0


def test_a_locked_cache_is_reported_and_kept(monkeypatch):
    count_extracted()
    monkeypatch.setattr(cache, "LOCK_TIMEOUT_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(cache.get_cache_path())) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(kd.UserError, match=r"locked.*KERAS_DISENT_CACHE"):
            count_extracted()
    assert count_extracted() == 0


def test_the_oldest_entries_are_evicted(monkeypatch):
    count_extracted()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "MAX_BYTES", 1)
        count_extracted(IMAGES.take([0]), "another")
    assert (count_extracted(IMAGES.take(range(3, 20))), count_extracted(IMAGES.take(range(3)))) == (0, 3)


def test_memory_holds_a_batch_of_pixels_not_the_set():
    images = kd.data.as_image_set(make_noise(400))
    tracemalloc.start()
    extract_pooled(images, lambda pixels: pixels[:, 0, 0], 128, "corner")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 128 * 128 * 3 / 2


def test_features_that_are_not_finite_are_refused_and_not_kept():
    with pytest.raises(kd.UserError, match="NaN or infinity for"):
        extract_pooled(IMAGES, lambda pixels: np.full((len(pixels), 3), np.nan), 8, "mean")
    assert count_extracted() == 20


def test_an_own_backbones_entries_follow_its_weights_and_its_preprocessing():
    changed = make_convnet()
    changed.layers[1].bias.assign(np.ones(6))
    for network in make_convnet(), make_convnet(scale=1 / 128), changed:
        expected = network.predict_on_batch(PIXELS.astype("float32")).mean((1, 2))
        np.testing.assert_allclose(kd.DSR(backbone=network).features(PIXELS), expected, atol=1e-5)
