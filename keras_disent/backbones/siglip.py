"""SigLIP 2's two towers in plain Keras layers, from the file that Transformers reads. keras-hub has no converter."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors
from keras import layers, ops

from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.tensors import Tensor

DEFAULT_BLOCK_COUNT, DEFAULT_HEAD_COUNT = 12, 12
"""Transformers' defaults, which the published configuration omits."""
END_TOKEN, TOKEN_COUNT = 1, 64


@keras.saving.register_keras_serializable("keras_disent")
class Offset(layers.Layer):
    """Adds one learned vector to each token: a position embedding."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.offset = self.add_weight(input_shape[1:], "zeros", name="offset")

    def call(self, tokens: Tensor) -> Tensor:
        return tokens + self.offset


class Tower:
    """Creates the layers of the `vision` or the `text` tower in `directory`, each with its published weights."""

    def __init__(self, directory: str, kind: str) -> None:
        config = json.loads(Path(directory, "config.json").read_text("utf-8"))[f"{kind}_config"]
        self.block_count = config.get("num_hidden_layers", DEFAULT_BLOCK_COUNT)
        self.head_count = config.get("num_attention_heads", DEFAULT_HEAD_COUNT)
        self.file, self.prefix = safetensors.safe_open(Path(directory, "model.safetensors"), "np"), f"{kind}_model."

    def read_weight(self, name: str) -> np.ndarray:
        return self.file.get_tensor(self.prefix + name)

    def apply_dense(self, name: str, x: Tensor) -> Tensor:
        kernel, bias = self.read_weight(f"{name}.weight"), self.read_weight(f"{name}.bias")
        return _apply_dense(x, kernel, bias, name.replace(".", "_"))  # PyTorch allows no dot in a weight's name

    def apply_layer_norm(self, name: str, x: Tensor) -> Tensor:
        layer = layers.LayerNormalization(epsilon=1e-6, name=name.replace(".", "_"))
        return _apply_layer(layer, x, self.read_weight(f"{name}.weight"), self.read_weight(f"{name}.bias"))

    def apply_mlp(self, name: str, x: Tensor) -> Tensor:
        return self.apply_dense(f"{name}.fc2", ops.gelu(self.apply_dense(f"{name}.fc1", x), approximate=True))

    def apply_attention(self, name: str, *projections: Tensor) -> Tensor:
        """Multi-head attention on the projected queries, keys and values."""
        length, width = projections[0].shape[1:]
        heads = (ops.reshape(x, (-1, x.shape[1], self.head_count, width // self.head_count)) for x in projections)
        attended = ops.dot_product_attention(*heads)
        return self.apply_dense(f"{name}.out_proj", ops.reshape(attended, (-1, length, width)))

    def encode(self, x: Tensor) -> list[Tensor]:
        """The tokens after each transformer block."""
        x, outputs = _apply_layer(Offset(), x, self.read_weight("embeddings.position_embedding.weight")), []
        for block in (f"encoder.layers.{index}" for index in range(self.block_count)):
            normalized, name = self.apply_layer_norm(f"{block}.layer_norm1", x), f"{block}.self_attn"
            x = x + self.apply_attention(name, *(self.apply_dense(f"{name}.{part}_proj", normalized) for part in "qkv"))
            x = x + self.apply_mlp(f"{block}.mlp", self.apply_layer_norm(f"{block}.layer_norm2", x))
            outputs.append(x)
        return outputs


def list_intermediate_groups(width: int) -> tuple[FeatureGroup, ...]:
    """The groups that follow the pooled output. Shallower ones transfer worse between domains, hence the priors."""
    return FeatureGroup("deep", 3 * width, True, weight=0.1), FeatureGroup("middle", 2 * width, True, weight=0.03)


def build_image_features(directory: str, images: Tensor) -> Tensor:
    """The pooled output, then `deep` and `middle`.

    `deep` is the tokens' mean and standard deviation after block 9 of 12, and their mean after the last. `middle` is
    their mean and standard deviation after block 6.
    """
    tower = Tower(directory, "vision")
    kernel, bias = (tower.read_weight(f"embeddings.patch_embedding.{part}") for part in ("weight", "bias"))
    width, _, patch_size, _ = kernel.shape
    patches = _apply_layer(layers.Conv2D(width, patch_size, patch_size), images, kernel.transpose(2, 3, 1, 0), bias)
    blocks = tower.encode(ops.reshape(patches, (-1, patches.shape[1] ** 2, width)))

    tokens = tower.apply_layer_norm("post_layernorm", blocks[-1])
    probe = _apply_layer(Offset(), 0 * tokens[:, :1], tower.read_weight("head.probe")[0])
    kernels, biases = (np.split(tower.read_weight(f"head.attention.in_proj_{part}"), 3) for part in ("weight", "bias"))
    pooled = tower.apply_attention("head.attention", *map(_apply_dense, (probe, tokens, tokens), kernels, biases))[:, 0]
    pooled = pooled + tower.apply_mlp("head.mlp", tower.apply_layer_norm("head.layernorm", pooled))

    deep, middle = (blocks[math.ceil(depth * len(blocks)) - 1] for depth in (3 / 4, 1 / 2))
    pooled = layers.Identity(name="pooled")(pooled)
    return ops.concatenate([pooled, *_compute_moments(deep), ops.mean(blocks[-1], 1), *_compute_moments(middle)], -1)


def list_block_layers(network: keras.Model) -> list[keras.Layer]:
    """The dense layers that may be quantized. In the patch embedding and the pooling, it costs far more accuracy."""
    return [layer for layer in network.layers if isinstance(layer, layers.Dense) and layer.name.startswith("encoder_")]


def split_network(network: keras.Model, block_count: int) -> tuple[keras.Model, keras.Model]:
    """From pixels to the tokens before the last `block_count` blocks, and from those to the pooled output.

    Both share their layers with `network`.
    """
    block_starts = [layer for layer in network.layers if layer.name.endswith("_layer_norm1")]
    tokens = block_starts[-min(block_count, len(block_starts))].input
    return keras.Model(network.input, tokens), keras.Model(tokens, network.get_layer("pooled").output)


def load_text_encoder(directory: str) -> Callable[[Sequence[str]], np.ndarray]:
    """The function from sentences to `(n, width)` embeddings in the space of the pooled image features."""
    import sentencepiece

    tower = Tower(directory, "text")
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=Path(directory, "tokenizer.model").read_bytes())
    table = tower.file.get_slice("text_model.embeddings.token_embedding.weight")  # 786 MB, so it stays on disk
    embedded = keras.Input((TOKEN_COUNT, table.get_shape()[1]))
    last_token = tower.apply_layer_norm("final_layer_norm", tower.encode(embedded)[-1])[:, -1]
    network = keras.Model(embedded, tower.apply_dense("head", last_token))

    def tokenize(sentence: str) -> list[int]:
        tokens = [*tokenizer.encode(sentence.lower())[: TOKEN_COUNT - 1], END_TOKEN]
        return tokens + [0] * (TOKEN_COUNT - len(tokens))

    def encode(sentences: Sequence[str]) -> np.ndarray:
        rows = [[table[token : token + 1][0] for token in tokenize(sentence)] for sentence in sentences]
        return network.predict_on_batch(np.array(rows))

    return encode


def _compute_moments(tokens: Tensor) -> tuple[Tensor, Tensor]:
    return ops.mean(tokens, 1), ops.std(tokens, 1)


def _apply_dense(x: Tensor, kernel: np.ndarray, bias: np.ndarray, name: str | None = None) -> Tensor:
    return _apply_layer(layers.Dense(len(bias), kernel_initializer="zeros", name=name), x, kernel.T, bias)


def _apply_layer(layer: keras.Layer, x: Tensor, *weights: Any) -> Tensor:
    output = layer(x)
    layer.set_weights(weights)
    return output
