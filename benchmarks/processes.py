"""Subprocesses and timers."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

KERAS_DISENT_COMMAND = [sys.executable, "-m", "keras_disent"]
BENCHMARKS_COMMAND = [sys.executable, "-m", "benchmarks"]
CPU_FLOAT32_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "JAX_PLATFORMS": "cpu",
    "KERAS_TORCH_DEVICE": "cpu",
    "KERAS_DISENT_FLOAT32": "1",
}
"""Environment variables for reference outputs on any backend: no GPU, and so no TF32, and no 8-bit backbone."""
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print("", time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""
"""A process inherits its parent's peak memory, so commands are started from this small one."""


class ProcessUsage(NamedTuple):
    """The wall time, peak resident memory and standard output of a finished process."""

    seconds: float
    peak_megabytes: float
    output: str


def run_process(command: Sequence[Any], environment: Mapping[str, str] | None = None) -> ProcessUsage:
    """Run `command` with the variables of `environment` added. Raises RuntimeError, with its stderr, if it fails."""
    launcher = [sys.executable, "-I", "-S", "-c", LAUNCHER_SCRIPT]
    result = subprocess.run(
        [*launcher, *command], capture_output=True, text=True, env={**os.environ, **(environment or {})}
    )
    if result.returncode:
        raise RuntimeError(f"{command} failed: {result.stderr}")
    seconds, peak_memory = map(float, result.stderr.split()[-2:])
    return ProcessUsage(seconds, peak_memory / (2**20 if sys.platform == "darwin" else 2**10), result.stdout)


@contextlib.contextmanager
def use_empty_cache() -> Iterator[None]:
    """Within the block, this process and its subprocesses start from an empty cache."""
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, KERAS_DISENT_CACHE=directory):
        yield


def time_call(function: Callable[[], Any]) -> float:
    """Return the wall time of one call, in seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_interleaved(round_count: int, *functions: Callable[[], Any]) -> list[float]:
    """Return each function's median seconds over `round_count` interleaved rounds, after one warm-up round."""
    rounds = [[time_call(function) for function in functions] for _ in range(round_count + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
