"""The arguments of `compile`, `fit`, `evaluate` and `predict` work as in Keras, or raise a `UserError`."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_disent as kd
from tests.unit.data.builders import write_class_directories
from tests.unit.models import tiny

PIXELS, PIXEL_LABELS = tiny.make_images(24)
FEATURES, LABELS = tiny.make_features(60)


def make_feature_classifier(**options):
    return kd.DANN(3, seed=0, backbone=None, feature_units=6, **options)


@pytest.mark.parametrize(("source_count", "target_count", "batch_size"), [(130, 47, 32), (5, 3, 64), (64, 64, 64)])
def test_batches_are_full_cover_every_example_and_resume(source_count, target_count, batch_size):
    data = kd.data.pair(tiny.make_images(source_count), tiny.make_images(target_count)[0], batch_size)
    columns = {"source": {"inputs": np.arange(source_count)}, "target": {"inputs": np.arange(target_count)}}
    batches = list(map(data.batches(columns), range(12)))
    for domain, count in ("source", source_count), ("target", target_count):
        assert {len(batch[domain]["inputs"]) for batch in batches} == {batch_size}
        assert set(np.concatenate([batch[domain]["inputs"] for batch in batches[: len(data)]])) == set(range(count))
        np.testing.assert_array_equal(data.batches(columns)(7)[domain]["inputs"], batches[7][domain]["inputs"])


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return PIXELS[8 * index : 8 * index + 8], PIXEL_LABELS[8 * index : 8 * index + 8]


def make_tf_dataset():
    return tf.data.Dataset.from_tensor_slices((PIXELS, PIXEL_LABELS)).filter(lambda *_: True).batch(5)


def make_data_loader():
    import torch

    return torch.utils.data.DataLoader(list(zip(PIXELS, PIXEL_LABELS, strict=True)), 5)


@pytest.mark.parametrize(
    ("make_data", "class_names"),
    [
        pytest.param(lambda: (PIXELS, np.eye(3)[PIXEL_LABELS]), list("012"), id="one-hot"),
        pytest.param(lambda: (PIXELS, np.array([3, 7, 12])[PIXEL_LABELS, None]), ["3", "7", "12"], id="column"),
        pytest.param(lambda: (PIXELS, np.array(list("abc"))[PIXEL_LABELS]), list("abc"), id="strings"),
        pytest.param(make_tf_dataset, list("012"), id="tf.data"),
        pytest.param(Batches, list("012"), id="PyDataset"),
        pytest.param(make_data_loader, list("012"), id="DataLoader", marks=pytest.mark.slow),
    ],
)
def test_every_input_type_gives_the_same_training_columns(make_data, class_names):
    model = tiny.make_dann(fine_tune=True)
    columns = model.prepare(model.to_pair(make_data(), None))["source"]
    assert model.class_names == class_names
    np.testing.assert_array_equal(columns["inputs"], PIXELS)
    np.testing.assert_array_equal(columns["labels"], PIXEL_LABELS)


def test_keras_callbacks_back_up_checkpoint_stop_and_log(tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def fit(model, *callbacks):
        callbacks = [keras.callbacks.BackupAndRestore(tmp_path / "backup"), *callbacks]
        tiny.compile_eagerly(model)
        return model.fit(FEATURES, LABELS, 60, 4, validation_data=(FEATURES, LABELS), callbacks=callbacks, verbose=0)

    with pytest.raises(KeyboardInterrupt):
        fit(make_feature_classifier(), keras.callbacks.LambdaCallback(on_epoch_begin=interrupt))
    model = make_feature_classifier()
    history = fit(
        model,
        keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"),
        keras.callbacks.EarlyStopping("val_loss", min_delta=99, patience=1),
        keras.callbacks.TensorBoard(tmp_path / "board"),
    )
    assert history.epoch == [2, 3]
    assert history.history["val_accuracy"][-1] == np.mean(model.predict(FEATURES).argmax(1) == LABELS)
    assert list((tmp_path / "board").rglob("events.*"))
    checkpoint = kd.zoo.load(tmp_path / "last.keras")
    np.testing.assert_allclose(checkpoint.predict(FEATURES), model.traits(FEATURES)[2], atol=1e-6)
    checkpoint.calibrate(kd.data.pair((FEATURES, LABELS)))
    np.testing.assert_allclose(checkpoint.predict(FEATURES), model.predict(FEATURES), atol=1e-6)


def test_a_nan_loss_stops_training_before_a_checkpoint_and_names_its_term(tmp_path):
    model = tiny.compile_eagerly(make_feature_classifier())

    def corrupt_adversary(epoch, logs):
        if epoch:
            model.adversary.weights[-1].assign([np.nan, np.nan])

    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_begin=corrupt_adversary),
        keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"),
    ]
    with pytest.raises(kd.UserError, match="the loss term domain_adversary is not finite"):
        model.fit(kd.data.pair((FEATURES, LABELS), FEATURES), epochs=3, callbacks=callbacks, verbose=0)
    assert all(np.isfinite(weight).all() for weight in kd.zoo.load(tmp_path / "last.keras").get_weights())


@pytest.mark.slow
def test_regression_trains_scores_and_saves(tmp_path):
    values = np.stack([PIXEL_LABELS - 1.0, 0.5 * (PIXEL_LABELS == 1)], 1)
    model = tiny.make_dicyr(regression=True, cycle_form="outputs")
    model.compile(keras.optimizers.Adam(0.01), metrics=["mse"])
    history = model.fit(PIXELS, values, batch_size=12, epochs=3, steps_per_epoch=40, verbose=0).history
    assert history.keys() == {"loss", "mse", "task", "reconstruction", "independence", "cycle", "dependence"}
    errors = model.predict(PIXELS) - values
    assert np.abs(errors).mean() < 0.15
    model.save(tmp_path / "model.keras")
    assert kd.zoo.load(tmp_path / "model.keras").evaluate(PIXELS, values, 10, return_dict=True) == pytest.approx(
        {"loss": np.linalg.norm(errors, axis=1).mean(), "mean_absolute_error": np.abs(errors).mean()}, abs=1e-5
    )


def test_class_weight_gives_the_weighted_optimum():
    """With uninformative features, the optimum is each class's fraction of the total weight."""
    model, features = kd.DANN(seed=0, normalise=False), np.zeros((60, 2))
    model.compile(keras.optimizers.SGD(0.3))
    model.fit(features, np.array(list("abc"))[LABELS], 60, steps_per_epoch=200, class_weight={0: 8}, verbose=0)
    np.testing.assert_allclose(model.traits(features[:1])[2][0], [0.8, 0.1, 0.1], atol=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_examples_are_sampled_in_proportion_to_their_weights(seed):
    weights = np.random.default_rng(seed).integers(0, 5, 60).astype(float)
    data = dataclasses.replace(kd.data.pair((FEATURES, LABELS), batch_size=50, seed=seed), weights=weights)
    get_batch = data.batches({"source": {"inputs": np.arange(60)}})
    counts = np.bincount(np.concatenate([get_batch(step)["source"]["inputs"] for step in range(400)]), minlength=60)
    np.testing.assert_allclose(counts, 20_000 * weights / weights.sum(), rtol=0.25)


def test_a_validation_split_is_never_trained_on_and_early_stopping_needs_no_mode():
    # Each row is a feature of its own with a random label, so it can only be memorized.
    rows, labels = np.eye(200), np.sort(np.random.default_rng(0).integers(0, 4, 200))
    model, stopping = kd.DANN(seed=0), keras.callbacks.EarlyStopping("val_accuracy", patience=3)
    model.compile(keras.optimizers.Adam(0.02))
    history = model.fit(rows, labels, 16, 60, validation_split=0.5, callbacks=[stopping], verbose=0).history
    assert len(history["loss"]) < 60
    assert stopping.best == max(history["val_accuracy"]) < 0.5
    assert model.evaluate(rows, labels)[1] == pytest.approx(0.5 + history["val_accuracy"][-1] / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": {7: 2}}, "class_weight names '7'"),
        ({"class_weight": {0: -1}}, "not negative"),
        ({"sample_weight": [1, 2]}, "60 examples"),
        ({"validation_split": 1}, "none to train on"),
        ({"validation_split": 0.5, "validation_freq": 0}, "validation_freq must be a positive integer"),
    ],
)
def test_invalid_arguments_of_fit_are_named(options, message):
    with pytest.raises(kd.UserError, match=message):
        kd.DANN().fit(FEATURES, LABELS, **options)


def test_train_on_batch_equals_one_step_of_fit():
    models = [tiny.compile_eagerly(kd.DANN(seed=0), keras.optimizers.SGD(0.1)) for _ in range(2)]
    loss = models[0].train_on_batch(FEATURES, LABELS)[0]
    assert models[1].fit(FEATURES, LABELS, 60, verbose=0).history["loss"] == pytest.approx([loss])
    for actual, expected in zip(models[0].trainable_weights, models[1].trainable_weights, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-6)


def test_an_override_of_compute_loss_reaches_fit_and_evaluate():
    class ShiftedLoss(kd.DANN):
        def compute_loss(self, *arguments, **options):
            return super().compute_loss(*arguments, **options) + 100

    model = tiny.compile_eagerly(ShiftedLoss(seed=0))
    history = model.fit(FEATURES, LABELS, 60, validation_data=(FEATURES, LABELS), verbose=0).history
    assert history["loss"][0] == pytest.approx(history["task"][0] + 100)
    assert 100 < history["val_loss"][0] < 110


def test_evaluate_applies_sample_weight_and_steps():
    model = tiny.compile_eagerly(make_feature_classifier(), weighted_metrics=["sparse_categorical_accuracy"])
    probabilities, weights = model.predict(FEATURES)[:50], np.arange(60.0)
    is_correct = probabilities.argmax(1) == LABELS[:50]
    expected = [
        np.mean(-np.log(probabilities[np.arange(50), LABELS[:50]]) * weights[:50]),
        is_correct.mean(),
        np.average(is_correct, weights=weights[:50]),
    ]
    assert model.evaluate(FEATURES, LABELS, 25, sample_weight=weights, steps=2) == pytest.approx(expected, rel=1e-5)


def test_predict_calls_its_callbacks():
    sizes = []
    callback = keras.callbacks.LambdaCallback(on_predict_batch_end=lambda _, logs: sizes.append(len(logs["outputs"])))
    make_feature_classifier().predict(FEATURES, 25, callbacks=[callback])
    assert sizes == [25, 25, 10]


def test_a_corrupt_image_in_a_late_batch_is_named(tmp_path):
    paths = kd.data.read(write_class_directories(tmp_path, PIXELS[:8], PIXEL_LABELS[:8])).paths
    (tmp_path / paths[-1]).write_bytes(b"not an image")
    model = tiny.make_dicyr(classes=3)
    with pytest.raises(kd.UserError, match=paths[-1].rpartition("/")[2]):
        model.predict(list(paths), batch_size=2)


def test_the_intensity_range_of_16_bit_images_is_saved_and_applied(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(6)]
    for path, image, exposure in zip(paths, PIXELS[..., 0], [2, 4, 6, 8, 10, 12], strict=False):
        Image.fromarray(image.astype("uint16") * exposure).save(path)
    model, labels = tiny.make_dann(), PIXEL_LABELS[:6]
    model.prepare(kd.data.pair((paths, labels)))
    model.save(tmp_path / "model.keras")
    loaded, pixels = kd.zoo.load(tmp_path / "model.keras"), kd.data.as_image_set(paths).pixels(tiny.SIZE)
    assert loaded.intensity_ranges == {"source": kd.data.as_image_set(paths).intensity_range}
    np.testing.assert_allclose(loaded.predict(paths[:1]), model.predict(pixels[:1]), atol=1e-6)
    np.testing.assert_allclose(loaded.encode(paths[:1])[0], model.encode(pixels[:1])[0], atol=1e-6)
    assert loaded.evaluate(paths[:2], labels[:2]) == pytest.approx(loaded.evaluate(pixels[:2], labels[:2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "mse"}, "takes no loss"),
        ({"metrics": ["categorical_accuracy"]}, "one-hot labels"),
        ({"metrics": [keras.metrics.TopKCategoricalAccuracy()]}, "one-hot labels"),
    ],
)
def test_compile_rejects_what_it_cannot_apply(options, message):
    with pytest.raises(kd.UserError, match=message):
        make_feature_classifier().compile("adam", **options)


def test_a_file_that_holds_a_compiled_loss_loads_with_its_metrics(tmp_path):
    model = make_feature_classifier()
    model.build()
    keras.Model.compile(model, "adam", loss="mse", metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert tiny.has_same_weights(loaded, model)
    assert loaded.get_compile_config()["metrics"] == ["mae"]


def test_a_term_without_a_weight_is_an_error():
    class ExtraTerm(kd.DANN):
        def loss_terms(self, source, target):
            return super().loss_terms(source, target) | {"extra": lambda: 1.0}

    with pytest.raises(kd.UserError, match="term extra has no weight"):
        tiny.compile_eagerly(ExtraTerm()).fit(FEATURES, LABELS, verbose=0)


def test_a_schedule_reaches_the_backbone_and_saving_keeps_both_optimizers(tmp_path):
    model = tiny.compile_eagerly(tiny.make_dann(fine_tune=True, backbone_rate=0.1))
    kernel, schedule = model.backbone.get_weights()[0], keras.callbacks.LearningRateScheduler(lambda epoch: 0.05)
    model.fit(*tiny.make_images(8), 8, callbacks=[schedule], verbose=0)
    assert np.abs(model.backbone.get_weights()[0] - kernel).max() == pytest.approx(0.005, rel=0.01)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in model, loaded:
        each.train_on_batch(*tiny.make_images(8))
    assert tiny.has_same_weights(model, loaded)
