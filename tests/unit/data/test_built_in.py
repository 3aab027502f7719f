import itertools

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import NearestCentroid

from keras_disent.data import load
from keras_disent.data.catalogue.toy_shapes import FACTORS, render_scenes
from tests.unit.data.builders import make_parquet, write_file


def test_toy_shapes_has_six_independent_factors_and_disjoint_splits():
    train, test = load("toy_shapes", "train"), load("toy_shapes", "test")
    assert (len(train), len(test), test.class_names) == (30_000, 9_000, ("cone", "cube", "cylinder", "sphere"))
    assert len({image.tobytes() for images in (train, test) for image in images.pixels(32)}) == 39_000
    factors = {**test.factors, "shape": test.labels}
    assert sorted(len(set(values)) for values in factors.values()) == [4, 8, 10, 10, 10, 15]
    assert max(mutual_info_score(*factor_pair) for factor_pair in itertools.combinations(factors.values(), 2)) < 0.02
    np.testing.assert_array_equal(
        render_scenes({name: values[:9] for name, values in factors.items()}), test.pixels(32)[:9]
    )


@pytest.mark.parametrize(("factor", "pixel"), [("wall_hue", (0, 0)), ("floor_hue", (31, 0)), ("object_hue", (17, 16))])
def test_each_hue_colours_its_own_part_of_the_scene(factor, pixel):
    scenes = render_scenes({name: np.array([0, 5 * (name == factor)]) for name in FACTORS})
    changed = {
        position for position in [(0, 0), (31, 0), (17, 16)] if (scenes[0][position] != scenes[1][position]).any()
    }
    assert changed == {pixel}


@pytest.mark.parametrize(("split", "yellow_digit"), [("train", 1), ("test", 0)])
def test_biased_mnist_exchanges_its_colours_at_test(tmp_path, split, yellow_digit):
    write_file(
        tmp_path / "mnist" / f"{split}.parquet", make_parquet(np.full((60, 28, 28), 255, np.uint8), np.arange(60) % 3)
    )
    images = load("biased_mnist", split, tmp_path)
    ink = images.pixels(28)[:, 0, 0]
    assert (images.class_names, images.labels.tolist()) == (("0", "1"), [0, 1] * 20)
    np.testing.assert_array_equal(ink > 0, [[1, 1, 0] if y == yellow_digit else [0, 0, 1] for y in images.labels])
    np.testing.assert_array_equal(images.factors["colour"], images.labels == yellow_digit)
    assert np.ptp(ink.max(axis=1)) > 80


def test_mixed_biased_mnist_has_each_digit_in_both_colours(tmp_path):
    write_file(
        tmp_path / "mnist" / "test.parquet", make_parquet(np.full((400, 28, 28), 255, np.uint8), np.arange(400) % 2)
    )
    images = load("biased_mnist", "mixed", tmp_path)
    np.testing.assert_array_equal(images.factors["colour"], images.pixels(28)[:, 0, 0, 0] > 0)
    assert mutual_info_score(images.factors["colour"], images.labels) < 0.01


def test_the_mnist_sample_is_balanced_and_its_labels_fit_its_images():
    train, test = load("mnist_sample", "train"), load("mnist_sample", "test")
    assert (np.bincount(train.labels).tolist(), len(test), test.labels[:5].tolist()) == (
        [300] * 10,
        2000,
        [7, 2, 1, 0, 4],
    )
    classifier = NearestCentroid().fit(train.pixels(4).reshape(3000, -1), train.labels)
    assert classifier.score(test.pixels(4).reshape(2000, -1), test.labels) > 0.4


def test_the_sklearn_splits_partition_every_digit_at_full_contrast():
    splits = [load("sklearn_digits", split) for split in ("train", "test")]
    digits = load_digits()
    actual = [
        (np.rint(image[..., 0] / 255 * 16).tolist(), label)
        for images in splits
        for image, label in zip(images.pixels(8), images.labels, strict=True)
    ]
    assert sorted(actual) == sorted(zip(digits.images.tolist(), digits.target, strict=True))
