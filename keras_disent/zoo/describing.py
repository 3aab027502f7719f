"""Creating a model file's record from its run directory."""

from pathlib import Path
from typing import Any

from keras_disent import data
from keras_disent.files import hash_file
from keras_disent.run_files import get_checkpoint_name, read_recipe, read_result
from keras_disent.zoo import archive
from keras_disent.zoo.licences import select_licence
from keras_disent.zoo.records import DataUsed, Record

PUBLIC_RECIPE_KEYS = ("task", "pair", "method", "preset", "ablation", "seed", "training", "model")
"""The keys of a run's recipe that hold no local paths or image fingerprints."""


def create_record(weights: Path, run: Path | None = None, name: str | None = None) -> Record:
    """The record of `weights`. A benchmark run's is named after its task unless `name` is given."""
    method, config = archive.read_config(weights, str(weights))
    model = config["config"]
    fields = {
        "name": name or method,
        "method": method,
        "sha256": hash_file(weights),
        "size": weights.stat().st_size,
        "class_names": model["classes"] or (),
        "adapts": model["adapts"],
        "backbone": model["settings"].get("backbone"),
    }
    if run is None:
        return Record(**fields)
    recipe, metrics = read_recipe(run), read_result(run)
    public_recipe = {key: recipe[key] for key in PUBLIC_RECIPE_KEYS}
    fields |= {"recipe": public_recipe, "seed": recipe["seed"], "accuracy": metrics["target_accuracy"]}
    fields["metrics"] = _remove_target_paths(metrics)
    public_recipe["fine_tuned"] = bool(recipe.get("start_weights"))
    if recipe["task"]:  # then its data are names from the catalogue, not paths
        public_recipe["data"] = recipe["data"]
        used = [_describe_data(role, location) for role, location in recipe["data"].items() if location]
        # The terms of the model that a fine-tuned one started from are unavailable here.
        licence = None if public_recipe["fine_tuned"] else select_licence(used)
        fields |= {"name": name or get_checkpoint_name(recipe), "data": used, "licence": licence}
    return Record(**fields)


def _remove_target_paths(metrics: dict[str, Any]) -> dict[str, Any]:
    """`metrics` with the names of its `targets`, which are local paths, replaced by numbers."""
    if not metrics.get("targets"):
        return metrics
    sites = [site | {"name": f"target {number}"} for number, site in enumerate(metrics["targets"], 1)]
    return metrics | {"targets": sites}


def _describe_data(role: Any, location: str) -> DataUsed:
    name, split = location.split(":")
    dataset = data.describe(name)
    return DataUsed(role=role, name=name, split=split, credit=dataset.credit, licence=dataset.licence)
