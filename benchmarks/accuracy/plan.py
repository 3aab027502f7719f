"""The rows of `benchmarks/plan.toml`, and their results in `results/tasks`: a file per task, a line per seed."""

import dataclasses
import fnmatch
import functools
import tomllib
from pathlib import Path
from typing import Any

from benchmarks.storage import ResultFile, Row
from keras_disent.runs.task_files import get_task_recipes, read_task_file
from keras_disent.training.recipe import Recipe, get_default_recipe

PLAN_FILE = Path(__file__).parents[1] / "plan.toml"
OPTION_GROUPS = {"steps": "training", "backbone": "model", "strong_augmentations": "training"}
"""The plan's options that are changes to the recipe, and the recipe group of each."""


@dataclasses.dataclass(frozen=True)
class PlanRow:
    """One row of a result table.

    Attributes:
        task: The value of `train --task`.
        options: Further options of `train`, and those of `OPTION_GROUPS`.
        seeds: One run is trained for each.
        ship: Whether seed 0 becomes a checkpoint of the zoo, or a glob pattern of the pairs for which it does.
        probes: Whether the runs are probed as well as scored.
    """

    task: str
    options: dict[str, Any]
    seeds: tuple[int, ...] = (0,)
    ship: bool | str = False
    probes: bool = True

    @property
    def result_file(self) -> ResultFile:
        return ResultFile(f"tasks/{self.task}.jsonl", "name")

    @functools.cached_property
    def recipes(self) -> dict[str, Recipe]:
        """The current resolved recipes for seed 0, by pair name, or by task name if the task has no pairs."""
        options = self.get_train_arguments()
        method, preset = options.pop("method", None), options.pop("preset", "compact")
        changes = options.pop("changes") | options
        if method in (None, read_task_file(self.task)["method"]):
            recipes = get_task_recipes(self.task, preset=preset, **changes)
        else:  # another method applies its own default recipe to the task's data
            small_images = "backbone" not in self.options
            recipes = [
                get_default_recipe(
                    method, preset, small_images, task=self.task, pair=own.pair, data=own.data, **changes
                )
                for own in get_task_recipes(self.task)
            ]
        return {recipe.pair or self.task: recipe.resolved() for recipe in recipes}

    @property
    def recipe(self) -> Recipe:
        """The first pair's recipe. All pairs have the same hyperparameters."""
        return next(iter(self.recipes.values()))

    def is_shipped(self, pair: str | None, seed: int = 0) -> bool:
        matches = fnmatch.fnmatch(pair or "", self.ship) if isinstance(self.ship, str) else self.ship
        return matches and seed == 0

    def get_train_arguments(self) -> dict[str, Any]:
        """Return the options as keyword arguments of `kd.runs.train`."""
        options = dict(self.options)
        changes: dict[str, Any] = {"model": {}, "training": {}}
        for name in options.keys() & OPTION_GROUPS:
            changes[OPTION_GROUPS[name]][name] = options.pop(name)
        if changes["training"].get("strong_augmentations") == []:
            changes["model"]["augment"] = {"recolour": 0}
        return options | {"changes": changes}

    def get_run_name(self, seed: int) -> str:
        """Return a name such as `siglip2-base-source-only-seed0`."""
        return "-".join([*(str(value or "plain") for value in self.options.values()), f"seed{seed}"])

    def read_results(self) -> list[Row]:
        """Return one result for each seed whose pairs have all finished.

        A result has its `recipe` ID, its `hardware`, and `runs`: the metrics under each key of `recipes`.
        """
        by_name = {result["name"]: result for result in self.result_file.read_rows()}
        results = filter(None, (by_name.get(self.get_run_name(seed)) for seed in self.seeds))
        return [result for result in results if result["runs"].keys() == self.recipes.keys()]


def read_plan() -> dict[str, list[PlanRow]]:
    """Return the planned rows by task."""
    content = tomllib.loads(PLAN_FILE.read_text("utf-8"))
    return {task: [_parse_row(task, **entry) for entry in entries] for task, entries in content.items()}


def _parse_row(
    task: str, seeds: tuple[int, ...] = (0,), ship: bool | str = False, probes: bool = True, **options: Any
) -> PlanRow:
    return PlanRow(task, options, tuple(seeds), ship, probes)
