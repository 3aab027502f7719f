"""The tables of docs/trust.md."""

from collections.abc import Callable, Iterable, Iterator
from statistics import mean

from benchmarks.formatting import render_table
from benchmarks.storage import ResultFile, Row
from benchmarks.uncertainty.cases import GROUPS, LABELLED, PHOTOS, REAL_DOMAINS, REAL_SHIFTS, SMALL_IMAGES, SOURCE_FREE
from keras_disent.evaluation.report.summary import is_estimable

RESULTS = ResultFile("uncertainty/runs.jsonl", "group", "name")


def render_tables() -> dict[str, str]:
    rows = RESULTS.read_rows()
    groups = {group: [row for row in rows if row["group"] == group] for group in GROUPS}
    columns = {group: members for group, members in groups.items() if members} | {"All": rows}
    lines = [[title, *map(measure, columns.values())] for title, measure in MEASURES.items()]
    notes = [f"Datasets: {', '.join(sorted({row['dataset'] for row in rows}))}."]
    if missing := [group.lower() for group in GROUPS if not groups[group]]:
        notes.append(f"**Not measured:** {', '.join(missing)}.")
    tables = [
        render_table(["Measure", *columns], lines, (row["hardware"] for row in rows), notes=notes),
        render_table(["Measure", "Result"], list_other_measures(groups)),
    ]
    if groups[REAL_SHIFTS]:
        tables.append(render_real_shifts(groups[REAL_SHIFTS], groups[LABELLED]))
    return {"trust": "\n".join(tables)}


def render_real_shifts(rows: list[Row], labelled_rows: list[Row]) -> str:
    labelled = {row["name"]: row for row in labelled_rows}
    lines = [
        [
            row["name"],
            row["row_count"],
            *describe_run(row),
            format_mean([row["atc"]], 100, 0),
            *describe_run(labelled.get(row["name"])),
        ]
        for row in rows
    ]
    return render_table(
        ["Shift", "Images", "Accuracy", "Estimate", "ATC", "Accuracy with 40 labels", "Estimate"], lines
    )


def describe_run(row: Row | None) -> list[str]:
    """A run's accuracy and its estimate as printed, in percent. An interval that misses the accuracy is bold."""
    if row is None:
        return ["", ""]
    estimate = row["estimate"]
    value = f"{100 * estimate['value']:.0f}" if is_estimable(estimate) else "unknown"
    text = f"{value} ({100 * estimate['low']:.0f} to {100 * estimate['high']:.0f})"
    return [f"{100 * row['accuracy']:.0f}", text if is_covered(row) else f"**{text}**"]


def list_other_measures(groups: dict[str, list[Row]]) -> Iterator[list[str]]:
    """The measures that apply to only some runs. One that has no run is left out."""
    rows, source_free = [row for members in groups.values() for row in members], groups[SOURCE_FREE]
    if standard := [row for row in groups[PHOTOS] if row["kind"] == "standard"]:
        yield [f"Mean width on {len(standard)} standard photo pairs ↓", format_width(standard)]
    if served := [row for row in groups[SMALL_IMAGES] if row["kind"] == "standard"]:
        yield [f"Mean width of {len(served)} DiCyR checkpoints on the domain that they serve ↓", format_width(served)]
    if rates := [row["false_alarm_rate"] for row in rows if "false_alarm_rate" in row]:
        yield [f"Drift in batches of 100: % false alarms, on {len(rates)} targets ↓", format_mean(rates)]
    if rates := [row["drift_detection_rate"] for row in source_free if row["dataset"] in REAL_DOMAINS]:
        yield [
            f"Drift in batches of 100: % detected, on the worst of {len(rates)} real shifts ↑",
            f"{100 * min(rates):.0f}",
        ]
    if changes := [100 * (row["accuracy"] - row["start_accuracy"]) for row in source_free]:
        yield [
            "Source-free against its start, in points: mean (worst) ↑",
            f"{mean(changes):+.1f} ({min(changes):+.1f})",
        ]
    if novelty := [row["novelty"] for row in rows if "novelty" in row]:
        unknown, known = (
            format_mean((each[key] for each in novelty), 100, 0) for key in ("unknown_flagged", "known_flagged")
        )
        yield [
            "Novelty, a third of the classes unknown: AUROC ↑",
            format_mean((each["auroc"] for each in novelty), 1, 2),
        ]
        yield ["Novelty: % flagged of the unknown ↑ (of the known ↓)", f"{unknown} ({known})"]


def is_covered(row: Row) -> bool:
    return row["estimate"]["low"] <= row["accuracy"] <= row["estimate"]["high"]


def format_default_intervals(rows: list[Row]) -> str:
    rows = [row | {"estimate": row["default_estimate"]} for row in rows]
    return f"{format_count(is_covered, rows)}; {format_width(rows)}"


def is_confidently_wrong(row: Row) -> bool:
    estimate = row["estimate"]
    return estimate["low"] > 0.65 or (is_estimable(estimate) and estimate["value"] > 0.8)


def format_mean(values: Iterable[float | None], scale: float = 100, digits: int = 1) -> str:
    present = [value for value in values if value is not None]
    return f"{scale * mean(present):.{digits}f}" if present else "–"


def format_count(predicate: Callable[[Row], bool], rows: list[Row]) -> str:
    return f"{sum(map(predicate, rows))} of {len(rows)}"


def format_width(rows: list[Row]) -> str:
    return format_mean(row["estimate"]["high"] - row["estimate"]["low"] for row in rows)


def format_error(rows: list[Row]) -> str:
    printed = [row for row in rows if is_estimable(row["estimate"]) and row["atc"] is not None]
    error = format_mean(abs(row["estimate"]["value"] - row["accuracy"]) for row in printed)
    return f"{error} ({format_mean(abs(row['atc'] - row['accuracy']) for row in printed)})"


def format_confidence(rows: list[Row], key: str, digits: int) -> str:
    calibrated, softmax = (
        format_mean((row[each][key] for row in rows), 1, digits) for each in ("calibrated", "softmax")
    )
    return f"{calibrated} ({softmax})"


MEASURES: dict[str, Callable[[list[Row]], str]] = {
    "Accuracy is in the 90% interval ↑": lambda rows: format_count(is_covered, rows),
    "Mean width in points ↓": format_width,
    "A value is printed": lambda rows: format_count(lambda row: is_estimable(row["estimate"]), rows),
    "Its mean error in points (ATC's) ↓": format_error,
    "Confidently wrong, of the runs under 60% ↓": lambda rows: format_count(
        is_confidently_wrong, [row for row in rows if row["accuracy"] < 0.6]
    ),
    "Calibration error (the softmax's) ↓": lambda rows: format_confidence(rows, "ece", 3),
    "AUROC of confidence (the softmax's) ↑": lambda rows: format_confidence(rows, "auroc", 2),
    "With the shipped constants: in the interval ↑; width ↓": format_default_intervals,
}
