"""One small run in a process of its own, since devices are fixed at start-up. It prints each replica's hash."""

import hashlib
import json
import sys

import keras
import numpy as np

import keras_disent as kd
from keras_disent.evaluation import probes
from keras_disent.training import fitting

# `dependence`, `balance` and batch normalisation use batch statistics; `cycle` and `cross_domain` use partners.
MODEL = {"size": 16, "width": 8, "balance": 1, "augment": {"zoom_out": 0}, "weights": {"dependence": 1, "cycle": 0.03}}
# Across a real shift, rounding alone moves so small a model's accuracy by five points.
CHANGES = {
    "model": MODEL,
    "source_only_share": 1,
    "training": {"strong_augmentations": []},
    "data": {"target": "mnist_sample:test", "test": "mnist_sample:test"},
}


def list_replica_values(model, variable):
    if keras.backend.backend() == "jax":
        return [shard.data for shard in variable.value.addressable_shards]
    return model.distribute_strategy.experimental_local_results(variable.value)


def main(out, distribute=None):
    if distribute == "devices" and keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    output, fit_model = {}, fitting.fit_model

    def fit_and_record(model, *arguments):
        progress = fit_model(model, *arguments)
        replicas = zip(*(list_replica_values(model, weight) for weight in model.weights), strict=True)
        contents = (b"".join(np.array(weight).tobytes() for weight in weights) for weights in replicas)
        output["replicas"] = [hashlib.sha256(content).hexdigest() for content in contents]
        output["terms"] = {name: values[-1] for name, values in progress.history.items()}
        return progress

    fitting.fit_model = fit_and_record
    probes.MAX_PROBE_IMAGES = 30  # full probes would take a third of the run
    if out.endswith("0"):  # workers' clocks differ, so one must be able to save alone
        fitting.CHECKPOINT_INTERVAL_SECONDS = 0
    run = kd.runs.train("mnist_digits", out=out, steps=200, changes=CHANGES, report=False, distribute=distribute)
    print(json.dumps(output | {"accuracy": run.metrics["target_accuracy"]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
