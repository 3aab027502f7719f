"""The devices that a model trains on: the GPU if there is one, its precision, and the number of replicas."""

import contextlib
import subprocess
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras

from keras_disent.errors import UserError
from keras_disent.runtime.gpu_detection import has_nvidia_gpu, is_float32_requested

MIN_BFLOAT16_CAPABILITY = 8
"""The major CUDA compute capability of NVIDIA's Ampere."""
MIN_EXAMPLES_PER_REPLICA = 16
"""A TensorFlow replica computes batch statistics from its own shard of the batch."""
NVIDIA_SMI_TIMEOUT = 10
"""In seconds."""


class GPU(NamedTuple):
    """A GPU that the backend can use."""

    name: str
    capability: int
    """The major CUDA compute capability, or 1 if the device reports none."""


def find_gpu() -> GPU | None:
    """The first GPU that the backend will use, or None."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if not (devices := tf.config.get_visible_devices("GPU")):
            return None
        details = tf.config.experimental.get_device_details(devices[0])
        return GPU(details.get("device_name", "GPU"), details.get("compute_capability", (1,))[0])
    if keras.backend.backend() == "jax":
        import jax

        device = jax.devices()[0]
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        return GPU(device.device_kind, int(major) if major.isdigit() else 1) if device.platform == "gpu" else None
    import torch

    return (
        GPU(torch.cuda.get_device_name(), torch.cuda.get_device_capability()[0]) if torch.cuda.is_available() else None
    )


def get_gpu_capability() -> int | None:
    """`GPU.capability` of the GPU that the backend will use, or None if it will use none."""
    gpu = find_gpu()
    return None if gpu is None else gpu.capability


def describe_device() -> str:
    """One line that names the device and the backend, with the cause if an NVIDIA GPU is present but unused."""
    backend = keras.backend.backend()
    if gpu := find_gpu():
        return f"{gpu.name} ({backend})"
    if has_nvidia_gpu():
        return f"CPU ({backend}). The NVIDIA GPU is not used: {_describe_unused_gpu(backend)}"
    return f"CPU ({backend})"


def _describe_unused_gpu(backend: str) -> str:
    """Why `backend` uses no GPU on a machine that has the NVIDIA driver."""
    try:
        result = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=NVIDIA_SMI_TIMEOUT)
    except OSError as error:
        return f"nvidia-smi does not run ({error.strerror}). Check the NVIDIA driver."
    except subprocess.TimeoutExpired:
        return f"nvidia-smi did not respond within {NVIDIA_SMI_TIMEOUT} seconds. Check the NVIDIA driver."
    if result.returncode:
        return f"nvidia-smi failed with {' '.join((result.stdout + result.stderr).split())!r}. Check the NVIDIA driver."
    remedies = {
        "tensorflow": "On Linux, install the cuda extra; TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own messages.",
        "jax": "Install jax[cuda12] or jax[cuda13].",
        "torch": "Install a CUDA build of PyTorch.",
    }
    return f"the driver works, but {backend} could not load its CUDA libraries or initialize CUDA. {remedies[backend]}"


def has_bfloat16_gpu() -> bool:
    return (get_gpu_capability() or 0) >= MIN_BFLOAT16_CAPABILITY


def get_inference_precision() -> str:
    """Of a frozen backbone's large matrix products: `8-bit` on a CPU, and `bfloat16` or `float32` on a GPU."""
    if is_float32_requested():
        return "float32"
    return "8-bit" if get_gpu_capability() is None else "bfloat16" if has_bfloat16_gpu() else "float32"


@contextlib.contextmanager
def use_mixed_precision(layers: Iterable[keras.Layer]) -> Iterator[None]:
    """Make `layers` compute in bfloat16, which has float32's range and so needs no loss scaling."""
    previous_policies = [(layer, layer.dtype_policy) for layer in layers]
    try:
        for layer, _ in previous_policies:
            layer.dtype_policy = "mixed_bfloat16"
        yield
    finally:
        for layer, policy in previous_policies:
            layer.dtype_policy = policy


def get_strategy_scope(model: keras.Model) -> contextlib.AbstractContextManager[Any]:
    """The `tf.distribute` scope that `model` was created in, where its later weights must be created too."""
    return model.distribute_strategy.scope() if count_replicas(model) > 1 else contextlib.nullcontext()


@contextlib.contextmanager
def disable_distribution() -> Iterator[None]:
    """Turn `keras.distribution` off within the scope, since it rejects a batch that the devices do not divide."""
    distribution = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(distribution)


def check_batch_size(model: keras.Model, batch_size: int) -> None:
    """Raise a `UserError` unless `batch_size` divides evenly among the devices, into shards that are large enough."""
    distribution = keras.distribution.distribution()
    device_count = distribution.device_mesh.devices.size if distribution else count_replicas(model)
    min_shard_size = MIN_EXAMPLES_PER_REPLICA if count_replicas(model) > 1 else 1  # JAX computes on the whole batch
    if batch_size % device_count or batch_size < device_count * min_shard_size:
        raise UserError(
            f"A batch of {batch_size} does not split into {device_count} equal parts of at least {min_shard_size}, "
            f"one per device. Make it a multiple of {device_count}, from {device_count * min_shard_size} up."
        )


def count_replicas(model: keras.Model) -> int:
    """The number of `tf.distribute` replicas of `model`; 1 on the other backends."""
    return model.distribute_strategy.num_replicas_in_sync if keras.backend.backend() == "tensorflow" else 1
