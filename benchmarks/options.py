"""Command-line options that the suites share."""

from pathlib import Path
from typing import Annotated

import typer

Hardware = Annotated[str, typer.Option(help="The hardware, as printed under the tables: 'one core of an AMD EPYC'.")]
DataDirectory = Annotated[Path | None, typer.Option(help="A directory of datasets. Default: download them.")]


def create_app(help_text: str | None = None) -> typer.Typer:
    """Create a suite's `app`. With a single command, that command needs no name on the command line."""
    return typer.Typer(help=help_text, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
