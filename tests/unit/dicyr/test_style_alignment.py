"""The change of coordinates that `align_style` fits."""

import keras
import numpy as np
import pytest

import keras_disent as kd
from keras_disent.models.dicyr.style_alignment import StyleAlignment
from tests.unit.models import tiny


def align_codes(codes):
    """Return the fitted map and the aligned codes, after checking that it inverts them."""
    alignment = StyleAlignment.fit(codes, min_polar_gain=0.1, harmonic_count=4)
    aligned = keras.ops.convert_to_numpy(alignment.transform(keras.ops.convert_to_tensor(codes, "float32")))
    np.testing.assert_allclose(alignment.invert(aligned), codes, atol=1e-3)
    return alignment, aligned


@pytest.mark.parametrize("seed", range(4))
def test_cyclic_and_linear_factors_are_recovered_from_a_random_mixture(seed):
    random = np.random.default_rng(seed)
    angle, radius, offset = random.uniform([-2.9, 1, -1], [2.9, 1.4, 1], (3000, 3)).T
    sources = np.stack([radius * np.cos(angle), radius * np.sin(angle), offset], 1)
    alignment, aligned = align_codes(sources @ random.normal(size=(3, 3)) + 2)
    assert alignment.pair_count == 1
    for unit, factor in zip(aligned.T, (angle, radius, offset), strict=True):
        assert abs(np.corrcoef(unit, factor)[0, 1]) > 0.95


@pytest.mark.parametrize("distribution", ["normal", "uniform", "laplace"])
def test_independent_linear_factors_stay_cartesian(distribution):
    random = np.random.default_rng(0)
    codes = getattr(random, distribution)(size=(2000, 3)) @ random.normal(size=(3, 3))
    assert align_codes(codes)[0].pair_count == 0


@pytest.mark.parametrize("rank", [0, 1])
def test_rank_deficient_codes_stay_invertible(rank):
    codes = np.random.default_rng(0).normal(size=(200, rank)) @ np.ones((rank, 3))
    assert np.isfinite(align_codes(codes)[1]).all()


def test_calibration_aligns_each_domain_and_changes_no_decoded_image(tmp_path):
    model, (images, labels) = tiny.make_dicyr(classes=3, align_style=True), tiny.make_images(120)
    domains = {"source": images, "target": 255 - images}
    before = {name: model.swap(pixels[:4], pixels[4:8], name) for name, pixels in domains.items()}
    raw_style = model.encode(images)[1]
    model.calibrate(kd.data.pair((images, labels), domains["target"]))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for name, pixels in domains.items():
        style = loaded.encode(pixels, name)[1]
        np.testing.assert_allclose(style, model.encode(pixels, name)[1], atol=1e-5)
        np.testing.assert_allclose(style.std(0), 1, atol=0.05)
        np.testing.assert_allclose(loaded.swap(pixels[:4], pixels[4:8], name), before[name].astype(int), atol=1)
    unaligned = model.copy(model.settings.but(align_style=False))
    np.testing.assert_allclose(unaligned.encode(images)[1], raw_style, atol=1e-5)
