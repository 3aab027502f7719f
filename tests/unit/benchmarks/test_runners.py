"""Result files and the resumable runners, with training replaced by a recorder."""

import pytest

from benchmarks import provenance, storage
from benchmarks.accuracy.plan import PlanRow
from benchmarks.accuracy.tasks import TaskRunner
from benchmarks.formatting import render_table
from benchmarks.storage import ResultFile


@pytest.fixture(autouse=True)
def empty_results(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "RESULTS_DIRECTORY", tmp_path)
    monkeypatch.setattr(provenance, "RECIPES_DIRECTORY", tmp_path / "recipes")


def test_writing_a_row_replaces_the_one_with_its_key():
    file = ResultFile("rows.jsonl", "case", "seed")
    for seed, accuracy in (0, 0.1), (1, 0.2), (0, 0.3):
        file.write_row({"case": "a → b", "seed": seed, "accuracy": accuracy})
    assert [(row["seed"], row["accuracy"]) for row in file.read_rows()] == [(0, 0.3), (1, 0.2)]
    assert file.find_row(seed=1)["accuracy"] == 0.2
    assert file.find_row(seed=2) is None


def test_a_run_can_be_claimed_only_once_at_a_time():
    file = ResultFile("rows.jsonl", "case")
    with file.claim_run("a") as first, file.claim_run("a") as second, file.claim_run("b") as other:
        assert (first, second, other) == (True, False, True)
    with file.claim_run("a") as again:
        assert again


def test_task_resumes_at_the_interrupted_pair_and_restarts_when_its_recipe_changes(tmp_path, monkeypatch):
    trained = []

    def record_pair(self, recipe):
        trained.append(recipe.pair)
        if len(trained) == 3:
            raise KeyboardInterrupt
        return {"target_accuracy": 0.5}

    monkeypatch.setattr(TaskRunner, "_train_in_memory", record_pair)
    monkeypatch.setattr("keras.backend.clear_session", lambda: None)
    runner, row = TaskRunner("a test", None, None, tmp_path), PlanRow("office31", {}, probes=False)
    with pytest.raises(KeyboardInterrupt):
        runner.train_row(row, 0)
    assert row.read_results() == []
    runner.train_row(row, 0)
    pairs = list(row.recipes)
    assert trained == pairs[:3] + pairs[2:]
    assert list(row.read_results()[0]["runs"]) == pairs

    row.recipes.update({pair: recipe.but(training={"steps": 7}) for pair, recipe in row.recipes.items()})
    runner.train_row(row, 0)
    assert trained[7:] == pairs


def test_table_lists_distinct_hardware_and_notes():
    table = render_table(["Name", "Score"], [["a", 1]], ["CPU", "CPU"], notes=["", "A note."])
    assert table == "| Name | Score |\n| --- | --: |\n| a | 1 |\n\nHardware: CPU.\n\nA note.\n"
