"""What `train` reports about a user's sets, and how it treats an existing run."""

import os
import shutil
import sys

import numpy as np
import pytest

import keras_disent as kd
from keras_disent import run_files
from keras_disent.cli import get_user_message, main
from keras_disent.training import fitting
from keras_disent.training.scoring import select_test_images
from keras_disent.training.splits import read_splits
from tests.unit.data.builders import write_class_directories
from tests.unit.models import tiny

CLASS_NAMES = ["top", "middle", "bottom"]
PIXELS, LABELS = tiny.make_images(18)
SPLIT_ROWS = {"train": slice(12), "test": slice(12, None)}
TINY_RUN = [
    *(f"--set=model.{name}={value}" for name, value in tiny.DICYR.items()),
    "--set=training={batch_size=8,warm_start=false,strong_augmentations=[],checked_augmentations=[]}",
    *("--ablation=source-only", "--steps=2"),
]
TRAIN = ["train", "--source=source.npz", "--classes=names.txt", *TINY_RUN, "--no-report"]


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """A source, a test directory with three of its images, and a run without a test set."""
    directory = tmp_path_factory.mktemp("own")
    np.savez(directory / "source.npz", images=PIXELS[:12], labels=LABELS[:12])
    (directory / "names.txt").write_text("\n".join(CLASS_NAMES))
    write_class_directories(directory / "test", PIXELS[9:], np.array(CLASS_NAMES)[LABELS[9:]])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        main(TRAIN)
    return directory


@pytest.fixture
def run(trained_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained_directory, tmp_path / "copy"))
    return tmp_path / "copy" / "runs" / "dicyr-source-only"


def test_adding_a_test_set_scores_its_new_images_without_training(run, command, monkeypatch):
    monkeypatch.delattr(fitting, "fit_model")
    assert "Not scored: 3 test images" in command(*TRAIN, "--test=test")
    metrics, model = run_files.read_result(run), kd.zoo.load(run)
    assert (model.class_names, metrics["test_images_in_source"]) == (CLASS_NAMES, 3)
    assert metrics["target_accuracy"] == np.mean(model.predict(PIXELS[12:]).argmax(1) == LABELS[12:])
    assert "Test accuracy" in command(*TRAIN, "--out", run)
    with pytest.raises(SystemExit, match=r"differs in fingerprints\.test"):
        command(*TRAIN, "--test=source.npz", "--out", run)
    command("report", run)
    assert "on 6 images" in (run / "report.html").read_text("utf-8")
    assert "of 6 images" in command("evaluate", run, "test")  # without the same three


def test_a_run_that_lost_its_model_trains_again_and_shows_its_classes(run, trained_directory, capsys):
    (run / "model.keras").unlink()
    main(TRAIN)
    assert "12 images in 3 classes: 'top' 4, 'middle' 4, 'bottom' 4" in capsys.readouterr().err
    assert tiny.has_same_weights(kd.zoo.load(run), kd.zoo.load(trained_directory / "runs" / run.name))


def test_fine_tuning_on_some_classes_keeps_them_all_and_scores_them_all(run, command, eager_training):
    np.savez("some.npz", images=PIXELS[:2], labels=CLASS_NAMES[:2])
    command("train", "--from", run, "--source=some.npz", "--test=test", "--out=tuned", *TINY_RUN, "--no-report")
    model = kd.zoo.load("tuned")
    assert model.class_names == CLASS_NAMES
    assert run_files.read_result(run.parents[1] / "tuned")["target_accuracy"] == model.evaluate("test")[1]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes")
def test_names_that_are_not_utf8_reach_the_model_the_report_and_the_predictions(tmp_path, command, eager_training):
    directory = tmp_path / os.fsdecode(b"donn\xe9es")
    names = np.array([os.fsdecode(b"caf\xe9"), "milk", "tea"])[LABELS]
    source, test = (
        write_class_directories(directory / name, PIXELS[rows], names[rows]) for name, rows in SPLIT_ROWS.items()
    )
    command("train", "--source", source, "--test", test, "--out", tmp_path / "run", *TINY_RUN)
    assert kd.zoo.load(tmp_path / "run").class_names == ["café", "milk", "tea"]
    assert "café" in (tmp_path / "run" / "report.html").read_text("utf-8")
    command("predict", tmp_path / "run", test, "--out", tmp_path / "out.csv")
    assert len((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()) == 7


def test_a_test_set_that_is_the_source_leaves_nothing_to_score():
    splits = read_splits((PIXELS, LABELS), None, (PIXELS[::-1], LABELS[::-1]))
    assert select_test_images(splits, splits.source.class_names, drop_overlap=True) == (None, 18, 0)


@pytest.mark.parametrize(
    "line", ["train --test a --test b", "train --steps=1 --seed 1 --steps 1", "predict m d --out a --out b"]
)
def test_an_option_that_takes_one_value_may_not_be_repeated(command, line):
    with pytest.raises(SystemExit, match=f"{line.split()[-2]} takes one value"):
        command(*line.split())


def test_running_out_of_memory_is_one_line():
    assert get_user_message(MemoryError("Unable to allocate 9 GiB")) == "Ran out of memory. Unable to allocate 9 GiB"
