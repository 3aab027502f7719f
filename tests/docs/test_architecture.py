"""Imports point down the table on the architecture page."""

import ast
import re

from keras_disent.models.registry import METHODS
from tests.docs.examples import ROOT

PACKAGE = ROOT / "keras_disent"


def read_layer_rows():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").split("## ")[1]
    cells = re.findall(r"^\| (`.+?) \|", table, re.MULTILINE)
    return {part: row for row, cell in enumerate(cells) for part in re.findall(r"`(\w+)`", cell)}


def list_imported_parts(path):
    """Yield the parts that `path` imports, even lazily or for typing. `import keras_disent` counts as `cli`."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            package = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            names = [".".join(filter(None, (*package, node.module, name))) for name in names]
        for top, _, rest in (name.partition(".") for name in names):
            if top == PACKAGE.name:
                yield rest.partition(".")[0] or "cli"


def test_imports_point_one_way():
    rows = read_layer_rows()
    files = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    files = {path: part for path, part in files.items() if not part.startswith("__")}
    assert set(files.values()) == rows.keys()
    imports = {
        (path, part, other) for path, part in files.items() for other in list_imported_parts(path) if other != part
    }
    assert ("runs", "models") in {(part, other) for _, part, other in imports}
    assert [f"{path} imports {other}" for path, part, other in imports if rows[other] <= rows[part]] == []


def collect_code_words(path):
    """Return the words of a file's identifiers and strings. Docstrings are excluded, since they cite papers."""
    if path.suffix != ".py":
        return set(re.findall("[a-z]+", path.read_text("utf-8").lower()))
    tree = ast.parse(path.read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(None)
    return set(re.findall("[a-z]+", ast.unparse(tree).lower()))


def test_only_the_registry_and_the_default_rule_name_a_method():
    files = [path for suffix in ("py", "html", "jinja") for path in PACKAGE.rglob(f"*.{suffix}")]
    for method in METHODS:
        mentioning = {path.relative_to(PACKAGE).as_posix() for path in files if method in collect_code_words(path)}
        outside = {name for name in mentioning if not name.startswith((f"models/{method}/", f"models/{method}.py"))}
        assert outside - {"training/recipe_resolution.py"} == {"models/registry.py"}
