"""Joining sets, reading a labels file, and sampling weights."""

import numpy as np
import pytest

from keras_disent import UserError
from keras_disent.data import as_image_set
from keras_disent.data.joining import join_image_sets
from keras_disent.data.labelled import read_labelled
from keras_disent.data.pairing import pair_with_labelled
from tests.unit.data.builders import get_label_names, make_noise, write_file

SOURCE, TARGET = as_image_set(make_noise(4), list("abab")), as_image_set(make_noise(3, seed=1))


def test_unlabelled_sets_join_only_each_other():
    joined = join_image_sets([TARGET, SOURCE.without_labels()])
    assert (joined.labels, joined.paths, joined.digest(3)) == (None, TARGET.paths + SOURCE.paths, SOURCE.digest(0))
    with pytest.raises(UserError, match="no labels"):
        join_image_sets([SOURCE, TARGET])


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("sampling", ["random", "active", "active"], [True, False]),
        ("guess", "xyz", [False, False]),
        ("notes", "xyz", [True, True]),
    ],
)
def test_a_labels_file_says_which_rows_are_a_random_sample(tmp_path, header, cells, expected):
    rows = map(",".join, zip(TARGET.paths, ["b", "", "a"], cells, strict=True))
    file = write_file(tmp_path / "labels.csv", "\n".join([f"path,label,{header}", *rows]).encode())
    labelled = read_labelled(file, TARGET, False, ())
    assert (labelled.fingerprint, get_label_names(labelled)) == (TARGET.take([0, 2]).fingerprint, ["b", "a"])
    assert join_image_sets([SOURCE, labelled]).factors["sampled_at_random"].tolist() == [True] * 4 + expected


def test_sample_weights_set_the_sampling_frequencies():
    labelled = TARGET.take([0]).with_labels(["a"])
    data = pair_with_labelled(labelled, SOURCE, None, 4, labelled_weight=4, sample_weight=[0, 10, 10, 20])
    get_batch = data.batches({"source": {"inputs": np.arange(5)}})
    counts = np.bincount(np.concatenate([get_batch(step)["source"]["inputs"] for step in range(200)]))
    np.testing.assert_allclose(counts / counts.sum(), np.array([0, 1, 1, 2, 4]) / 8, atol=0.03)


@pytest.mark.parametrize("weights", [[1, 1], [1, 1, 1, -1], [0] * 4, [1, 1, 1, np.nan]])
def test_invalid_sample_weights_are_rejected(weights):
    with pytest.raises(UserError, match="sample_weight"):
        pair_with_labelled(None, SOURCE, sample_weight=weights)


def test_joined_matrices_keep_their_paths(tmp_path):
    for name in "ab":
        np.savez(tmp_path / f"{name}.npz", features=np.eye(2))
    joined = join_image_sets([as_image_set(tmp_path / f"{name}.npz") for name in "ab"])
    assert joined.paths == tuple(f"{tmp_path / name}.npz#{row}" for name in "ab" for row in range(2))
