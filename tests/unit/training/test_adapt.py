"""`adapt`, and `train` as the same code path with a run directory."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

import keras_disent as kd
from keras_disent.training.data_arguments import list_sets
from keras_disent.training.trainer import Trainer
from tests.unit.data.builders import write_class_directories
from tests.unit.models import tiny

CLASS_NAMES, COLUMNS = np.array(["cat", "dog", "emu"]), list("abcdef")
SOURCE, LABELS = tiny.make_features(60)
TARGET = tiny.make_features(45, 1, 0.5)[0]
TEST, TEST_LABELS = tiny.make_features(30, 2, 0.5)


def make_frame(matrix):
    return pd.DataFrame(matrix, columns=COLUMNS)


@pytest.fixture(scope="module")
def result():
    source = make_frame(SOURCE), pd.Series(CLASS_NAMES[LABELS])
    reordered_target = make_frame(TARGET)[COLUMNS[::-1]].assign(extra=1.0)
    return kd.adapt(source, reordered_target, test=(TEST.tolist(), CLASS_NAMES[TEST_LABELS]), steps=30)


def test_features_get_a_baseline_diagnostics_and_probes(result):
    metrics = result.metrics
    assert (result.model.method, result.model.adapts, result.source_only.adapts) == ("dsr", True, False)
    assert metrics["target_accuracy"] == np.mean(result.model.predict(TEST).argmax(1) == TEST_LABELS) > 0.9
    assert metrics["source_only"]["target_accuracy"] > 0.9
    assert metrics["label_free"] == kd.evaluation.evidence(result.model, TARGET, result.source_only)
    assert metrics["probes"] == kd.evaluation.probe(result.model, (TEST, TEST_LABELS))
    assert metrics["source_accuracy"] > 0.95
    assert [metrics[key] for key in ("underfitting", "adaptation_failed", "fallback", "targets")] == [None] * 4


def test_the_source_only_model_is_calibrated(result):
    outliers = np.random.default_rng(0).normal(0, 1, (20, 6)) + np.array([-9, -9, -9, 30, -30, 30])
    assert np.median(result.source_only.novelty(TEST)) < 1 < np.median(result.source_only.novelty(outliers))


def test_columns_are_matched_by_name_after_saving(result, tmp_path):
    result.model.save(tmp_path / "model.keras")
    model = kd.zoo.load(tmp_path / "model.keras")
    np.testing.assert_allclose(model.predict(make_frame(TEST)[COLUMNS[::-1]]), result.model.predict(TEST), atol=1e-6)
    with pytest.raises(kd.UserError, match="lacks the column 'c'"):
        model.predict(make_frame(TEST).drop(columns="c"))


@pytest.mark.slow
def test_the_command_gives_the_same_weights_and_writes_its_files(result, command, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    np.savez(source := tmp_path / "source.npz", features=SOURCE, labels=CLASS_NAMES[LABELS])
    np.savez(target := tmp_path / "target.npz", features=TARGET)
    run, predictions = tmp_path / "run", tmp_path / "predictions.csv"
    command("train", "--source", source, "--target", target, "--steps=30", "--out", run, "--tensorboard")
    assert tiny.has_same_weights(kd.zoo.load(run), result.model)
    command("predict", run, target, "--out", predictions)
    assert pd.read_csv(predictions).label.tolist() == CLASS_NAMES[result.model.predict(TARGET).argmax(1)].tolist()
    page = (run / "report.html").read_text("utf-8")
    assert "Least confident target rows" in page
    assert "<img" not in page

    events = EventAccumulator(str(run / "tensorboard/Adapting/train"), {"tensors": 0}).Reload().Tensors("epoch_task")
    history = json.loads((run / "history.json").read_text())
    np.testing.assert_allclose([make_ndarray(event.tensor_proto) for event in events], history["task"], rtol=1e-6)


def test_the_log_gives_the_counts_the_device_and_each_stages_last_step(package_log, eager_training):
    test = np.vstack([TEST, TEST[:4] + 9]), [*CLASS_NAMES[TEST_LABELS], *["fox"] * 4]
    result = kd.adapt((SOURCE, CLASS_NAMES[LABELS]), TARGET, test=test, method="dann", steps=2)
    for expected in "Source: 60 rows", "Target: 45 rows", "Test: 34 rows", "Device: CPU", "class 'fox', whose 4":
        assert expected in package_log.text
    stage_lines = [line.partition(",")[0] for line in package_log.messages if " step" in line and "--" not in line]
    assert stage_lines == [
        "Source only: 2 steps",
        "Source only: step 2 of 2",
        "Adapting: 2 steps",
        "Adapting: step 2 of 2",
    ]
    assert result.metrics["test_images_of_unknown_classes"] == 4
    assert result.metrics["target_accuracy"] == np.mean(result.model.predict(TEST).argmax(1) == TEST_LABELS)


def test_a_test_set_without_any_known_class_is_refused():
    with pytest.raises(kd.UserError, match=r"'fox'.*Known classes"):
        Trainer.from_data((SOURCE, LABELS), test=(TEST, ["fox"] * len(TEST)))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (make_frame(SOURCE).assign(b=np.nan), {}, "row 0, column 'b'"),
        (make_frame(SOURCE).assign(b="text"), {}, "only numbers"),
        ([[1.0, 2.0], [3.0]] * 30, {}, "every row"),
        (SOURCE, {"method": "dicyr"}, "holds features"),
        (SOURCE, {"backbone": "resnet50"}, "holds features"),
    ],
)
def test_invalid_features_raise_a_user_error(source, options, message):
    with pytest.raises(kd.UserError, match=message):
        kd.adapt((source, LABELS), TARGET, **options)


@pytest.mark.parametrize(
    ("side", "options", "method", "backbone"),
    [
        (64, {}, "dicyr", None),
        (65, {}, "dsr", "siglip2-base"),
        (65, {"changes": {"training": {"max_small_image_side": 65}}}, "dicyr", None),
        (28, {"backbone": "resnet50"}, "dsr", "resnet50"),
        (28, {"method": "dann"}, "dann", "small-cnn"),
        (200, {"method": "dann"}, "dann", "siglip2-base"),
    ],
)
def test_the_default_method_is_selected_from_the_images(side, options, method, backbone):
    recipe = Trainer.from_data((np.zeros((2, side, 2 * side, 3), "uint8"), [0, 1]), **options).recipe
    assert (recipe.method, recipe.model["backbone"]) == (method, backbone)


@pytest.mark.parametrize(
    ("items", "holds_features", "set_count"),
    [
        (["site-a", "site-b.zip"], False, 2),
        (["a.png", "b.JPG"], False, 1),
        ([np.zeros((8, 8, 3))] * 2, False, 1),
        ([np.zeros((8, 8))] * 2, False, 1),
        ([np.zeros((5, 8, 8))] * 2, False, 2),
        ([np.zeros((5, 8, 8, 3))] * 2, False, 2),
        ([(np.zeros((8, 8, 3)), 0)] * 2, False, 1),
        ([(np.zeros((2, 8, 8, 3)), [0, 1])] * 2, False, 2),
        ([TARGET, TEST], True, 2),
        (list(TARGET), True, 1),
        ([make_frame(TARGET)] * 2, False, 2),
    ],
)
def test_a_list_is_one_set_of_examples_or_several_sets(items, holds_features, set_count):
    assert len(list_sets(items, holds_features)) == set_count


def test_the_sets_of_one_camera_share_one_16_bit_scale(tmp_path):
    images = (np.array([4000, 3000, 2000, 1000])[:, None, None] * np.linspace(0, 1, 64).reshape(8, 8)).astype("uint16")
    source = write_class_directories(tmp_path / "source", images, [0, 0, 1, 1])
    target = write_class_directories(tmp_path / "target", images[1:2], [0])
    test = write_class_directories(tmp_path / "test", images[2:], [1, 1])
    splits = Trainer.from_data(source, target, test=test).splits
    np.testing.assert_array_equal(
        np.vstack([splits.target.pixels(8), splits.test.pixels(8)]), splits.source.pixels(8)[1:]
    )
    peaks = splits.source.pixels(8).max((1, 2, 3))
    np.testing.assert_allclose(peaks / peaks[0], [1, 0.75, 0.5, 0.25], atol=0.03)


def test_a_users_backbone_is_copied(eager_training):
    network = tiny.make_backbone()
    weights = network.get_weights()
    model = kd.adapt(tiny.make_images(24), backbone=network, method="dann", steps=2).model
    assert network.trainable
    assert model.backbone.network is not network
    np.testing.assert_equal(model.backbone.network.get_weights(), weights)


@pytest.mark.slow
@pytest.mark.parametrize("method", kd.models.METHODS)
def test_every_method_fine_tunes_a_grey_backbone_from_a_file(method, command, tmp_path, eager_training):
    network = keras.Sequential([keras.Input((12, 12, 1)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(5, 9)])
    network.save(backbone := tmp_path / "mine.keras")
    images, labels = tiny.make_images(24)
    np.savez(source := tmp_path / "source.npz", images=images, labels=labels)
    np.savez(target := tmp_path / "target.npz", images=tiny.make_images(15, seed=1)[0])
    arguments = ["train", "--source", source, "--target", target, "--out", tmp_path / "run", "--steps=2", "--no-report"]
    arguments += ["--backbone", backbone, "--method", method, "--set=model.fine_tune=true"]
    arguments += ["--set=training={strong_augmentations=[],checked_augmentations=[]}"]
    command(*arguments)
    kernel = kd.zoo.load(tmp_path / "run").backbone.network.get_weights()[0]
    assert 0 < np.abs(kernel - network.get_weights()[0]).max() < 1e-3
    assert "Saved in" in command("train", "--out", tmp_path / "run")  # the saved arguments resolve to the same run
    network.set_weights([weight + 1 for weight in network.get_weights()])
    network.save(backbone)
    with pytest.raises(SystemExit, match="backbone_weights"):
        command(*arguments)


def test_a_registered_subclass_trains_and_loads(tmp_path, eager_training):
    @keras.saving.register_keras_serializable("mine")
    class Mine(kd.DANN):
        pass

    model = kd.adapt((SOURCE, LABELS), method=Mine, steps=2).model
    model.save(tmp_path / "mine.keras")
    loaded = kd.zoo.load(tmp_path / "mine.keras")
    assert type(loaded) is Mine
    assert tiny.has_same_weights(loaded, model)
    del keras.saving.get_custom_objects()["mine>Mine"]
    with pytest.raises(kd.UserError, match="import its module"):
        kd.zoo.load(tmp_path / "mine.keras")
