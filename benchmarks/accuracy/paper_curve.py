"""Learning curves of the networks of the DiCyR paper's tables, on a shortened schedule."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import keras_disent as kd
from benchmarks import provenance
from benchmarks.options import DataDirectory, Hardware
from benchmarks.storage import write_result
from keras_disent.data.sampling import sample
from keras_disent.models.callbacks import Validate
from keras_disent.options import merge
from keras_disent.runs.task_files import get_task_recipes, load_task_splits
from keras_disent.training.fitting import fit_model
from keras_disent.training.recipe import Recipe
from keras_disent.training.scoring import compute_accuracy, measure_disentanglement

STEPS = {"usps_mnist": 5700, "svhn_mnist": 8000, "svhn": 5500}
"""The first is the length of the authors' notebook. The others take about an hour on one core."""
BATCH_SIZE, CURVE_IMAGE_COUNT = 64, 2000
TABLE_TRAINING = {"epochs": 50, "optimizer": "adamw", "weight_decay": 0, "schedule": "drop"}
TABLE_FORMS = {"dropout": 0.55, "independence_form": "directions", "crossed_style_heads": False, "cycle_task_weight": 1}
TABLE_SETTINGS: dict[str, dict[str, Any]] = {
    "svhn_mnist": {
        "network": "table5",
        "augment": {"black_border": True, "rotate": 7, "zoom": 0.12, "stretch": 0.2, "shear": 0.2, "shift": 0.08},
        "weights": {
            "reconstruction": 1,
            "independence": 0.5,
            "cross_domain": {"start": 0, "end": 5, "after": 0, "until": 1},
        },
    },
    "svhn": {
        "network": "table4",
        "weights": {"reconstruction": 5, "cycle": 0.1, "independence": {"after": 0, "until": 0.2}},
    },
}
"""The changes from the authors' code, which is the `paper` preset of these tasks, to the paper's tables."""


def resolve_paper_recipe(task: str, precision: str = "auto") -> Recipe:
    training = {"steps": STEPS[task], "batch_size": BATCH_SIZE, "precision": precision}
    recipe = get_task_recipes(task, preset="paper", training=training)[0]
    if task in TABLE_SETTINGS:
        model = merge(TABLE_FORMS, {"augment": {"colour": 0}}, TABLE_SETTINGS[task])
        recipe = recipe.but(training=TABLE_TRAINING, model=model)
    return recipe.resolved()


def measure_paper_curve(
    task: str,
    hardware: Hardware,
    data_dir: DataDirectory = None,
    precision: str = "auto",
    runs: Annotated[Path, typer.Option(help="Where the checkpoint is kept, to resume.")] = Path("runs/paper"),
) -> None:
    """Train the paper's network for TASK and record its test accuracy over time, which selects nothing."""
    recipe = resolve_paper_recipe(task, precision)
    splits = load_task_splits(recipe, data_dir)
    assert splits.test is not None
    model = kd.DiCyR(preset=recipe.preset, seed=recipe.seed, **recipe.model)
    data = kd.data.pair(splits.source, splits.target, BATCH_SIZE, recipe.seed)
    validation = Validate(sample(splits.test, CURVE_IMAGE_COUNT))
    history = fit_model(model, data, recipe.training, runs / f"{task}.npz", callbacks=[validation]).history
    write_result(
        f"paper-curves/{task}",
        hardware,
        recipe=provenance.record_recipe(recipe),
        precision=precision,
        curve=list(zip(history["step"], history["val_accuracy"], strict=True)),
        accuracy=compute_accuracy(model, splits),
        explained_variance=compute_explained_variance(model, splits.test),
        **measure_disentanglement(model, splits),
    )


def compute_explained_variance(model: kd.DiCyR, images: kd.data.ImageSet) -> dict[str, float]:
    """Return the R² of the normalised task code given the style code, for C3's predictor and for a new ridge fit."""
    task, style = (np.asarray(kd.losses.direction(code)) for code in model.encode(images))
    half = len(task) // 2
    predictions = {
        "predictor": model.task_predictor(style[half:]),
        "ridge": Ridge(1e-3).fit(style[:half], task[:half]).predict(style[half:]),
    }
    return {name: r2_score(task[half:], each, multioutput="variance_weighted") for name, each in predictions.items()}
