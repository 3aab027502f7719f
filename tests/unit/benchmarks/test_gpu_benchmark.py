"""The GPU benchmark, on a CPU. Its reference process is PyTorch without TensorFlow, so the two sides do differ."""

import json
import os
from pathlib import Path

import pytest
import tensorflow as tf

from benchmarks import gpu

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]


def test_gpu_benchmark_compares_fine_tunes_and_writes_its_table(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (tmp_path, ROOT))))
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    tf.config.run_functions_eagerly(True)  # two steps are quicker than tracing one
    try:
        gpu.measure_gpu("a test", [gpu.FINE_TUNED_CHECKPOINT], steps=2, images=8, out=tmp_path)
    finally:
        tf.config.run_functions_eagerly(False)
    result = json.loads((tmp_path / "gpu-tensorflow.json").read_text("utf-8"))
    assert result["checkpoints"] == {gpu.FINE_TUNED_CHECKPOINT: {"same_labels": 1, "gap": pytest.approx(0, abs=1e-4)}}
    assert result["tuned_accuracy"]["cpu"] == pytest.approx(result["tuned_accuracy"]["here"], abs=0.002)
    assert "| Measure | `tensorflow`, no GPU |" in (tmp_path / "gpu.md").read_text("utf-8")
    assert gpu.compare_outputs([[0.9, 0.1], [0.6, 0.4]], [[0.9, 0.1], [0.35, 0.65]]) == {
        "same_labels": 0.5,
        "gap": 0.25,
    }
