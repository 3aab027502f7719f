"""Which recipe a result was measured with, and how that differs from the current one.

`results/recipes/ID.json` holds each measured recipe in full. An option that was added after a measurement is absent
from it, and `results/added-options.json` pins the value that reproduces the behaviour of that time. A new option
therefore needs no new measurement, while a changed default is reported under every table that it affects.
"""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.options import create_app
from benchmarks.storage import RESULTS_DIRECTORY
from keras_disent.data import as_image_set
from keras_disent.files import read_json, write_atomically, write_json
from keras_disent.models.registry import get_model_class
from keras_disent.options import merge
from keras_disent.training.recipe import Recipe
from keras_disent.training.recipe_resolution import RunOptions, resolve_recipe
from keras_disent.training.splits import DataSplits

RECIPES_DIRECTORY = RESULTS_DIRECTORY / "recipes"
ADDED_OPTIONS_FILE = RESULTS_DIRECTORY / "added-options.json"
RUN_FIELDS = {"task", "pair", "preset", "ablation", "seed", "data"}
"""The fields of a resolved `Recipe` that identify a run. All the others are its hyperparameters."""
Hyperparameters = dict[str, Any]
app = create_app()


@functools.cache
def resolve_default_recipe(method: str) -> Recipe:
    """Return the recipe that `kd.adapt` resolves for `method`: on small images for DiCyR, otherwise on photographs."""
    side = 32 if method == "dicyr" else 224
    source = as_image_set(np.zeros((2, side, side, 3), "uint8"), [0, 1])
    options = RunOptions(method, "compact", changes={"model": {}}, start_model=None, backbone_network=None)
    return resolve_recipe(DataSplits(source, None, None), options, data={"source": None})


def get_hyperparameters(recipe: Recipe) -> Hyperparameters:
    return _drop_calibration(recipe.model_dump(mode="json", exclude=RUN_FIELDS))


def record_recipe(recipe: Recipe) -> str:
    """Save the hyperparameters of a resolved `recipe`, and return the ID to store with its results."""
    return save_hyperparameters(get_hyperparameters(recipe))


def save_hyperparameters(hyperparameters: Hyperparameters) -> str:
    text = json.dumps(hyperparameters, sort_keys=True)
    recipe_id = hashlib.sha256(text.encode()).hexdigest()[:12]
    with write_atomically(RECIPES_DIRECTORY / f"{recipe_id}.json") as temporary_path:
        temporary_path.write_text(text + "\n", "utf-8")
    return recipe_id


@functools.cache
def load_recipe(recipe_id: str) -> Hyperparameters:
    """Return the hyperparameters that `record_recipe` saved."""
    return read_json(RECIPES_DIRECTORY / f"{recipe_id}.json")


def is_current(recipe_id: str, current: Recipe) -> bool:
    """Return whether the recorded recipe `recipe_id` trains as `current` does."""
    return not list_differences(load_recipe(recipe_id), current)


def list_differences(measured: Hyperparameters, current: Recipe) -> list[str]:
    """Describe each hyperparameter whose measured value is not its value in the resolved recipe `current`."""
    old, new = (
        _drop_zero_weights(hyperparameters)
        for hyperparameters in (_fill_defaults(_add_pinned_options(measured)), get_hyperparameters(current))
    )
    return [
        f"`{name}` = {json.dumps(old_value)} (now {json.dumps(new_value)})"
        for name, old_value, new_value in _compare_trees(old, new)
    ]


def describe_recipe_drift(pairs: Iterable[tuple[Hyperparameters, Recipe]], labels: Sequence[str] = ()) -> str:
    """Return a table's note on the runs that were measured with an earlier recipe, or "" if there are none.

    Args:
        pairs: Each run's measured hyperparameters and current recipe.
        labels: The table row of each run. The note names the rows that it applies to, unless that is all of them.
    """
    differences = ["; ".join(list_differences(measured, current)) for measured, current in pairs]
    paragraphs = []
    for text in dict.fromkeys(filter(None, differences)):
        scope = "" if set(differences) == {text} else "some runs"
        if scope and labels:
            rows = (label for label, each in zip(labels, differences, strict=True) if each == text)
            scope = "; ".join(dict.fromkeys(rows))
        paragraphs.append(f"**Measured with an earlier recipe**{f' ({scope})' if scope else ''}: {text}.")
    return "\n\n".join(paragraphs)


def find_unpinned_options(recipes: Iterable[Hyperparameters]) -> dict[str, Any]:
    """Return, by method, the field default of each option that a recipe lacks and `ADDED_OPTIONS_FILE` does not pin."""
    unpinned: dict[str, Any] = {}
    for measured in recipes:
        known = _add_pinned_options(measured)
        if missing := _subtract_keys(_fill_defaults(known), known):
            unpinned = merge(unpinned, {measured["method"]: missing})
    return unpinned


@app.command()
def pin_options() -> None:
    """Pin the default of each option that is newer than a recorded recipe. Run this after adding an option."""
    unpinned = find_unpinned_options(map(read_json, sorted(RECIPES_DIRECTORY.glob("*.json"))))
    write_json(ADDED_OPTIONS_FILE, merge(read_json(ADDED_OPTIONS_FILE), unpinned))
    print(f"Pinned: {json.dumps(unpinned)}. Check that each value reproduces the behaviour before the option existed.")


def _add_pinned_options(measured: Hyperparameters) -> Hyperparameters:
    settings_type = get_model_class(measured["method"]).settings_type
    pinned = read_json(ADDED_OPTIONS_FILE).get(measured["method"], {})
    return merge(pinned, _drop_calibration(measured | {"model": settings_type.drop_retired(measured["model"])}))


def _drop_calibration(hyperparameters: Hyperparameters) -> Hyperparameters:
    """Calibration changes no predicted class. `uncertainty score` records the settings that it measured."""
    model = {name: value for name, value in hyperparameters["model"].items() if name != "calibration"}
    return hyperparameters | {"model": model}


def _fill_defaults(hyperparameters: Hyperparameters) -> Hyperparameters:
    """Complete with field defaults, as loading a saved run does. A preset's values are not applied."""
    settings = get_model_class(hyperparameters["method"]).settings_type.of(hyperparameters["model"])
    model = settings.model_dump(mode="json")
    return get_hyperparameters(Recipe.of(hyperparameters | {"model": model, "data": {"source": None}}))


def _drop_zero_weights(hyperparameters: Hyperparameters) -> Hyperparameters:
    """A loss term with weight 0 is equivalent to an absent one."""
    model = hyperparameters["model"]
    weights = {term: weight for term, weight in model["weights"].items() if weight}
    return hyperparameters | {"model": model | {"weights": weights}}


def _compare_trees(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the dotted name and both values of each leaf that differs. An absent leaf is None."""
    for key in sorted(old.keys() | new.keys()):
        old_value, new_value = old.get(key), new.get(key)
        if isinstance(old_value, Mapping) and isinstance(new_value, Mapping):
            yield from _compare_trees(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value:
            yield prefix + key, old_value, new_value


def _subtract_keys(tree: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of the nested mapping `tree` whose keys `other` lacks."""
    remainder = {}
    for key, value in tree.items():
        if key not in other:
            remainder[key] = value
        elif isinstance(value, Mapping) and (nested := _subtract_keys(value, other[key])):
            remainder[key] = nested
    return remainder
