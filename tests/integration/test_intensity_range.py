"""A model saves the intensity range of its 16-bit training images, and applies it at prediction."""

import keras
import numpy as np
import pytest

import keras_disent as kd
from tests.unit.data.builders import encode_image, write_file
from tests.unit.models import tiny


def write_camera_images(directory, full_scale):
    """Two classes that differ only in exposure. Returns the samples, in the order of their paths."""
    exposures = np.repeat([0.95, 0.25], 4)[:, None, None] * full_scale
    samples = (np.random.default_rng(full_scale).random((8, tiny.SIZE, tiny.SIZE)) * exposures).astype("uint16")
    for index, image in enumerate(samples):
        write_file(directory / ("bright" if index < 4 else "dark") / f"{index}.png", encode_image(image))
    return samples


def scale_samples(samples, full_scale):
    return np.rint(samples / full_scale * 255).astype("uint8")


@pytest.mark.parametrize("make_model", [tiny.make_dicyr, tiny.make_dsr])
def test_a_saved_model_applies_each_domains_range(tmp_path, make_model):
    full_scales = {"source": 65535, "target": 4095}
    samples = {domain: write_camera_images(tmp_path / domain, scale) for domain, scale in full_scales.items()}
    model = tiny.compile_eagerly(make_model())
    model.fit(kd.data.pair(tmp_path / "source", tmp_path / "target", 8), verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert model.intensity_ranges == {"source": (0, 65535), "target": (0, 4095)}
    for domain, full_scale in full_scales.items():
        expected = model.encode(scale_samples(samples[domain], full_scale), domain)[0]
        np.testing.assert_allclose(model.encode(tmp_path / domain, domain)[0], expected, atol=1e-4)
        np.testing.assert_allclose(model.encode(tmp_path / domain / "dark/7.png", domain)[0], expected[7:], atol=1e-4)
    expected = model.predict(scale_samples(samples["target"], 4095))
    np.testing.assert_allclose(model.predict(tmp_path / "target/dark"), expected[4:], atol=1e-4)


def test_a_model_without_a_range_encodes_an_image_the_same_alone_as_in_a_batch(tmp_path):
    write_camera_images(tmp_path, 4095)
    model = kd.zoo.load("dicyr-usps-mnist")
    np.testing.assert_allclose(model.encode(tmp_path / "dark/7.png")[0], model.encode(tmp_path)[0][7:], atol=1e-4)
