"""The tables of docs/own-data.md: the default recipes on the difficult cases, and the demo."""

from collections.abc import Iterable
from statistics import mean
from typing import Any

from benchmarks import provenance
from benchmarks.accuracy import demo
from benchmarks.accuracy.cases import build_cases
from benchmarks.accuracy.default_recipes import ABLATIONS, get_result_file
from benchmarks.formatting import format_percent, render_table
from benchmarks.storage import Row
from keras_disent.files import read_json

BASELINE_TITLES = {
    "logistic": "Logistic",
    "centred": "Means subtracted",
    "scaled": "Per-domain scaling",
    "dann": "DANN",
    **{name: f"`{name}`" for name in ABLATIONS},
}
SATURATED_ACCURACY = 0.995
"""At this source-only accuracy, too few errors remain for the fraction removed to be meaningful."""


def render_tables() -> dict[str, str]:
    return {
        "own-data-dicyr": render_small_images(),
        "own-data-summary": render_summary(),
        "demo": render_demo(),
        "own-data-dsr": render_photos(),
        "held-back": render_domain_probes(),
    }


def read_runs_by_case(method: str) -> dict[str, list[Row]]:
    """Return the runs of each measured case, in order of seed."""
    rows = sorted(get_result_file(method).read_rows(), key=lambda row: row["seed"])
    by_case = {name: [row for row in rows if row["case"] == name] for name in build_cases(method, None)}
    return {name: runs for name, runs in by_case.items() if runs}


def describe_drift(method: str, runs: Iterable[Row]) -> str:
    runs, current = list(runs), provenance.resolve_default_recipe(method)
    pairs = [(provenance.load_recipe(run["recipe"]), current) for run in runs]
    return provenance.describe_recipe_drift(pairs, [f"{run['case']}, seed {run['seed']}" for run in runs])


def render_cases(method: str, lines: list[dict[str, Any]], text_columns: int) -> str:
    """Render `lines`, each a mapping from column title to cell, with the hardware and recipe of the runs."""
    runs = get_result_file(method).read_rows()
    rows, hardware = [list(line.values()) for line in lines], [run["hardware"] for run in runs]
    return render_table(list(lines[0]), rows, hardware, text_columns, [describe_drift(method, runs)])


def format_case(runs: list[Row]) -> str:
    """Held-out cases are in bold."""
    return f"**{runs[0]['case']}**" if runs[0]["held_out"] else runs[0]["case"]


def format_mean(runs: list[Row], key: str) -> str:
    return format_percent([run[key] for run in runs])


def format_worst_gain(runs: Iterable[Row], baseline_accuracy: float = 0) -> str:
    """Format the least gain in points over the better of a run's source-only model and `baseline_accuracy`."""
    return f"{100 * min(run['accuracy'] - max(run['source_only'], baseline_accuracy) for run in runs):+.1f}"


def format_selected_augmentations(runs: list[Row]) -> str:
    """List the augmentations that passed selection, with the number of seeds where that is not all of them."""
    counts = {name: sum(run["augmentation"][name]["kept"] for run in runs) for name in runs[0]["augmentation"]}
    names = [name if count == len(runs) else f"{name} ({count})" for name, count in counts.items() if count]
    return ", ".join(names) or "none"


def compute_error_reduction(runs: list[Row]) -> float:
    """Return the fraction of the equal-steps source-only model's errors that adaptation removes."""
    return 1 - sum(1 - run["accuracy"] for run in runs) / sum(1 - run["equal_steps"] for run in runs)


def count_fallbacks(runs: list[Row]) -> int:
    return sum(bool(run["adaptation_failed"]) for run in runs)


def render_small_images() -> str:
    lines = []
    for runs in read_runs_by_case("dicyr").values():
        is_saturated = mean(run["equal_steps"] for run in runs) >= SATURATED_ACCURACY
        lines.append(
            {
                "Case": format_case(runs),
                "Kept": format_selected_augmentations(runs),
                "Test images": f"{runs[0]['images']['test']:,}",
                "Source only": format_mean(runs, "source_only"),
                "At equal steps": format_mean(runs, "equal_steps"),
                "Default": format_mean(runs, "accuracy"),
                "Worst run": format_worst_gain(runs),
                "Errors removed": "" if is_saturated else f"{compute_error_reduction(runs):.0%}",
                "Runs refused": count_fallbacks(runs),
            }
        )
    return render_cases("dicyr", lines, text_columns=2)


def render_photos() -> str:
    by_case, lines = read_runs_by_case("dsr"), []
    measured = [key for key in BASELINE_TITLES if any(key in runs[0]["baselines"] for runs in by_case.values())]
    for runs in by_case.values():
        baselines = runs[0]["baselines"]
        lines.append(
            {
                "Case": format_case(runs),
                **{BASELINE_TITLES[key]: format_percent(baselines.get(key, [])) for key in measured},
                "Source only": format_mean(runs, "source_only"),
                "Default": format_mean(runs, "accuracy"),
                "Worst run": format_worst_gain(runs, baselines["logistic"]),
                "Runs refused": count_fallbacks(runs),
            }
        )
    return render_cases("dsr", lines, text_columns=1)


def render_domain_probes() -> str:
    """Render the worst seed of each probe."""
    probed = {name: runs for name, runs in read_runs_by_case("dsr").items() if "domain_probes" in runs[0]}
    lines = [
        [
            name.partition(",")[0],
            format_percent(max(run["domain_probes"]["task"] for run in runs)),
            format_percent(min(run["domain_probes"]["style"] for run in runs)),
            format_percent(max(run["probes"]["style"] for run in runs)),
            format_percent(runs[0]["probes"]["chance"]),
        ]
        for name, runs in probed.items()
    ]
    header = "Shift", "Domain from z_y", "Domain from z_d", "Class from z_d", "Class by chance"
    return render_table(header, lines, notes=[describe_drift("dsr", (run for runs in probed.values() for run in runs))])


def render_summary() -> str:
    by_case = read_runs_by_case("dicyr").values()
    all_runs = [run for runs in by_case for run in runs]
    trained = [run for run in all_runs if run["source_only"] > 0.5]
    reduction = mean(compute_error_reduction(runs) for runs in by_case if runs[0]["held_out"])
    leakage = [run["probes"]["style"] - run["probes"]["chance"] for run in all_runs if run["probes"]["chance"] < 1]
    lines = {
        f"Worst of the {len(trained)} runs whose source-only model is over 50% right, in points": format_worst_gain(
            trained
        ),
        "Errors removed, mean of the held-out cases": f"{reduction:.0%}",
        "Class from the style code, in points over chance, mean of the runs with several classes": format_percent(
            leakage
        ),
    }
    return render_table(("Measure", "Result"), lines.items())


def render_demo() -> str:
    result = read_json(demo.RESULT_PATH)
    runs = result["runs"]
    lines = [["Threads", *(run["threads"] for run in runs), ""]]
    for title, key in ("Before", "source_only"), ("After", "accuracy"):
        lines.append([title, *(format_percent(run[key]) for run in runs), format_mean(runs, key)])
    recipes = provenance.load_recipe(result["recipe"]), provenance.resolve_default_recipe("dicyr")
    header = "Seed", *(str(run["seed"]) for run in runs), "Mean"
    return render_table(header, lines, [result["hardware"]], notes=[provenance.describe_recipe_drift([recipes])])
