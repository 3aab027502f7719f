"""Reading a run's data, results and arguments back from its directory."""

from pathlib import Path
from typing import Any

from keras_disent import run_files, zoo
from keras_disent.errors import UserError
from keras_disent.models.base import Disentangler
from keras_disent.runs.description import (
    DEFAULTED_KEYS,
    compute_comparable_fingerprints,
    parse_recipe,
    read_description,
)
from keras_disent.runs.label_record import read_label_record
from keras_disent.runs.task_files import load_task_splits
from keras_disent.training.recipe import Recipe
from keras_disent.training.result import Result
from keras_disent.training.splits import DataSplits, read_splits
from keras_disent.training.surrogate_source import build_source_free_splits, build_zero_shot_splits


def load_result(run: Path, recipe: Recipe, splits: DataSplits, model: Disentangler | None = None) -> Result:
    """Load a finished run's models, metrics and history. `model` is its `model.keras`, if that is already loaded."""
    metrics, history = run_files.read_result(run), run_files.read_result(run, run_files.HISTORY)
    source_only = zoo.load(run / run_files.BASELINE) if (run / run_files.BASELINE).exists() else None
    return Result(model or zoo.load(run / run_files.MODEL), source_only, metrics, history, recipe, splits, run)


def load_splits(run: str | Path, data_dir: str | Path | None = None, model: Disentangler | None = None) -> DataSplits:
    """Read a finished run's data again, and raise `UserError` unless they are unchanged.

    Args:
        run: The run directory.
        data_dir: Where a task's datasets are now. None is where they were for training.
        model: The run's `model.keras`, if it is already loaded.
    """
    run = Path(run)
    description = read_description(run)
    recipe, class_names = parse_recipe(description), description.get("classes") or ()
    source, target, test = recipe.data.source, recipe.data.target, recipe.data.test
    # Corrupt images are skipped here: the fingerprints show whether training skipped the same ones.
    if recipe.task is not None:
        splits = load_task_splits(recipe, data_dir or description["data_dir"])
    elif data_dir:
        raise UserError(f"--data-dir goes with a task. The paths of this run's data are in {run / run_files.RECIPE}.")
    elif not recipe.data.can_be_read_again:
        raise UserError(f"{run} was trained on images in memory, so its data cannot be read again from files.")
    elif source is None and not description["start_weights"]:
        splits = build_zero_shot_splits(class_names, target, test, None, recipe.model["backbone"], skip_damaged=True)
    else:
        model = model or zoo.load(run / run_files.MODEL)
        if source is None:  # the run's own model builds the surrogate, since the start model may be gone
            splits = build_source_free_splits(model, target, test, None, skip_damaged=True)
        else:
            splits = read_splits(source, target, test, None, True, class_names, model.class_names)
    if labelled := read_label_record(run, splits):
        splits = splits.with_labelled(labelled)

    for role, fingerprint in compute_comparable_fingerprints(splits, description).items():
        # A surrogate source is derived from the target. A start model's added classes can reorder the test set's.
        is_derived = (role == "source" and source is None) or (role != "target" and splits.source_kind == "model")
        if fingerprint != description["fingerprints"].get(role) and not is_derived:
            raise UserError(
                f"The {role} images ({getattr(recipe.data, role)}) are not those that {run} was trained and scored "
                "with. Restore them, or score the new ones with keras-disent evaluate."
            )
    return splits


def read_arguments(run: Path) -> dict[str, Any]:
    """Return the arguments of `Trainer.from_data` that resolve to the recipe of `run`, apart from `labelled`."""
    description = read_description(run)
    if description["task"]:
        raise UserError(f"{run} is a run of a task, which takes no labels. To resume it, repeat its whole command.")
    recipe = parse_recipe(description)
    has_lost_start = description["start_weights"] and not description.get("start_from")
    has_lost_backbone = description.get("backbone_weights") and not description.get("backbone_file")
    if has_lost_start or has_lost_backbone or not recipe.data.can_be_read_again:
        raise UserError(
            f"{run} does not record a path for each of its sets and models. Repeat its whole train command or call, "
            "with the same --out and any new --labelled."
        )
    return {
        **recipe.data.model_dump(exclude={"labelled"}),
        **recipe.model_dump(include={"method", "preset", "ablation", "seed"}),
        "classes": description.get("classes"),
        "start_from": description.get("start_from"),
        "backbone": description.get("backbone_file"),
        "changes": {key: description[key] for key in DEFAULTED_KEYS},
        "skip_damaged": True,
    }
