"""The `zoo` preset's network and optimizer."""

import keras
import numpy as np
import pytest
from scipy.ndimage import zoom

import keras_disent as kd
from keras_disent.training import fitting
from keras_disent.training.recipe import Training
from tests.unit.models import tiny

to_numpy = keras.ops.convert_to_numpy
LAYERED = {"preset": "zoo", "task_units": 8, "shape_units": 3}


def test_shape_units_ignore_polarity_and_hue_and_the_classifier_ignores_them():
    model, images = tiny.make_dicyr(classes=3, **LAYERED), tiny.make_images(6)[0]
    task = model.encode(images)[0]
    for changed in 255 - images, images[..., ::-1]:
        other = model.encode(changed)[0]
        np.testing.assert_allclose(other[:, 5:], task[:, 5:], atol=1e-5)
        assert np.abs(other[:, :5] - task[:, :5]).max() > 1e-3
    assert np.ptp(task[:, 5:], axis=0).min() > 1e-3
    np.testing.assert_array_equal(
        to_numpy(model.outputs(task + np.float32([0] * 5 + [9] * 3))), to_numpy(model.outputs(task))
    )


def test_reconstruction_trains_only_the_shape_and_style_trunks():
    model = tiny.make_dicyr(
        **LAYERED, weights=dict.fromkeys(kd.DiCyR.settings_type.list_terms(), 0) | {"reconstruction": 1}
    )
    model.compile(keras.optimizers.SGD(1.0), run_eagerly=keras.backend.backend() != "jax")
    columns = model.prepare(data := kd.data.pair(tiny.make_images(8), batch_size=8))
    parts = {name: getattr(model.encoder, name) for name in ("trunk", "task_head", "shape_trunk", "style_trunk")}
    before = {name: part.trainable_weights[0].numpy().copy() for name, part in parts.items()}
    model.fit_prepared(data, columns, [], steps_per_epoch=1, verbose=0)
    updated = {name for name, part in parts.items() if (part.trainable_weights[0].numpy() != before[name]).any()}
    assert updated == {"shape_trunk", "style_trunk"}


def test_decoder_colors_the_foreground_and_adds_an_interpolated_background():
    model, random = tiny.make_dicyr(classes=3, **LAYERED), np.random.default_rng(0)
    model.build()
    decoder, codes = model.decoders[0], random.normal(size=(2, 11)).astype("float32")
    colors = random.normal(size=(10, 3)).astype("float32")
    decoder.colours.parts[0].bias.assign(colors.ravel())
    background = zoom(colors[1:].reshape(3, 3, 3), (tiny.SIZE / 3, tiny.SIZE / 3, 1), order=1)
    foreground_color = 0.3 + colors[0] / 2 + colors[0].mean()
    np.testing.assert_allclose(
        to_numpy(decoder(codes)), to_numpy(decoder.figure(codes)) * foreground_color + background, atol=1e-5
    )


@pytest.mark.parametrize("settings", [{"shape_units": 2}, LAYERED | {"shape_units": 8}])
def test_shape_units_need_the_layered_network_and_fewer_than_all_task_units(settings):
    with pytest.raises(kd.UserError, match="shape_units"):
        tiny.make_dicyr(**settings)


@pytest.mark.parametrize("shape", [(3, 3, 4, 16), (20, 48), (3, 3, 1, 16), (16,), ()])
def test_muon_orthogonalizes_kernels_and_uses_adam_for_narrow_ones(shape):
    gradient = np.random.default_rng(0).normal(size=shape).astype("float32")
    weight = keras.Variable(np.zeros(shape, "float32"))
    optimizer = fitting.make_optimizer(Training(optimizer="muon", learning_rate=0.1, schedule="constant"), 1)
    optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
    expected = np.sign(gradient)
    if gradient.size > 200:
        left, values, right = np.linalg.svd(matrix := gradient.reshape(-1, shape[-1]), full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(3):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        expected = 0.2 * max(matrix.shape) ** 0.5 * (left * values @ right).reshape(shape)
    np.testing.assert_allclose(weight.numpy(), -0.1 * expected, atol=2e-4)
