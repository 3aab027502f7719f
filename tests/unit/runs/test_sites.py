"""A run on several targets, and the commands that it prints as advice."""

import csv
import shlex
from pathlib import Path

import numpy as np
import pytest

import keras_disent as kd
from keras_disent import run_files
from keras_disent.training.recipe import get_default_recipe
from keras_disent.training.result import list_labelling_commands
from tests.unit.models import tiny
from tests.unit.runs.conftest import CLASS_NAMES


def list_printed_commands(output):
    return [shlex.split(line)[1:] for line in output.splitlines() if line.lstrip().startswith("keras-disent ")]


def read_paths(table):
    return [row["path"] for row in csv.DictReader(table.read_text("utf-8-sig").splitlines())]


def test_each_site_gets_its_figures_and_the_advice_runs_as_printed(command, tmp_path, monkeypatch, eager_training):
    monkeypatch.chdir(tmp_path)
    features, labels = tiny.make_features(90)
    np.savez("source.npz", features=features, labels=CLASS_NAMES[labels])
    sites = {"site a.npz": tiny.make_features(45, 1)[0], "b's.npz": np.random.default_rng(0).normal(9, 5, (60, 6))}
    for name, rows in sites.items():
        np.savez(name, features=rows)
    options = [f"--target={name}" for name in sites]
    output = command("train", "--source=source.npz", *options, "--method=dann", "--steps=12", "--out=my run")

    model, figures = kd.zoo.load("my run"), run_files.read_result(Path("my run"))["targets"]
    assert [(site["name"], site["image_count"]) for site in figures] == [("site a.npz", 45), ("b's.npz", 60)]
    for site, rows in zip(figures, sites.values(), strict=True):
        expected = np.bincount(model.predict(rows).argmax(1), minlength=3) / len(rows)
        assert list(site["class_proportions"].values()) == pytest.approx(expected)
        assert f"  {site['name']}: {len(rows)} examples, estimated accuracy" in output
    assert figures[0]["estimated_accuracy"]["low"] > figures[1]["estimated_accuracy"]["low"]

    (suggest,) = list_printed_commands(output)
    train, next_suggest = list_printed_commands(command(*suggest))
    table = Path(suggest[-1])
    paths = read_paths(table)
    with table.open("w", newline="") as file:
        rows = [(path, CLASS_NAMES[int(path.rpartition("#")[2]) % 3]) for path in paths[:5]]
        csv.writer(file).writerows([("path", "label"), *rows])
    command(*train, "--no-report")
    assert run_files.read_result(Path("my run"))["labelled"] == 5
    command(*next_suggest)
    assert not set(paths[:5]) & set(read_paths(Path(next_suggest[-1])))


@pytest.mark.parametrize(("target", "expected"), [("photos", ["label"]), (None, []), ("images in memory", [])])
def test_labelling_is_advised_only_where_the_target_can_be_read_again(target, expected, tmp_path):
    recipe = get_default_recipe("dicyr", data={"source": "labelled", "target": target}).resolved()
    commands = list_labelling_commands(tmp_path / "my run", recipe)
    assert [shlex.split(each) for each in commands] == [
        ["keras-disent", name, str(tmp_path / "my run")] for name in expected
    ]
