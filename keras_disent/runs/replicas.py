"""`--distribute`: data-parallel training, through `tf.distribute` or `keras.distribution`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_disent.errors import UserError, make_unknown_name_error
from keras_disent.runs import run_directory

KINDS = ("devices", "workers")


class Replicas:
    """Where a run trains. The base class is a single process, in which Keras chooses the device."""

    def get_model_scope(self) -> contextlib.AbstractContextManager[Any]:
        """Return the scope in which to create a model for training."""
        return contextlib.nullcontext()

    def synchronize_directory(self, directory: Path) -> None:
        """Copy the first worker's files into the locked run `directory`, if there are several workers."""


class _TensorFlowReplicas(Replicas):
    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy

    def get_model_scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.strategy.scope()

    def synchronize_directory(self, directory: Path) -> None:
        run_directory.synchronize_with_chief(directory, self._broadcast_bytes)

    def _broadcast_bytes(self, content: bytes) -> bytes:
        """Return the first worker's `content`. Every worker must make the same calls in the same order."""
        size = int(self._broadcast_integers(np.array([len(content)]))[0])
        words = np.frombuffer(content[:size].ljust(size + 8 - size % 8), "int64")
        return self._broadcast_integers(words).tobytes()[:size]

    def _broadcast_integers(self, numbers: np.ndarray) -> np.ndarray:
        """Return the first replica's `numbers`, as a sum to which the other replicas add zeros."""
        import tensorflow as tf

        parts = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(numbers * (context.replica_id_in_sync_group == 0), "int64")
        )
        return self.strategy.reduce("SUM", parts, axis=None).numpy()


@contextlib.contextmanager
def distribute_training(kind: str | None) -> Iterator[Replicas]:
    """Train on one device (None), on all of this machine's `devices`, or on the `workers` that `TF_CONFIG` lists."""
    if kind is None:
        yield Replicas()
        return
    if kind not in KINDS:
        raise make_unknown_name_error("--distribute value", kind, KINDS)
    if kind == "workers" and not os.environ.get("TF_CONFIG"):
        raise UserError("--distribute workers needs TF_CONFIG, which lists the workers and says which one this is.")

    import keras

    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        if kind == "workers":
            yield _TensorFlowReplicas(tf.distribute.MultiWorkerMirroredStrategy())
        else:
            devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
            yield _TensorFlowReplicas(tf.distribute.MirroredStrategy([device.name for device in devices]))
    elif (backend, kind) == ("jax", "devices"):
        with keras.distribution.DataParallel().scope():
            yield Replicas()
    else:
        raise UserError(f"--distribute {kind} does not work on the {backend} backend. Set KERAS_BACKEND=tensorflow.")
