"""The description of the device that a run logs."""

import sys

import pytest

from keras_disent.runtime import devices, gpu_detection


@pytest.fixture(autouse=True)
def empty_path(monkeypatch, tmp_path):
    """A machine whose only programs are those in `tmp_path`, and whose backend finds no GPU."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_detection, "DRIVER_PATHS", ())
    monkeypatch.setattr(devices, "find_gpu", lambda: None)


def test_a_machine_without_a_gpu_has_no_diagnosis():
    assert devices.describe_device() == "CPU (tensorflow)"


def test_a_usable_gpu_is_named(monkeypatch):
    monkeypatch.setattr(devices, "find_gpu", lambda: devices.GPU("NVIDIA H100", 9))
    assert devices.describe_device() == "NVIDIA H100 (tensorflow)"


@pytest.mark.skipif(sys.platform == "win32", reason="the mock of nvidia-smi is a shell script")
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'GPU 0: NVIDIA H100'", "could not load its CUDA libraries"),
        ("echo 'Driver/library version mismatch'; exit 18", "Driver/library version mismatch"),
    ],
)
def test_an_unusable_gpu_gives_the_cause(script, cause, tmp_path):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    description = devices.describe_device()
    assert description.startswith("CPU (tensorflow). The NVIDIA GPU is not used: ")
    assert cause in description
