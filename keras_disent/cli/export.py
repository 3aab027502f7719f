"""`keras-disent export`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from keras_disent.cli.arguments import Model


def export(
    model: Model,
    format: Annotated[
        str | None, Option(help="onnx, savedmodel or litert. Default: by --out's suffix, or onnx.")
    ] = None,
    out: Annotated[Path | None, Option(help="Default: model.onnx, model/ or model.tflite, unless it exists.")] = None,
    outputs: Annotated[
        str, Option(help="A comma-separated list of probabilities, novelty, task_code and style_code.")
    ] = "probabilities",
    quantize: Annotated[str | None, Option(help="int8 stores an ONNX model's weights in 8 bits.")] = None,
) -> None:
    """Export the classifier with its preprocessing and class names: raw pixels in, probabilities out."""
    os.environ["KERAS_BACKEND"] = "tensorflow"  # the converters read its graphs

    from keras_disent.errors import UserError, make_unknown_name_error
    from keras_disent.export import FORMATS, save

    format = format or next((name for name, spec in FORMATS.items() if out and spec.suffix == out.suffix), "onnx")
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    default = Path("model" + FORMATS[format].suffix)
    if out is None and default.exists():
        raise UserError(f"{default} exists. Choose another --out, or pass --out {default} to replace it.")
    path = save(model, out or default, format, outputs, quantize)
    print(f"Saved {path}, and verified its outputs against Keras{' before quantization' if quantize else ''}.")
