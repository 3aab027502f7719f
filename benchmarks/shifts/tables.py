"""The tables of the real shifts and of the tabular data."""

from statistics import mean

from benchmarks import provenance
from benchmarks.accuracy import baselines
from benchmarks.accuracy.photo_tables import REAL_SHIFT_TASKS
from benchmarks.accuracy.plan import read_plan
from benchmarks.accuracy.task_results import collect_metric, describe_drift, list_hardware
from benchmarks.formatting import format_percent, render_table
from benchmarks.shifts import fine_tuning, tabular

BASELINE_TITLES = {
    "logistic": "Logistic regression",
    "scaled": "The same, per-domain scaling",
    "nearest_name": "Nearest name",
}


def render_tables() -> dict[str, str]:
    tables = {"real-shifts": render_real_shifts(), "README:real-shifts": render_real_shifts(is_brief=True)}
    if tabular.RESULT_FILE.read_rows():
        tables["tabular"] = render_tabular()
    if rows := fine_tuning.RESULT_FILE.read_rows():
        lines = [
            [row["shift"], row["variant"], *map(format_percent, (row["source_only"], row["accuracy"]))] for row in rows
        ]
        header = "Shift", "Backbone", "Source only", "Adapted"
        tables["fine-tuning"] = render_table(header, lines, [row["hardware"] for row in rows], text_columns=2)
    return tables


def render_real_shifts(is_brief: bool = False) -> str:
    """One row per direction. The brief form has only the stronger logistic regression and the default."""
    plan, scores = read_plan(), {}
    for task in REAL_SHIFT_TASKS:
        default, source_only = plan[task]
        for pair in default.recipes:
            accuracies = collect_metric(default, "target_accuracy", pairs=[pair])
            row = {
                title: result["accuracies"][pair]
                for name, title in BASELINE_TITLES.items()
                if (result := baselines.RESULT_FILE.find_row(task=task, baseline=name))
            }
            row["Source only"] = collect_metric(source_only, "target_accuracy", pairs=[pair])[0]
            scores[f"{task}, {pair.replace('-', ' → ')}"] = row | {
                "**DSR**": mean(accuracies),
                "Worst seed": min(accuracies),
            }
    titles = list(next(iter(scores.values())))
    if is_brief:
        titles = ["Source only", BASELINE_TITLES["scaled"], "**DSR**"]
    lines = [[shift, *(format_percent(row[title]) for title in titles)] for shift, row in scores.items()]
    lines.append(["Mean", *(format_percent([row[title] for row in scores.values()]) for title in titles)])
    if is_brief:
        return render_table(("Shift", "Source only", "Logistic regression, per-domain scaling", "DSR"), lines)
    rows = [row for task in REAL_SHIFT_TASKS for row in plan[task]]
    return render_table(("Shift", *titles), lines, list_hardware(rows), notes=[describe_drift(rows)])


def render_tabular() -> str:
    rows, lines = tabular.RESULT_FILE.read_rows(), []
    for name in dict.fromkeys(row["table"] for row in rows):
        runs = [row for row in rows if row["table"] == name]
        worst = min(run["accuracy"] - run["logistic"] for run in runs)
        accuracies = (format_percent([run[key] for run in runs]) for key in ("logistic", "accuracy"))
        lines.append([name, len(runs), *accuracies, f"{100 * worst:+.1f}"])
    current = provenance.resolve_default_recipe("dsr")
    drift = provenance.describe_recipe_drift(
        (provenance.load_recipe(each), current) for each in {row["recipe"] for row in rows}
    )
    header = "Table", "Seeds", "Scaled logistic regression", "DSR", "Worst difference"
    return render_table(header, lines, [row["hardware"] for row in rows], notes=[drift])
