"""Packaging: compatible dependency versions, portable files, and the declared licences."""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
from PIL import features

import keras_disent as kd
from keras_disent.zoo import licences

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_keras_hub_imports_without_keras_disent():
    process = subprocess.run([sys.executable, "-c", "import keras_hub"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("codec", ["avif", "webp", "jpg_2000", "libtiff"])
def test_pillow_has_the_codec(codec):
    assert features.check(codec)


def test_nothing_that_ships_is_a_symbolic_link():
    paths = [path for directory in ("keras_disent", "zoo", "training") for path in (ROOT / directory).rglob("*")]
    assert ROOT / "zoo/README.md" in paths
    assert [path for path in paths if path.is_symlink()] == []


def test_the_package_declares_the_licence_of_everything_in_it():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    weights = {f"licenseref-{licences.MIXED_NAME}" if licences.get_mixed_terms(r) else r.licence for r in kd.zoo.list()}
    assert {"apache-2.0", "cc-by-sa-3.0", *weights} <= set(project["license"].lower().split(" and "))
    assert textwrap.indent(licences.MIXED_TEXT, "> ") in (ROOT / "NOTICE.md").read_text("utf-8")
