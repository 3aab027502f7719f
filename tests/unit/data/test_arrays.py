import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from keras_disent import UserError
from keras_disent.data import as_image_set
from tests.unit.data.builders import get_label_names, make_noise

IMAGES = make_noise(6)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 40), st.integers(5, 40), st.integers(1, 40), st.booleans())
def test_a_batch_is_resized_exactly_as_pillow_resizes_each_image(height, width, size, grey):
    images = make_noise(5, height, width)[..., 0] if grey else make_noise(5, height, width)
    # Width first, as the models' own resize does; in one call, Pillow takes a tall image in the opposite order.
    narrowed = [Image.fromarray(image).resize((size, height), Image.Resampling.BILINEAR) for image in images]
    expected = [image.resize((size, size), Image.Resampling.BILINEAR).convert("RGB") for image in narrowed]
    for form in (images, list(images)):
        np.testing.assert_array_equal(as_image_set(form).pixels(size), expected)
        np.testing.assert_array_equal(np.concatenate(list(as_image_set(form).batches(size, 2))), expected)


@pytest.mark.parametrize(
    "form",
    [
        IMAGES / 255,
        (IMAGES / 255).astype(np.float16),
        IMAGES.astype(np.float32),
        IMAGES.astype(np.int64),
        IMAGES.transpose(0, 3, 1, 2),
        list(IMAGES.transpose(0, 3, 1, 2) / 255),
        np.concatenate([IMAGES, np.full((6, 8, 8, 1), 255, np.uint8)], axis=-1),
        [Image.fromarray(image) for image in IMAGES],
        IMAGES.tolist(),
    ],
)
def test_the_same_pixels_in_any_form_are_the_same_set(form):
    np.testing.assert_array_equal(as_image_set(form).pixels(8), IMAGES)
    assert as_image_set(form).fingerprint == as_image_set(IMAGES).fingerprint


@pytest.mark.slow
def test_a_torch_tensor_is_the_same_set():
    import torch

    test_the_same_pixels_in_any_form_are_the_same_set(torch.tensor(IMAGES / 255, requires_grad=True).movedim(3, 1))


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (IMAGES / 127.5 - 1, "raw pixels"),
        (IMAGES.astype(np.uint16) * 257, "raw pixels"),
        (np.full((2, 8, 8), np.nan), "nan"),
        (IMAGES / 240, "0..1 or 0..255"),
        ([IMAGES[0] / 255, IMAGES[1] / 1], "0..1 or 0..255"),
        (IMAGES[0], "single image"),
        (IMAGES[0, ..., 0], "single image"),
        (np.zeros((2, 8, 8, 7)), "1 to 4 channels"),
        (IMAGES[:0], "no images"),
        ([], "no images"),
        (None, "NoneType"),
        ((IMAGES, [0, 1]), "6 images but 2 labels"),
    ],
)
def test_ambiguous_input_is_rejected_with_its_cause(images, cause):
    with pytest.raises(UserError, match=cause):
        as_image_set(images)


def test_an_array_at_the_requested_size_is_neither_copied_nor_writable():
    pixels = as_image_set(IMAGES).pixels(8)
    assert np.shares_memory(pixels, IMAGES) and not pixels.flags.writeable


def test_take_keeps_images_labels_and_factors_together():
    images = as_image_set(IMAGES, list("abcabc")).with_factors(size=range(6)).take([5, 4, 0]).take([True, False, True])
    np.testing.assert_array_equal(images.pixels(8), IMAGES[[5, 0]])
    assert (get_label_names(images), images.factors["size"].tolist()) == (["c", "a"], [5, 0])
    unlabelled = images.without_labels()
    assert (unlabelled.labels, unlabelled.class_names, unlabelled.factors) == (None, (), {})


def test_the_fingerprint_depends_only_on_the_images():
    images, changed = as_image_set(IMAGES), IMAGES.copy()
    changed[3, 0, 0, 0] ^= 1
    assert images.with_labels(range(6)).fingerprint == images.fingerprint
    assert len({each.fingerprint for each in (images, as_image_set(changed), images.take(slice(None, None, -1)))}) == 3
    assert [as_image_set(changed).digest(i) == images.digest(i) for i in range(6)] == [i != 3 for i in range(6)]
