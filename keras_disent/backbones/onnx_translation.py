"""A Keras transformer as an ONNX graph, optionally with its large matrix products in 8 bits.

The graph is translated an operation at a time. tf2onnx takes minutes and 18 GB over SigLIP 2, and splits each
normalization and GELU into a dozen slow operators. docs/speed.md compares the quantization with other libraries'.
"""

from typing import Any

import keras
import numpy as np
import onnx
from onnx import helper
from sklearn.datasets import load_sample_images

from keras_disent.backbones.quantized_extractor import INPUT, OUTPUT
from keras_disent.data.storage.pixels import resize
from keras_disent.runtime.onnx_runtime import IR_VERSION, OPSET

CONTRIB_DOMAIN = "com.microsoft"
"""ONNX Runtime's own operators, which only a quantized graph uses."""
MAX_QUANTIZED_WEIGHT = 63
"""With AVX2 alone, a pair of products with larger weights overflows its 16-bit accumulator."""


class Graph:
    """ONNX nodes. `calibration_tokens` holds sample inputs for each dense layer that is to be quantized."""

    def __init__(self, calibration_tokens: dict[str, np.ndarray]) -> None:
        self.calibration_tokens = calibration_tokens
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is the name of a result, or a constant."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value, "float32" if isinstance(value, float | int) else None)
                self.constants.append(onnx.numpy_helper.from_array(array, value := f"constant{len(self.constants)}"))
            names.append(value)
        self.nodes.append(helper.make_node(kind, names, [result := f"result{len(self.nodes)}"], **attributes))
        return result

    def add_operation(self, operation: Any, *inputs: Any) -> str:
        """Translate one Keras operation, and name its result."""
        node, weights = self.add_node, operation.get_weights() if isinstance(operation, keras.Layer) else []
        match type(operation).__name__:
            case "Rescaling":
                return node("Add", node("Mul", *inputs, np.float32(operation.scale)), np.float32(operation.offset))
            case "Conv2D":
                planes, kernel = node("Transpose", *inputs, perm=(0, 3, 1, 2)), weights[0].transpose(3, 2, 0, 1)
                return node(
                    "Transpose", node("Conv", planes, kernel, weights[1], strides=operation.strides), perm=(0, 2, 3, 1)
                )
            case "Dense" if operation.name in self.calibration_tokens:
                return self.add_quantized_dense(inputs[0], *weights, tokens=self.calibration_tokens[operation.name])
            case "Dense":
                return node("Add", node("MatMul", *inputs, weights[0]), weights[1])
            case "LayerNormalization":
                return node("LayerNormalization", *inputs, *weights, epsilon=operation.epsilon)
            case "Offset" | "Add":
                return node("Add", *inputs, *weights)
            case "DotProductAttention":
                query, key, value = inputs
                return self.add_attention(query, key, value, head_width=operation.output.shape[-1])
            case "Multiply":
                return node("Mul", *inputs)
            case "Matmul":
                return node("MatMul", *inputs)
            case "Softmax":
                return node("Softmax", *inputs, axis=operation.axis)
            case "Gelu" if operation.approximate:
                return self.add_gelu(*inputs)
            case "Reshape":
                return node("Reshape", *inputs, np.int64(operation.newshape))
            case "Transpose":
                return node("Transpose", *inputs, perm=operation.axes)
            case "Identity":
                return inputs[0]
            case "Concatenate":
                return node("Concat", *inputs[0], axis=operation.axis)
            case "Mean":
                return node("ReduceMean", *inputs, axes=np.ravel(operation.axis).tolist(), keepdims=0)
            case "Std":
                axes = np.ravel(operation.axis).tolist()
                residuals = node("Sub", *inputs, node("ReduceMean", *inputs, axes=axes))
                return node("Sqrt", node("ReduceMean", node("Mul", residuals, residuals), axes=axes, keepdims=0))
            case "GetItem":  # of tokens
                x, (_, tokens) = inputs
                return node(
                    "Gather", x, np.arange(tokens.stop) if isinstance(tokens, slice) else np.array(tokens), axis=1
                )
        raise NotImplementedError(operation)

    def add_attention(self, query: str, key: str, value: str, head_width: int) -> str:
        """Scaled dot-product attention on `(n, token_count, head_count, head_width)` tensors."""
        node, heads_first = self.add_node, (0, 2, 1, 3)
        query = node("Transpose", node("Mul", query, head_width**-0.5), perm=heads_first)
        weights = node("Softmax", node("MatMul", query, node("Transpose", key, perm=(0, 2, 3, 1))), axis=-1)
        return node("Transpose", node("MatMul", weights, node("Transpose", value, perm=heads_first)), perm=heads_first)

    def add_gelu(self, x: str) -> str:
        """GELU's tanh approximation, which has no standard operator in this opset."""
        node = self.add_node
        if self.calibration_tokens:
            return node("FastGelu", x, domain=CONTRIB_DOMAIN)
        cubic = node("Add", x, node("Mul", node("Pow", x, 3.0), 0.044715))
        gate = node("Add", node("Tanh", node("Mul", cubic, (2 / np.pi) ** 0.5)), 1.0)
        return node("Mul", node("Mul", x, 0.5), gate)

    def add_quantized_dense(self, x: str, *weights: np.ndarray, tokens: np.ndarray) -> str:
        """A dense layer with int8 weights. Scales are per token and per channel, since a few of each are outliers."""
        node, (kernel, bias) = self.add_node, weights
        if len(kernel) <= len(bias):  # smoothing the wide hidden layer costs time, and gains little
            center, deviation = tokens.mean(0), tokens.std(0)
            smoothing = np.sqrt((deviation + 0.1 * np.median(deviation)) / (np.linalg.norm(kernel, axis=1) + 1e-6))
            x, kernel, bias = (
                node("Div", node("Sub", x, center), smoothing),
                kernel * smoothing[:, None],
                bias + center @ kernel,
            )
        weight_scales = np.abs(kernel).max(0).clip(1e-12) / MAX_QUANTIZED_WEIGHT
        token_scales = node("Add", node("ReduceMax", node("Abs", x), axes=[-1]), 1e-12)
        factors = node("Div", x, token_scales), np.rint(kernel / weight_scales).astype("int8"), weight_scales
        return node(
            "Add", node("Mul", node("DynamicQuantizeMatMul", *factors, domain=CONTRIB_DOMAIN), token_scales), bias
        )


def translate_network(network: keras.Model, quantized_layers: list[keras.Layer]) -> onnx.ModelProto:
    """`network` as a graph from float32 `INPUT` to `OUTPUT`, with the dense `quantized_layers` in 8 bits."""
    graph = Graph(_collect_calibration_tokens(network, quantized_layers) if quantized_layers else {})
    # Keras has no public way to walk a model's graph.
    result = network._run_through_graph(
        INPUT, call_fn=lambda operation, *inputs, **_: graph.add_operation(operation, *inputs)
    )
    nodes = [*graph.nodes, helper.make_node("Identity", [result], [OUTPUT])]
    pixels = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ("n", *network.input_shape[1:]))
    output = helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, ("n", network.output_shape[1]))
    opsets = {"": OPSET} | ({CONTRIB_DOMAIN: 1} if quantized_layers else {})
    return helper.make_model(
        helper.make_graph(nodes, "backbone", [pixels], [output], graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
    )


def _collect_calibration_tokens(network: keras.Model, layers: list[keras.Layer]) -> dict[str, np.ndarray]:
    """Each layer's `(token_count, width)` input on scikit-learn's two sample photographs."""
    photos = resize(np.stack(load_sample_images().images), network.input_shape[1]).astype("float32")
    layer_inputs = keras.Model(network.input, {layer.name: layer.input for layer in layers})(photos)
    return {name: np.vstack(list(keras.ops.convert_to_numpy(tokens))) for name, tokens in layer_inputs.items()}
