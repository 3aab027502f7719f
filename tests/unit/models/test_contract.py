"""The contract of every method, Keras's included. A new method is one entry in `tiny.METHODS`.

test_backends.py runs this file again on JAX and on PyTorch.
"""

from typing import ClassVar

import keras
import numpy as np
import pytest
from keras import ops
from sklearn.metrics import log_loss, top_k_accuracy_score

import keras_disent as kd
from tests.unit.models import tiny

IMAGES, LABELS = tiny.make_images(7, seed=7)
BACKEND = keras.backend.backend()


def to_numpy(tensors):
    return keras.tree.map_structure(ops.convert_to_numpy, tensors)


def make_quick_copy(model, optimizer="adam", **options):
    """A copy that trains on the task loss alone and, except on JAX, eagerly. JAX compiles each eager operation."""
    copy = model.copy(model.settings.but(weights=dict.fromkeys(model.settings.list_terms(), 0) | {"task": 1}), seed=0)
    copy.compile(optimizer, run_eagerly=BACKEND != "jax", **options)
    return copy


@pytest.fixture(scope="module", params=tiny.METHODS)
def model(request):
    """The one compiled training of each method. Tests must not change it."""
    model = tiny.METHODS[request.param]()
    model.compile(keras.optimizers.Adam(0.02))
    model.fit(tiny.make_pair(), epochs=2, steps_per_epoch=40, verbose=0)
    return model


@pytest.fixture(scope="module")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("contract") / "model.keras"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def probabilities(model):
    return model.predict(IMAGES)


def test_every_method_is_under_contract():
    assert tiny.METHODS.keys() == kd.models.METHODS.keys()


def test_fit_logs_every_term_by_name_and_learns(model):
    history = model.history.history
    assert history.keys() == {"loss", *(name for name, weight in model.settings.weights.items() if weight)}
    assert history["task"][-1] < history["task"][0]
    assert model.evaluate(*tiny.make_images(30), domain="source")[1] > 0.9


def test_predictions_do_not_depend_on_the_batch_or_the_input_type(model, probabilities):
    assert probabilities.shape == (7, 3)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(model.predict(IMAGES, batch_size=3), probabilities, atol=1e-5)
    np.testing.assert_allclose(model.assess(IMAGES).probabilities, probabilities, atol=1e-5)
    for inputs in list(IMAGES), IMAGES / 255:
        np.testing.assert_allclose(model.predict(inputs), probabilities, atol=1e-5)


@pytest.mark.parametrize(
    "inputs",
    [IMAGES, IMAGES.astype("float32"), IMAGES.astype("int64"), IMAGES / 255],
    ids=["uint8", "float32", "int64", "unit range"],
)
def test_call_and_predict_on_batch_agree_with_predict(model, probabilities, inputs):
    np.testing.assert_allclose(to_numpy(model(inputs)), probabilities, atol=1e-4)
    np.testing.assert_allclose(model.predict_on_batch(inputs), probabilities, atol=1e-5)


@pytest.mark.parametrize("image", [IMAGES[0].repeat(3, 0), IMAGES[0, ..., :1], IMAGES[0, ..., 0]], ids=np.shape)
def test_one_image_without_a_batch_axis_gives_one_row(model, image):
    expected = model.predict([image])
    assert expected.shape == (1, 3)
    np.testing.assert_allclose(to_numpy(model(image)), expected, atol=1e-4, strict=True)
    np.testing.assert_allclose(model.predict_on_batch(image), expected, atol=1e-5, strict=True)


def test_evaluate_and_test_on_batch_agree_with_scikit_learn(model_path, probabilities):
    loaded, labels = kd.zoo.load(model_path), np.roll(LABELS, 3)
    expected = [log_loss(labels, probabilities), np.mean(probabilities.argmax(1) == labels)]
    assert loaded.test_on_batch(IMAGES, labels) == pytest.approx(expected, rel=1e-4)
    loaded.compile(metrics=[keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_2")])
    scores = loaded.evaluate(IMAGES, labels, batch_size=4, return_dict=True)
    assert list(scores) == ["loss", "accuracy", "top_2"]
    assert list(scores.values()) == pytest.approx([*expected, top_k_accuracy_score(labels, probabilities)], rel=1e-4)
    assert scores["accuracy"] == expected[1]


def test_compiled_functions_follow_the_calibration(model_path):
    loaded = kd.zoo.load(model_path)
    calibrated = loaded.predict(IMAGES)
    loaded.evaluate(IMAGES, LABELS)
    loaded.set_weights(loaded.get_weights())
    uncalibrated = loaded.traits(IMAGES)[2]
    assert np.abs(calibrated - uncalibrated).max() > 1e-3
    np.testing.assert_allclose(loaded.predict(IMAGES), uncalibrated, atol=1e-5)
    assert loaded.evaluate(IMAGES, LABELS)[0] == pytest.approx(log_loss(LABELS, uncalibrated), rel=1e-3, abs=1e-6)


def test_train_on_batch_takes_one_step_and_keeps_the_inference_domain(model):
    copy, labels = make_quick_copy(model, keras.optimizers.Adam(0.02), metrics=["accuracy"]), (LABELS + 1) % 3
    logs = [copy.train_on_batch(IMAGES, labels, return_dict=True) for _ in range(3)]
    assert logs[0].keys() == {"loss", "accuracy", "task"}
    assert logs[-1]["loss"] < logs[0]["loss"]
    assert logs[0]["accuracy"] < 0.3  # the labels are deliberately wrong
    assert np.isfinite(copy.train_on_batch(kd.data.pair((IMAGES, labels), 255 - IMAGES))).all()
    assert (int(copy.steps_taken.numpy()), copy.adapts) == (84, True)
    with pytest.raises(kd.UserError, match="does not know the class '7'"):
        copy.train_on_batch(IMAGES[:2], [0, 7])


def test_fit_without_a_target_says_that_the_domain_changes_and_follows_validation_freq(model, caplog):
    copy = make_quick_copy(model, metrics=["sparse_categorical_accuracy"])
    history = copy.fit(IMAGES, LABELS, 7, 3, validation_data=(IMAGES, LABELS), validation_freq=2, verbose=0).history
    assert {name: len(values) for name, values in history.items()} == {
        **dict.fromkeys(["loss", "task", "sparse_categorical_accuracy"], 3),
        **dict.fromkeys(["val_loss", "val_accuracy", "val_sparse_categorical_accuracy"], 1),
    }
    assert history["val_accuracy"] == pytest.approx(history["val_sparse_categorical_accuracy"])
    assert not copy.adapts
    assert "now serves the source domain" in caplog.text


def test_saving_keeps_every_weight(model, model_path):
    loaded = keras.saving.load_model(model_path)
    assert tiny.has_same_weights(loaded, model)
    assert (loaded.settings, loaded.class_names, loaded.adapts) == (model.settings, model.class_names, True)
    assert int(loaded.optimizer.iterations.numpy()) == 80


def test_summary_shows_names_and_shapes(model_path):
    lines = []
    kd.zoo.load(model_path).summary(line_length=140, print_fn=lambda text, **_: lines.extend(text.splitlines()))
    rows = [[cell.strip() for cell in line.split("│")[1:3]] for line in lines if line.startswith("│")]
    shapes = {name.partition(" ")[0]: shape for name, shape in rows}
    assert shapes["classifier"] == "(None, 3)"
    assert [name for name, shape in shapes.items() if "?" in shape or name.startswith("stack")] == []


def test_the_encoder_trains_and_saves_inside_a_functional_model(model, probabilities, tmp_path, recwarn):
    encoder = model.get_encoder("source")
    codes, (task, style) = to_numpy(encoder(IMAGES)), model.encode(IMAGES, "source")
    np.testing.assert_allclose(codes["task"], task, atol=1e-4)
    np.testing.assert_allclose(codes["style"], style, atol=1e-4)

    encoder.trainable = False
    encoder.trainable = True
    inputs = keras.Input((tiny.SIZE, tiny.SIZE, 3))
    outer = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.concatenate(list(encoder(inputs).values()))))
    outer.compile("adam", "mse", run_eagerly=BACKEND != "jax")
    initial_weights = encoder.get_weights()
    outer.train_on_batch(IMAGES, LABELS)
    assert not all(map(np.array_equal, initial_weights, encoder.get_weights()))
    assert not [warning for warning in recwarn if "Gradients do not exist" in str(warning.message)]
    np.testing.assert_array_equal(model.predict(IMAGES), probabilities)

    outer.save(tmp_path / "outer.keras")
    loaded = keras.saving.load_model(tmp_path / "outer.keras")
    assert len(loaded.trainable_weights) == len(outer.trainable_weights)
    assert len(loaded.optimizer.variables) == len(outer.optimizer.variables)
    np.testing.assert_allclose(to_numpy(loaded(IMAGES)), to_numpy(outer(IMAGES)), atol=1e-5)


def test_export_writes_a_saved_model_for_any_image_size(model, tmp_path):
    import tensorflow as tf

    model.export(tmp_path / "exported", verbose=False)
    exported, images = tf.saved_model.load(tmp_path / "exported"), IMAGES.repeat(2, 1)
    np.testing.assert_allclose(exported.serve(images), model.predict(images), atol=1e-4)


def test_other_classes_get_a_new_head_and_keep_the_other_weights(model, caplog, tmp_path):
    copy = make_quick_copy(model, keras.optimizers.SGD(0.0))
    pixels, labels = tiny.make_images(8, classes=4)
    copy.fit(pixels, np.array(list("wxyz"))[labels], batch_size=8, verbose=0)
    assert "a new head of 4" in caplog.text
    assert copy.class_names == list("wxyz")
    before, after = ({w.numpy().tobytes() for w in each.trainable_weights} for each in (model, copy))
    head = {w.numpy().tobytes() for name in model.head_attributes for w in getattr(model, name).trainable_weights}
    assert before - head <= after
    assert len(copy.trainable_weights) == len(model.trainable_weights)
    copy.save(tmp_path / "new.keras")
    np.testing.assert_allclose(kd.zoo.load(tmp_path / "new.keras").predict(IMAGES), copy.predict(IMAGES), atol=1e-5)


def test_a_subclass_adds_a_term_through_the_method_independent_hook(model):
    class EntropySettings(model.settings_type):
        added_terms: ClassVar = ("entropy",)

    class EntropyModel(type(model)):
        settings_type = EntropySettings

        def loss_terms(self, source, target):
            logits = ops.log(self.compute_batch_outputs(target, 1) + 1e-9)
            return {"entropy": lambda: kd.losses.entropy(logits)}

    assert EntropySettings.list_terms() == (*model.settings.list_terms(), "entropy")
    config = model.get_config()
    config["settings"]["weights"]["entropy"] = 0.5
    extended = EntropyModel.from_config(config)
    extended.build()
    extended.set_weights(model.get_weights())
    batch = keras.tree.map_structure(ops.convert_to_tensor, model.training_columns(kd.data.as_image_set(IMAGES), 1))
    uncalibrated = model.traits(IMAGES)[2]
    entropy = -np.sum(uncalibrated * np.log(uncalibrated + 1e-9), 1).mean()
    loss = extended.compute_loss({"source": batch, "target": batch})
    assert to_numpy(loss) == pytest.approx(0.5 * entropy, abs=1e-5)
