import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_disent import UserError
from keras_disent.data import as_image_set
from tests.unit.data.builders import get_label_names, make_noise

IMAGES, LABELS = make_noise(7), np.array([3, 7, 12, 3, 7, 12, 3])


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):  # past the end, it gives empty batches and no IndexError
        return IMAGES[3 * index : 3 * index + 3], LABELS[3 * index : 3 * index + 3]


def make_unsized_dataset(elements):
    return tf.data.Dataset.from_tensor_slices(elements).filter(lambda *_: True)


def make_torch_dataset():
    import torch

    return torch.utils.data.TensorDataset(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS))


def make_torch_loader(dataset):
    import torch

    return torch.utils.data.DataLoader(dataset, batch_size=3)


@pytest.mark.parametrize(
    "stream",
    [
        lambda: make_unsized_dataset((IMAGES, LABELS)),
        lambda: make_unsized_dataset((IMAGES.astype("float32"), LABELS[:, None])).batch(3),
        lambda: make_unsized_dataset({"image": IMAGES, "label": LABELS.astype(bytes)}).batch(3),
        Batches,
        pytest.param(make_torch_dataset, marks=pytest.mark.slow),
        pytest.param(lambda: make_torch_loader(make_torch_dataset()), marks=pytest.mark.slow),
        lambda: zip(IMAGES, LABELS, strict=True),
        lambda: list(zip(IMAGES, LABELS, strict=True)),
    ],
)
def test_every_stream_gives_the_same_set(stream):
    images = as_image_set(stream(), labelled=True)
    np.testing.assert_array_equal(images.pixels(8), IMAGES)
    assert get_label_names(images) == list(map(str, LABELS))


@pytest.mark.parametrize(
    "batched",
    [lambda grey: make_unsized_dataset(grey).batch(4), pytest.param(make_torch_loader, marks=pytest.mark.slow)],
)
def test_grey_batches_are_not_taken_for_channels(batched):
    grey = IMAGES[..., 0]
    np.testing.assert_array_equal(as_image_set(batched(grey)).pixels(8)[..., 1], grey)
    with pytest.raises(UserError, match="channels first"):
        as_image_set(make_unsized_dataset(grey).batch(3))


def test_a_target_may_carry_any_labels_and_a_source_may_not():
    stream = make_unsized_dataset((IMAGES, LABELS / 5))
    assert as_image_set(stream, labelled=False).labels is None
    with pytest.raises(UserError, match="an integer"):
        as_image_set(stream, labelled=True)


def test_an_infinite_stream_is_rejected(monkeypatch):
    with pytest.raises(UserError, match="never ends"):
        as_image_set(tf.data.Dataset.from_tensor_slices(IMAGES).repeat())
    monkeypatch.setattr("keras_disent.data.storage.spool.MAX_SPOOL_ITEMS", 20)
    with pytest.raises(UserError, match="limit of 20 images"):
        as_image_set(iter(lambda: (IMAGES[0], 0), None))
