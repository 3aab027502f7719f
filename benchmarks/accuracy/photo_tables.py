"""The tables of the tasks that have pairs of domains and a backbone."""

from benchmarks import provenance
from benchmarks.accuracy import baselines
from benchmarks.accuracy.plan import PlanRow, read_plan
from benchmarks.accuracy.task_results import (
    collect_metric,
    describe_drift,
    format_accuracy,
    format_variant,
    list_hardware,
)
from benchmarks.formatting import format_percent, render_table
from keras_disent.runs.task_files import read_task_file

BASELINE_TITLES = {
    "logistic": "logistic regression",
    "centred": "the same, means subtracted",
    "scaled": "the same, per-domain scaling",
    "nearest_name": "no source: the nearest name",
    "names": "no source: `--classes`",
}
REAL_SHIFT_TASKS = "plants", "waste", "sar"
"""They share one table, in the `shifts` suite."""
DOMAIN_PROBE_FILTERS = {"office31": "amazon", "pacs": ""}
"""The tasks in the probe table, and a substring of the pairs whose domain probes are averaged."""


def render_tables() -> dict[str, str]:
    """Render one table, such as `office-home`, for each such task that has results."""
    tables = {"photo-probes": render_probes()}
    for task, rows in read_plan().items():
        measured = [row for row in rows if "backbone" in row.options and row.read_results()]
        if measured and task not in REAL_SHIFT_TASKS:
            tables[task.replace("_", "-")] = render_task(task, measured)
    return tables


def render_task(task: str, rows: list[PlanRow]) -> str:
    published = read_task_file(task).get("published")
    pairs = [pair for pair in published or rows[0].recipes if pair != "mean"]
    task_baselines = [each for each in baselines.RESULT_FILE.read_rows() if each["task"] == task]
    task_baselines.sort(key=lambda each: list(BASELINE_TITLES).index(each["baseline"]))
    lines = []
    for backbone in dict.fromkeys(row.options["backbone"] for row in rows):
        for row in (row for row in rows if row.options["backbone"] == backbone):
            cells = [format_percent(collect_metric(row, "target_accuracy", pairs=[pair])) for pair in pairs]
            lines.append([backbone, format_variant(row), *cells, format_accuracy(row, 1)])
        for baseline in (each for each in task_baselines if each["backbone"] == backbone):
            accuracies = [baseline["accuracies"][pair] for pair in pairs]
            cells = [*map(format_percent, accuracies), format_percent(accuracies)]
            lines.append([backbone, BASELINE_TITLES[baseline["baseline"]], *cells])
    if published:
        lines.append(["ResNet-50, fine-tuned", "the paper's DSR", *(published[pair] for pair in (*pairs, "mean"))])
    notes = [describe_drift(rows)]
    for baseline in (each for each in task_baselines if each["recipe"]):
        recipes = provenance.load_recipe(baseline["recipe"]), provenance.resolve_default_recipe("dsr")
        if drift := provenance.describe_recipe_drift([recipes]):
            notes.append(f"The row “{BASELINE_TITLES[baseline['baseline']]}”: {drift}")
    initials = ["→".join(domain[0].upper() for domain in pair.split("-")) for pair in pairs]
    return render_table(("Backbone", "Objective", *initials, "Mean"), lines, list_hardware(rows), 2, notes)


def render_probes() -> str:
    plan, lines = read_plan(), []
    rows = [row for task in DOMAIN_PROBE_FILTERS for row in plan[task] if row.probes and row.read_results()]
    for row in rows:
        pairs = [pair for pair in row.recipes if DOMAIN_PROBE_FILTERS[row.task] in pair]
        class_probes = [collect_metric(row, "probes", key) for key in ("task", "style", "chance")]
        domain_probes = [collect_metric(row, "domain_probes", code, pairs=pairs) for code in ("task", "style")]
        cells = map(format_percent, class_probes + domain_probes)
        lines.append([read_task_file(row.task)["title"], format_variant(row), *cells])
    header = "Task", "Objective", "Class from z_y", "Class from z_d", "Chance", "Domain from z_y", "Domain from z_d"
    return render_table(header, lines, text_columns=2, notes=[describe_drift(rows)])
