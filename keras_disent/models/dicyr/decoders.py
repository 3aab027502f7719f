"""DiCyR's decoders Π̄, which map the concatenated task and style codes to an image's logits."""

import numpy as np
from keras import layers, ops

from keras_disent.layers.channels_last import Conv2D, UpSampling2D
from keras_disent.layers.stack import Stack
from keras_disent.models.dicyr.paper_networks import PAPER_NETWORKS
from keras_disent.models.dicyr.settings import DiCyRSettings
from keras_disent.tensors import Tensor

BACKGROUND_GRID_SIZE = 3
"""`LayeredDecoder` interpolates its background from this many colors per axis. Saved weights depend on it."""


class ModulatedDecoder(layers.Layer):
    """A convolutional decoder in which the codes also scale and shift each block's output (FiLM conditioning)."""

    def __init__(self, settings: DiCyRSettings, name: str) -> None:
        super().__init__(name=name)
        width, side = settings.width, settings.size // 8
        mapping_units = 4 * width
        self.mapping = Stack([layers.Dense(mapping_units, "silu") for _ in range(2)], (settings.code_units,))
        channels = 3 * width * 4 // max(4, side)
        self.start = Stack(
            [layers.Dense(side * side * channels, "silu"), layers.Reshape((side, side, channels))], (mapping_units,)
        )
        shape, blocks, modulations = self.start.output_shape, [], []
        for filters, upsamples in (2 * width, True), (width, True), (width, False):
            convolution = Conv2D(filters, 3)
            blocks.append(Stack([UpSampling2D(), convolution] if upsamples else [convolution], shape[1:]))
            modulations.append(Stack([layers.Dense(2 * filters, kernel_initializer="zeros")], (mapping_units,)))
            shape = blocks[-1].output_shape
        self.blocks, self.modulations = blocks, modulations
        self.end = Stack(_make_subpixel_layers(settings, 2), shape[1:])
        self.output_shape = self.end.output_shape
        self.build((None, settings.code_units))

    @property
    def parts(self) -> list[layers.Layer]:
        """The layers that dominate the computation, which mixed precision applies to."""
        return [part for block in self.blocks for part in block.parts]

    def call(self, codes: Tensor) -> Tensor:
        conditioning = self.mapping(codes)
        feature_maps = self.start(conditioning)
        for block, modulation in zip(self.blocks, self.modulations, strict=True):
            scale, shift = ops.split(modulation(conditioning)[:, None, None], 2, -1)
            feature_maps = ops.silu(block(feature_maps) * (1 + scale) + shift)
        return self.end(feature_maps)


class LayeredDecoder(layers.Layer):
    """Outputs `foreground * color + background`, where only the foreground depends on the task code.

    The style code sets the color and the smooth background directly, so the convolutions only have to learn shapes.
    """

    def __init__(self, settings: DiCyRSettings, name: str) -> None:
        super().__init__(name=name)
        self.task_units, self.channels = settings.task_units, settings.channels
        self.figure = Stack(_make_compact_layers(settings), (settings.code_units,))
        self.mapping = Stack([layers.Dense(128, "silu")], (settings.style_units,))
        color_layer = layers.Dense((1 + BACKGROUND_GRID_SIZE**2) * settings.channels, kernel_initializer="zeros")
        self.colours = Stack([color_layer], (128 + settings.style_units,))
        positions = np.linspace(0, BACKGROUND_GRID_SIZE - 1, settings.size)
        linear_weights = np.maximum(1 - abs(positions[:, None] - np.arange(BACKGROUND_GRID_SIZE)), 0)
        self.bilinear_weights = np.kron(linear_weights, linear_weights).astype("float32")
        self.output_shape = self.figure.output_shape
        self.build((None, settings.code_units))

    @property
    def parts(self) -> list[layers.Layer]:
        """The layers that dominate the computation, which mixed precision applies to."""
        return self.figure.parts

    def call(self, codes: Tensor) -> Tensor:
        style, foreground = codes[:, self.task_units :], self.figure(codes)
        colors = self.colours(ops.concatenate([self.mapping(style), style], -1))
        colors = ops.reshape(colors, (-1, 1 + BACKGROUND_GRID_SIZE**2, self.channels))
        foreground_color, grid_colors = colors[:, :1], colors[:, 1:]
        # Adding the channel mean makes brightness train faster than hue: the foreground's polarity is needed first.
        foreground_color = 0.3 + 0.5 * foreground_color + ops.mean(foreground_color, -1, keepdims=True)
        background = ops.einsum("pk,nkc->npc", ops.convert_to_tensor(self.bilinear_weights), grid_colors)
        return foreground * foreground_color[:, None] + ops.reshape(background, (-1, *foreground.shape[1:]))


def _make_compact_layers(settings: DiCyRSettings) -> list[layers.Layer]:
    side, width = settings.size // 4, settings.width
    return [
        layers.Dense(4 * width, "relu"),
        layers.Dense(side * side * width, "relu"),
        layers.Reshape((side, side, width)),
        Conv2D(width, 3, activation="relu"),
        *_make_subpixel_layers(settings, 4),
    ]


def _make_subpixel_layers(settings: DiCyRSettings, patch_size: int) -> list[layers.Layer]:
    """A sub-pixel convolution: each position outputs a square of pixels, so nothing runs at full resolution."""
    size, channels = settings.size, settings.channels
    return [
        Conv2D(patch_size * patch_size * channels, 3),
        layers.Reshape((size // patch_size, size // patch_size, patch_size, patch_size * channels)),
        layers.Permute((1, 3, 2, 4)),
        layers.Reshape((size, size, channels)),
    ]


def make_decoder(settings: DiCyRSettings, name: str) -> Stack | ModulatedDecoder | LayeredDecoder:
    """Create the decoder of `settings.network`."""
    if settings.network == "deep":
        return ModulatedDecoder(settings, name)
    if settings.network == "layered":
        return LayeredDecoder(settings, name)
    if settings.network == "compact":
        parts = _make_compact_layers(settings)
    else:
        parts = PAPER_NETWORKS[settings.network].make_decoder_layers(settings.size, settings.channels)
    return Stack(parts, (settings.code_units,), name=name)
