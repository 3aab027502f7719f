"""The published networks: the paper's Tables 4 to 7, and the two that the authors' code trains on SVHN."""

from typing import Any, Literal, NamedTuple

import keras
from keras import layers, ops

from keras_disent.layers.channels_last import Conv2D, Flatten, MaxPooling2D, UpSampling2D
from keras_disent.layers.normalization import DomainBatchNormalization
from keras_disent.layers.stack import Stack
from keras_disent.tensors import Tensor


class Stage(NamedTuple):
    """One convolution of an encoder and the layers that follow it, in this order."""

    filters: int
    kernel_size: int
    activation: Literal["relu"] | None = None
    normalization: Literal["batch", "instance"] | None = None
    has_residual_block: bool = False


class PaperNetwork(NamedTuple):
    """The architecture of one published network."""

    encoder_stages: tuple[Stage, ...]
    """Max pooling follows each stage but the last."""
    decoder_channels: int
    """The channels of the feature map that the decoder's second dense layer outputs."""
    decoder_convolutions: tuple[tuple[int, int], ...]
    """The filters and kernel size of each convolution that upsampling follows."""
    predictor_units: tuple[int, ...] = (100,)
    """The hidden layers of C3's predictors."""
    predictor_activation: Literal["relu"] | None = None
    """The activation of the predictors' output layer."""
    feature_units: int = 1024
    """The width of the encoder's last shared layer."""
    uses_torch_initializer: bool = False
    """Initialize kernels as PyTorch does, uniformly within ±1/√fan_in, instead of with Keras's Glorot initializer."""

    def get_layer_options(self) -> dict[str, Any]:
        """Keyword arguments for one new dense or convolutional layer."""
        if not self.uses_torch_initializer:
            return {}
        return {"kernel_initializer": keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")}

    def make_dense(self, units: int, activation: str | None = "relu") -> layers.Layer:
        return layers.Dense(units, activation, **self.get_layer_options())

    def make_convolution(self, filters: int, kernel_size: int, activation: str | None = None) -> layers.Layer:
        return Conv2D(filters, kernel_size, activation=activation, **self.get_layer_options())

    def make_trunk_layers(self) -> list[layers.Layer]:
        """The encoder's shared layers, from images to `feature_units` features."""
        parts: list[layers.Layer] = []
        for stage in self.encoder_stages:
            if parts:
                parts.append(MaxPooling2D())
            parts.append(self.make_convolution(stage.filters, stage.kernel_size, stage.activation))
            if stage.normalization == "batch":
                parts.append(DomainBatchNormalization(domains=1))
            elif stage.normalization == "instance":
                parts.append(layers.GroupNormalization(groups=-1, center=False, scale=False, epsilon=1e-5))
            if stage.has_residual_block:
                convolutions = [self.make_convolution(stage.filters, 3, activation) for activation in ("relu", None)]
                parts.append(ResidualBlock(convolutions, stage.filters))
        return [*parts, Flatten(), self.make_dense(self.feature_units)]

    def make_decoder_layers(self, size: int, channels: int) -> list[layers.Layer]:
        """The decoder, from the concatenated codes to `(size, size, channels)` logits."""
        side = size // 2 ** len(self.decoder_convolutions)
        parts = [
            self.make_dense(1024),
            self.make_dense(side * side * self.decoder_channels),
            layers.Reshape((side, side, self.decoder_channels)),
        ]
        for filters, kernel_size in self.decoder_convolutions:
            parts += [self.make_convolution(filters, kernel_size, "relu"), UpSampling2D()]
        return [*parts, self.make_convolution(channels, 5)]

    def make_predictor_layers(self, output_units: int) -> list[layers.Layer]:
        hidden_layers = [self.make_dense(units) for units in self.predictor_units]
        return [*hidden_layers, self.make_dense(output_units, self.predictor_activation)]


class ResidualBlock(layers.Layer):
    """A pre-activation residual block: `x + convolutions(relu(x))`, on feature maps with `channels` channels."""

    def __init__(self, convolutions: list[layers.Layer], channels: int) -> None:
        super().__init__()
        self.branch = Stack(convolutions, (None, None, channels))
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        return x + self.branch(ops.relu(x))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


PAPER_NETWORKS = {
    "table4": PaperNetwork(
        encoder_stages=(Stage(32, 5, "relu"), Stage(32, 5, "relu"), Stage(64, 3, "relu")),
        decoder_channels=128,
        decoder_convolutions=((64, 3), (32, 5)),
        predictor_units=(100, 100),
    ),
    "table5": PaperNetwork(
        encoder_stages=(Stage(32, 5, None, "instance"), Stage(32, 5, None, "instance"), Stage(32, 3, None, "instance")),
        decoder_channels=32,
        decoder_convolutions=((32, 3), (32, 5)),
    ),
    "table5-wide": PaperNetwork(
        encoder_stages=(
            Stage(32, 5, None, "instance"),
            Stage(64, 5, None, "instance"),
            Stage(128, 3, None, "instance"),
        ),
        decoder_channels=32,
        decoder_convolutions=((32, 3), (32, 5)),
    ),
    "table6": PaperNetwork(
        encoder_stages=(Stage(50, 5, "relu", "batch"), Stage(75, 5, "relu", "batch"), Stage(100, 3, None, "batch")),
        decoder_channels=100,
        decoder_convolutions=((100, 3), (50, 5)),
    ),
    "table7": PaperNetwork(
        encoder_stages=(
            Stage(32, 5, "relu", "instance"),
            Stage(32, 5, "relu", "instance"),
            Stage(32, 3, None, "instance"),
            Stage(32, 3, None, "instance"),
        ),
        decoder_channels=64,
        decoder_convolutions=((32, 3), (32, 3), (32, 5)),
    ),
    "authors-svhn-mnist": PaperNetwork(
        encoder_stages=(
            Stage(32, 3, None, "instance", has_residual_block=True),
            Stage(32, 3, has_residual_block=True),
            Stage(32, 3, None, "instance", has_residual_block=True),
        ),
        decoder_channels=32,
        decoder_convolutions=((75, 3), (50, 5)),
        predictor_units=(75, 75),
        predictor_activation="relu",
        feature_units=512,
        uses_torch_initializer=True,
    ),
    "authors-svhn": PaperNetwork(
        encoder_stages=(Stage(32, 5, "relu", "batch"), Stage(64, 5, "relu", "batch"), Stage(128, 3, "relu", "batch")),
        decoder_channels=128,
        decoder_convolutions=((75, 3), (50, 5)),
        predictor_units=(75, 75),
        predictor_activation="relu",
        uses_torch_initializer=True,
    ),
}
