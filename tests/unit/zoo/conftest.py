import shutil

import numpy as np
import pytest
from huggingface_hub import constants

import keras_disent as kd
from tests.hub_server import serve_hub
from tests.unit.zoo.upload_server import TOKEN, accept_uploads

NAME = "dicyr-mnist-digits-source-only"
IMAGES = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)


@pytest.fixture(scope="package")
def run(tmp_path_factory):
    """A real benchmark run of a tiny network, on the built-in digits."""
    out = tmp_path_factory.mktemp("private-directory") / "run"
    changes = {"model": {"width": 4}, "training": {"warm_start": False, "strong_augmentations": []}}
    kd.runs.train("mnist_digits", out=out, steps=20, ablation="source-only", changes=changes, report=False)
    return out


@pytest.fixture(scope="package")
def built_zoo(run, tmp_path_factory):
    kd.zoo.add(run, "a test machine", zoo=(directory := tmp_path_factory.mktemp("zoo")))
    return directory


@pytest.fixture
def zoo(built_zoo, tmp_path):
    return shutil.copytree(built_zoo, tmp_path / "zoo")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path) as hub, pytest.MonkeyPatch.context() as patch:
        accept_uploads(hub)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        patch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        patch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield hub
