"""`add`: convert a finished benchmark run into a zoo checkpoint."""

import shutil
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from keras_disent import data, resources
from keras_disent.errors import UserError
from keras_disent.files import write_atomically
from keras_disent.run_files import read_recipe
from keras_disent.zoo import archive, cards
from keras_disent.zoo.describing import create_record
from keras_disent.zoo.loading import load_file, locate
from keras_disent.zoo.records import WEIGHTS, DataUsed, Record

MAX_CHECKPOINT_BYTES, MAX_ZOO_BYTES = 5_000_000, 60_000_000


def add(
    run_folder: str | Path,
    hardware: str,
    data_dir: str | Path | None = None,
    zoo: Path | None = None,
    *,
    notes: str | Path | None = None,
) -> Record:
    """Write a run's half-precision weights, record and card into `zoo/<name>/`, replacing any of that name.

    Args:
        run_folder: The directory of a finished run of one benchmark task, or of one pair of it.
        hardware: A description of the training hardware, for the card.
        data_dir: The directory of the task's datasets. Default: the one that the run used.
        zoo: A directory of checkpoints. Default: the bundled one.
        notes: A TOML file that says how this copy of the data differs from the official sets, like
            `training/data_notes.toml`. Its image counts must be those of the data.
    """
    run, zoo = Path(run_folder), Path(zoo or resources.ZOO)
    source, recipe = locate(run).weights, read_recipe(run)
    if not recipe["task"]:
        raise UserError(f"{run} was not trained on a benchmark task, so the zoo could not score it again.")
    data_dir = data_dir or recipe["data_dir"]
    data_notes = None if notes is None else tomllib.loads(Path(notes).read_text("utf-8"))
    with tempfile.TemporaryDirectory() as directory:
        weights = Path(directory, WEIGHTS)
        archive.read_config(source, str(source))
        archive.write_half_precision(source, weights)
        record = create_record(weights, run)
        _check_size_limits(record, zoo)
        measured = {
            "data": tuple(_add_image_count(used, data_dir, data_notes) for used in record.data),
            "accuracy": measure_accuracy(weights, record, data_dir),
        }
        record = record.model_copy(update=measured | {"hardware": hardware, "half_precision": True})
        with write_atomically(zoo / record.name / WEIGHTS) as temporary_path:
            shutil.copyfile(weights, temporary_path)
    model = load_file(zoo / record.name / WEIGHTS, record.name)
    if (test := record.test_data) and not model.why_no_swaps():
        cards.write_picture(model, data.load(test.name, test.split, data_dir), zoo / record.name)
        record = record.model_copy(update={"pictured": True})
    record.write(zoo / record.name)
    cards.write_card(record, zoo / record.name)
    return record


def measure_accuracy(weights: Path, record: Record, data_dir: str | Path | None) -> float | None:
    """The accuracy of `weights` on the record's test set."""
    if (test := record.test_data) is None:
        return None
    scores: Any = load_file(weights, record.name).evaluate(data.load(test.name, test.split, data_dir), return_dict=True)
    return scores["accuracy"]


def _check_size_limits(record: Record, zoo: Path) -> None:
    other_checkpoints_size = sum(
        path.stat().st_size for path in zoo.glob(f"*/{WEIGHTS}") if path.parent.name != record.name
    )
    for subject, size, max_size in (
        (record.name, record.size, MAX_CHECKPOINT_BYTES),
        ("The zoo", other_checkpoints_size + record.size, MAX_ZOO_BYTES),
    ):
        if size > max_size:
            raise UserError(
                f"{subject} would take {size / 1e6:.2f} MB, over its limit of {max_size / 1e6:g} MB. "
                "Put the model on the Hub with `keras-disent publish` instead."
            )


def _add_image_count(used: DataUsed, data_dir: str | Path | None, notes: dict[str, Any] | None) -> DataUsed:
    image_count = len(data.load(used.name, used.split, data_dir))
    note = (notes or {}).get(used.name, {}).get(used.split, {})
    if note.get("images", image_count) != image_count:
        raise UserError(
            f"The notes describe a copy of {used.name}:{used.split} with {note['images']:,} images, but this one has "
            f"{image_count:,}. Omit `notes`, or update them for this copy."
        )
    return used.model_copy(update={"images": image_count, "differs": note.get("differs")})
