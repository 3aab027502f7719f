"""Table cells and notes from the results of planned rows."""

from collections.abc import Collection, Iterable, Sequence
from statistics import mean

from benchmarks import provenance
from benchmarks.accuracy.plan import PlanRow
from benchmarks.formatting import format_percent
from keras_disent.runs.task_files import read_task_file

METHOD_TITLES = {"dicyr": "DiCyR", "dsr": "DSR"}


def collect_metric(row: PlanRow, *path: str, pairs: Collection[str] = ()) -> list[float]:
    """Return, for each seed that has it, the metric at the key `path`, averaged over `pairs` (default: all)."""
    means = []
    for result in row.read_results():
        values = [result["runs"][pair] for pair in pairs or result["runs"]]
        for key in path:
            values = [value.get(key) for value in values if value]
        if values and None not in values:
            means.append(mean(values))
    return means


def format_accuracy(row: PlanRow, digits: int) -> str:
    """Format the mean accuracy, followed by each seed's if there are several."""
    accuracies = collect_metric(row, "target_accuracy")
    if len(accuracies) < 2:
        return format_percent(accuracies, digits)
    return f"{format_percent(accuracies, digits)} ({', '.join(format_percent(each, digits) for each in accuracies)})"


def format_variant(row: PlanRow) -> str:
    """Format the method, ablation and preset. The task's own method without an ablation is in bold."""
    parts = []
    if "method" in row.options:
        parts.append(row.options["method"].upper())
    if "ablation" in row.options:
        parts.append(f"`{row.options['ablation']}`")
    if not parts:
        parts.append(f"**{METHOD_TITLES[row.recipe.method]}**")
    if "strong_augmentations" in row.options:
        parts.append("no strong augmentation")
    if "preset" in row.options:
        parts.append(f"`{row.options['preset']}`")
    return ", ".join(parts)


def list_hardware(rows: Iterable[PlanRow]) -> list[str]:
    return [result["hardware"] for row in rows for result in row.read_results()]


def describe_drift(rows: Sequence[PlanRow]) -> str:
    """Return the note on those of `rows` that were measured with an earlier recipe."""
    pairs, labels = [], []
    has_several_tasks = len({row.task for row in rows}) > 1
    has_several_backbones = len({row.options.get("backbone") for row in rows}) > 1
    for row in rows:
        label = (
            read_task_file(row.task)["title"] if has_several_tasks else "",
            row.options.get("backbone") if has_several_backbones else "",
            format_variant(row).replace("*", ""),
        )
        for result in row.read_results():
            pairs.append((provenance.load_recipe(result["recipe"]), row.recipe))
            labels.append(", ".join(filter(None, label)))
    return provenance.describe_recipe_drift(pairs, labels)
