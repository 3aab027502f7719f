"""A run directory: locked by one process, resumed by the same recipe, and never overwritten by another."""

import contextlib
import itertools
import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from keras_disent import run_files
from keras_disent.errors import UserError
from keras_disent.evaluation.overlap import HASHES_FILE
from keras_disent.files import SCRATCH_PREFIX, remove_stale_temporary_directories, write_atomically
from keras_disent.runs.description import (
    Description,
    is_test_set_added,
    list_conflicts,
    list_differences,
    match_saved_description,
    read_description,
)

LOCK = ".lock"
MAX_CONFLICTS_SHOWN = 4
log = logging.getLogger(__name__)


def find_default_directory(description: Description, changes: Mapping[str, Any]) -> Path:
    """Return the first of `runs/NAME`, `runs/NAME-2`, ... that is new, or that holds this run with work left to do."""
    method = description["method"].rpartition(">")[2]
    name = "-".join(filter(None, [description["task"] or method, description["pair"], description["ablation"]]))
    candidates = (Path("runs", name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    return next(path for path in candidates if not path.exists() or _can_resume(path, description, changes))


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, which must be new, empty or a run directory."""
    if not (directory / run_files.RECIPE).exists():
        is_occupied = any(not path.name.startswith((LOCK, SCRATCH_PREFIX)) for path in directory.glob("*"))
        if directory.is_file() or is_occupied:
            raise UserError(f"{directory} exists and is not a run directory. Choose a new or empty one for --out.")
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"Another process is training in {directory}. Wait for it, or choose another --out.") from None
    try:
        remove_stale_temporary_directories(directory)
        yield
    finally:
        lock.release()


def raise_for_conflicts(directory: Path, conflicts: list[str]) -> None:
    """Raise `UserError` if any dotted keys differ between the run in `directory` and the requested one."""
    if conflicts:
        keys = ", ".join(conflicts[:MAX_CONFLICTS_SHOWN])
        raise UserError(f"{directory} holds an earlier run that differs in {keys}. Choose another --out.")


def archive_round(directory: Path) -> None:
    """Copy a finished run to `rounds/N`, and mark it as untrained. A kill at any point loses no finished model."""
    if (directory / run_files.METRICS).exists():
        rounds = directory / run_files.ROUNDS
        archive = next(path for number in itertools.count(1) if not (path := rounds / str(number)).exists())
        archive.mkdir(parents=True)
        for name in (run_files.RECIPE, run_files.LABELS, HASHES_FILE, *run_files.RESULTS):
            if (directory / name).exists():
                with write_atomically(archive / name) as temporary_path:
                    shutil.copyfile(directory / name, temporary_path)
        log.info("The labels have changed, so the run trains again. Its earlier results are in %s.", archive)
    for name in (run_files.METRICS, run_files.REPORT, *run_files.CHECKPOINTS):
        (directory / name).unlink(missing_ok=True)


def synchronize_with_chief(directory: Path, broadcast: Callable[[bytes], bytes]) -> None:
    """Give a worker's locked directory the first worker's files, so that all workers resume from the same step.

    Args:
        directory: This worker's run directory.
        broadcast: Returns the bytes that the first worker passed to it.
    """
    description = read_description(directory)
    chief_description = json.loads(broadcast(json.dumps(description).encode()))
    if differences := list_differences(chief_description, description):
        keys = ", ".join(differences[:MAX_CONFLICTS_SHOWN])
        raise UserError(f"This worker's run differs from the first worker's in {keys}.")
    for path in (directory / name for name in (HASHES_FILE, *run_files.RESULTS)):
        content = path.read_bytes() if path.exists() else b""
        if (expected := broadcast(content)) == content:
            continue
        (directory / run_files.METRICS).unlink(missing_ok=True)  # until every other file is written
        if expected:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(expected)
        else:
            path.unlink(missing_ok=True)


def _can_resume(directory: Path, requested: Description, changes: Mapping[str, Any]) -> bool:
    try:
        saved = read_description(directory)
    except UserError:
        return False
    has_model = "pairs" in saved or (directory / run_files.MODEL).exists()
    is_finished = has_model and (directory / run_files.METRICS).exists()
    if is_finished and not is_test_set_added(saved, requested):
        return False
    if list_conflicts(saved, match_saved_description(saved, requested, changes)):
        return False
    try:
        with filelock.FileLock(directory / LOCK, blocking=False):
            return True
    except filelock.Timeout:
        return False
