"""The benchmark tasks: their files, recipes and data."""

import itertools
import tomllib
from pathlib import Path
from typing import Any

from keras_disent import data
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import normalize_identifier
from keras_disent.errors import UserError, make_unknown_name_error
from keras_disent.models.registry import get_model_class
from keras_disent.options import merge
from keras_disent.resources import RECIPES
from keras_disent.training.recipe import PRESETS, Recipe, get_fine_tuning_changes, get_preset
from keras_disent.training.splits import DataSplits, read_splits


def tasks() -> list[str]:
    """List the names that `--task` takes."""
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def read_task_file(task: str) -> dict[str, Any]:
    """Read a task's file, merged over the method and presets of the task that its `like` key names."""
    if task not in tasks():
        raise make_unknown_name_error("task", task, tasks())
    content = tomllib.loads((RECIPES / f"{task}.toml").read_text("utf-8"))
    if "like" not in content:
        return content
    parent = read_task_file(content["like"])
    return merge({key: value for key, value in parent.items() if key in ("method", *PRESETS)}, content)


def get_task_recipes(task: str, pair: str | None = None, preset: str = "compact", **changes: Any) -> list[Recipe]:
    """Return a task's recipe, or one for each of its pairs of domains, with `changes` applied."""
    content = read_task_file(task)
    if content.get("defaults"):
        content = merge(get_model_class(content["method"]).settings_type.defaults, content)
    method = content["method"]
    common = {"task": task, "method": method, "preset": preset} | get_preset(content, method, preset)
    changes = merge(get_fine_tuning_changes(content, changes), changes)
    if "pairs_of" not in content:
        if pair:
            raise UserError(f"The task {task} has one source and one target; leave --pair out.")
        return [Recipe.of(common, {"data": content["data"]}, changes)]
    dataset = content["pairs_of"]
    pairs = {
        f"{source}:{target}": (source, target) for source, target in itertools.permutations(data.domains(dataset), 2)
    }
    if pair:
        pair_names = {normalize_identifier(name): name for name in pairs}
        if normalize_identifier(pair) not in pair_names:
            raise make_unknown_name_error("pair", pair, pairs)
        pairs = {pair: pairs[pair_names[normalize_identifier(pair)]]}
    return [
        Recipe.of(
            common,
            {"pair": f"{source}-{target}"},
            {"data": {"source": f"{dataset}:{source}", "target": f"{dataset}:{target}", "test": f"{dataset}:{target}"}},
            changes,
        )
        for source, target in pairs.values()
    ]


def load_task_splits(recipe: Recipe, data_dir: str | Path | None) -> DataSplits:
    """Load a task's sets from `data_dir`, or download them if it is None."""

    def load_set(name: Any) -> ImageSet | None:
        return data.load(*name.split(":"), data_dir=data_dir) if name else None  # type: ignore[misc]

    return read_splits(load_set(recipe.data.source), load_set(recipe.data.target), load_set(recipe.data.test))
