"""Every example that is not marked is run as it is written."""

import csv
import io
import itertools
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image
from werkzeug.serving import make_server

import keras_disent as kd
from tests.docs.example_runner import run_page, sandbox_examples
from tests.docs.examples import DOCS_ROOT, PAGES, parse_blocks, split_commands
from tests.unit.dsr.conftest import backbone_hub  # noqa: F401
from tests.unit.zoo.conftest import hub  # noqa: F401

TUTORIAL, SERVING_PAGE = "docs/tutorials/own-data.md", "docs/deploy.md"
SELF_CONTAINED_PAGES = ("docs/tutorials/", "docs/index.md", "docs/extending.md", "docs/deploy.md", "README.md")
"""Pages whose Python must define every name that it uses. The others may use those of `create_namespace`."""
HUB_FIXTURES = {"docs/publish.md": "hub", "docs/methods/dsr.md": "backbone_hub"}
FILES_PER_DIRECTORY = {"labelled": 4, "test": 3, "unlabelled": 40}
RUNNABLE_PAGES = [
    page
    for page in PAGES
    if page != TUTORIAL and any(block.runnable and block.language in ("sh", "python") for block in parse_blocks(page))
]


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The working directory after the tutorial, which starts in an empty one."""
    with sandbox_examples(directory := tmp_path_factory.mktemp("tutorial")):
        run_page(TUTORIAL, {})
    return directory


@pytest.mark.slow
def test_the_tutorial_ends_with_a_prediction_for_each_target_image(tutorial):
    with (tutorial / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sorted(Path(row["path"]).name for row in rows) == sorted(p.name for p in tutorial.glob("unlabelled/*"))
    assert {row["label"] for row in rows} <= set("0123456789")


@pytest.mark.slow
def test_the_reference_names_every_file_and_figure_of_a_run(tutorial):
    reference = (DOCS_ROOT / "docs/reference/runs.md").read_text("utf-8")
    names = [path.name for path in tutorial.glob("run/*")] + [*json.loads((tutorial / "run/metrics.json").read_text())]
    assert "model.keras" in names
    assert [name for name in names if f"`{name}`" not in reference] == []


@pytest.mark.parametrize("page", RUNNABLE_PAGES)
@pytest.mark.slow
def test_page_examples_run(page, tutorial, tmp_path, request):
    request.getfixturevalue(HUB_FIXTURES.get(page, "hub"))
    copy_assumed_files(page, tutorial, tmp_path)
    with sandbox_examples(tmp_path):
        run_page(page, {} if page.startswith(SELF_CONTAINED_PAGES) else create_namespace())


@pytest.mark.slow
def test_the_serving_example_answers_an_http_client(tmp_path):
    with sandbox_examples(tmp_path):
        run_page(SERVING_PAGE, namespace := {})
    server, digits = make_server("127.0.0.1", 0, namespace["app"]), kd.data.load("mnist_sample", "test")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    labels = []
    with requests.Session() as client:
        client.trust_env = False  # no proxy
        for pixels in digits.image(0), digits.image(1), np.full((40, 30, 3), 255, "uint8"):
            Image.fromarray(pixels).save(file := io.BytesIO(), "png")
            response = client.post(f"http://127.0.0.1:{server.port}/predict", files={"image": file.getvalue()})
            labels.append(response.json()["label"])
    server.shutdown()
    assert labels == [str(digits.labels[0]), str(digits.labels[1]), None]


def copy_assumed_files(page, tutorial, directory):
    """Copy a few of the tutorial's images to the paths that pages use, and its run unless the page trains one."""
    for name, count in FILES_PER_DIRECTORY.items():
        for _, paths in itertools.groupby(sorted(tutorial.glob(f"{name}/**/*.png")), lambda path: path.parent):
            for path in itertools.islice(paths, count):
                (copy := directory / path.relative_to(tutorial)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)
    for alias, name in {"studio": "labelled", "phone": "unlabelled", "photos": "unlabelled"}.items():
        shutil.copytree(directory / name, directory / alias)
    shutil.copy(next(directory.glob("unlabelled/*")), directory / "one.jpg")
    (directory / "test.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in directory.glob("test/*/*")))
    page_commands = [
        words
        for block in parse_blocks(page)
        if block.runnable and block.language == "sh"
        for words in split_commands(block)
    ]
    if not any(("--out", "run") in itertools.pairwise(words) for words in page_commands):
        shutil.copytree(tutorial / "run", directory / "run")


def create_namespace():
    digits = kd.data.read("labelled", labelled=True)
    pixels = digits.pixels(28)
    vectors = pixels[:, ::4, ::4, 0].reshape(len(pixels), -1) / 255
    return {
        "kd": kd,
        "model": kd.zoo.load("dicyr-usps-mnist"),
        **dict.fromkeys(("source", "test"), digits),
        **dict.fromkeys(("target", "images", "photos", "pixels", "content", "style", "gallery", "queries"), pixels),
        **dict.fromkeys(("source_vectors", "target_vectors", "codes", "query_codes"), vectors),
        "labels": digits.labels,
        "cameras": np.arange(len(pixels)) % 2,
    }
