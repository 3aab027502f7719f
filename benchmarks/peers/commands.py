"""`python -m benchmarks peers`: the time that each peer takes to reach its best accuracy, and ours to match it."""

import contextlib
import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType

import numpy as np

import keras_disent as kd
from benchmarks import provenance
from benchmarks.options import DataDirectory, Hardware, create_app
from benchmarks.peers.harness import CurvePoint, Problem, StopTrainingError, TrainingMonitor, load_problems
from benchmarks.storage import ResultFile, Row, write_result
from keras_disent.runtime.threads import configure_thread_pools

LIBRARY_MODULES = {"ADAPT": "keras_methods", "SKADA": "torch_methods"}
LEARNING_RATES, INVERSE_REGULARIZATIONS = (3e-4, 1e-3, 3e-3), (0.001, 0.1, 10.0)
LONG_TRIALS_PER_LIBRARY, ROUND_COUNT = 2, 3
TRIAL_STEPS = {"dicyr": (300, 2400), "dsr": (60, 400)}
"""The steps of a short and of a long trial, by our method. No long trial is shorter than our recipe."""
OUR_STEP_COUNTS = {"dicyr": (100, 150, 400, 600, 900, 1400, 2400), "dsr": (10, 20, 40, 80, 200)}
"""The values of `--steps` at which our recipe is tried. Each is a separate run, since its schedule depends on it."""
app = create_app("Compare our recipes with ADAPT and SKADA.")


def import_library(library: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.peers.{LIBRARY_MODULES[library]}")


def get_trial_file(task: str) -> ResultFile:
    return ResultFile(f"peers/{task}-trials.jsonl", "library", "method", "value", "steps")


def rank_trials(task: str, library: str) -> list[Row]:
    """Return the trials of `library`, most accurate first."""
    trials = [trial for trial in get_trial_file(task).read_rows() if trial["library"] == library]
    return sorted(trials, key=lambda trial: -trial["accuracy"])


def record_curve(
    train: Callable[[Problem, TrainingMonitor], None],
    problems: list[Problem],
    interval: int,
    steps: int,
    last_step: int,
) -> list[CurvePoint]:
    """Return the learning curve of `train`, averaged over `problems`. The other arguments are the monitor's."""
    curves = []
    for problem in problems:
        monitor = TrainingMonitor(problem, interval, steps, last_step)
        with contextlib.suppress(StopTrainingError), warnings.catch_warnings(action="ignore"):
            train(problem, monitor)
        curves.append(monitor.curve)
    return [CurvePoint(*point) for point in np.mean(curves, 0).tolist()]


def record_peer_curve(trial: Row, problems: list[Problem], last_step: int) -> list[CurvePoint]:
    train = functools.partial(import_library(trial["library"]).train_peer, trial["method"], trial["value"])
    interval = 10 if problems[0].has_features else 50
    return record_curve(train, problems, interval, trial["steps"], last_step)


def fit_pseudo_labeler(problem: Problem, monitor: TrainingMonitor) -> None:
    labels = np.concatenate([problem.labels, np.full(len(problem.target), -1)])
    labeler = kd.PseudoLabeler().fit(np.concatenate([problem.source, problem.target]), labels)
    monitor.record_accuracy(labeler.predict_proba)


@app.command("search")
def search_hyperparameters(task: str, data_dir: DataDirectory = None) -> None:
    """Run a short trial of every peer method at three settings, then long trials of each library's two best.

    The method, setting and last step are chosen by test accuracy, which favours the peers. Nothing is timed, and
    finished trials are not repeated.
    """
    problems = [problem.normalize_inputs() for problem in load_problems(task, data_dir)]
    short_steps, long_steps = TRIAL_STEPS[problems[0].recipe.method]
    trial_file = get_trial_file(task)

    def run_trial(library: str, method: str, value: float, steps: int) -> None:
        trial = {"library": library, "method": method, "value": value, "steps": steps}
        if trial_file.find_row(**trial) is None:
            best = max(record_peer_curve(trial, problems, steps), key=lambda point: point.accuracy)
            trial_file.write_row(trial | {"best_step": int(best.step), "accuracy": best.accuracy})
            print(task, trial, best, flush=True)

    for library in LIBRARY_MODULES:
        module = import_library(library)
        for method in module.DEEP_METHODS:
            for learning_rate in LEARNING_RATES:
                run_trial(library, method, learning_rate, short_steps)
        for method in module.SHALLOW_METHODS if problems[0].has_features else ():
            for value in INVERSE_REGULARIZATIONS:
                run_trial(library, method, value, short_steps)
        best_rates: dict[str, float] = {}
        for trial in rank_trials(task, library):
            if trial["steps"] == short_steps and trial["method"] in module.DEEP_METHODS:
                best_rates.setdefault(trial["method"], trial["value"])
        for method in list(best_rates)[:LONG_TRIALS_PER_LIBRARY]:
            run_trial(library, method, best_rates[method], long_steps)


@app.command("compare")
def compare_peers(task: str, hardware: Hardware, data_dir: DataDirectory = None) -> None:
    """On an idle machine, time each library's best trial to its best step, and our shortest run that is as accurate."""
    configure_thread_pools()
    from benchmarks.peers.keras_methods import train_our_recipe

    problems, comparisons = load_problems(task, data_dir), []
    peer_problems, recipe = [problem.normalize_inputs() for problem in problems], problems[0].recipe

    def run_ours(steps: int) -> CurvePoint:
        return record_curve(train_our_recipe, problems, steps, steps, steps)[-1]

    def time_round(trial: Row, steps: int) -> dict[str, float]:
        peer, ours = record_peer_curve(trial, peer_problems, trial["best_step"])[-1], run_ours(steps)
        row = {"seconds": peer.seconds, "our_steps": steps, "our_seconds": ours.seconds, "our_accuracy": ours.accuracy}
        if problems[0].has_features:
            labeler = record_curve(fit_pseudo_labeler, problems, 1, 1, 1)[-1]
            row |= {"labeler_seconds": labeler.seconds, "labeler_accuracy": labeler.accuracy}
        return row

    run_ours_once = functools.cache(run_ours)
    for library in LIBRARY_MODULES:
        best = rank_trials(task, library)[0]
        step_counts = OUR_STEP_COUNTS[recipe.method]
        steps = next(count for count in step_counts if run_ours_once(count).accuracy >= best["accuracy"])
        record_peer_curve(best, peer_problems[:1], 50)  # a warm-up, so that imports are not timed
        rounds = [time_round(best, steps) for _ in range(ROUND_COUNT)]
        comparisons.append(best | {name: np.median([each[name] for each in rounds]) for name in rounds[0]})
    write_result(f"peers/{task}", hardware, peers=comparisons, recipe=provenance.record_recipe(recipe.resolved()))
