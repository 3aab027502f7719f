"""Running a case's model once, and caching what its scores need."""

import functools
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

import keras_disent as kd
from benchmarks.uncertainty.cases import LABELLED, SOURCE_FREE, Case
from benchmarks.uncertainty.scoring import CachedRun, summarize_run
from keras_disent.data.labels import match_classes
from keras_disent.data.pairing import pair_with_labelled
from keras_disent.data.sampling import sample, sample_rows
from keras_disent.files import write_atomically
from keras_disent.models.calibrating import collect_fit_arguments
from keras_disent.training.trainer import Trainer
from keras_disent.uncertainty.outputs import ModelOutputs

MAX_SOURCE_ROWS, MAX_TARGET_ROWS, LABEL_COUNT = 1000, 600, 40
load_checkpoint = functools.lru_cache(1)(kd.zoo.load)


def get_cache_path(case: Case, cache_directory: Path) -> Path:
    return cache_directory / (re.sub(r"\W+", "-", f"{case.group} {case.name}") + ".pickle")


def read_run(path: Path) -> CachedRun:
    return pickle.loads(path.read_bytes())


def write_run(path: Path, run: CachedRun) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(run))


def collect_run(case: Case) -> CachedRun:
    """Train the default recipe on `case` with seed 0, or load its checkpoint."""
    source, scored_target = sample(case.source(), MAX_SOURCE_ROWS), sample(case.target(), MAX_TARGET_ROWS)
    target, is_scored, start = scored_target.without_labels(), np.ones(len(scored_target), bool), None
    if case.checkpoint:
        model, data = load_checkpoint(case.checkpoint), kd.data.pair(source, target)
    else:
        options: dict[str, Any] = {"source": source}
        if case.group == LABELLED:
            is_scored[rows := sample_rows(len(target), LABEL_COUNT, seed=1)] = False
            options["labelled"] = scored_target.take(rows)
        elif case.group == SOURCE_FREE:
            start_model = Trainer.from_data(source).fit().model
            start = collect_fit_arguments(start_model, kd.data.pair(source)), ModelOutputs(*start_model.traits(target))
            options = {"start_from": start_model}
        trainer = Trainer.from_data(target=target, **options)
        model = trainer.fit(compare=False).model
        data = pair_with_labelled(trainer.splits.labelled, trainer.splits.source, target)
    labels = match_classes(scored_target.class_names, model.class_names)[scored_target.labels]
    return summarize_run(collect_fit_arguments(model, data), labels, is_scored, start)
