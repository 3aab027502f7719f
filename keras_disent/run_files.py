"""The files of a run directory, for the code that writes one and the code that reads one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_disent.errors import UserError, check_format_version
from keras_disent.files import read_json, write_json

FORMAT_VERSION = 2
RECIPE = "recipe.json"
LABELS = "labels.json"
MODEL = "model.keras"
BASELINE = "source-only.keras"
HISTORY = "history.json"
REPORT = "report.html"
METRICS = "metrics.json"
"""Written last: it marks the run as finished."""
SELECTION_CHECKPOINT = "trial-checkpoint.npz"
BASELINE_CHECKPOINT = "source-only-checkpoint.npz"
CHECKPOINT = "checkpoint.npz"
CHECKPOINTS = (SELECTION_CHECKPOINT, BASELINE_CHECKPOINT, CHECKPOINT)
RESULTS = (*CHECKPOINTS, MODEL, BASELINE, HISTORY, REPORT, METRICS)
"""The files that training produces, in the order in which it writes them."""
TENSORBOARD = "tensorboard"
ROUNDS = "rounds"
RETIRED_OPTIONS = ("fewest_target_images", "keep_classes")
"""Training options that only format version 1 has."""


def write_recipe(run: Path, description: Mapping[str, Any]) -> None:
    """Write `recipe.json`: a recipe, with the fingerprints of its data and its start model."""
    write_json(run / RECIPE, {"format_version": FORMAT_VERSION, **description})


def read_recipe(run: Path) -> dict[str, Any]:
    """Read `recipe.json`. The recipe of a run that format version 1 started has `has_older_defaults`."""
    try:
        description = read_json(run / RECIPE)
        version = int(description.pop("format_version"))
        if version == 1:
            description["has_older_defaults"] = True
            for option in RETIRED_OPTIONS:
                description.get("training", {}).pop(option, None)
    except (OSError, ValueError, KeyError, AttributeError, TypeError):
        raise UserError(f"{run} is not a run directory: it has no readable {RECIPE}.") from None
    check_format_version(version, FORMAT_VERSION, str(run))
    return description


def read_result(run: Path, name: str = METRICS) -> dict[str, Any]:
    """Read a finished run's `METRICS` or `HISTORY`."""
    if not (run / METRICS).exists():
        raise UserError(f"{run} is not finished. Run its train command again to resume it.")
    try:
        return read_json(run / name)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {run / name}: {error}") from None


def get_checkpoint_name(recipe: Mapping[str, Any]) -> str:
    """Return a run's name in the zoo, such as `dicyr-usps-mnist` or `dsr-office31-amazon-webcam`."""
    parts = recipe["method"], recipe["task"], recipe["pair"], recipe["ablation"]
    return "-".join(filter(None, parts)).replace("_", "-")


def find_run_directory(model: str) -> Path | None:
    """The run directory that a command's MODEL argument names, either itself or through one of its model files."""
    path = Path(model).expanduser()
    directory = path.parent if path.name in (MODEL, BASELINE) else path
    return directory if (directory / RECIPE).is_file() else None
