"""The hardware and the precision that the environment offers, detected without importing a framework."""

import os
import shutil
from pathlib import Path

DRIVER_PATHS = ("/proc/driver/nvidia/gpus", "/dev/nvidiactl")


def has_nvidia_gpu() -> bool:
    """Whether an NVIDIA driver is installed and `CUDA_VISIBLE_DEVICES` does not hide every GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return any(Path(path).exists() for path in DRIVER_PATHS) or shutil.which("nvidia-smi") is not None


def is_float32_requested() -> bool:
    """Whether `KERAS_DISENT_FLOAT32` asks for inference by Keras in float32, instead of a faster approximation."""
    return os.environ.get("KERAS_DISENT_FLOAT32", "0") not in ("", "0")
