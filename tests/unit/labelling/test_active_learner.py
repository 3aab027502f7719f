"""`ActiveLearner` and `suggest` on a stand-in model."""

from types import SimpleNamespace

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.errors import UserError
from keras_disent.labelling import suggestions
from tests.unit.labelling.conftest import CLASS_NAMES, SwappedChannelModel, make_images

MODEL = SwappedChannelModel()


@pytest.fixture
def learner(target):
    return kd.ActiveLearner.from_model(MODEL, target)


@pytest.mark.parametrize("encode", [np.array(CLASS_NAMES).take, np.asarray], ids=["names", "indices"])
def test_rounds_correct_the_model_and_never_repeat_a_row(learner, encode):
    labels, selected = np.arange(90) % 3, []
    assert np.mean(learner.predict_proba().argmax(1) == labels) == pytest.approx(1 / 3)
    for _ in range(3):
        rows = learner.select_rows(10)
        learner.add_labels(rows, encode(labels[rows]))
        selected += rows.tolist()
    assert len(set(selected)) == 30
    assert learner.labelled_rows.tolist() == selected
    np.testing.assert_array_equal(learner.predict_proba().argmax(1), labels)


def test_a_new_name_adds_a_class_until_its_label_is_replaced(learner):
    learner.add_labels([4, 5], ["fox", CLASS_NAMES[0].upper()])
    assert learner.class_names == [*CLASS_NAMES, "fox"]
    assert learner.predict_proba()[[4, 5]].argmax(1).tolist() == [3, 0]
    learner.add_labels([4], [CLASS_NAMES[1]])
    assert learner.predict_proba().shape == (90, 3)


def test_integer_labels_are_names_where_the_classes_are_numbers(target):
    model = SwappedChannelModel()
    model.class_names = ["1", "7", "12"]
    learner = kd.ActiveLearner.from_model(model, target)
    learner.add_labels([0, 1, 2], [12, 1, 2])
    assert [learner.class_names[column] for column in learner.predict_proba()[:3].argmax(1)] == ["12", "1", "2"]


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([90], [0], "Row 90 is not in the target"),
        ([-1], [0], "Row -1 is not in the target"),
        ([True], [0], "must be a list of integers"),
        ([1, 2], [0], "2 rows but 1 labels"),
        ([1], [3], "integer label 3 is not an index"),
        ([1], [None], "missing"),
        ([1, 2], ["Red fox", "red_fox"], "differ only in spelling"),
    ],
)
def test_invalid_labels_are_refused_and_change_nothing(learner, rows, labels, message):
    with pytest.raises(UserError, match=message):
        learner.add_labels(rows, labels)
    assert (len(learner.labelled_rows), learner.class_names) == (0, CLASS_NAMES)


def test_labelled_examples_outside_the_target_count(target):
    images, labels = make_images(15, 5)
    labelled = kd.data.as_image_set(images, np.take(CLASS_NAMES, labels))
    learner = kd.ActiveLearner.from_model(MODEL, target, labelled=labelled)
    np.testing.assert_array_equal(learner.predict_proba().argmax(1), np.arange(90) % 3)
    assert sorted(learner.select_rows(200)) == list(range(90))


def test_suggest_selects_as_the_learner_does_and_omits_labelled_images(learner, target):
    rows = kd.suggest(MODEL, target, 12)
    np.testing.assert_array_equal(rows, learner.select_rows(12))
    labelled = np.stack([target.image(row) for row in rows]), np.take(CLASS_NAMES, rows % 3)
    assert set(kd.suggest(MODEL, target, 1000, labelled)) == set(range(90)) - set(rows)


def test_suggest_returns_rows_of_the_whole_target_when_it_samples(target, monkeypatch):
    monkeypatch.setattr(suggestions, "MAX_CANDIDATES", 20)
    result = suggestions.select_suggestions(MODEL, target, 30, None)
    assert len(result.rows) == 20
    assert result.images.paths == target.take(result.rows).paths


def test_the_rows_of_a_directory_are_in_the_order_of_read(target, monkeypatch):
    monkeypatch.setattr("keras_disent.training.trainer.Trainer.fit", lambda trainer: SimpleNamespace(model=MODEL))
    images, labels = make_images(9, 5)
    learner = kd.ActiveLearner((images, np.take(CLASS_NAMES, labels)), target.name)
    assert learner.target.paths == kd.data.read(target.name).paths
    np.testing.assert_array_equal(learner.select_rows(10), kd.suggest(MODEL, target.name, 10))
