"""The monitoring page: one self-contained HTML file with the trend over batches and their most novel images."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from keras_disent.evaluation.report import galleries, names, summary
from keras_disent.evaluation.report.page import TEMPLATES as REPORT_TEMPLATES
from keras_disent.files import write_atomically
from keras_disent.monitoring.status import BatchInspection
from keras_disent.outputs import OutputFormat

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MONITORING_HTML = OutputFormat(
    "a keras-disent monitoring page", rb'<meta name="generator" content="keras-disent monitor">'
)
MAX_GALLERY_IMAGES, MAX_CLASSES = 12, 20
TEMPLATES = REPORT_TEMPLATES.overlay(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader(__package__), jinja2.PackageLoader(galleries.__package__)])
)


def select_most_novel(model: "Disentangler", inspection: BatchInspection) -> list[dict[str, Any]]:
    """The gallery items of a batch's most novel images."""
    _, images, predictions, novelty = inspection
    return galleries.rank_images(model, images, predictions, novelty, largest=True)[:MAX_GALLERY_IMAGES]


def write_page(
    path: Path,
    model_name: str,
    rows: Sequence[dict[str, Any]],
    most_novel: Sequence[list[dict[str, Any]]],
    fail_below: float | None,
) -> None:
    """Write the page.

    Args:
        path: The HTML file.
        model_name: The title.
        rows: Each batch's status, with its name as `data`, in the order of the trend.
        most_novel: Each batch's `select_most_novel`.
        fail_below: The accuracy that the trend marks with a line, or None.
    """
    batch_names = names.truncate_paths([row["data"] for row in rows])
    batches = [
        row | {"name": name, "most_novel": items, "is_estimable": summary.is_estimable(row["estimated_accuracy"])}
        for row, name, items in zip(rows, batch_names, most_novel, strict=True)
    ]
    class_names = list(rows[0]["class_proportions"])
    shown_classes = class_names
    if len(class_names) > MAX_CLASSES:
        peaks = {name: max(row["class_proportions"][name] for row in rows) for name in class_names}
        shown_classes = sorted(class_names, key=lambda name: -peaks[name])[:MAX_CLASSES]
    page = TEMPLATES.get_template("monitoring.html").render(
        title=model_name,
        batches=batches,
        shown_classes=shown_classes,
        class_count=len(class_names),
        fail_below=fail_below,
        format_drift=format_drift,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, "utf-8", errors="replace")  # a file name need not be valid Unicode


def format_drift(drift: dict[str, Any]) -> str:
    """Such as `yes (p < 0.001)`."""
    if (p_value := drift["p_value"]) is None:
        return "not tested"
    comparison = "< 0.001" if p_value < 0.001 else f"= {p_value:.3f}"
    return f"{'yes' if drift['detected'] else 'no'} (p {comparison})"
