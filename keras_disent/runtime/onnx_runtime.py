"""ONNX Runtime sessions on the CPU."""

from pathlib import Path
from typing import Any

from keras_disent.runtime.threads import count_cores

OPSET, IR_VERSION = 17, 8
"""Of every graph that this package writes."""


def create_session(graph: bytes | Path, thread_count: int | None = None) -> Any:
    """An `InferenceSession` whose operators use `thread_count` threads, or by default every available core."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or count_cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other threads decode images meanwhile
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
