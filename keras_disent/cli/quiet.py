"""Filtering the frameworks' informational messages out of standard error, while errors pass.

TensorFlow's C++ code writes some lines directly to file descriptor 2 before it reads any setting. During a command that
descriptor is therefore a pipe to this file, run as a script. The filter is a process rather than a thread, so that the
last lines before a crash are still printed.
"""

import contextlib
import logging
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator

NOISE = re.compile(
    rb"WARNING: All log messages before absl::InitializeLog"
    rb"|[IW]\d{4} \d\d:"  # information and warnings, in absl's format
    rb"|\d{4}-\d\d-\d\d [\d:.]+: [IW] "  # and in TensorFlow's own
    rb"|INFO: "  # LiteRT's
    rb"|.*Unable to register cu\w+ factory"  # a duplicate registration, which has no effect
    rb"|.*Falling back to the default Eigen-based implementation"
)
NO_GPU_FOUND = re.compile(
    rb"failed call to cuInit.*(\(303\)|CUDA_ERROR_NO_DEVICE)|Could not (find cuda drivers|load dynamic library 'libcu)"
)
"""Normal on a machine without a GPU. Error 303 means that the driver's library is missing."""
GPU_UNUSABLE = re.compile(rb"failed call to cuInit|Cannot dlopen some GPU libraries|Ignoring visible gpu device")
CONTINUATION = re.compile(rb"=== Source Location Trace|\S+\.(cc|h):\d+\s*$|\s*$")
VERBOSE_LOGGERS = ("tensorflow", "absl", "tf2onnx")
GPU_FLAG = "--has-gpu"
EXIT_TIMEOUT_SECONDS = 2


@contextlib.contextmanager
def filter_framework_logs() -> Iterator[None]:
    """Filter standard error within the block, unless `TF_CPP_MIN_LOG_LEVEL` is `0` or `1`."""
    from keras_disent.runtime.gpu_detection import has_nvidia_gpu  # the filter process has only the standard library

    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") in ("0", "1"):
        yield
        return
    for name in VERBOSE_LOGGERS:  # a filter, because the libraries set their loggers' levels when they are imported
        logging.getLogger(name).addFilter(_is_error)
    has_gpu = has_nvidia_gpu()
    # TensorFlow reports missing CUDA libraries as a warning, which level 2 would suppress.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1" if has_gpu else "2")
    stream = sys.__stderr__
    if stream is None or stream is not sys.stderr:  # a notebook or a test has redirected the streams
        yield
        return
    stream.flush()
    original_descriptor = os.dup(2)
    filter_process = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, *([GPU_FLAG] if has_gpu else [])],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # so that Ctrl-C does not reach it
    )
    assert filter_process.stdin
    os.dup2(filter_process.stdin.fileno(), 2)
    filter_process.stdin.close()
    # Python's messages and progress bars bypass the pipe. Libraries keep references to this stream, so it stays open.
    unfiltered = open(original_descriptor, "w", 1, stream.encoding, "backslashreplace", closefd=False)  # noqa: SIM115
    try:
        with contextlib.redirect_stderr(unfiltered):
            yield
    finally:
        unfiltered.flush()
        os.dup2(original_descriptor, 2)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a child process may still hold the pipe
            filter_process.wait(EXIT_TIMEOUT_SECONDS)


def filter_lines(lines: Iterable[bytes], has_gpu: bool) -> Iterator[bytes]:
    """The lines to print: errors, and the cause when a GPU is present but unusable."""
    is_dropped = False
    for line in lines:
        if NO_GPU_FOUND.search(line):
            is_dropped = not has_gpu
        elif GPU_UNUSABLE.search(line):
            is_dropped = False
        elif not CONTINUATION.match(line):  # a continuation line is dropped or kept with its message
            is_dropped = bool(NOISE.match(line))
        if not is_dropped:
            yield line


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


if __name__ == "__main__":
    for kept_line in filter_lines(sys.stdin.buffer, GPU_FLAG in sys.argv):
        os.write(2, kept_line)
