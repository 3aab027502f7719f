"""The `keras-disent` command. A command imports Keras only when it runs, so that help and listings start quickly."""

import atexit
import gc
import io
import logging
import re
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from keras_disent.cli import (
    demo,
    evaluate,
    export,
    label,
    monitor,
    predict,
    probe,
    publish,
    report,
    retrieve,
    suggest,
    swap,
    train,
    traverse,
    zoo,
)
from keras_disent.cli.quiet import filter_framework_logs
from keras_disent.errors import UserError
from keras_disent.runtime.threads import enable_onednn
from keras_disent.version import __version__

OWNS_PROCESS = "owns process"
"""The Click context's `obj` when the command is the process's entry point, and may set signal handlers."""


class Command(TyperCommand):
    """Rejects a repeated option that takes one value, where Click would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not (option.multiple or option.is_flag):
                raise UserError(f"{option.opts[0]} takes one value, but is given {given.count(option)} times.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        # SIGTERM raises SystemExit, so that temporary files are removed. Training keeps the default action: a worker
        # that is blocked in a collective operation runs no Python handler, and resuming removes its temporary files.
        if ctx.obj == OWNS_PROCESS and self.name != "train":
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        return super().invoke(ctx)


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    train.train,
    evaluate.evaluate,
    predict.predict,
    label.label,
    monitor.monitor,
    suggest.suggest,
    report.report,
    swap.swap,
    traverse.traverse,
    retrieve.retrieve,
    probe.probe,
    export.export,
    publish.publish,
):
    app.command(cls=Command)(command)
zoo_app = typer.Typer(no_args_is_help=True, help="The trained checkpoints.", rich_markup_mode=None)
zoo_app.command("list", cls=Command)(zoo.list_checkpoints)
app.add_typer(zoo_app, name="zoo")


def _show_version(requested: bool) -> None:
    if requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Adapt an image classifier to images that have no labels."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and return if it succeeds. A `UserError` or an `OSError` is one line, with exit status 1."""
    owns_process = arguments is None
    if owns_process:
        enable_onednn()
        # Importing Keras creates a million long-lived objects, which the garbage collector would scan repeatedly.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # a pipe's encoding, such as cp1252, may lack a name's characters
            stream.reconfigure(errors="backslashreplace")
    try:
        with filter_framework_logs():
            log = logging.getLogger("keras_disent")
            log.handlers, log.propagate = [logging.StreamHandler()], False
            log.setLevel(logging.INFO)
            app(arguments, prog_name="keras-disent", obj=OWNS_PROCESS if owns_process else None)
    except SystemExit as system_exit:  # Typer ends even a successful command this way
        if system_exit.code:
            raise
    except Exception as error:
        if (message := get_user_message(error)) is None:
            raise
        sys.exit(f"Error: {message}")


def get_user_message(error: Exception) -> str | None:
    """The message of a user or system error, without the text that frameworks add to it. None for any other."""
    if isinstance(error, MemoryError) and not isinstance(error, UserError):
        return f"Ran out of memory. {error}".strip()
    # A traced function or an input pipeline raises another type, whose message quotes the UserError.
    _, quoted, text = str(error).rpartition(f"{UserError.__name__}: ")
    if not (quoted or isinstance(error, UserError | OSError)):
        return None
    # A layer puts the message in bold, between its own name and its arguments.
    if bold := re.search(r"\x1b\[1m([^\x1b]*)\x1b\[0m", text):
        return bold[1]
    return text.partition("\n")[0] if quoted else text
