"""Export formats: a writer for a self-contained model, and a loader that runs the file in the format's runtime."""

import json
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_disent.export.signatures import create_serving_function
from keras_disent.outputs import OutputFormat
from keras_disent.runtime.onnx_runtime import create_session

ONNX_FILE = OutputFormat("an ONNX model", rb"\A\x08[\x01-\x1f]")  # the first protobuf field is `ir_version`
LITERT_FILE = OutputFormat("a LiteRT model", rb"(?s)\A.{4}TFL3")
Runner = Callable[[np.ndarray], dict[str, np.ndarray]]


class Format(NamedTuple):
    """`write(model, output_names, path)` writes an export, and `open(path)` returns a function that runs it."""

    suffix: str
    modules: tuple[str, ...]
    """The modules that it needs from the `export` extra."""
    write: Callable[[Any, Sequence[str], Path], None]
    open: Callable[[Path], Runner]
    file_format: OutputFormat | None = None
    """Identifies an earlier export, which may be replaced. None for a directory."""


def serialize_metadata(model: Any) -> dict[str, str]:
    """JSON lists by name: `class_names`, and `feature_names` for a model that was fitted on a DataFrame."""
    lists = {"class_names": model.class_names, "feature_names": getattr(model, "columns", ())}
    return {name: json.dumps(values) for name, values in lists.items() if values}


def write_onnx(model: Any, output_names: Sequence[str], path: Path, quantize: bool = False) -> None:
    import onnx

    from keras_disent.export.onnx_graphs import build_graph

    graph = build_graph(model, output_names, quantize)
    onnx.helper.set_model_props(graph, serialize_metadata(model))
    path.write_bytes(graph.SerializeToString())


def open_onnx(path: Path) -> Runner:
    session = create_session(path)
    input_name, output_names = session.get_inputs()[0].name, [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(output_names, session.run(None, {input_name: inputs}), strict=True))


def write_savedmodel(model: Any, output_names: Sequence[str], path: Path) -> None:
    import tensorflow as tf

    function = create_serving_function(model, output_names)
    traced, module = function.get_concrete_function(), tf.Module()
    module.weights = list(traced.variables)  # only the variables that it reads, which excludes the decoder
    module.serve = tf.function(
        lambda inputs: traced(inputs) if len(output_names) > 1 else traced(inputs)[output_names[0]],
        function.input_signature,
        autograph=False,
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures=traced, options=options)
    (path / "assets.extra").mkdir()
    for name, text in serialize_metadata(model).items():
        (path / "assets.extra" / f"{name}.json").write_text(text)


def open_savedmodel(path: Path) -> Runner:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))
    return lambda inputs: tf.nest.map_structure(np.asarray, loaded.signatures["serving_default"](tf.constant(inputs)))


def write_litert(model: Any, output_names: Sequence[str], path: Path) -> None:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as directory:
        write_savedmodel(model, output_names, Path(directory))
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(directory).convert())
    # LiteRT's convention for a model's associated files is a zip archive appended to it.
    with zipfile.ZipFile(path, "a") as associated:
        for name, text in serialize_metadata(model).items():
            associated.writestr(zipfile.ZipInfo(f"{name}.json"), text)


def open_litert(path: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return lambda inputs: run(**dict.fromkeys(run.get_input_details(), inputs))


FORMATS = {
    "onnx": Format(".onnx", (), write_onnx, open_onnx, ONNX_FILE),
    "savedmodel": Format("", (), write_savedmodel, open_savedmodel),
    "litert": Format(".tflite", ("ai_edge_litert",), write_litert, open_litert, LITERT_FILE),
}
