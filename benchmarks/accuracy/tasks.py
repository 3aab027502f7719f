"""Training of the runs in `benchmarks/plan.toml`, which give the result tables and the zoo's checkpoints."""

import dataclasses
import fnmatch
import functools
from pathlib import Path
from typing import Annotated, Any

import keras
import typer

import keras_disent as kd
from benchmarks import provenance
from benchmarks.accuracy.plan import PlanRow, read_plan
from benchmarks.options import DataDirectory, Hardware
from keras_disent import run_files
from keras_disent.data.image_set import ImageSet
from keras_disent.errors import make_unknown_name_error
from keras_disent.runs.task_files import read_task_file
from keras_disent.runtime.threads import configure_thread_pools
from keras_disent.training.recipe import Recipe
from keras_disent.training.scoring import compute_accuracy
from keras_disent.training.splits import read_splits
from keras_disent.training.trainer import Trainer


def train_tasks(
    hardware: Hardware,
    tasks: Annotated[list[str] | None, typer.Argument(help="Default: every task of the plan.")] = None,
    data_dir: DataDirectory = None,
    notes: Annotated[Path | None, typer.Option(help="A TOML file: how the data differ from the official sets.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A glob of run names, such as '*-only-*'. Repeatable.")] = None,
    runs: Annotated[Path, typer.Option(help="Where the run directories are kept.")] = Path("runs/zoo"),
    force: Annotated[bool, typer.Option(help="Also redo results that have the current recipe.")] = False,
) -> None:
    """Train the planned runs, record their metrics, and add the shipped ones to the zoo.

    Each pair is recorded as it finishes, and skipped while its recipe is unchanged. Processes can share the work.
    """
    configure_thread_pools()
    plan, runner = read_plan(), TaskRunner(hardware, data_dir, notes, runs, force)
    for task in tasks or ():
        if task not in plan:
            raise make_unknown_name_error("task", task, plan)
    for row in (row for task in tasks or plan for row in plan[task]):
        for seed in row.seeds:
            name = row.get_run_name(seed)
            if any(fnmatch.fnmatch(name, pattern) for pattern in only or ["*"]):
                runner.train_row(row, seed)


@dataclasses.dataclass(frozen=True)
class TaskRunner:
    """Trains planned rows with the options of `train_tasks`."""

    hardware: str
    data_dir: Path | None
    notes: Path | None
    runs_directory: Path
    force: bool = False

    def train_row(self, row: PlanRow, seed: int) -> None:
        """Train each pair of `row` that has no current result."""
        name, recipe_id = row.get_run_name(seed), provenance.record_recipe(row.recipe)

        def read_current_runs() -> dict[str, Any]:
            earlier = row.result_file.find_row(name=name)
            return earlier["runs"] if earlier and provenance.is_current(earlier["recipe"], row.recipe) else {}

        for pair, recipe in row.recipes.items():
            with row.result_file.claim_run(name, pair) as claimed:
                if not claimed or (pair in read_current_runs() and not self.force):
                    continue
                if row.probes or row.is_shipped(recipe.pair, seed):
                    directory = self.runs_directory / row.task / f"{name}-{recipe_id}" / pair
                    metrics = self._train_in_directory(row, recipe, seed, directory)
                else:
                    metrics = self._train_in_memory(recipe.but(seed=seed))
                with row.result_file.create_lock(name):  # another process may be adding its pair
                    runs = read_current_runs() | {pair: metrics}
                    runs = {key: runs[key] for key in row.recipes if key in runs}
                    row.result_file.write_row(
                        {"name": name, "hardware": self.hardware, "recipe": recipe_id, "runs": runs}
                    )
            print(f"{row.task} {name} {pair}: {metrics['target_accuracy']:.2%}", flush=True)
            keras.backend.clear_session()

    def _train_in_directory(self, row: PlanRow, recipe: Recipe, seed: int, directory: Path) -> dict[str, Any]:
        """Train as `keras-disent train` does, resuming from `directory`, and ship the model if the plan says so."""
        options = {"pair": recipe.pair, "seed": seed, "data_dir": self.data_dir, **row.get_train_arguments()}
        kd.runs.train(row.task, out=directory, report=False, **options)
        metrics = run_files.read_result(directory)
        del metrics["label_free"]
        if probed_on := read_task_file(row.task).get("probed_on"):
            model, images = kd.zoo.load(directory), load_dataset(probed_on, self.data_dir)
            metrics["probes"] = kd.evaluation.probe(model, images)
            metrics["factor_probes"] = {name: kd.evaluation.probe(model, images, name) for name in images.factors}
        if row.is_shipped(recipe.pair, seed):
            kd.zoo.add(directory, self.hardware, self.data_dir, notes=self.notes)
        return metrics

    def _train_in_memory(self, recipe: Recipe) -> dict[str, Any]:
        names = recipe.data.source, recipe.data.target, recipe.data.test
        source, target, test = (load_dataset(str(name), self.data_dir) if name else None for name in names)
        splits = read_splits(source, target, test)
        result = Trainer(recipe, splits).fit(compare=False)
        return {
            "target_accuracy": compute_accuracy(result.model, splits),
            "adaptation_failed": result.metrics["adaptation_failed"],
        }


@functools.lru_cache(maxsize=4)  # the domains of one task
def load_dataset(name: str, data_dir: Path | None) -> ImageSet:
    """Load `dataset:split`."""
    dataset, split = name.split(":")
    return kd.data.load(dataset, split, data_dir)
