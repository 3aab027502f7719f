"""The site builds strictly without a framework, and holds what it is generated from."""

import re
import subprocess
import sys

import pytest
import typer

import keras_disent as kd
from keras_disent.cli import app
from tests.docs.examples import ROOT

pytestmark = pytest.mark.slow
BUILD = """
import sys
sys.modules.update(dict.fromkeys(["keras", "tensorflow", "torch", "jax"]))  # importing one now fails
from mkdocs.__main__ import cli
cli(["build", "--strict", "--site-dir", sys.argv[1]])
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    subprocess.run([sys.executable, "-c", BUILD, directory := tmp_path_factory.mktemp("site")], cwd=ROOT, check=True)
    return directory


def test_the_gallery_shows_every_record(site):
    gallery = (site / "zoo/index.html").read_text("utf-8")
    for record in kd.zoo.list():
        assert re.search(rf"pictures/{record.name}\.png(?s:(?!<img).)*{record.accuracy:.2%}", gallery)
        assert record.sha256 in (site / "zoo" / record.name / "index.html").read_text("utf-8")


def test_the_reference_has_every_option(site):
    page = (site / "reference/cli/index.html").read_text("utf-8")
    for name, command in typer.main.get_command(app).commands.items():
        section = page.split(f'<h2 id="{name}')[1].split("<h2")[0]
        assert all(option.opts[0] in section for option in command.params if option.param_type_name == "option")


def test_the_reference_has_every_public_function(site):
    pages = "".join((site / f"reference/{page}/index.html").read_text("utf-8") for page in ("api", "settings"))
    documented = set(re.findall(r'id="keras_disent\.[\w.]*?(\w+)"', pages))
    public = {name for part in (kd.data, kd.evaluation, kd.layers, kd.losses, kd.runs, kd.zoo) for name in part.__all__}
    assert public - documented == set()


def test_no_page_loads_anything_from_elsewhere(site):
    remote = re.compile(r'<(?:script|link|img)\b[^>]*(?:src|href)="(?:https?:)?//[^"]*')
    assert [match for page in site.rglob("*.html") for match in remote.findall(page.read_text("utf-8"))] == []
