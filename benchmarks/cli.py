"""The `python -m benchmarks` command."""

import importlib
from typing import Any

import typer
from typer.core import TyperGroup

from benchmarks.suites import find_suite_modules

COMMAND_MODULES = find_suite_modules("commands") | {
    "gpu": "benchmarks.gpu",
    "pin-options": "benchmarks.provenance",
    "tables": "benchmarks.table_files",
}


class LazyGroup(TyperGroup):
    """Imports only the selected subcommand, so that one suite's dependencies are not required by another."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMAND_MODULES:
            return None
        command = typer.main.get_command(importlib.import_module(COMMAND_MODULES[cmd_name]).app)
        command.name = cmd_name
        return command


app = typer.Typer(cls=LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def show_help() -> None:
    """Run a benchmark, or regenerate docs/tables from the recorded results."""
