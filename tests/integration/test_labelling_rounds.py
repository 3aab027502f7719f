"""Rounds of labelling through the commands and `ActiveLearner`, with real models."""

import csv
import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.data.labelled import read_labelled
from tests.unit.labelling.conftest import CLASS_NAMES, SwappedChannelModel, make_images, write_images
from tests.unit.training.conftest import eager_training  # noqa: F401

NAMES = np.array(["ant", "bee", "cat", "fox"])


def make_features(row_count, class_count, seed):
    labels = np.arange(row_count) % class_count
    centers = np.random.default_rng(99).normal(size=(4, 128))
    return np.float32(centers[labels] + np.random.default_rng(seed).normal(size=(row_count, 128))), NAMES[labels]


SOURCE, (TARGET, TARGET_LABELS) = make_features(90, 3, 0), make_features(120, 4, 1)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_commands(output):
    """The arguments of each command that `output` prints as advice."""
    return [shlex.split(line)[1:] for line in output.splitlines() if line.startswith("  keras-disent ")]


def read_table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def fill_table(path):
    """Write the true labels into a table of feature rows, and return those rows."""
    records = read_table(path)
    rows = [int(record["path"].rpartition("#")[2]) for record in records]
    lines = [
        f"{record['path']};{TARGET_LABELS[row]};{record['guess']}" for record, row in zip(records, rows, strict=True)
    ]
    Path(path).write_text("\n".join(["My labels", "Path;Label;Guess", *lines, ""]))
    return rows


def compute_accuracy(model):
    return np.mean(np.take(model.class_names, model.predict(TARGET, verbose=0).argmax(1)) == TARGET_LABELS)


@pytest.mark.usefixtures("eager_training")
def test_two_rounds_add_up_by_the_printed_commands(command):
    np.savez("source.npz", features=SOURCE[0], labels=SOURCE[1])
    np.savez("my target.npz", features=TARGET)
    command("train", "--source=source.npz", "--target=my target.npz", "--steps=1", "--no-report", "--out=a run")
    train, suggest = parse_commands(command("suggest", "a run", "my target.npz", "--count=8"))
    with pytest.raises(SystemExit, match=r"few\.csv has no label yet"):
        command(*train)
    first_rows = fill_table("few.csv")
    assert first_rows == kd.suggest(kd.zoo.load("a run"), TARGET, 8).tolist()
    with pytest.raises(SystemExit, match="already holds labels"):
        command("suggest", "a run", "my target.npz")
    with pytest.raises(SystemExit, match="holds features"):
        command("label", "a run")
    command(*train)

    Path("few.csv").unlink()  # the run has its own record
    train, _ = parse_commands(command(*suggest))
    assert len({*first_rows, *fill_table("few-2.csv")}) == 16
    command(*train)
    assert json.loads(Path("a run/metrics.json").read_text())["labelled"] == 16
    assert kd.zoo.load("a run").class_names == NAMES.tolist()
    command("suggest", "a run/model.keras", "my target.npz", "--count=1000", "--out=rest.csv")
    assert len(read_table("rest.csv")) == 120 - 16


def test_the_adapted_model_keeps_what_the_learner_learnt():
    source = SOURCE[0], NAMES[(np.arange(90) + 1) % 3]  # every class means another one in the target
    learner = kd.ActiveLearner(source, TARGET, steps=60)
    assert compute_accuracy(learner.model) < 0.1
    for _ in range(2):
        rows = learner.select_rows(10)
        learner.add_labels(rows, TARGET_LABELS[rows])
    assert np.mean(np.take(learner.class_names, learner.predict_proba().argmax(1)) == TARGET_LABELS) > 0.95
    result = learner.adapt()
    assert result.metrics["labelled"] == 20
    assert compute_accuracy(result.model) > 0.9


@pytest.mark.slow
def test_the_printed_commands_start_a_run_from_a_model_file(command):
    np.savez("target.npz", features=TARGET)
    kd.adapt(SOURCE, steps=1).model.save("trained.keras")
    train, suggest = parse_commands(command("suggest", "trained.keras", "target.npz", "--count=10"))
    first_rows = fill_table("few.csv")
    command(*train)
    command(*suggest)
    assert len({*first_rows, *fill_table("few-2.csv")}) == 20


@pytest.fixture
def image_directory(monkeypatch):
    """A directory of large, incompressible images, and a stand-in for any MODEL."""
    monkeypatch.setattr(kd.zoo, "load", lambda name: SwappedChannelModel())
    write_images(Path("images"), make_images(4, 0, side=700)[0])
    return "images"


def test_label_studio_tasks_come_back_as_labels(command, image_directory):
    for _ in range(2):  # the second call replaces the first one's files
        command("suggest", "model", image_directory, "--count=3", "--label-studio")
    interface = ElementTree.parse("few.label-studio.xml")
    assert [choice.get("value") for choice in interface.iter("Choice")] == CLASS_NAMES
    tasks = [task["data"] for task in json.loads(Path("few.label-studio.json").read_text("utf-8"))]
    # Label Studio's CSV export has a column for each field of a task's data, and one named after the Choices tag.
    choice_column = interface.find("Choices").get("name")
    with Path("export.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, sorted(["annotation_id", "annotator", "id", choice_column, *tasks[0]]))
        writer.writeheader()
        writer.writerows(task | {"id": row, choice_column: CLASS_NAMES[row]} for row, task in enumerate(tasks))
    labelled = read_labelled(Path("export.csv"), kd.data.read(image_directory), False, CLASS_NAMES)
    assert list(labelled.paths) == [record["path"] for record in read_table("few.csv")]
    assert [labelled.class_names[label] for label in labelled.labels] == CLASS_NAMES
    assert not labelled.factors["sampled_at_random"].any()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("few.csv", "path,label,guess,notes\nimages/000.png,,cat,blurred\n"),
        ("few.html", "<p>Mine</p>"),
        ("few.label-studio.json", "[]"),
        ("few.label-studio.xml", "<View></View>"),
    ],
)
def test_suggest_replaces_no_file_of_the_user(command, image_directory, name, content):
    Path(name).write_text(content)
    with pytest.raises(SystemExit, match="was not replaced"):
        command("suggest", "model", image_directory, "--label-studio")
    assert Path(name).read_text() == content
