import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_disent as kd
from keras_disent.cli import get_user_message
from keras_disent.cli.quiet import filter_lines
from tests.unit.zoo.conftest import NAME

CHECK_ZOO = Path(__file__).parents[3] / "training/check_zoo.py"
CU_INIT = b"E0000 00:00:1.1 1 cuda_platform.cc:57] failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: "
TERMINATED_COMMAND = """
import os, pathlib, signal
from keras_disent import cli, files

@cli.app.command("write", cls=cli.Command)
def write_and_terminate(out: pathlib.Path):
    with files.write_atomically(out) as path:
        path.touch()
        signal.raise_signal(signal.SIGTERM)

cli.main()
"""


def run_python(*arguments):
    environment = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["--help", "--version", "zoo list"])
def test_help_and_listings_import_no_framework(command):
    process = run_python("-X", "importtime", "-m", "keras_disent", *command.split())
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and process.stdout and "typer" in imported
    assert not imported & {"tensorflow", "keras", "jax", "torch"}


@pytest.mark.slow
def test_a_command_prints_only_its_own_output(run, tmp_path):
    process = run_python("-m", "keras_disent", "export", run, "--out", tmp_path / "m.tflite")
    assert (process.returncode, process.stderr, process.stdout.count("\n")) == (0, "", 1)


def test_a_fatal_message_is_printed_after_a_crash():
    lines = rb"I0000 00:00:1.1 1 port.cc:1] information\nF0000 00:00:1.1 1 a.cc:1] fatal\n".decode()
    script = f"from keras_disent.cli.quiet import *\nwith filter_framework_logs(): os.write(2, b'{lines}'); os._exit(1)"
    assert run_python("-c", script).stderr == "F0000 00:00:1.1 1 a.cc:1] fatal\n"


@pytest.mark.parametrize("has_gpu", [False, True])
@pytest.mark.parametrize(
    ("message", "is_normal_without_gpu"),
    [
        (CU_INIT + b"UNKNOWN ERROR (303)\n", True),
        (CU_INIT + b"CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected\n", True),
        (CU_INIT + b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: system has unsupported display driver\n", False),
        (b"W0000 00:00:1.1 1 gpu_device.cc:2342] Cannot dlopen some GPU libraries. Please make sure\n", False),
    ],
)
def test_the_cause_of_an_unusable_gpu_is_kept(message, is_normal_without_gpu, has_gpu):
    lines = [message, b"=== Source Location Trace: ===\n"]
    expected = [] if is_normal_without_gpu and not has_gpu else lines
    assert list(filter_lines([b"W0000 00:00:1.1 1 a.cc:1] a warning\n", *lines], has_gpu)) == expected


def test_sigterm_leaves_no_temporary_file(tmp_path):
    process = run_python("-c", TERMINATED_COMMAND, "write", tmp_path / "out.csv")
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [])


@pytest.mark.parametrize("wrap", [lambda call: call, tf.function])
def test_a_user_error_inside_a_layer_stays_one_line(wrap):
    class RejectingLayer(keras.Layer):
        def call(self, inputs):
            raise kd.UserError("The input is invalid.")

    layer = RejectingLayer()
    with pytest.raises(Exception, match="is invalid") as raised:
        wrap(lambda inputs: layer(inputs))(np.zeros((1, 8), "float32"))
    assert get_user_message(raised.value) == "The input is invalid."
    assert get_user_message(KeyError("a bug")) is None


@pytest.mark.slow
def test_rescoring_fails_on_a_wrong_recorded_accuracy(zoo):
    record = json.loads((zoo / NAME / "record.json").read_text())
    (zoo / "off").mkdir()
    (zoo / "off/model.keras").write_bytes((zoo / NAME / "model.keras").read_bytes())
    (zoo / "off/record.json").write_text(json.dumps(record | {"name": "off", "accuracy": record["accuracy"] + 0.0011}))
    process = run_python(CHECK_ZOO, "rescore", "--zoo", zoo)
    assert process.returncode == 1 and process.stderr.strip().endswith("point: off")


@pytest.mark.slow
def test_a_checkpoint_keeps_the_contract():
    """DSR's would take ten minutes. A tiny SigLIP is run on every backend, and exported, in the backbone tests."""
    process = run_python(CHECK_ZOO, "contract", "dicyr-usps-mnist")
    assert process.returncode == 0, process.stdout + process.stderr
