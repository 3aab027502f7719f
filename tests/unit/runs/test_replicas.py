"""`--distribute` on two virtual CPU devices and on two loopback workers, beside the same run on one device."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import keras
import pytest

import keras_disent as kd
from keras_disent.runtime import devices
from keras_disent.training import fitting
from keras_disent.training.recipe import Training
from tests.unit.models import tiny

pytestmark = pytest.mark.slow


def start_probe(*arguments, **environment):
    command = [sys.executable, "-m", "tests.unit.runs.replica_probe", *arguments]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def wait_for_outputs(*processes):
    try:
        return [json.loads(process.communicate(timeout=1200)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    out = tmp_path_factory.mktemp("replicas")
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in sockets]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    workers = wait_for_outputs(
        *(start_probe(out / str(index), "workers", TF_CONFIG=text) for index, text in enumerate(configs))
    )
    single, mirrored, jax = wait_for_outputs(
        start_probe(out / "single"),
        start_probe(out / "mirrored", "devices"),
        start_probe(out / "jax", "devices", KERAS_BACKEND="jax", JAX_NUM_CPU_DEVICES="2"),
    )
    both = workers[0] | {"replicas": workers[0]["replicas"] + workers[1]["replicas"]}
    return {"mirrored": (mirrored, single), "jax": (jax, single), "workers": (both, single)}


@pytest.mark.parametrize("strategy", ["mirrored", "jax", "workers"])
def test_two_replicas_stay_identical_and_learn_as_one_device_does(outputs, strategy):
    distributed, single = outputs[strategy]
    first, second = distributed["replicas"]
    assert first == second
    assert single["accuracy"] > 0.85
    assert distributed["accuracy"] > single["accuracy"] - 0.04
    assert all(distributed["terms"][term] > 0 for term in ("dependence", "cycle", "cross_domain", "pseudo_label"))


@pytest.mark.parametrize(("kind", "message"), [("device", "Nearest: devices"), ("workers", "needs TF_CONFIG")])
def test_an_invalid_distribute_value_is_named(kind, message, tmp_path):
    with pytest.raises(kd.UserError, match=message):
        kd.runs.train("mnist_digits", out=tmp_path / "run", distribute=kind)
    assert not (tmp_path / "run").exists()


def fit_for_40_steps(model, **training):
    fitting.fit_model(model, tiny.make_pair(), Training(steps=40, **training))
    return model


def test_several_steps_per_execution_give_the_same_weights(monkeypatch):
    single = fit_for_40_steps(tiny.make_dicyr(**tiny.TASK_ONLY))
    monkeypatch.setattr(devices, "get_gpu_capability", lambda: 7)
    several = fit_for_40_steps(tiny.make_dicyr(**tiny.TASK_ONLY))
    assert (single.steps_per_execution, several.steps_per_execution) == (1, 4)
    assert tiny.has_same_weights(single, several)


@pytest.mark.parametrize("make_model", [tiny.make_dicyr, lambda: tiny.make_dsr(fine_tune=True)], ids=["dicyr", "dsr"])
def test_a_recent_gpu_trains_in_bfloat16_and_leaves_a_float32_model(make_model, monkeypatch):
    monkeypatch.setattr(devices, "get_gpu_capability", lambda: 9)
    model, dtypes = make_model(), set()
    record_dtypes = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: dtypes.update(layer.compute_dtype for layer in model.list_mixed_precision_layers())
    )
    fitting.fit_model(model, tiny.make_pair(), Training(steps=50, learning_rate=0.01), callbacks=[record_dtypes])
    assert dtypes == {"bfloat16"}
    assert {layer.compute_dtype for layer in model.list_mixed_precision_layers()} == {"float32"}
    assert model.evaluate(*tiny.make_images(30, seed=2), domain="source")[1] > 0.9
