"""Markdown tables and the numbers in them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import jinja2

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def render_template(name: str, **values: Any) -> str:
    """Render `templates/NAME.md.jinja`."""
    return TEMPLATES.get_template(f"{name}.md.jinja").render(values)


def render_table(
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    hardware: Iterable[str] = (),
    text_columns: int = 1,
    notes: Iterable[str] = (),
) -> str:
    """Render a Markdown table.

    Args:
        header: The column titles.
        rows: The cells of each row.
        hardware: The hardware of each run. The distinct values are listed under the table.
        text_columns: The number of leading columns that are left-aligned. The others are right-aligned.
        notes: Paragraphs to print under the table. Empty and repeated ones are dropped.
    """
    alignments = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return render_template(
        "table",
        rows=[header, alignments, *rows],
        hardware=sorted(set(hardware)),
        notes=[note for note in dict.fromkeys(notes) if note],
    )


def format_percent(fractions: float | Sequence[float], digits: int = 1) -> str:
    """Format a fraction, or the mean of several, as a percentage with no sign. An empty sequence gives ""."""
    values = fractions if isinstance(fractions, Sequence) else [fractions]
    return f"{100 * mean(values):.{digits}f}" if values else ""


def format_duration(seconds: float) -> str:
    """Format a duration in ms or s, to at least three significant digits."""
    value, unit = (1000 * seconds, "ms") if seconds < 1 else (seconds, "s")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
