"""Whole runs of DiCyR through the command line: the run directory, resuming, and the order of the stages."""

import errno
import json
import shutil

import filelock
import numpy as np
import pytest

import keras_disent as kd
from keras_disent import run_files
from keras_disent.cli import main
from keras_disent.runs import run_directory
from keras_disent.runs.description import read_description
from keras_disent.training import fitting
from keras_disent.training.trainer import Trainer
from tests.unit.data.builders import make_parquet, write_file
from tests.unit.models import tiny
from tests.unit.runs.conftest import TINY_DICYR, read_files

pytestmark = pytest.mark.slow
FEWER_PASSES = [
    "--set=model.weights={cycle=0,cross_domain=0,independence=0}",
    "--set=training={strong_augmentations=[],checked_augmentations=[]}",
]


def make_arguments(directory, *options, steps=60, target="target"):
    sets = [f"--source={directory}/source.npz", f"--target={directory / target}.npz", f"--test={directory}/test.npz"]
    return ["train", *sets, f"--steps={steps}", *TINY_DICYR, *FEWER_PASSES, *map(str, options)]


@pytest.fixture(scope="module")
def run(image_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    main(make_arguments(image_directory, "--out", directory))
    return directory


def test_the_files_of_a_finished_run(run, image_directory):
    assert read_files(run).keys() == {
        "model.keras",
        "source-only.keras",
        "recipe.json",
        "metrics.json",
        "history.json",
        "report.html",
        "labelled-hashes.npz",
    }
    metrics, test = json.loads((run / "metrics.json").read_text()), np.load(image_directory / "test.npz")
    accuracy = np.mean(kd.zoo.load(run).predict(test["images"]).argmax(1) == test["labels"])
    assert metrics["target_accuracy"] == accuracy > 0.9
    assert (metrics["steps"], metrics["seed"], metrics["adaptation_failed"]) == (60, 0, None)
    assert {"task", "style", "chance"} <= metrics["probes"].keys()
    assert json.loads((run / "history.json").read_text())["step"][-1] == 60
    assert kd.zoo.load(run / "source-only.keras").novelty(test["images"]).shape == (36,)


def test_interruptions_and_shuffled_target_labels_change_nothing(run, image_directory, tmp_path, command, monkeypatch):
    shutil.copytree(image_directory, tmp_path, dirs_exist_ok=True)
    target = np.load(image_directory / "target.npz")
    shuffled_labels = np.random.default_rng(0).permutation(target["labels"])
    np.savez(tmp_path / "target.npz", images=target["images"], labels=shuffled_labels)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fitting, "CHECKPOINT_INTERVAL_SECONDS", 0)
    errors = {18: KeyboardInterrupt(), 42: OSError(errno.ENOSPC, "No space left on device")}
    savez, saved_steps = np.savez, []

    def save_or_fail(path, *values, **named_values):
        savez(path, *values, **named_values)
        if path.name == "checkpoint.npz":
            saved_steps.append(json.loads(named_values["progress"])[0])
            if saved_steps[-1] in errors:
                path.write_bytes(path.read_bytes()[:999])
                raise errors.pop(saved_steps[-1])

    monkeypatch.setattr(np, "savez", save_or_fail)
    for message in "130", "No space left":
        with pytest.raises(SystemExit, match=message):
            command(*make_arguments(tmp_path, "--no-report"))
    command(*make_arguments(tmp_path, "--no-report"))
    assert saved_steps == sorted([*range(6, 61, 6), 18, 42])  # only the steps since the last checkpoint are repeated
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["dicyr"]
    assert tiny.has_same_weights(kd.zoo.load("runs/dicyr"), kd.zoo.load(run))
    assert read_files("runs/dicyr")["history.json"] == read_files(run)["history.json"]
    assert run_directory.find_default_directory(read_description(tmp_path / "runs/dicyr"), {}).name == "dicyr-2"


def test_no_earlier_run_is_overwritten(run, image_directory, command, tmp_path):
    files = read_files(run)
    assert "Test accuracy" in command(*make_arguments(image_directory, "--out", run))
    with pytest.raises(SystemExit, match="differs in seed"):
        command(*make_arguments(image_directory, "--out", run, "--seed=1"))
    with pytest.raises(SystemExit, match=r"differs in fingerprints\.target"):
        command(*make_arguments(image_directory, "--out", run, target="test"))
    with filelock.FileLock(run / run_directory.LOCK), pytest.raises(SystemExit, match="Another process"):
        command(*make_arguments(image_directory, "--out", run))
    assert read_files(run) == files
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(SystemExit, match="is not a run directory"):
        command(*make_arguments(image_directory, "--out", tmp_path))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.keras", "mine")]


def test_a_run_of_format_1_keeps_its_own_defaults(run, image_directory, command, tmp_path):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    recipe = json.loads((tmp_path / "recipe.json").read_text()) | {"format_version": 1}
    del recipe["training"]["precision"], recipe["training"]["adaptation_check"], recipe["model"]["distance"]
    recipe["training"] |= {"fewest_target_images": 250, "keep_classes": True, "learning_rate": 0.123}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    files = read_files(tmp_path)
    command(*make_arguments(image_directory, "--out", tmp_path))
    with pytest.raises(SystemExit, match=r"differs in .*training\.steps"):
        command(*make_arguments(image_directory, "--out", tmp_path, steps=61))
    assert read_files(tmp_path) == files


@pytest.mark.parametrize("is_fine_tuning", [False, True])
def test_each_stage_starts_from_the_previous_one(is_fine_tuning, run, image_directory, monkeypatch, eager_training):
    initial_fingerprints, fit_model = [], fitting.fit_model

    def record_and_fit(model, *arguments):
        initial_fingerprints.append(model.built and model.fingerprint())
        return fit_model(model, *arguments)

    monkeypatch.setattr(fitting, "fit_model", record_and_fit)
    changes = {key: read_description(run)[key] for key in ("model", "training")}
    sets = image_directory / "source.npz", image_directory / "target.npz"
    result = Trainer.from_data(*sets, start_from=run if is_fine_tuning else None, steps=1, changes=changes).fit()
    assert initial_fingerprints == [is_fine_tuning and kd.zoo.load(run).fingerprint(), result.source_only.fingerprint()]
    if not result.metrics["fallback"]:
        assert result.metrics["warm_start_steps"] == result.metrics["source_only"]["steps"]
    assert result.metrics["source_only"]["steps"] == 2


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_task_obeys_warm_start(warm_start, tmp_path, eager_training):
    changes = {"model": tiny.DICYR, "training": {"warm_start": warm_start, "strong_augmentations": []}}
    run = kd.runs.train("mnist_digits", out=tmp_path, steps=1, ablation="source-only", changes=changes, report=False)
    assert run.metrics["warm_start_steps"] == (2 if warm_start else 0)


def test_fine_tuning_takes_a_third_of_the_steps(run, image_directory):
    full, tuned = (Trainer.from_data(image_directory / "source.npz", start_from=start).recipe for start in (None, run))
    assert tuned.training == full.training.but(steps=full.training.steps // 3)


def test_a_run_of_a_newer_format_is_refused(run, image_directory, command, tmp_path):
    (tmp_path / "recipe.json").write_text(json.dumps(run_files.read_recipe(run) | {"format_version": 3}))
    with pytest.raises(SystemExit, match="format version 3"):
        command(*make_arguments(image_directory, "--out", tmp_path))


def test_a_diverged_run_saves_the_source_only_model(image_directory, command, tmp_path, eager_training):
    options = "--out", tmp_path, "--no-report", "--set=model.weights.reconstruction=3e38"
    assert "Adaptation failed: training diverged" in command(*make_arguments(image_directory, *options, steps=2))
    assert tiny.has_same_weights(kd.zoo.load(tmp_path), kd.zoo.load(tmp_path / "source-only.keras"))


def test_fine_tuning_to_new_classes(run, tmp_path, command, eager_training):
    images, labels = tiny.make_images(32, classes=4)
    np.savez(source := tmp_path / "new.npz", images=images, labels=np.array(list("wxyz"))[labels])
    options = ["--ablation=source-only", "--steps=1", "--set=training.learning_rate=1e-9", "--no-report"]
    command("train", "--source", source, "--from", run, "--out", tmp_path / "run", *options)
    assert "Saved in" in command("train", "--out", tmp_path / "run")  # the saved arguments resolve to the same run
    with pytest.raises(SystemExit, match="width is fixed at 4"):
        command("train", "--source", source, "--from", run, "--set=model.width=8")
    old, new = kd.zoo.load(run), kd.zoo.load(tmp_path / "run")
    assert (new.class_names, new.adapts) == (list("wxyz"), False)
    for before, after in zip(old.encoder.trainable_weights, new.encoder.trainable_weights, strict=True):
        np.testing.assert_allclose(after.numpy(), before.numpy(), atol=1e-6)


def test_a_task_from_a_data_directory_and_its_report(tmp_path, command, eager_training):
    for seed, (name, split) in enumerate([("usps", "train"), ("mnist", "train"), ("mnist", "test")]):
        images, labels = tiny.make_images(30, classes=10, seed=seed)
        write_file(tmp_path / name / f"{split}.parquet", make_parquet(images, labels.tolist(), list("0123456789")))
    out = tmp_path / "run"
    options = "--data-dir", tmp_path, "--steps=1", "--out", out, "--no-report"
    command("train", "--task=usps_mnist", *options, *TINY_DICYR, *FEWER_PASSES)
    assert kd.zoo.load(out).class_names == list("0123456789")
    command("report", out)
    assert "usps" in (out / "report.html").read_text().lower()
