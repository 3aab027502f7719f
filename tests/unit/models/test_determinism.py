"""What the trained weights depend on: the seed and the data, but not target labels or Keras's global settings."""

import keras
import numpy as np
import pytest

import keras_disent as kd
from tests.unit.models import tiny

IMAGES = tiny.make_images(5, seed=7)[0]
TARGET = 255 - tiny.make_images(18, seed=1)[0]
GLOBAL_SETTINGS = {
    "mixed_float16": (keras.config.set_dtype_policy, "float32"),
    "mixed_bfloat16": (keras.config.set_dtype_policy, "float32"),
    "channels_first": (keras.config.set_image_data_format, "channels_last"),
}


def fit_one_step(model, target):
    model.run_eagerly = True
    model.fit(kd.data.pair(tiny.make_images(24), target, 8), steps_per_epoch=1, verbose=0)
    return model


@pytest.fixture(scope="module", params=tiny.METHODS)
def reference(request):
    return fit_one_step(tiny.METHODS[request.param](), TARGET)


@pytest.fixture
def change_global_setting():
    yield lambda value: GLOBAL_SETTINGS[value][0](value)
    for set_value, default in GLOBAL_SETTINGS.values():
        set_value(default)


def test_the_same_seed_gives_the_same_weights_for_any_target_labels(reference):
    target = kd.data.as_image_set(TARGET, np.random.default_rng(0).integers(0, 3, 18))
    assert tiny.has_same_weights(fit_one_step(tiny.METHODS[reference.method](), target), reference)


@pytest.mark.parametrize("method", tiny.METHODS)
def test_source_only_never_sees_the_target(method):
    models = [fit_one_step(tiny.METHODS[method](ablation="source-only"), target) for target in (TARGET, None)]
    assert tiny.has_same_weights(*models)
    assert not models[0].adapts


def test_global_settings_change_neither_training_nor_loading(reference, change_global_setting, tmp_path):
    expected, backbone = reference.predict(IMAGES), {"backbone": tiny.make_backbone()}
    change_global_setting("mixed_float16")
    change_global_setting("channels_first")
    model = fit_one_step(tiny.METHODS[reference.method](**backbone if reference.takes_features else {}), TARGET)
    assert tiny.has_same_weights(model, reference)
    model.save(tmp_path / "model.keras")
    loaded = kd.zoo.load(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(IMAGES), expected, atol=1e-5)
    np.testing.assert_allclose(loaded(IMAGES), expected, atol=1e-5)
    assert keras.config.dtype_policy().name == "mixed_float16"
    assert keras.config.image_data_format() == "channels_first"


def test_adapt_gives_the_same_model_under_a_global_policy(change_global_setting, monkeypatch):
    monkeypatch.setattr(kd.DSR, "run_eagerly", property(lambda _: True, lambda *_: None))
    source, target = tiny.make_features(30), tiny.make_features(30, 1, 0.5)[0]
    expected = kd.adapt(source, target, steps=2).model
    change_global_setting("mixed_bfloat16")
    model = kd.adapt(source, target, steps=2).model
    assert tiny.has_same_weights(model, expected)
    np.testing.assert_allclose(model.predict(target), expected.predict(target), atol=1e-5)
