"""Paths of the recipes and checkpoints: beside the package in a checkout, and inside it in a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
RECIPES = _ROOT / "training" / "recipes"
ZOO = _ROOT / "zoo"
