"""JAX and PyTorch meet the contract, and exchange models with TensorFlow."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_disent as kd
from keras_disent.layers.augmentation import Augmentation
from tests.unit.models import tiny
from tests.unit.models.backend_checks import IMAGES, take_deterministic_step

pytestmark = pytest.mark.slow
DESELECTED = {"jax": "", "torch": "not (export and (dsr or dann))"}
"""On PyTorch, each export starts a TensorFlow process, which runs what the default tests check for every method."""


@pytest.fixture(scope="module")
def exchange_directory(tmp_path_factory):
    """Each method after one step, its outputs, and a DiCyR whose step has no randomness."""
    directory = tmp_path_factory.mktemp("exchange")
    for method, make_model in tiny.METHODS.items():
        model = tiny.compile_eagerly(make_model())
        model.fit(tiny.make_pair(), steps_per_epoch=1, verbose=0)
        model.save(directory / f"{method}.keras")
        np.save(directory / f"{method}.npy", np.hstack([model.predict(IMAGES), *model.encode(IMAGES)]))
    identity, weights = Augmentation().model_dump(), dict.fromkeys(kd.DiCyR.settings_type.list_terms(), 0.5)
    model = tiny.make_dicyr(
        classes=3, style_noise=0, augment=identity, strong_augment=identity, weights=weights, confidence=0.4
    )
    model.build()
    model.save(directory / "deterministic.keras")
    return directory


@pytest.fixture(scope="module")
def expected_weights(exchange_directory):
    return take_deterministic_step(exchange_directory).weights


@pytest.mark.parametrize("backend", DESELECTED)
def test_another_backend_meets_the_contract_and_agrees_with_tensorflow(backend, exchange_directory, expected_weights):
    assert keras.backend.backend() == "tensorflow"
    directory = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-n0", "-q", "-p", "no:cacheprovider", "-k", DESELECTED[backend]]
    environment = {
        "KERAS_BACKEND": backend,
        "EXCHANGE_DIRECTORY": str(exchange_directory),
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # compilation dominates these tests
        "JAX_COMPILATION_CACHE_DIR": str(exchange_directory / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    siglip = "test_siglip.py::test_selected_groups_are_the_same_from_the_cache_and_in_the_graph"
    files = [
        "-m",
        "",
        directory / "test_contract.py",
        directory / "backend_checks.py",
        directory.parent / "backbones" / siglip,
    ]
    subprocess.run([*command, *files], env=os.environ | environment, cwd=directory.parents[2], check=True)
    model = kd.zoo.load(exchange_directory / f"deterministic-{backend}.keras")
    for actual, expected in zip(model.weights, expected_weights, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-3, err_msg=expected.path)
    for method in tiny.METHODS:
        resaved, original = (kd.zoo.load(exchange_directory / f"{method}{end}.keras") for end in (f"-{backend}", ""))
        np.testing.assert_array_equal(resaved.predict(IMAGES), original.predict(IMAGES))
