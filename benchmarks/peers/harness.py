"""What every library is given: the same arrays, and a monitor whose timer excludes scoring."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import keras_disent as kd
from keras_disent.data.sampling import sample
from keras_disent.runs.task_files import get_task_recipes, load_task_splits
from keras_disent.training.recipe import Recipe

TEST_IMAGE_COUNT, BACKBONE = 2000, "dinov2-small"
Predict = Callable[[np.ndarray], np.ndarray]


class Problem(NamedTuple):
    """One source and target, as uint8 pixels of shape (n, height, width, channels) or as features (n, width)."""

    recipe: Recipe
    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray

    @property
    def class_count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def has_features(self) -> bool:
        return self.source.ndim == 2

    def normalize_inputs(self) -> "Problem":
        """Apply the preprocessing that our models include, so that the peers have it outside their timed runs."""
        from keras_disent.layers.preprocessing import standardise, to_unit_range

        def normalize_array(values: np.ndarray) -> np.ndarray:
            if not self.has_features:
                return np.asarray(standardise(to_unit_range(values, 1))[0])
            centered = values - self.source.mean(0)
            return centered / centered.std(1, keepdims=True)

        source, target, test = map(normalize_array, (self.source, self.target, self.test))
        return self._replace(source=source, target=target, test=test)


def load_problems(task: str, data_dir: Path | None) -> list[Problem]:
    """Return one problem for each pair of `task`."""
    problems = []
    for recipe in get_task_recipes(task):
        splits = load_task_splits(recipe, data_dir)
        assert splits.target is not None and splits.test is not None
        image_sets = splits.source, splits.target, sample(splits.test, TEST_IMAGE_COUNT)
        if recipe.method == "dsr":
            source, target, test = map(kd.DSR(backbone=BACKBONE).features, image_sets)
        else:
            source, target, test = (images.pixels(kd.DiCyR(**recipe.model).input_size) for images in image_sets)
        labels, test_labels = np.asarray(splits.source.labels), np.asarray(image_sets[2].labels)
        problems.append(Problem(recipe, source, labels, target, test, test_labels))
    return problems


class StopTrainingError(Exception):
    """Raised from a callback to end any library's training loop."""


class CurvePoint(NamedTuple):
    step: float
    seconds: float
    accuracy: float


class TrainingMonitor:
    """Records a run's learning curve.

    Args:
        problem: Its test set is scored.
        interval: The number of steps between scores.
        steps: The length of the run's schedule.
        last_step: The step after which the run is stopped.
    """

    def __init__(self, problem: Problem, interval: int, steps: int, last_step: int) -> None:
        self.problem, self.interval, self.steps, self.last_step = problem, interval, steps, last_step
        self.step, self.start_time = 0, time.perf_counter()
        self.curve: list[CurvePoint] = []

    def record_step(self, predict: Predict) -> None:
        self.step += 1
        if self.step % self.interval == 0:
            self.record_accuracy(predict)
        if self.step >= self.last_step:
            raise StopTrainingError

    def record_accuracy(self, predict: Predict) -> None:
        pause_time = time.perf_counter()
        accuracy = float(np.mean(predict(self.problem.test).argmax(1) == self.problem.test_labels))
        self.curve.append(CurvePoint(self.step, pause_time - self.start_time, accuracy))
        self.start_time += time.perf_counter() - pause_time
