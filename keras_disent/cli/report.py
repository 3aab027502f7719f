"""`keras-disent report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    run: Annotated[Path, Argument(metavar="RUN", help="A finished run directory.")],
    data_dir: Annotated[Path | None, Option(help="A task's datasets, if they have moved since training.")] = None,
    out: Annotated[Path | None, Option(help="The file to write. Default: report.html in the run directory.")] = None,
) -> None:
    """Regenerate a run's report."""
    from keras_disent.runs import reporting

    for path in reporting.report(run, data_dir, out):
        print(f"Wrote {path}")
