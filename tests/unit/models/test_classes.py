"""The classes that a model has after `fit`, and the order of the rows of its results."""

import keras
import numpy as np
import pytest

import keras_disent as kd
from tests.unit.data.builders import write_class_directories
from tests.unit.models import tiny

PIXELS, LABELS = tiny.make_images(12)


def prepare_labels(model, labels):
    """The class indices that `fit` would train on for `labels`."""
    return model.prepare(kd.data.pair((PIXELS[: len(labels)], labels)))["source"]["labels"].tolist()


@pytest.fixture(params=tiny.METHODS)
def model(request):
    model = tiny.METHODS[request.param]()
    prepare_labels(model, list("abc"))
    return model


def test_a_directorys_rows_are_in_the_order_that_read_gives(model, tmp_path):
    images = kd.data.read(write_class_directories(tmp_path, PIXELS, LABELS))
    assert kd.data.read(tmp_path, labelled=False).paths != images.paths
    results = [model.predict, lambda x: model.encode(x)[0]]
    results.append(model.features if model.takes_features else lambda x: model.swap(x, PIXELS))
    for result in results:
        np.testing.assert_array_equal(result(tmp_path), result(images))


def test_a_subset_keeps_the_head_and_further_classes_extend_it(model):
    model.steps_taken.assign(1)
    before = model.predict(PIXELS)
    assert prepare_labels(model, ["C", "a"]) == [2, 0]
    np.testing.assert_array_equal(model.predict(PIXELS), before)
    assert prepare_labels(model, ["z", "b", "d"]) == [4, 1, 3]
    assert model.class_names == list("abcdz")
    old_columns = model.copy().predict(PIXELS)[:, :3]
    np.testing.assert_allclose(old_columns / old_columns.sum(1, keepdims=True), before, atol=1e-5)
    assert (prepare_labels(model, [1, 0]), model.class_names) == ([1, 0], ["0", "1"])


def test_a_sets_two_spellings_stay_two_classes():
    model = tiny.make_dann()
    prepare_labels(model, ["a", "b"])
    model.prepare(kd.data.pair(kd.data.as_image_set(PIXELS[:2], ["a", "A"])))
    assert model.class_names == ["a", "b", "A"]


def test_integer_labels_index_the_listed_classes_even_after_saving(tmp_path):
    features = np.eye(4, dtype="float32")[LABELS]
    model = kd.DANN(list("dcba"), seed=0)
    model.compile(keras.optimizers.Adam(0.1))
    model.fit(features, LABELS, steps_per_epoch=30, verbose=0)
    assert model.class_names == list("dcba")
    model.save(tmp_path / "model.keras")
    loaded = kd.zoo.load(tmp_path / "model.keras")
    assert loaded.evaluate(features, LABELS)[1] == loaded.evaluate(features, np.array(list("dcba"))[LABELS])[1] == 1


@pytest.mark.parametrize(
    ("classes", "labels", "cause"),
    [
        (None, ["cat", "Cat", "dog"], "'Cat' and 'cat'"),
        (None, [0, 1, -1], "-1"),
        (["a", "b"], [1, 2], "'2' is not among"),
        (["a", "b"], ["a", "c"], "'c' is not among"),
    ],
)
def test_ambiguous_or_unknown_labels_are_named_in_the_error(classes, labels, cause):
    with pytest.raises(kd.UserError, match=cause):
        prepare_labels(tiny.make_dann(classes=classes), labels)


def test_a_model_that_lists_both_spellings_trains_and_scores_on_them(tmp_path):
    model = tiny.make_dann(classes=["a", "A"])
    assert prepare_labels(model, ["A", "a"]) == [1, 0]
    np.savez(tmp_path / "set.npz", images=PIXELS[[0, 0]], labels=["a", "A"])
    model.fit(tmp_path / "set.npz", epochs=0, verbose=0)
    assert (
        model.evaluate(tmp_path / "set.npz")[1]
        == kd.evaluation.evaluate(model, tmp_path / "set.npz")["accuracy"]
        == 0.5
    )
