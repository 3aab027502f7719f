"""Dataset objects keep their class names."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_disent import UserError
from keras_disent.data import as_image_set, read
from tests.unit.data.builders import get_label_names, make_noise, write_class_directories

IMAGES, NAMES = make_noise(4), ["1", "2", "2", "9"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("digits"), IMAGES, NAMES)


def load_keras_dataset(directory, **options):
    options = {"image_size": (8, 8), "batch_size": None, "shuffle": False, "verbose": False} | options
    return keras.utils.image_dataset_from_directory(directory, **options)


@pytest.fixture(scope="module")
def keras_dataset(directory):
    return load_keras_dataset(directory)


def check_named_images(dataset):
    images = as_image_set(dataset, labelled=True)
    actual = sorted(zip(map(bytes, images.pixels(8)), get_label_names(images), strict=True))
    assert actual == sorted(zip(map(bytes, IMAGES), NAMES, strict=True))


@pytest.mark.parametrize(
    "transform",
    [
        lambda dataset: dataset,
        lambda dataset: dataset.shuffle(4).batch(3).cache().prefetch(1),
        lambda dataset: dataset.map(lambda x, y: (x / 255, y), num_parallel_calls=2).batch(3).unbatch(),
        lambda dataset: dataset.map(lambda x, y: {"image": x, "label": tf.one_hot(y, 3)}).batch(2),
        lambda dataset: dataset.take(1).concatenate(dataset.skip(1)),
    ],
)
def test_a_keras_dataset_keeps_its_class_names(keras_dataset, transform):
    check_named_images(transform(keras_dataset))


@pytest.mark.parametrize(
    "options", [{"label_mode": "categorical"}, {"class_names": ["9", "1", "2"]}, {"labels": [1, 2, 2, 9]}]
)
def test_keras_label_options(directory, options):
    check_named_images(load_keras_dataset(directory, batch_size=3, **options))


def test_binary_labels_are_named(directory):
    dataset = load_keras_dataset(directory, label_mode="binary", class_names=["9", "1"], batch_size=2)
    assert sorted(get_label_names(as_image_set(dataset))) == ["1", "9"]


def test_labels_that_a_map_computes_are_not_named(keras_dataset, caplog):
    assert get_label_names(as_image_set(keras_dataset.map(lambda x, y: (x, y // 2)))) == list("0001")
    assert "computes its labels" in caplog.text


def test_concatenated_datasets_with_different_classes_are_rejected(directory, keras_dataset):
    dataset = keras_dataset.concatenate(load_keras_dataset(directory, class_names=["9", "2"]))
    with pytest.raises(UserError, match="different classes"):
        as_image_set(dataset, labelled=True)


class ExampleList:
    """The protocol of a torchvision dataset."""

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return IMAGES[index], [0, 1, 1, 2][index]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"classes": ["1", "2", "9"]}, NAMES),
        ({"class_to_idx": {"9": 2, "1": 0, "2": 1}}, NAMES),
        ({"class_indices": {"1": 0, "2": 1, "9": 2}, "classes": np.array([0, 1, 1, 2])}, NAMES),
        ({"classes": ["0 - zero", "1 - one", "2 - two"]}, list("0112")),
        ({"classes": ["1", "2", "9"], "target_transform": abs}, list("0112")),
        ({"classes": 3}, list("0112")),
    ],
)
def test_class_attributes(attributes, expected):
    assert get_label_names(as_image_set(ExampleList(**attributes))) == expected


@pytest.mark.slow
def test_torch_wrappers_keep_the_class_names():
    from torch.utils import data

    examples = ExampleList(classes=["1", "2", "9"])
    joined = data.ConcatDataset([data.Subset(examples, [3]), data.Subset(examples, [0, 1, 2])])
    check_named_images(data.DataLoader(joined, batch_size=3, shuffle=True))


@pytest.mark.slow
def test_hugging_face_datasets_in_memory_and_on_disk(tmp_path):
    import datasets
    from PIL import Image

    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=["9", "2", "1"])})
    columns = {"img": list(map(Image.fromarray, IMAGES)), "label": [2, 1, 1, 0]}
    dataset = datasets.Dataset.from_dict(columns, features).shuffle(seed=0)
    dataset.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.DatasetDict(train=dataset, test=dataset).save_to_disk(tmp_path / "two")
    for form in (
        *(dataset, dataset.with_format("numpy"), dataset.with_transform(dict), dataset.to_iterable_dataset()),
        *(tmp_path / "one", tmp_path / "two/test", datasets.load_from_disk(tmp_path / "one")),
    ):
        check_named_images(form)
    with pytest.raises(UserError, match="several splits"):
        read(tmp_path / "two")
    with pytest.raises(UserError, match="one of its values: 'train', 'test'"):
        as_image_set(datasets.load_from_disk(tmp_path / "two"))
