"""`train`: `adapt` with a run directory, on a user's own data or on a benchmark task."""

import dataclasses
import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_disent import run_files
from keras_disent.backbones.backbone import hash_arrays
from keras_disent.errors import UserError
from keras_disent.files import write_json
from keras_disent.options import merge
from keras_disent.runs import run_directory
from keras_disent.runs.description import (
    LABELLED_FINGERPRINT,
    Description,
    compute_comparable_fingerprints,
    is_test_set_added,
    list_conflicts,
    match_saved_description,
    parse_recipe,
    read_description,
)
from keras_disent.runs.execution import run_trainer
from keras_disent.runs.label_record import read_label_record, write_label_record
from keras_disent.runs.loading import read_arguments
from keras_disent.runs.replicas import Replicas, distribute_training
from keras_disent.runs.task_files import get_task_recipes, load_task_splits, read_task_file
from keras_disent.runtime.threads import configure_thread_pools
from keras_disent.training.data_arguments import IN_MEMORY, get_location, list_sets
from keras_disent.training.label_merging import merge_labelled_sets
from keras_disent.training.recipe_resolution import RunOptions, is_backbone_file, resolve_recipe, resolve_settings
from keras_disent.training.splits import DataSplits
from keras_disent.training.trainer import Trainer

DEFAULT_CHOICES = {"preset": "compact", "seed": 0, "changes": {}}
"""The default of every other choice is None."""
log = logging.getLogger(__name__)


class Run(NamedTuple):
    """A finished run."""

    directory: Path
    metrics: dict[str, Any]


def train(
    task: str | None = None,
    *,
    source: Any = None,
    target: Any = None,
    labelled: Any = None,
    test: Any = None,
    classes: str | Path | Sequence[Any] | None = None,
    skip_damaged: bool = False,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    pair: str | None = None,
    report: bool = True,
    distribute: str | None = None,
    tensorboard: bool = False,
    **choices: Any,
) -> Run:
    """Do what `keras-disent train` does, with the same options. Called again after an interruption, it resumes.

    The data and the `choices`, such as `method`, `seed` and `steps`, are as for `kd.adapt`. Given only `out` and
    `labelled`, it adds those labels to the run in `out` and trains it again.

    Returns:
        The run's `directory` and its `metrics`.
    """
    if task is not None and any(argument is not None for argument in (source, target, labelled, test, classes)):
        raise UserError("A task brings its own data: give --task, or --source, not both.")
    if task is None and (pair or data_dir):
        raise UserError("--pair and --data-dir go with --task. Give --source, --target and --test their own paths.")
    arguments = {"source": source, "target": target, "test": test, "classes": classes, "skip_damaged": skip_damaged}
    arguments |= choices
    uses_saved_arguments = all(each is None for each in (task, source, classes, choices.get("start_from")))
    configure_thread_pools()
    with distribute_training(distribute) as replicas:  # workers must connect before TensorFlow computes anything
        if uses_saved_arguments:
            arguments = _read_saved_arguments(out, target, test, choices)
        keeps_labels = uses_saved_arguments or labelled is not None
        runner = Runner(arguments, data_dir, report, tensorboard, replicas, keeps_labels)
        if task is None:
            return runner.train_one(Trainer.from_data(labelled=labelled, **arguments), out)
        # Every pair's data are read before the first one trains, so that a missing domain is reported at once.
        trainers = _create_task_trainers(task, pair, data_dir, RunOptions.from_arguments(**choices))
        return runner.train_one(trainers[0], out) if len(trainers) == 1 else runner.train_pairs(trainers, out)


@dataclasses.dataclass(frozen=True)
class Runner:
    """Gives trainers their run directories.

    Attributes:
        arguments: The data and the choices that `train` was given.
        data_dir: Where a task's datasets are.
        write_report: Whether to write `report.html`.
        tensorboard: Whether to log the losses for TensorBoard.
        replicas: Where to train.
        keeps_labels: Whether the labels of a run that is already in the directory are added to the trainer's.
    """

    arguments: Mapping[str, Any]
    data_dir: str | Path | None
    write_report: bool
    tensorboard: bool
    replicas: Replicas
    keeps_labels: bool

    def train_one(self, trainer: Trainer, out: str | Path | None) -> Run:
        description = self._describe_run(trainer) | {"fingerprints": trainer.splits.compute_fingerprints()}
        directory = Path(out) if out else run_directory.find_default_directory(description, self._user_changes)
        with run_directory.lock_directory(directory):
            splits = trainer.splits
            if (directory / run_files.RECIPE).exists():
                description, splits = self._resume_run(directory, description, splits)
            else:
                run_files.write_recipe(directory, description)
            if splits.labelled is not None and not (directory / run_files.METRICS).exists():
                write_label_record(directory, splits.labelled)
            log.info("Run directory: %s", directory)
            self.replicas.synchronize_directory(directory)
            trainer = dataclasses.replace(
                trainer,
                recipe=parse_recipe(description),
                splits=splits,
                run_directory=directory,
                tensorboard_directory=directory / run_files.TENSORBOARD if self.tensorboard else None,
                model_scope=self.replicas.get_model_scope,
            )
            return Run(directory, run_trainer(trainer, directory, self.write_report))

    def train_pairs(self, trainers: Sequence[Trainer], out: str | Path | None) -> Run:
        recipe, names = trainers[0].recipe, [str(trainer.recipe.pair) for trainer in trainers]
        description = self._describe_run(trainers[0]) | {"pair": None, "data": None, "pairs": names}
        directory = Path(out) if out else run_directory.find_default_directory(description, self._user_changes)
        with run_directory.lock_directory(directory):
            if (directory / run_files.RECIPE).exists():
                saved = read_description(directory)
                description = match_saved_description(saved, description, self._user_changes)
                run_directory.raise_for_conflicts(directory, list_conflicts(saved, description))
            else:
                run_files.write_recipe(directory, description)
            pair_metrics = {
                name: self.train_one(trainer, directory / name).metrics
                for name, trainer in zip(names, trainers, strict=True)
            }
            task = read_task_file(str(recipe.task))
            published = task.get("published") if recipe.method == task["method"] else None
            metrics = _aggregate_pairs(pair_metrics) | {"seed": recipe.seed, "published": published}
            write_json(directory / run_files.METRICS, metrics)
        return Run(directory, metrics)

    def _resume_run(
        self, directory: Path, requested: Description, splits: DataSplits
    ) -> tuple[Description, DataSplits]:
        """Check that `directory` holds the requested run, and record any test set or labels that are new to it."""
        saved = read_description(directory)
        requested = match_saved_description(saved, requested, self._user_changes)
        requested |= {"fingerprints": compute_comparable_fingerprints(splits, saved)}
        conflicts = list_conflicts(saved, requested)
        if self.keeps_labels and LABELLED_FINGERPRINT in conflicts:
            conflicts.remove(LABELLED_FINGERPRINT)
        run_directory.raise_for_conflicts(directory, conflicts)

        if self.keeps_labels and (earlier := read_label_record(directory, splits)):
            splits = splits.with_labelled(merge_labelled_sets([earlier, *filter(None, [splits.labelled])]))
            locations = [*list_sets(saved["data"]["labelled"]), *list_sets(requested["data"]["labelled"])]
            requested["data"] = requested["data"] | {"labelled": list(dict.fromkeys(locations))}
            requested["fingerprints"] = compute_comparable_fingerprints(splits, saved)
        has_new_labels = LABELLED_FINGERPRINT in list_conflicts(saved, requested)
        if has_new_labels:
            run_directory.archive_round(directory)
        if has_new_labels or is_test_set_added(saved, requested):
            run_files.write_recipe(directory, requested)
        return requested, splits

    @property
    def _user_changes(self) -> dict[str, Any]:
        """The recipe overrides that the arguments state."""
        steps, backbone = self.arguments.get("steps"), self.arguments.get("backbone")
        return merge(
            self.arguments.get("changes") or {},
            {} if steps is None else {"training": {"steps": steps}},
            {} if backbone is None else {"model": {"backbone": backbone}},
        )

    def _describe_run(self, trainer: Trainer) -> Description:
        start_location, backbone = get_location(self.arguments.get("start_from")), self.arguments.get("backbone")
        return trainer.recipe.model_dump(mode="json") | {
            "data_dir": self.data_dir and str(Path(self.data_dir).expanduser().resolve()),
            "start_from": None if start_location == IN_MEMORY else start_location,
            "start_weights": trainer.start_model and trainer.start_model.fingerprint(),
            "backbone_file": get_location(backbone) if is_backbone_file(backbone) else None,
            "backbone_weights": trainer.backbone_network and hash_arrays(trainer.backbone_network.get_weights()),
            "classes": list(trainer.splits.listed_classes) or None,
        }


def _read_saved_arguments(out: str | Path | None, target: Any, test: Any, choices: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of the run in `out`, for a call that does not say what to train on."""
    has_choices = any(value not in (None, DEFAULT_CHOICES.get(name)) for name, value in choices.items())
    if out is None or target is not None or has_choices or not Path(out, run_files.RECIPE).exists():
        raise UserError(
            "Say what to train on: --task NAME, --source DATA, or --target DATA with --classes NAMES or --from MODEL. "
            "To add labels to a run, give only --out RUN --labelled DATA."
        )
    return read_arguments(Path(out)) | ({} if test is None else {"test": test})


def _create_task_trainers(
    task: str, pair: str | None, data_dir: str | Path | None, options: RunOptions
) -> list[Trainer]:
    """Return a trainer for each pair. A method other than the task's uses its default recipe on the task's data."""
    is_task_method = options.method in (None, read_task_file(task)["method"])
    if is_task_method:
        task_recipes = get_task_recipes(task, pair, options.preset, **options.changes)
    else:
        task_recipes = get_task_recipes(task, pair)
    trainers = []
    for task_recipe in task_recipes:
        splits = load_task_splits(task_recipe, data_dir)
        if is_task_method:
            recipe = resolve_settings(task_recipe, options.start_model)
        else:
            recipe = resolve_recipe(splits, options, **task_recipe.model_dump(include={"task", "pair", "data"}))
        trainers.append(Trainer(recipe, splits, options.start_model, options.backbone_network))
    return trainers


def _aggregate_pairs(pair_metrics: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    runs = list(pair_metrics.values())
    mean_probes = None
    if all(run["probes"] for run in runs):
        mean_probes = {code: statistics.mean(run["probes"][code] for run in runs) for code in runs[0]["probes"]}
    return {
        "target_accuracy": statistics.mean(run["target_accuracy"] for run in runs),
        "train_seconds": round(sum(run["train_seconds"] for run in runs), 1),
        "steps": runs[0]["steps"],
        "probes": mean_probes,
        "pairs": {name: run["target_accuracy"] for name, run in pair_metrics.items()},
    }
