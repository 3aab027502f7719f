import keras
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import map_coordinates

import keras_disent as kd
from keras_disent.layers.augmentation import sample_bilinear

to_numpy = keras.ops.convert_to_numpy


@pytest.mark.parametrize("seed", range(8))
def test_resize_matches_pillow(seed):
    random = np.random.default_rng(seed)
    image = random.integers(0, 256, (*random.integers(3, 90, 2), 3), np.uint8)
    expected = Image.fromarray(image).resize((32, len(image)), Image.BILINEAR).resize((32, 32), Image.BILINEAR)
    np.testing.assert_array_equal(to_numpy(kd.layers.Resize(32)(image[None]))[0], expected)
    np.testing.assert_array_equal(to_numpy(kd.layers.Resize(32)(np.float32(image[None])))[0], expected)
    np.testing.assert_array_equal(kd.data.as_image_set([image]).pixels(32)[0], expected)


@pytest.mark.parametrize(
    ("shape", "message"), [((8, 8, 3), "batch axis"), ((1, 3, 8, 8), "shaped"), ((8, 8), "shaped")]
)
def test_resize_rejects_other_layouts(shape, message):
    with pytest.raises(kd.UserError, match=message):
        kd.layers.Resize(8)(np.zeros(shape, "uint8"))


def test_each_domain_has_its_own_statistics():
    layer, x = kd.layers.DomainBatchNormalization(momentum=0), np.random.default_rng(0).normal(3, 2, (50, 4))
    layer(x, domain=1, training=True)
    layer(x + 9, domain=1, training=True, update=False)
    np.testing.assert_allclose(to_numpy(layer(x, domain=1)), (x - x.mean(0)) / x.std(0), atol=1e-4)
    np.testing.assert_allclose(to_numpy(layer(x, domain=0)), x, atol=1e-3)


def test_bilinear_sampling_matches_scipy():
    random = np.random.default_rng(0)
    images, (x, y) = (
        random.random((2, 9, 9, 1), "float32"),
        random.uniform(-0.7, 0.7, (2, 2, 9, 9, 1)).astype("float32"),
    )
    expected = [
        map_coordinates(images[i, ..., 0], [8 * y[i] + 4, 8 * x[i] + 4], order=1, mode="nearest") for i in (0, 1)
    ]
    np.testing.assert_allclose(
        to_numpy(sample_bilinear(*map(keras.ops.convert_to_tensor, (images, x, y)))), expected, atol=3e-3
    )


def test_black_border_fills_with_zeros():
    images, seed = keras.ops.ones((1, 9, 9, 1)), keras.random.SeedGenerator(0)
    halved = kd.layers.Augmentation(zoom_out=np.log(2))
    np.testing.assert_allclose(to_numpy(halved(images, seed)), 1)
    np.testing.assert_allclose(
        to_numpy(halved.but(black_border=True)(images, seed))[0, ..., 0], np.pad(np.ones((5, 5)), 2), atol=1e-5
    )


def test_tint_takes_the_color_of_the_previous_image():
    drawings = np.random.default_rng(0).random((3, 5, 5, 1), "float32")
    colors = np.float32([[0, 0, 1], [1, 1, 0], [1, 0.5, 0.2]])[:, None, None]
    tinted = kd.layers.Augmentation(tint=1)(keras.ops.array(drawings * colors), keras.random.SeedGenerator(0))
    np.testing.assert_allclose(to_numpy(tinted), drawings * colors[[2, 0, 1]], atol=1e-5)


def test_plain_border_has_the_color_of_the_corners():
    images = np.full((1, 9, 9, 3), [0.9, 0.5, 0.2], "float32")
    images[0, 4] = 0  # a stroke from edge to edge
    halved = kd.layers.Augmentation(zoom_out=np.log(2), plain_border=True)
    expected = images.copy()
    expected[0, 4, :2] = expected[0, 4, -2:] = images[0, 0, 0]
    np.testing.assert_allclose(
        to_numpy(halved(keras.ops.array(images), keras.random.SeedGenerator(0))), expected, atol=2e-3
    )


@pytest.mark.parametrize(
    "change", sorted(kd.layers.Augmentation.model_fields.keys() - {"black_border", "plain_border"})
)
def test_every_augmentation_acts_alone_and_stays_in_range(change):
    images = keras.ops.convert_to_tensor(np.random.default_rng(0).random((8, 16, 16, 3), "float32"))
    changed = to_numpy(
        kd.layers.Augmentation(**{change: 20 if change == "rotate" else 0.5})(images, keras.random.SeedGenerator(0))
    )
    assert changed.shape == images.shape
    assert 0 <= changed.min() <= changed.max() <= 1
    assert np.abs(changed - to_numpy(images)).max() > 0.1
    np.testing.assert_array_equal(
        to_numpy(kd.layers.Augmentation()(images, keras.random.SeedGenerator(0))), to_numpy(images)
    )
