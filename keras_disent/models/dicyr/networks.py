"""DiCyR's encoder Π and the predictors of C3."""

import math
from typing import NamedTuple

from keras import layers, ops

from keras_disent.backbones.backbone import Backbone
from keras_disent.layers.channels_last import Conv2D, Flatten
from keras_disent.layers.normalization import DomainBatchNormalization
from keras_disent.layers.preprocessing import standardise
from keras_disent.layers.reversal import GradientReversal
from keras_disent.layers.stack import Stack
from keras_disent.models.dicyr.paper_networks import PAPER_NETWORKS
from keras_disent.models.dicyr.settings import DiCyRSettings
from keras_disent.tensors import Tensor

DOMAIN_NAMES = "source", "target"
Convolutions = tuple[tuple[int, int, int], ...]
"""For each convolution: its filters as a multiple of the width, its kernel size and its stride."""
COMPACT_CONVOLUTIONS = (1, 5, 2), (2, 3, 2), (2, 3, 1), (4, 3, 2)


class EncoderOutput(NamedTuple):
    """The codes of one batch."""

    task: Tensor
    style: Tensor
    features: Tensor
    """The output of the shared trunk."""


class Encoder(layers.Layer):
    """Π: a shared trunk, the task head Π_τ, and one style head Π_σ per domain."""

    def __init__(self, settings: DiCyRSettings, backbone: Backbone) -> None:
        super().__init__(name="encoder")
        paper_network = PAPER_NETWORKS.get(settings.network)
        self.standardizes_images = paper_network is None
        self.shares_statistics = settings.anchored
        self.embed_images = backbone.embed_unit_images if settings.backbone else None
        self.style_trunk = self.shape_trunk = None
        image_shape = settings.size, settings.size, settings.channels
        if settings.backbone:
            self.trunk = Stack(_make_dense_block(settings.width), (backbone.width,), name="trunk")
        elif paper_network:
            self.trunk = Stack(paper_network.make_trunk_layers(), image_shape, name="trunk")
        elif settings.network == "compact":
            self.trunk = Stack(_make_trunk_layers(settings.width, COMPACT_CONVOLUTIONS), image_shape, name="trunk")
        else:
            # With a separate style trunk, reconstruction does not compete with classification for capacity.
            self.trunk = Stack(_make_deep_trunk_layers(settings), image_shape, name="trunk")
            self.style_trunk = Stack(_make_narrow_trunk_layers(settings), image_shape, name="style_trunk")
        if settings.shape_units:
            self.shape_trunk = Stack(_make_shape_trunk_layers(settings), (*image_shape[:2], 1), name="shape_trunk")

        # A style head that reads the task code can subtract the class. With shape units, it would leak it instead.
        self.style_reads_task = self.style_trunk is not None and not settings.shape_units
        style_input_units = (self.style_trunk or self.trunk).output_shape[-1]
        if self.style_reads_task:
            style_input_units += settings.task_units
        if self.standardizes_images:
            style_input_units += settings.channels + 1
        self.task_head = Stack(_make_task_head_layers(settings), self.trunk.output_shape[1:], name="task_head")
        self.style_heads = [
            Stack(_make_style_head_layers(settings), (style_input_units,), name=f"{domain}_style_head")
            for domain in DOMAIN_NAMES
        ]
        self.task_units, self.style_units = settings.task_units, settings.style_units
        self.build((None, *image_shape))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[tuple[int | None, int], ...]:
        return (input_shape[0], self.task_units), (input_shape[0], self.style_units)

    def call(
        self, images: Tensor, domain: int = 0, training: bool = False, update: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return the task and style codes of `(n, size, size, channels)` images in 0..1."""
        (output,) = self.encode_batches([images], [domain], training, update)
        return output.task, output.style

    def encode_batches(
        self, batches: list[Tensor], domains: list[int], training: bool, update: bool = True
    ) -> list[EncoderOutput]:
        """Pass `batches` through the trunks as a single batch, and each through the style head of its domain.

        `training` and `update` are those of `DomainBatchNormalization`.
        """
        mode = {"domain": 0 if self.shares_statistics else domains[0], "training": training, "update": update}
        images = inputs = ops.concatenate(batches) if len(batches) > 1 else batches[0]
        if self.standardizes_images:
            # Brightness and contrast bypass the trunks: they are style, and the largest difference between domains.
            inputs, image_statistics = standardise(images)
        features = self.trunk(self.embed_images(images) if self.embed_images else inputs, **mode)
        task = self.task_head(features, **mode)
        if self.shape_trunk:
            shape_code = self.shape_trunk(ops.mean(inputs, -1, keepdims=True), **mode)
            task = ops.concatenate([task, shape_code], -1)

        style_inputs = self.style_trunk(inputs, **mode) if self.style_trunk else features
        if self.style_reads_task:
            style_inputs = ops.concatenate([style_inputs, ops.stop_gradient(task)], -1)
        if self.standardizes_images:
            scaled_statistics = 8 * (image_statistics - 0.3)  # roughly mean 0 and variance 1, like the features
            style_inputs = ops.concatenate([style_inputs, scaled_statistics], -1)
        if len(batches) == 1:
            return [EncoderOutput(task, self.style_heads[domains[0]](style_inputs, **mode), features)]

        outputs, start = [], 0
        for batch, domain in zip(batches, domains, strict=True):
            rows = slice(start, start + ops.shape(batch)[0])
            outputs.append(
                EncoderOutput(task[rows], self.style_heads[domain](style_inputs[rows], **mode), features[rows])
            )
            start = rows.stop
        return outputs

    def copy_target_statistics(self) -> None:
        """Overwrite the trunks' source statistics, which both domains share when `anchored`, with the target's."""
        for trunk in self.trunk, self.style_trunk, self.shape_trunk:
            for part in trunk.parts if trunk else ():
                if isinstance(part, DomainBatchNormalization):
                    part.means[0].assign(part.means[-1])
                    part.variances[0].assign(part.variances[-1])


def _make_trunk_layers(width: int, convolutions: Convolutions) -> list[layers.Layer]:
    parts = []
    for multiplier, kernel_size, stride in convolutions:
        convolution = Conv2D(multiplier * width, kernel_size, stride, use_bias=False)
        parts += [convolution, DomainBatchNormalization(), layers.ReLU()]
    return [*parts, Flatten(), *_make_dense_block(width)]


def _make_deep_trunk_layers(settings: DiCyRSettings) -> list[layers.Layer]:
    stride = max(1, settings.size // 32)
    convolutions = (1, 2 * stride + 1, stride), (2, 3, 2), (2, 3, 1), (3, 3, 2), (3, 3, 1), (4, 3, 2)
    return _make_trunk_layers(settings.width, convolutions)


def _make_narrow_trunk_layers(settings: DiCyRSettings) -> list[layers.Layer]:
    stride = 2 * max(1, settings.size // 32)
    return _make_trunk_layers(math.ceil(settings.width / 2), ((1, 5, stride), (2, 3, 2), (4, 3, 2)))


def _make_shape_trunk_layers(settings: DiCyRSettings) -> list[layers.Layer]:
    """A trunk for grayscale images that is invariant to inversion, so color and polarity stay in the style code."""
    first_convolution, *other_layers = _make_narrow_trunk_layers(settings)
    return [
        first_convolution,
        layers.Activation(ops.abs),
        *other_layers,
        layers.Dense(settings.shape_units, use_bias=False),
        DomainBatchNormalization(affine=False),
        layers.Rescaling(settings.shape_deviation),
    ]


def _make_dense_block(width: int) -> list[layers.Layer]:
    return [layers.Dense(6 * width, use_bias=False), DomainBatchNormalization(), layers.ReLU()]


def _make_task_head_layers(settings: DiCyRSettings) -> list[layers.Layer]:
    if settings.network in PAPER_NETWORKS:
        return [PAPER_NETWORKS[settings.network].make_dense(settings.task_units)]
    return [layers.Dense(settings.class_units), layers.Activation("hard_tanh")]


def _make_style_head_layers(settings: DiCyRSettings) -> list[layers.Layer]:
    if settings.network in PAPER_NETWORKS:
        return [PAPER_NETWORKS[settings.network].make_dense(settings.style_units)]
    return [
        layers.Dense(128, activation="relu"),
        layers.Dense(settings.style_units, use_bias=False),
        DomainBatchNormalization(domains=1, affine=False),
    ]


def make_predictor(settings: DiCyRSettings, input_units: int, output_units: int, name: str) -> Stack:
    """Create r_τ or r_σ, which predicts one code from the other through a gradient reversal layer."""
    if settings.network in PAPER_NETWORKS:
        parts = PAPER_NETWORKS[settings.network].make_predictor_layers(output_units)
    else:
        parts = [layers.Dense(100, "relu"), layers.Dense(output_units)]
    return Stack([GradientReversal(), *parts], (input_units,), name=name)
