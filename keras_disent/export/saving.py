"""`save`: export a model, and keep the result only if its outputs match Keras's."""

import errno
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_disent import zoo
from keras_disent.errors import UserError, make_unknown_name_error
from keras_disent.export.formats import FORMATS, write_onnx
from keras_disent.export.signatures import OUTPUT_NAMES, create_serving_function
from keras_disent.files import create_temporary_directory
from keras_disent.outputs import check_output_path

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

TOLERANCE = 1e-4
SAVEDMODEL_FILES = re.compile(
    r"(saved_model|fingerprint)\.pb|variables/variables\.[\w-]+|assets\.extra/(class|feature)_names\.json"
)


def save(
    model: "Disentangler | str | Path",
    out: str | Path,
    format: str = "onnx",
    outputs: Sequence[str] = ("probabilities",),
    quantize: str | None = None,
) -> Path:
    """Export the classifier. Its input is uint8 `images`, `(n, h, w, 3)` with n, h and w free, or float32 `features`.

    Args:
        model: A model, or anything that `kd.zoo.load` takes. An adapted one is exported for its target domain.
        out: The file to write, or the directory for `savedmodel`. Only an export of the same format is replaced.
        format: `"onnx"`, `"savedmodel"` or `"litert"`.
        outputs: Any of `probabilities`, `novelty`, `task_code` and `style_code`, in the order given.
        quantize: `"int8"` stores the weights of an ONNX export in 8 bits.
    """
    out = Path(out).expanduser()
    output_names = list(dict.fromkeys(map(str.strip, outputs.split(",") if isinstance(outputs, str) else outputs)))
    _check_options(format, output_names, quantize)
    _check_request(out, format)
    loaded_model = zoo.load(model) if isinstance(model, str | Path) else model
    if "novelty" in output_names:
        loaded_model.require_calibration()
    if "style_code" in output_names and not loaded_model.has_style:
        raise UserError(f"{type(loaded_model).__name__} has no style code. Leave style_code out of the outputs.")

    import keras

    if keras.backend.backend() != "tensorflow":
        options = [f"--format={format}", f"--outputs={','.join(output_names)}"]
        return _save_with_tensorflow(loaded_model, out, options + ([f"--quantize={quantize}"] if quantize else []))
    exported_model = loaded_model.self_contained()
    with create_temporary_directory(out) as directory:
        export_path = directory / "new"
        try:
            batches = _create_test_batches(exported_model)
            exported_model(batches[0][:1])  # creates the variables before tracing
            FORMATS[format].write(exported_model, output_names, export_path)
            _verify_export(create_serving_function(exported_model, output_names), export_path, format, batches)
            if quantize:  # no tolerance on random input would bound its rounding, so the float32 graph is verified
                write_onnx(exported_model, output_names, export_path, quantize=True)
                FORMATS[format].open(export_path)(batches[-1])
        except (OSError, UserError):
            raise
        except Exception as error:  # a user's backbone may have an operator that the format lacks
            if os.strerror(errno.ENOSPC) in str(error):  # TensorFlow raises its own type for a full disk
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"This model does not convert to {format} ({cause}). Try savedmodel.") from error
        if out.is_dir():
            out.rename(directory / "old")
        export_path.replace(out)
    return out


def _check_options(format: str, output_names: list[str], quantize: str | None) -> None:
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    for name in output_names or [""]:
        if name not in OUTPUT_NAMES:
            raise make_unknown_name_error("output", name, OUTPUT_NAMES)
    if quantize not in (None, "int8"):
        raise make_unknown_name_error("quantization", str(quantize), ["int8"])
    if quantize and format != "onnx":
        raise UserError(f"Only the onnx format can be quantized, not {format}.")


def _check_request(out: Path, format: str) -> None:
    if missing := [name for name in FORMATS[format].modules if not importlib.util.find_spec(name)]:
        raise UserError(
            f"Exporting to {format} needs {', '.join(missing)}. Install the export extra: pip install '.[export]'."
        )
    if out.suffix == ".keras":
        raise UserError(f"{out} has the suffix of a Keras model. Choose another --out.")
    if file_format := FORMATS[format].file_format:
        if out.is_dir():
            raise UserError(f"{out} is a directory. Give --out a file, such as model{FORMATS[format].suffix}.")
        check_output_path(out, file_format)
    elif out.exists() and not _is_savedmodel_directory(out):
        raise UserError(f"{out} exists and holds more than an exported SavedModel. Give --out a new directory.")


def _is_savedmodel_directory(directory: Path) -> bool:
    """Whether `directory` holds no file other than those that an export writes."""
    names = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if not path.is_dir())
    return directory.is_dir() and all(map(SAVEDMODEL_FILES.fullmatch, names))


def _create_test_batches(model: "Disentangler") -> list[np.ndarray]:
    """Random input in two batch sizes, and for images, in two image sizes."""
    rng, shape = np.random.default_rng(0), model.get_input_shape()
    if len(shape) == 2:
        return [rng.standard_normal((row_count, shape[1] or 0), "float32") for row_count in (3, 1)]
    size = model.input_size
    return [rng.integers(0, 256, shape, "uint8") for shape in ((3, size, size, 3), (1, size + 9, size - 3, 3))]


def _verify_export(function: Any, export_path: Path, format: str, batches: list[np.ndarray]) -> None:
    import keras

    with keras.device("cpu:0"):  # a GPU multiplies in TF32, whose rounding alone exceeds the tolerance
        exported = FORMATS[format].open(export_path)
        results = [(exported(batch), function(batch)) for batch in batches]
    for actual, expected in results:
        for name, values in expected.items():
            scale = max(1, np.abs(values).max())
            if not (difference := np.abs(actual[name] - np.asarray(values)).max()) <= TOLERANCE * scale:
                raise UserError(
                    f"The {format} model's outputs differ from Keras's by {difference:.2g} in {name}, "
                    f"more than {TOLERANCE * scale:.2g}, so it was discarded. Try another format."
                )


def _save_with_tensorflow(model: "Disentangler", out: Path, options: list[str]) -> Path:
    """Export in a subprocess: the converters read TensorFlow graphs, and a process has one Keras backend."""
    with tempfile.TemporaryDirectory() as directory:
        model.save(saved := Path(directory, "model.keras"))
        command = [sys.executable, "-m", "keras_disent", "export", str(saved), f"--out={out}", *options]
        environment = os.environ | {"KERAS_BACKEND": "tensorflow", "PYTHONIOENCODING": "utf-8"}
        process = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", errors="replace")
    if process.returncode:
        raise UserError(process.stderr.strip().removeprefix("Error: "))
    return out
