"""An MkDocs hook that writes the command line's reference from the commands themselves."""

import html
import re
from collections.abc import Iterator
from typing import Any

import typer

from keras_disent.cli import app

PLACEHOLDER = "<!-- every command -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    if PLACEHOLDER not in markdown:
        return markdown
    return markdown.replace(
        PLACEHOLDER, "\n".join(_format_section(*entry) for entry in _iterate_commands(typer.main.get_command(app)))
    )


def _iterate_commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _iterate_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _format_section(name: str, command: Any) -> str:
    context = command.context_class(command)
    usage = " ".join(["keras-disent", name, *command.collect_usage_pieces(context)])
    help_records = [parameter.get_help_record(context) for parameter in command.params]
    rows = "".join(f"| `{syntax}` | {_format_help(description)} |\n" for syntax, description in help_records)
    table = f"| Argument | Meaning |\n|---|---|\n{rows}"
    return f"## {name}\n\n{_format_help(command.help)}\n\n```text\n{usage}\n```\n\n{table}"


def _format_help(text: str) -> str:
    """Help text as Markdown, with the options that it mentions as code."""
    escaped = html.escape(" ".join(text.split()), quote=False).replace("[", r"\[")
    return re.sub(r"--\w[\w-]*", r"`\g<0>`", escaped)
