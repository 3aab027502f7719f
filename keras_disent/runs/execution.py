"""Running one `Trainer` in its locked run directory."""

import logging
from pathlib import Path
from typing import Any

from keras_disent import run_files
from keras_disent.evaluation.overlap import write_labelled_hashes
from keras_disent.files import write_atomically, write_json
from keras_disent.runs.loading import load_result
from keras_disent.training.result import Result
from keras_disent.training.trainer import Trainer

log = logging.getLogger(__name__)


def run_trainer(trainer: Trainer, directory: Path, write_report: bool) -> dict[str, Any]:
    """Train, score and report, skipping what an earlier attempt in `directory` finished. Return the metrics."""
    metrics_path = directory / run_files.METRICS
    if metrics_path.exists() and not (directory / run_files.MODEL).exists():
        log.warning("%s has lost its %s, so it is trained again.", directory, run_files.MODEL)
        metrics_path.unlink()
    if not metrics_path.exists():
        result = trainer.fit(compare=write_report or trainer.recipe.task is None)
        _save_models(result, directory)
        if trainer.recipe.task is None:
            write_labelled_hashes(directory, trainer.splits.supervised_sets)
    else:
        metrics = run_files.read_result(directory)
        if metrics["target_accuracy"] is not None or trainer.splits.test is None:
            log.info("%s is already finished.", directory)
            return metrics
        log.info("%s is already trained.", directory)
        result = load_result(directory, trainer.recipe, trainer.splits)
    result = trainer.score(result)
    if write_report:
        log.info("Writing the report")
        result.write_report(directory / run_files.REPORT)
    write_json(metrics_path, result.metrics)
    for name in run_files.CHECKPOINTS:
        (directory / name).unlink(missing_ok=True)
    return result.metrics


def _save_models(result: Result, directory: Path) -> None:
    for name, model in (run_files.MODEL, result.model), (run_files.BASELINE, result.source_only):
        if model is not None:
            with write_atomically(directory / name) as temporary_path:
                model.save(temporary_path)
    write_json(directory / run_files.HISTORY, result.history)
