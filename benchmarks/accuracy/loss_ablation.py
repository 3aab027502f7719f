"""The accuracy cost of DiCyR's published losses: short runs of the `zoo` preset with and without them."""

import fnmatch
import functools
from typing import Annotated, Any

import keras
import typer

import keras_disent as kd
from benchmarks import provenance
from benchmarks.accuracy.cases import build_cases
from benchmarks.options import DataDirectory, Hardware
from benchmarks.storage import ResultFile
from keras_disent.runs.task_files import get_task_recipes, load_task_splits, read_task_file
from keras_disent.runtime.threads import configure_thread_pools
from keras_disent.training.fitting import fit_model
from keras_disent.training.recipe import Recipe
from keras_disent.training.scoring import compute_accuracy
from keras_disent.training.splits import DataSplits

RESULT_FILE = ResultFile("loss-ablation.jsonl", "shift", "variant", "seed")
SEEDS = range(3)
SHORT_RUN: dict[str, Any] = {"training": {"steps": 600, "batch_size": 48}, "model": {"width": 16}}
TASKS = "usps_mnist", "mnist_usps", "svhn_mnist", "synsigns_gtsrb", "svhn", "mnist_svhn"
EXTRA_CASE, EXTRA_CASE_TASK = "MNIST → digits subtracted from photos", "mnist_svhn"
"""A case of `cases.py`, and the task whose recipe it uses."""
CONTROL, DEFAULT = "`additions-only`", "DiCyR"
STRONGER, REMOVED = "More `cross_domain`", "No `cross_domain`"
VARIANTS: dict[str, dict[str, Any]] = {
    CONTROL: {"ablation": "additions-only"},
    DEFAULT: {},
    STRONGER: {"model": {"cycled": 24, "weights": {"cross_domain": {"end": 1}}}},
    REMOVED: {"model": {"weights": {"cross_domain": 0}}},
}
EXTRA_VARIANTS = {"mnist_svhn": [STRONGER], "synsigns_gtsrb": [REMOVED]}


def resolve_recipes() -> dict[tuple[str, str], Recipe]:
    """Return the recipes by shift and variant."""
    shifts = {read_task_file(task)["title"]: task for task in TASKS} | {EXTRA_CASE: EXTRA_CASE_TASK}
    return {
        (shift, variant): get_task_recipes(task, preset="zoo", **SHORT_RUN)[0].but(**VARIANTS[variant]).resolved()
        for shift, task in shifts.items()
        for variant in (CONTROL, DEFAULT, *EXTRA_VARIANTS.get(task, ()))
    }


def measure_loss_ablation(
    hardware: Hardware,
    data_dir: DataDirectory = None,
    only: Annotated[str, typer.Option(help="A glob of shift names.")] = "*",
) -> None:
    """Train DiCyR with and without its published losses. It resumes, and several processes can share the work."""
    configure_thread_pools()
    recipes = resolve_recipes()

    @functools.lru_cache(maxsize=1)
    def load_splits(shift: str) -> DataSplits:
        if shift == EXTRA_CASE:
            case = build_cases("dicyr", data_dir)[shift]
            splits = DataSplits(case.source(), case.target().without_labels(), case.test())
        else:
            splits = load_task_splits(recipes[shift, DEFAULT], data_dir)
        target, test = (None if images is None else images.decoded(32) for images in (splits.target, splits.test))
        return DataSplits(splits.source.decoded(32), target, test)

    for (shift, variant), recipe in recipes.items():
        for seed in SEEDS if fnmatch.fnmatch(shift, only) else ():
            key = {"shift": shift, "variant": variant, "seed": seed}
            with RESULT_FILE.claim_run(shift, variant, seed) as claimed:
                earlier = RESULT_FILE.find_row(**key)
                if not claimed or (earlier and provenance.is_current(earlier["recipe"], recipe)):
                    continue
                accuracy = train_and_score(recipe, seed, load_splits(shift))
                details = {"accuracy": accuracy, "recipe": provenance.record_recipe(recipe), "hardware": hardware}
                RESULT_FILE.write_row(key | details)
                print(*key.values(), f"{accuracy:.2%}", flush=True)
                keras.backend.clear_session()


def train_and_score(recipe: Recipe, seed: int, splits: DataSplits) -> float | None:
    model = kd.DiCyR(seed=seed, **recipe.model)
    fit_model(model, kd.data.pair(splits.source, splits.target, recipe.training.batch_size, seed), recipe.training)
    return compute_accuracy(model, splits)
