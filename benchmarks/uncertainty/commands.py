"""`python -m benchmarks uncertainty`: `collect` model outputs once, then `fit` the constants or `score` them."""

import fnmatch
import functools
import json
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from benchmarks.options import DataDirectory, Hardware, create_app
from benchmarks.storage import write_result
from benchmarks.uncertainty.tables import RESULTS
from keras_disent.uncertainty.settings import CalibrationSettings

if TYPE_CHECKING:
    from benchmarks.uncertainty.cases import Case
    from benchmarks.uncertainty.fitting import FittingRun

app = create_app("The accuracy estimate, calibration, novelty and drift.")
Cache = Annotated[Path, typer.Option(help="The directory of cached model outputs.")]
DEFAULT_CACHE = Path("runs/uncertainty")


@app.command()
def collect(
    data_dir: DataDirectory = None,
    only: Annotated[str, typer.Option(help="A pattern of 'group: case', such as 'Tables: *'.")] = "*",
    cache: Cache = DEFAULT_CACHE,
) -> None:
    """Train or load the model of each case that is not cached yet, and cache its outputs."""
    from benchmarks.uncertainty import cases, collection

    failed_titles = []
    for case in cases.list_cases(data_dir):
        path, title = collection.get_cache_path(case, cache), f"{case.group}: {case.name}"
        if fnmatch.fnmatch(title, only) and not path.exists():
            try:
                collection.write_run(path, run := collection.collect_run(case))
                print(f"{title}: {run.measures['accuracy']:.1%}", flush=True)
            except Exception:  # one missing dataset must not cost the other cases
                traceback.print_exc()
                failed_titles.append(title)
    if failed_titles:
        raise SystemExit(f"Failed: {'; '.join(failed_titles)}")


@app.command()
def fit(cache: Cache = DEFAULT_CACHE) -> None:
    """Print the `CalibrationSettings` constants that fit all cached runs."""
    from benchmarks.uncertainty import fitting

    settings = fitting.fit_settings([run for _, run in read_fitting_runs(cache)])
    print(json.dumps(settings.model_dump(include=set(fitting.FITTED_NAMES)), indent=2))


@app.command()
def score(hardware: Hardware, cache: Cache = DEFAULT_CACHE) -> None:
    """Score each cached run with constants that are fitted on the other datasets only."""
    from benchmarks.uncertainty import collection, fitting, scoring

    fitting_runs = read_fitting_runs(cache)
    fit_without = functools.cache(
        lambda dataset: fitting.fit_settings([run for case, run in fitting_runs if case.dataset != dataset])
    )
    for case, path in list_cached_cases(cache):
        row = {"group": case.group, "name": case.name, "dataset": case.dataset, "kind": case.kind, "hardware": hardware}
        RESULTS.write_row(row | scoring.score_run(collection.read_run(path), fit_without(case.dataset)))
    write_result("uncertainty/defaults", hardware, settings=CalibrationSettings().model_dump())


def list_cached_cases(cache: Path) -> list[tuple["Case", Path]]:
    from benchmarks.uncertainty import cases, collection

    paths = ((case, collection.get_cache_path(case, cache)) for case in cases.list_cases(None))
    return [(case, path) for case, path in paths if path.exists()]


def read_fitting_runs(cache: Path) -> list[tuple["Case", "FittingRun"]]:
    """The cached runs whose estimate is label-free and has a source reference."""
    from benchmarks.uncertainty import cases, collection, fitting

    runs = []
    for case, path in list_cached_cases(cache):
        if case.group not in (cases.LABELLED, cases.SOURCE_FREE):
            run = collection.read_run(path)
            runs.append((case, fitting.FittingRun(run.evidence, run.is_correct)))
    return [(case, run) for case, run in runs if run.evidence.reference is not None]
