import unicodedata

import numpy as np
import pytest

from keras_disent import UserError
from keras_disent.data import as_image_set, encode_labels, read
from keras_disent.data.reading import read_classes
from tests.unit.data.builders import make_noise, make_parquet, write_file

NUMBERS = np.array([2, 0, 1, 0])


class MissingValue:
    """Like pandas's NA."""

    def __eq__(self, other):
        return self

    def __bool__(self):
        raise TypeError("ambiguous")


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (NUMBERS, "0 1 2"),
        (NUMBERS.astype(np.float32), "0 1 2"),
        (NUMBERS[:, None], "0 1 2"),
        (np.eye(3)[NUMBERS], "0 1 2"),
        (np.eye(4)[NUMBERS], "0 1 2 3"),
        ([12, 3, 7, 3], "3 7 12"),
        (["12", "-3", "007", "-3"], "-3 007 12"),
        (["dog", "NA", "cat", "NA"], "NA cat dog"),
        (np.array([b"c", b"a", b"b", b"a"]), "a b c"),
    ],
)
def test_every_form_gives_the_same_numbers(labels, names):
    numbers, class_names = encode_labels(labels)
    assert (numbers.tolist(), numbers.dtype, class_names) == (NUMBERS.tolist(), np.int32, tuple(names.split()))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 0.5], "an integer"),
        ([0, np.nan], "missing"),
        (["a", np.nan], "missing"),
        (["a", None], "missing"),
        (np.array(["a", MissingValue()], object), "missing"),
        ([[1, 1], [0, 1]], "one-hot"),
        ([[0], [0, 1]], "length"),
        (3, "shape"),
    ],
)
def test_labels_that_are_not_classes_are_rejected(labels, cause):
    with pytest.raises(UserError, match=cause):
        encode_labels(labels)


def test_classes_are_matched_by_name_not_by_position_or_spelling():
    images = as_image_set(make_noise(4), ["Back Pack", "cafe\u0301", "desk-lamp", "mug"])
    assert images.with_classes(["mug", "bike", "Desk_Lamp", "back_pack", "café"]).labels.tolist() == [3, 4, 2, 0]


def test_names_that_differ_only_in_case_can_be_two_classes():
    assert as_image_set(make_noise(2), ["a", "A"]).with_classes(["a", "A"]).labels.tolist() == [0, 1]


def test_an_extra_class_is_named_unless_it_has_no_images():
    images = as_image_set(make_noise(2), ["cat", "zebra"])
    with pytest.raises(UserError, match="'zebra'"):
        images.with_classes(["dog", "cat"])
    assert images.take([0]).with_classes(["dog", "cat"]).labels.tolist() == [1]


def test_a_number_matches_however_it_is_written():
    assert as_image_set(make_noise(3), ["0014", "2.0", "-1e+01"]).with_classes([2, -10, 14]).labels.tolist() == [
        2,
        0,
        1,
    ]


def test_every_entry_point_normalises_class_names_to_nfc(tmp_path):
    composed = ("개", "말")
    decomposed = [unicodedata.normalize("NFD", name) for name in composed]
    parquet = write_file(tmp_path / "set.parquet", make_parquet(make_noise(2), [0, 1], decomposed))
    numbered = as_image_set(make_noise(2), [0, 1])
    assert encode_labels([*decomposed, *composed])[1] == composed
    assert encode_labels(np.char.encode(decomposed, "utf-8"))[1] == composed
    assert read(parquet).class_names == composed
    assert numbered.with_classes(decomposed, listed=True).class_names == composed
    assert numbered.labelled_by(lambda: decomposed[:1] * 2, True, decomposed).class_names == composed
    assert read_classes(decomposed) == composed
    assert read_classes(write_file(tmp_path / "classes.txt", "\n".join(decomposed).encode())) == composed
