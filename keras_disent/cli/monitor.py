"""`keras-disent monitor`."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from keras_disent import outputs, zoo
from keras_disent.cli.arguments import DataDir, Model, SkipDamaged, escape_unprintable, read_data
from keras_disent.data.input_protection import protect_inputs
from keras_disent.data.labels import format_list

MAX_PRINTED_CLASSES = 3


def monitor(
    model: Model,
    data: Annotated[
        list[str], Argument(metavar="DATA...", help="One batch or site each, in any form that predict reads.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print a JSON list with one object for each DATA.")] = False,
    fail_below: Annotated[
        float | None,
        Option(
            min=0, max=1, help="Exit with status 1 if the lower bound of any batch's accuracy is below this fraction."
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="An HTML page with the trend and the most novel images.")] = None,
    data_dir: DataDir = None,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Estimate accuracy and test for drift on new batches, with no labels and no training."""
    loaded_model = zoo.load(model)
    from keras_disent.monitoring import page, status  # they import Keras, which a wrong MODEL should not wait for

    if out is not None:
        protect_inputs(out, [model, *data])
        outputs.check_output_path(out, page.MONITORING_HTML)
    rows, most_novel = [], []
    for name in data:
        inspection = status.inspect_batch(loaded_model, read_data(name, data_dir, skip_damaged, labelled=False))
        rows.append({"data": name, **inspection.status})
        if out is not None:
            most_novel.append(page.select_most_novel(loaded_model, inspection))

    print(json.dumps(rows) if as_json else "\n".join(format_table(rows)))
    if out is not None:
        page.write_page(out, model, rows, most_novel, fail_below)
        print(f"Wrote {out}", file=sys.stderr)
    if fail_below is not None and (failed := [r["data"] for r in rows if r["estimated_accuracy"]["low"] < fail_below]):
        sys.exit(f"The accuracy may be below {fail_below:.0%} on {format_list(failed)}.")


def format_table(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Each batch's status as one line of aligned columns."""
    from keras_disent.evaluation.report.summary import is_estimable
    from keras_disent.monitoring.page import format_drift

    interval_title = f"{rows[0]['estimated_accuracy']['level']:.0%} interval"
    table = [("Data", "Images", "Accuracy", interval_title, "Drift", "Novel", "Most predicted")]
    for row in rows:
        estimate = row["estimated_accuracy"]
        proportions = sorted(row["class_proportions"].items(), key=lambda item: -item[1])[:MAX_PRINTED_CLASSES]
        cells = (
            escape_unprintable(row["data"]),
            f"{row['image_count']:,}",
            f"{estimate['value']:.0%}" if is_estimable(estimate) else "unknown",
            f"{estimate['low']:.0%} to {estimate['high']:.0%}",
            format_drift(row["drift"]),
            f"{row['novel_fraction']:.0%}",
            ", ".join(f"{escape_unprintable(name)} ({fraction:.0%})" for name, fraction in proportions if fraction),
        )
        table.append(cells)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
    if not all(is_estimable(row["estimated_accuracy"]) for row in rows):
        yield "unknown: the accuracy cannot be estimated without labels. Label a random sample, and run evaluate on it."
