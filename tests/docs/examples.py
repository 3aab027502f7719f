"""The fenced code blocks of the README and the site, parsed from their Markdown."""

import os
import re
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS_ROOT = Path(os.environ.get("DOCS_ROOT", ROOT))
"""The checkout whose pages are read. Set it to an earlier release's to run that release's examples on this code."""
PAGES = [
    path.relative_to(DOCS_ROOT).as_posix()
    for path in sorted([*DOCS_ROOT.glob("README.md"), *DOCS_ROOT.glob("docs/**/*.md")])
]
FENCE = re.compile(
    r"^(?P<skip> *<!-- not run: .+ -->\n+)? *```(?P<language>\w*)(?P<attributes>.*)\n(?P<code>(?s:.*?))^ *```$",
    re.MULTILINE,
)
SHELL_LANGUAGES = ("sh", "bash", "shell", "")
CLI_PREFIXES = {
    ("keras-disent",): [],
    ("python", "-m", "keras_disent"): [],
    ("python", "training/train.py"): ["train"],
}
"""Each way to start the command line, and the arguments that it implies."""


class Block(NamedTuple):
    location: str
    language: str
    code: str
    runnable: bool = False
    file_name: str | None = None
    """The block's title, which makes it the content of a file of that name."""


def parse_blocks(page):
    text = (DOCS_ROOT / page).read_text("utf-8")
    for match in FENCE.finditer(text):
        line = text.count("\n", 0, match.start("code"))
        title = re.search(r'title="(.+)"', match["attributes"])
        language = "sh" if match["language"] in SHELL_LANGUAGES else match["language"]
        yield Block(f"{page}:{line}", language, textwrap.dedent(match["code"]), not match["skip"], title and title[1])


def split_commands(block):
    """Return the words of each command in a shell block. Optional parts, such as `[--pair a:b]`, are included."""
    code = re.sub(r"\[(--[^\]]+)\]", r"\1", block.code.replace("\\\n", " "))
    return [words for line in re.split(r"\n|&&", code) if (words := shlex.split(line, comments=True))]


def get_cli_arguments(words):
    """Return the arguments that a command passes to `keras-disent`, or None if it runs another program."""
    for prefix, implied in CLI_PREFIXES.items():
        if tuple(words[: len(prefix)]) == prefix:
            return implied + words[len(prefix) :]
    return None
