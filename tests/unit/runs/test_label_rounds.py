"""Adding target labels to a run, round after round, in one run directory."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import keras_disent as kd
from keras_disent import run_files
from keras_disent.runs.label_record import read_labels_by_digest
from keras_disent.runs.loading import load_splits
from keras_disent.training import fitting
from keras_disent.training.label_merging import get_label_names, get_random_label_mask, merge_labelled_sets
from keras_disent.training.trainer import Trainer
from tests.unit.models import tiny
from tests.unit.runs.conftest import CLASS_NAMES, read_files

TRAIN = [
    "train",
    "--source=source.npz",
    "--target=target.npz",
    "--method=dann",
    "--steps=2",
    "--out=run",
    "--no-report",
]
ADD_LABELS = ["train", "--out=run", "--no-report"]
TARGET = tiny.make_features(30, 1)[0].astype("float32")


def write_labels(name, labels_by_row, sampling="random"):
    rows = [f"{Path('target.npz').resolve()}#{row},{label},{sampling}\n" for row, label in labels_by_row.items()]
    Path(name).write_text("path,label,sampling\n" + "".join(rows))


def read_labels_by_row(run):
    labelled = load_splits(run).labelled
    rows = [np.flatnonzero((row == TARGET).all(1))[0] for row in labelled.matrix()]
    return dict(zip(rows, get_label_names(labelled), strict=True))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, eager_training):
    monkeypatch.chdir(tmp_path)
    features, labels = tiny.make_features(30)
    np.savez("source.npz", features=features, labels=CLASS_NAMES[labels])
    np.savez("target.npz", features=TARGET)


def test_rounds_add_up_and_every_earlier_model_is_kept(command, monkeypatch):
    command(*TRAIN)
    first_round = read_files("run")
    write_labels("few.csv", {0: "cat", 1: "cat", 2: "fox"}, "selected")
    command(*TRAIN, "--labelled=few.csv")
    second_round = read_files("run")
    write_labels("few.csv", {1: "dog", 5: "ant"})  # replaces the table of the round before
    command(*ADD_LABELS, "--labelled=few.csv")

    assert (read_files("run/rounds/1"), read_files("run/rounds/2")) == (first_round, second_round)
    assert run_files.read_result(Path("run"))["labelled"] == len(read_labels_by_digest(Path("run"))) == 4
    assert kd.zoo.load("run").class_names == ["cat", "dog", "emu", "ant", "fox"]

    third_round = read_files("run")
    monkeypatch.delattr(fitting, "fit_model")
    command(*ADD_LABELS, "--labelled=few.csv")
    command(*TRAIN, "--labelled=few.csv")
    with pytest.raises(SystemExit, match=r"differs in fingerprints\.labelled"):
        command(*TRAIN)
    with pytest.raises(SystemExit, match="differs in seed"):
        command(*TRAIN, "--labelled=few.csv", "--seed=1")
    with pytest.raises(SystemExit, match="give only --out RUN --labelled"):
        command(*ADD_LABELS, "--labelled=few.csv", "--steps=3")
    assert read_files("run") == third_round

    Path("few.csv").unlink()
    assert read_labels_by_row("run") == {0: "cat", 2: "fox", 1: "dog", 5: "ant"}
    assert get_random_label_mask(load_splits("run").labelled).tolist() == [False, False, True, True]


def test_an_interrupted_round_resumes_with_its_labels(command, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    write_labels("a.csv", {0: "cat"})
    write_labels("b.csv", {1: "dog"})
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit", interrupt)
        for arguments in (*TRAIN, "--labelled=a.csv"), (*ADD_LABELS, "--labelled=b.csv"):
            with pytest.raises(SystemExit, match="130"):
                command(*arguments)
    Path("a.csv").unlink()
    command(*ADD_LABELS)
    assert read_labels_by_row("run") == {0: "cat", 1: "dog"}
    assert not Path("run/rounds").exists()


def test_labelled_examples_outside_the_target_are_read_again_or_reported_missing(command):
    np.savez("extra.npz", features=TARGET[:2] + 0.1, labels=["cat", "dog"])
    command(*TRAIN, "--labelled=extra.npz")
    write_labels("few.csv", {0: "cat"})
    finished = read_files("run")
    shutil.move("extra.npz", "moved.npz")
    with pytest.raises(SystemExit, match=r"2 labelled examples that cannot be found, such as extra\.npz#0"):
        command(*ADD_LABELS, "--labelled=few.csv")
    assert read_files("run") == finished
    shutil.move("moved.npz", "extra.npz")
    command(*ADD_LABELS, "--labelled=few.csv")
    assert json.loads(Path("run/metrics.json").read_text())["labelled"] == 3


def test_a_later_table_wins_and_the_conflict_is_named(package_log):
    write_labels("a.csv", {0: "cat", 1: "kat", 2: "emu"})
    write_labels("b.csv", {1: "dog", 2: "Emu"})
    splits = Trainer.from_data("source.npz", "target.npz", labelled=["a.csv", "b.csv"]).splits
    assert (get_label_names(splits.labelled), splits.source.class_names) == (["cat", "dog", "emu"], tuple(CLASS_NAMES))
    assert "1 of the labels conflict" in package_log.text
    assert "target.npz#1: 'kat' in a.csv, 'dog' in b.csv" in package_log.text


@pytest.mark.parametrize("seed", range(10))
def test_merging_equals_updating_a_dictionary_and_is_idempotent(seed):
    random = np.random.default_rng(seed)
    rounds = [{row: random.choice(CLASS_NAMES) for row in random.integers(0, 12, 5)} for _ in range(3)]
    sets = [kd.data.as_image_set(TARGET[list(each)], list(each.values())) for each in rounds]
    expected = rounds[0] | rounds[1] | rounds[2]

    merged = merge_labelled_sets(sets)
    actual = sorted(zip(merged.matrix().tolist(), get_label_names(merged), strict=True))
    assert actual == sorted((TARGET[row].tolist(), label) for row, label in expected.items())
    assert merge_labelled_sets([merged, sets[-1]]).fingerprint == merged.fingerprint
