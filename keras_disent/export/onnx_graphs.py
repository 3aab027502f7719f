"""A model as an ONNX graph. tf2onnx converts every part but SigLIP 2, which has its own translation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from keras_disent.backbones.onnx_translation import translate_network
from keras_disent.backbones.quantized_extractor import INPUT as PIXELS
from keras_disent.backbones.quantized_extractor import OUTPUT as BACKBONE_OUTPUT
from keras_disent.export.signatures import IMAGES, compute_outputs, create_function, create_serving_function
from keras_disent.runtime.onnx_runtime import IR_VERSION, OPSET

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MIN_QUANTIZED_SIZE = 4096
"""Smaller weights save too few bytes."""


class ErfcHandler:
    """erfc(x) = 1 - erf(x). TensorFlow's GELU, and so DINOv2, uses this operator, which tf2onnx lacks."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.ones((), "float32"))
        erf = graph.make_node("Erf", [node.input[0]])
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def convert_function(function: Any) -> onnx.ModelProto:
    """Convert a `tf.function` with an input signature, and name the free axes of its inputs and outputs."""
    import tf2onnx
    from tf2onnx.handler import tf_op

    tf_op("Erfc")(ErfcHandler)
    model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=OPSET)
    for values, axis_names in (model.graph.input, "nhw"), (model.graph.output, "n"):
        for value in values:
            for axis, name in zip(value.type.tensor_type.shape.dim, axis_names, strict=False):
                if not axis.dim_value:
                    axis.dim_param = name
    return model


def build_graph(model: "Disentangler", output_names: Sequence[str], quantize: bool) -> onnx.ModelProto:
    """The graph of `create_serving_function` for a self-contained `model`, with int8 weights if `quantize`."""
    if model.takes_features and model.backbone.list_quantizable_layers():
        graph = _build_translated_graph(model, output_names, quantize)
    else:
        graph = convert_function(create_serving_function(model, output_names))
        if quantize:
            quantize_weights(graph.graph)
    graph.graph.output.sort(key=lambda output: output_names.index(output.name))
    return graph


def _build_translated_graph(model: "Disentangler", output_names: Sequence[str], quantize: bool) -> onnx.ModelProto:
    """Three graphs in sequence: the resize, the backbone, and the rest of the model."""
    backbone, domain = model.backbone, model.get_domain_index(None)
    network: Any = backbone.network
    resize = create_function(
        lambda images: {PIXELS: backbone.resize_images(images)}, **{IMAGES: (model.get_input_shape(), "uint8")}
    )
    head = create_function(
        lambda pixels, output: compute_outputs(model, backbone.select_groups(pixels, output), domain, output_names),
        **{PIXELS: (network.input_shape, "float32"), BACKBONE_OUTPUT: (network.output_shape, "float32")},
    )
    parts = {"resize": convert_function(resize)}
    if backbone.needs_network:
        translated = translate_network(network, backbone.list_quantizable_layers() if quantize else [])
        parts["backbone"] = _scan_over_batch(translated) if quantize else translated
    parts["head"] = convert_function(head)

    public_names = {IMAGES, PIXELS, BACKBONE_OUTPUT, *output_names}
    graph = helper.make_graph([], model.name, parts["resize"].graph.input, parts["head"].graph.output)
    for prefix, part in parts.items():
        compose.add_prefix_graph(part.graph, f"{prefix}/", inplace=True)
        renamed = {f"{prefix}/{name}": name for name in public_names}
        for node in part.graph.node:
            for names in node.input, node.output:
                names[:] = [renamed.get(name, name) for name in names]
        graph.node.extend(part.graph.node)
        graph.initializer.extend(part.graph.initializer)
    opsets = {opset.domain: opset for part in parts.values() for opset in part.opset_import}
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets.values())


def _scan_over_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """Run `model` on one image at a time, as `predict` does, so that no image's quantization depends on another."""
    body = compose.add_prefix_graph(model.graph, "image/")
    axis = numpy_helper.from_array(np.array([0]), "axis")
    nodes = [
        helper.make_node("Unsqueeze", ["image", axis.name], [body.input[0].name]),
        *body.node,
        helper.make_node("Squeeze", [body.output[0].name, axis.name], ["row"]),
    ]
    image, row = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("image", "row"))
    body = helper.make_graph(nodes, "image", [image], [row], [axis, *body.initializer])
    scan = helper.make_node("Scan", [PIXELS], [BACKBONE_OUTPUT], body=body, num_scan_inputs=1)
    graph = helper.make_graph([scan], "batch", model.graph.input, model.graph.output)
    return helper.make_model(graph, opset_imports=model.opset_import)


def quantize_weights(graph: onnx.GraphProto) -> None:
    """Store each large kernel as int8 with one scale per output channel. The arithmetic stays float32."""
    output_axes = {node.input[1]: 0 for node in graph.node if node.op_type == "Conv"}
    output_axes |= {node.input[1]: 1 for node in graph.node if node.op_type in ("MatMul", "Gemm")}
    for tensor in list(graph.initializer):
        name, values = tensor.name, numpy_helper.to_array(tensor)
        # A matrix of integers holds the filter of `Resize`, which must stay exact.
        if name not in output_axes or values.ndim < 2 or values.size < MIN_QUANTIZED_SIZE or not (values % 1).any():
            continue
        other_axes = tuple(axis for axis in range(values.ndim) if axis != output_axes[name])
        scales = np.abs(values).max(other_axes, keepdims=True).clip(1e-12) / 127
        tensor.CopyFrom(numpy_helper.from_array(np.rint(values / scales).astype("int8"), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}/scales"))
        # A runtime folds these two nodes as it loads the graph, which it does not do for `DequantizeLinear`.
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/float", f"{name}/scales"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/float"], to=onnx.TensorProto.FLOAT))
