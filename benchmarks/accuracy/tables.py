"""The accuracy suite's tables."""

from benchmarks.accuracy import case_tables, dicyr_tables, photo_tables
from benchmarks.accuracy.plan import read_plan
from benchmarks.accuracy.task_results import collect_metric
from benchmarks.formatting import format_percent, render_table
from keras_disent import zoo
from keras_disent.runs.task_files import read_task_file

HEADLINE_TASKS = (*dicyr_tables.DIGIT_TASKS, *dicyr_tables.HARD_TASKS, "office31", "office_home", "pacs")
CHECKPOINT_GROUPS = {
    "office31": "`dsr-office31-*`, mean of six",
    "office_home": "`dsr-office-home-*`, mean of twelve",
    "pacs": "`dsr-pacs-photo-*`, mean of three",
}


def render_tables() -> dict[str, str]:
    tables = dicyr_tables.render_tables() | photo_tables.render_tables() | case_tables.render_tables()
    return tables | {"README:headline": render_headline()}


def render_headline() -> str:
    """Render the shipped checkpoints' accuracy beside seed 0 of a source-only run on the same pairs."""
    plan, all_records, lines = read_plan(), zoo.list(), []
    for task in HEADLINE_TASKS:
        records = [record for record in all_records if record.recipe["task"] == task]
        if not records:
            continue
        pairs = [record.recipe["pair"] or task for record in records]
        source_only = [row for row in plan[task] if row.options.get("ablation") == "source-only"]
        source_only_accuracies = collect_metric(source_only[0], "target_accuracy", pairs=pairs) if source_only else []
        published = read_task_file(task).get("published", "none")
        style, chance = (
            format_percent([record.metrics["probes"][code] for record in records], 0) for code in ("style", "chance")
        )
        lines.append(
            [
                CHECKPOINT_GROUPS.get(task, f"`{records[0].name}`"),
                format_percent(source_only_accuracies[:1]),
                f"**{format_percent([record.accuracy or 0 for record in records])}**",
                published["mean"] if isinstance(published, dict) else published,
                f"{style} ({chance})",
            ]
        )
    return render_table(("Checkpoint", "Source only", "Adapted", "Paper", "Class from the style code (chance)"), lines)
