"""Refit the calibration of bundled checkpoints with the current `CalibrationSettings`. Their weights do not change.

python training/recalibrate_zoo.py --only 'dicyr-*' --data-dir DIR
"""

import fnmatch
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import keras_disent as kd
from keras_disent import resources
from keras_disent.data.sampling import sample
from keras_disent.models.base import Disentangler
from keras_disent.models.calibrating import MIN_ROWS_PER_CLASS
from keras_disent.uncertainty.settings import CalibrationSettings
from keras_disent.zoo import archive, cards
from keras_disent.zoo.records import WEIGHTS, Record, hash_file


def recalibrate_zoo(
    only: Annotated[str, typer.Option(help="A pattern of checkpoint names.")] = "*",
    data_dir: Annotated[Path | None, typer.Option(help="A directory of datasets. Default: download them.")] = None,
    max_rows: Annotated[int | None, typer.Option(help="Decode only a random sample of each domain.")] = None,
    zoo: Annotated[Path | None, typer.Option(help="A directory of checkpoints. Default: the bundled one.")] = None,
) -> None:
    """Calibrate each checkpoint on its recorded source and target, and rewrite its file, record and card."""
    for record in kd.zoo.list(zoo):
        if fnmatch.fnmatch(record.name, only) and not record.hub:
            updated = recalibrate_checkpoint(record, (zoo or resources.ZOO) / record.name, data_dir, max_rows)
            print(record.name, updated.metrics["estimated_accuracy"], flush=True)


def recalibrate_checkpoint(record: Record, directory: Path, data_dir: Path | None, max_rows: int | None) -> Record:
    model, settings = kd.zoo.load(directory), CalibrationSettings().model_dump()
    sets = {used.role: kd.data.load(used.name, used.split, data_dir) for used in record.data if used.role != "test"}
    if max_rows:
        row_count = max(max_rows, MIN_ROWS_PER_CLASS * len(model.class_names))
        sets = {role: sample(images, row_count) for role, images in sets.items()}
    model.settings = model.settings.but(calibration=settings)
    # DiCyR's override would also refit the style alignment that the recorded probes were measured with.
    estimate = Disentangler.calibrate(model, kd.data.pair(sets["source"], sets.get("target")))
    with tempfile.TemporaryDirectory() as temporary_directory:
        model.save(saved := Path(temporary_directory, WEIGHTS))
        archive.write_half_precision(saved, weights := directory / WEIGHTS)
    changes = {
        "sha256": hash_file(weights),
        "size": weights.stat().st_size,
        "metrics": record.metrics | {"estimated_accuracy": estimate},
        "recipe": record.recipe | {"model": record.recipe["model"] | {"calibration": settings}},
    }
    record = record.model_copy(update=changes)
    record.write(directory)
    cards.write_card(record, directory)
    return record


if __name__ == "__main__":
    typer.run(recalibrate_zoo)
