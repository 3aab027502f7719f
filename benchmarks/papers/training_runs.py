"""Training one variant of a task for one seed, and recording its scores."""

import functools
import gc
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras

import keras_disent as kd
from benchmarks.provenance import is_current, record_recipe
from benchmarks.storage import ResultFile, Row
from keras_disent.data.sampling import sample
from keras_disent.runs.task_files import get_task_recipes, load_task_splits
from keras_disent.training.fitting import count_steps, fit_model
from keras_disent.training.recipe import Recipe
from keras_disent.training.scoring import compute_accuracy
from keras_disent.training.splits import DataSplits
from keras_disent.training.trainer import Trainer

CURVE_IMAGE_COUNT = 2000
CURVE_POINT_COUNT = 30


class Run(NamedTuple):
    """One training: a task's preset with `changes` to its recipe."""

    task: str
    variant: str
    seed: int
    preset: str
    changes: Mapping[str, Any]

    def resolve_recipe(self) -> Recipe:
        return get_task_recipes(self.task, preset=self.preset, seed=self.seed, **self.changes)[0].resolved()


class AccuracyCurve(keras.callbacks.Callback):
    """Records the accuracy on a sample of `test` every `interval` steps, and stops at the `time.monotonic` `deadline`.

    The accuracies select nothing.
    """

    def __init__(self, test: kd.data.ImageSet, interval: int, deadline: float) -> None:
        super().__init__()
        self.splits = DataSplits(test, None, sample(test, CURVE_IMAGE_COUNT))
        self.interval, self.deadline = interval, deadline
        self.points: list[tuple[int, float | None]] = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        step = (epoch + 1) * self.params["steps"]
        if step >= (len(self.points) + 1) * self.interval:
            self.points.append((step, compute_accuracy(self.model, self.splits)))
            print(*self.points[-1], {name: round(value, 4) for name, value in logs.items()}, flush=True)
        if time.monotonic() > self.deadline:
            self.model.stop_training = True


@functools.lru_cache(1)
def load_splits(task: str, size: int, data_directory: Path | None) -> DataSplits:
    splits = load_task_splits(get_task_recipes(task)[0], data_directory)
    target, test = (images and images.decoded(size) for images in (splits.target, splits.test))
    return DataSplits(splits.source.decoded(size), target, test)


def measure_run(run: Run, data_directory: Path | None, deadline: float) -> Row:
    """Train `run` and score its last step. A `paper` run also gets a curve and probes, and stops at `deadline`."""
    recipe = run.resolve_recipe()
    splits = load_splits(run.task, recipe.model["size"], data_directory)
    assert splits.test is not None
    if recipe.training.warm_start:
        result = Trainer(recipe, splits).fit()
        assert result.source_only is not None
        return {
            "accuracy": compute_accuracy(result.model, splits),
            "source_only_accuracy": compute_accuracy(result.source_only, splits),
        }
    model = kd.DiCyR(seed=run.seed, preset=run.preset, **recipe.model)
    data = kd.data.pair(splits.source, splits.target, recipe.training.batch_size, run.seed)
    if run.preset != "paper":
        fit_model(model, data, recipe.training)
        return {"accuracy": compute_accuracy(model, splits)}
    planned_steps = count_steps(recipe.training, data)
    curve = AccuracyCurve(splits.test, planned_steps // CURVE_POINT_COUNT, deadline)
    progress = fit_model(model, data, recipe.training, callbacks=[curve])
    return {
        "steps": progress.step,
        "planned_steps": planned_steps,
        "accuracy": compute_accuracy(model, splits),
        "probes": kd.evaluation.probe(model, splits.test, codes=("task", "style")),
        "curve": curve.points,
    }


def record_runs(
    runs: Iterable[Run], results: ResultFile, hardware: str, data_directory: Path | None, timeout: float
) -> None:
    """Measure each run that `results` lacks for its current recipe, and that no other process is measuring.

    No run starts after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    for run in runs:
        if time.monotonic() > deadline:
            return
        key, recipe = {"task": run.task, "variant": run.variant, "seed": run.seed}, run.resolve_recipe()
        with results.claim_run(*key.values()) as is_claimed:
            row = results.find_row(**key)
            is_complete = row is not None and row.get("steps") == row.get("planned_steps")
            if not is_claimed or (row and is_complete and is_current(row["recipe"], recipe)):
                continue
            scores = measure_run(run, data_directory, deadline)
            provenance = {"recipe": record_recipe(recipe), "hardware": hardware, "backend": keras.backend.backend()}
            results.write_row(key | scores | provenance)
            print(*key.values(), scores["accuracy"], flush=True)
        keras.backend.clear_session()
        gc.collect()
