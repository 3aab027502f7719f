"""The shell commands that `suggest` prints as the next steps."""

import itertools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keras_disent import run_files
from keras_disent.errors import UserError
from keras_disent.training.data_arguments import get_location, list_sets


class NextCommands(NamedTuple):
    """The command that trains on a round's labels, and the one that selects the round after it."""

    train: str
    suggest: str


def format_command(*arguments: object) -> str:
    """A `keras-disent` command line, quoted for a POSIX shell."""
    return shlex.join(["keras-disent", *map(str, arguments)])


def find_unused_path(path: Path) -> Path:
    """The first of `few-2.csv`, `few-3.csv`, ... that does not exist, for a `path` of `few.csv` or `few-2.csv`."""
    stem = re.sub(r"-\d+$", "", path.stem)
    candidates = (path.with_stem(f"{stem}-{number}") for number in itertools.count(2))
    return next(candidate for candidate in candidates if candidate != path and not candidate.exists())


def format_next_commands(
    model: str, data: str, table_path: Path, labelled: Sequence[str], skip_damaged: bool, suggest_options: Sequence[str]
) -> NextCommands | None:
    """The commands that follow `keras-disent suggest model data --out table_path`.

    None if `data` is a benchmark set such as `mnist:test`, which `train` does not take as a target.

    Args:
        model: The MODEL argument. A run on the same target takes the labels itself; any other model starts a new run.
        data: The DATA argument.
        table_path: The table that was written.
        labelled: The other labelled sets, which training should also get.
        skip_damaged: Whether both commands need `--skip-damaged`.
        suggest_options: Further options to repeat in the next round.
    """
    if not (Path(data).expanduser().exists() or data.startswith(("tfds:", "hf://"))):
        return None
    flags = ["--skip-damaged"] if skip_damaged else []
    labelled_options = [part for each in (*labelled, table_path) for part in ("--labelled", each)]
    run = run_files.find_run_directory(model)
    if run is not None and _can_add_labels(run, data):
        train = format_command("train", "--out", run, *labelled_options)
    else:
        run = find_unused_path(table_path.with_name("run"))
        train = format_command("train", "--from", model, "--target", data, *labelled_options, *flags, "--out", run)
    suggest = format_command("suggest", run, data, *suggest_options, *flags, "--out", find_unused_path(table_path))
    return NextCommands(train, suggest)


def _can_add_labels(run: Path, data: str) -> bool:
    """Whether `train --out run --labelled` can repeat `run`, and `data` is one of its targets."""
    from keras_disent.runs.loading import read_arguments

    try:
        return get_location(data) in list_sets(read_arguments(run)["target"])
    except UserError:
        return False
