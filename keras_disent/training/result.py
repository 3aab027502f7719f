"""What a run returns."""

import dataclasses
import itertools
import shlex
from pathlib import Path
from typing import Any

from keras_disent import evaluation
from keras_disent.models.base import Disentangler
from keras_disent.models.registry import get_model_class
from keras_disent.training.data_arguments import list_sets
from keras_disent.training.recipe import Recipe
from keras_disent.training.splits import DataSplits


@dataclasses.dataclass(frozen=True)
class Result:
    """What `adapt` returns.

    Attributes:
        model: The adapted model. If `metrics["adaptation_failed"]` gives a reason, it is the model that
            `metrics["fallback"]` names.
        source_only: The model that never trained on the unlabelled target, calibrated like `model`. None if there
            was no target.
        metrics: The content of a run directory's `metrics.json`.
        history: The mean of each loss term over training.
    """

    model: Disentangler
    source_only: Disentangler | None
    metrics: dict[str, Any]
    history: dict[str, list[float]] = dataclasses.field(repr=False)
    recipe: Recipe = dataclasses.field(repr=False)
    splits: DataSplits = dataclasses.field(repr=False)
    run_directory: Path | None = dataclasses.field(default=None, repr=False)

    def write_report(self, path: str | Path) -> None:
        """Write the report to `path`, as one HTML file."""
        evaluation.write_report(
            path,
            self.model,
            self.splits.source,
            self.splits.target,
            self.splits.test,
            baseline=self.source_only,
            recipe=self.recipe.model_dump(),
            metrics=self.metrics,
            history=self.history,
            commands=list_labelling_commands(self.run_directory, self.recipe),
        )


def list_labelling_commands(run_directory: Path | None, recipe: Recipe) -> list[str]:
    """Return the shell commands that add target labels to a run, if it can take any."""
    if run_directory is None or recipe.task or not (recipe.data.target and recipe.data.can_be_read_again):
        return []
    run = str(run_directory.resolve())
    if recipe.model["backbone"] is not None or not get_model_class(recipe.method).takes_features:
        return [shlex.join(["keras-disent", "label", run])]
    # The labelling page has nothing to show for rows of features. `suggest` never replaces a table that has labels.
    names = ("few.csv" if number == 1 else f"few-{number}.csv" for number in itertools.count(1))
    table = next(str(path) for name in names if not (path := Path(run, name)).exists())
    return [
        shlex.join(["keras-disent", "suggest", run, list_sets(recipe.data.target)[0], "--out", table]),
    ]
