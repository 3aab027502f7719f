"""An example that is not run still names real things, and its program's own parser accepts it."""

import ast
import itertools
import operator
import re
import runpy
import tomllib

import pytest
import typer
from typer.core import TyperGroup

import keras_disent as kd
from benchmarks import cli as benchmarks_cli
from keras_disent.cli import app
from keras_disent.runs.task_files import get_task_recipes
from keras_disent.training import recipe
from tests.docs.examples import PAGES, ROOT, Block, get_cli_arguments, parse_blocks, split_commands

ZOO_PAGES = [str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("zoo/**/README.md"))]
INLINE = re.compile(
    r"`((?:pip install|python -m benchmarks [a-z]|python \S+\.py --task [a-z]|python (?!training/train)\S+\.py)[^`]*)`"
)
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]


def list_skipped_blocks(page):
    yield from (block for block in parse_blocks(page) if page in ZOO_PAGES or not block.runnable)
    for number, line in enumerate((ROOT / page).read_text("utf-8").splitlines(), 1):
        yield from (Block(f"{page}:{number}", "sh", code) for code in INLINE.findall(line))


@pytest.mark.parametrize(
    "block",
    [block for page in PAGES + ZOO_PAGES for block in list_skipped_blocks(page) if block.language in ("sh", "python")],
    ids=lambda block: block.location,
)
def test_an_example_that_is_not_run_still_parses(block):
    check_block(block)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("keras-disent train --sauce a", "No such option"),
        ("keras-disent train --task svhn_mnits", "svhn_mnist"),
        ("keras-disent predict run", "Missing"),
        ("python training/build_zoo.py --hardware x --data DIR", "No such option"),
        ("python training/check_zoo.py rescore --dir DIR", "No such option"),
        ("python training/check_zoo.py score", "score"),
        ("python training/check_backbones.py --all", "takes no arguments"),
        ("python training/nothing.py", "nothing"),
        ("python -m benchmarks reliability kills --count many --hardware x", "valid int"),
        ("python -m benchmarks peers compare TASK", "Missing"),
        ("python -m benchmarks sped headline", "sped"),
        ('pip install ".[exports]"', "exports"),
    ],
)
def test_a_wrong_command_is_noticed(line, message):
    with pytest.raises(Exception, match=message):
        check_block(Block("", "sh", line))


def check_block(block):
    if block.language == "python":
        for node in ast.walk(ast.parse(block.code)):
            if isinstance(node, ast.Attribute) and re.fullmatch(r"kd(\.\w+)+", name := ast.unparse(node)):
                operator.attrgetter(name.removeprefix("kd."))(kd)
        return
    for words in split_commands(block):
        if "--help" in words:  # parsing it would print the help and exit
            continue
        words = list(itertools.dropwhile(lambda word: "=" in word, words))  # environment variables
        if (arguments := get_cli_arguments(words)) is not None:
            parameters = parse_arguments(app, arguments)
            if parameters.get("task") and not parameters["task"].isupper():  # capitals are a placeholder
                get_task_recipes(parameters["task"], parameters["pair"], parameters["preset"])
            recipe.parse_changes(parameters.get("changes") or ())
        elif words[:3] == ["python", "-m", "benchmarks"]:
            parse_arguments(benchmarks_cli.app, words[3:])
        elif words[0] == "python" and words[1].endswith(".py"):
            check_script(ROOT / words[1], words[2:])
        elif words[:2] == ["pip", "install"]:
            for extras in re.findall(r"\.\[(.+?)\]", " ".join(words)):
                assert set(extras.split(",")) <= EXTRAS.keys(), extras


def check_script(path, arguments):
    """A script ends by calling its Typer `app` or `typer.run`, or else it reads no arguments."""
    main_block = path.read_text("utf-8").partition('if __name__ == "__main__":')[2]
    if function := re.search(r"typer\.run\((\w+)\)", main_block):
        program = typer.Typer()
        program.command()(runpy.run_path(path)[function[1]])
        parse_arguments(program, arguments)
    elif "app()" in main_block:
        parse_arguments(runpy.run_path(path)["app"], arguments)
    else:
        assert not arguments, f"{path.name} takes no arguments"


def parse_arguments(program, arguments):
    command = typer.main.get_command(program)
    while isinstance(command, TyperGroup):
        name = arguments.pop(0)
        command = command.get_command(None, name)
        assert command is not None, f"No such command: {name}"
    return command.make_context(command.name, arguments).params
