"""Cars3D in both of its layouts, and the set of all digits."""

import numpy as np
import pytest
from scipy.io import savemat

import keras_disent as kd
from keras_disent.data.catalogue import digits
from tests.unit.data.builders import make_parquet, write_file

CAR, AZIMUTH, ELEVATION = np.indices((2, 24, 4)).reshape(3, -1)
COLOURS = np.stack([100 * CAR, 10 * AZIMUTH, 50 * ELEVATION], 1).astype("uint8")


@pytest.mark.parametrize("layout", ["mat", "parquet"])
def test_cars_keep_their_views_and_sixteen_of_each_are_held_out(layout, tmp_path):
    if layout == "mat":
        (directory := tmp_path / "nips2015-analogy-data/data/cars").mkdir(parents=True)
        for car, views in enumerate(COLOURS.reshape(2, 24, 4, 3)):
            pixels = np.broadcast_to(views.transpose(2, 0, 1), (128, 128, 3, 24, 4))
            savemat(directory / f"car_{7 * car + 1:03}_mesh.mat", {"im": pixels})
    else:
        views = {"azimuth": AZIMUTH.tolist(), "elevation": ELEVATION.tolist()}
        content = make_parquet(np.tile(COLOURS[:, None, None], (1, 8, 8, 1)), CAR.tolist(), ["0", "1"], **views)
        write_file(tmp_path / "cars3d/train.parquet", content)
    train, test = (kd.data.load("cars3d", split, tmp_path) for split in ("train", "test"))
    assert (np.bincount(train.labels).tolist(), np.bincount(test.labels).tolist()) == ([80, 80], [16, 16])
    all_views = []
    for images in train, test:
        views = np.stack([images.labels, images.factors["azimuth"], images.factors["elevation"]], 1)
        np.testing.assert_array_equal(images.pixels(8)[:, 0, 0], views * [100, 10, 50])
        all_views += map(tuple, views)
    assert len(set(all_views)) == 192


def test_digits_keep_their_labels_and_no_test_image_reaches_training():
    requested_splits = []

    def load(name, split):
        requested_splits.append(split)
        return kd.data.load("mnist_sample", split).take(slice(0, None, 100))

    train = digits.make_combined_digits(load, "train")
    assert set(requested_splits) == {"train"}
    assert train.labels.tolist() == load("mnist", "train").labels.tolist() * sum(digits.REPEATS.values())
    assert 0.2 < np.mean(train.pixels(32).mean((1, 2, 3)) > 100) < 0.5  # on light paper
    paper = digits.make_combined_digits(load, "paper")
    assert [int(paper.class_names[label]) for label in paper.labels] == load("mnist", "test").labels.tolist()
    assert paper.fingerprint == digits.make_combined_digits(load, "paper").fingerprint
