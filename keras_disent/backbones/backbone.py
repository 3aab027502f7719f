"""The interface to a backbone: a named one, frozen or trained, a user's own, or none."""

import functools
import hashlib
import itertools
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_disent.backbones import zero_shot
from keras_disent.backbones.extraction import PIXEL_GROUP, PIXEL_GROUP_SIZE, POOLED, Extractor, extract_groups
from keras_disent.backbones.pretrained import BACKBONES, Pretrained, SmallNetwork, copy_position_embeddings
from keras_disent.backbones.quantized_extractor import get_quantized_extractor
from keras_disent.data.image_set import ImageSet
from keras_disent.errors import UserError
from keras_disent.layers.normalization import normalize_l2
from keras_disent.layers.preprocessing import Resize
from keras_disent.runtime.backends import compile_inference
from keras_disent.runtime.devices import get_gpu_capability, get_inference_precision
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.tensors import LUMA, Tensor

OWN = "own"
"""The `backbone` setting of a model that was given a Keras model."""
DEFAULT_SIZE = 224
GPU_BATCH_SIZE = 128


class Backbone(keras.layers.Layer):
    """Maps pixels to the feature groups in `group_names`.

    A frozen pretrained backbone is not among the model's weights, and is loaded only when an image has to pass through
    it. A user's own or a fine-tuned one is held in `network`, and so is saved with the model.

    Args:
        choice: A key of `BACKBONES`, `OWN`, or None for a model that takes feature matrices.
        size: The image size for a user's network that accepts any.
    """

    def __init__(self, choice: str | None, size: int | None) -> None:
        super().__init__(name="backbone")
        self.choice, self._size, self._width = choice, size or DEFAULT_SIZE, 0
        self.network: keras.Model | None = None
        self.group_names: tuple[str, ...] = (POOLED,)
        self._is_grey = False
        self.built = True

    def measure(self) -> tuple[int, int]:
        """The image size, and the width of the pooled features."""
        if self.network is None or self.choice != OWN:
            return self.pretrained.size, self.pretrained.width
        if not self._width:  # not sooner: while a model is being loaded, its network is still unbuilt
            shape = getattr(self.network, "input_shape", (None, None, None, 3))
            if not isinstance(shape, tuple) or len(shape) != 4 or shape[1] != shape[2] or shape[3] not in (1, 3, None):
                raise UserError(f"A backbone takes one input of square images, (n, size, size, 3 or 1), not {shape}.")
            self._size, self._is_grey = shape[1] or self._size, shape[3] == 1
            output = self.network(keras.Input((self._size, self._size, shape[3] or 3)))
            if keras.tree.is_nested(output) or len(output.shape) < 2:
                raise UserError("A backbone gives one output: vectors (n, width), tokens (n, t, width) or maps.")
            self._width = output.shape[-1]
        return self._size, self._width

    def attach_pretrained(self) -> None:
        """Load the named backbone into `network`, so that it is trained or exported with the model."""
        if self.network is None:
            self.network = self.pretrained.load()

    def set_frozen(self, frozen: bool) -> None:
        # A network that is partly frozen stays so: that is its owner's choice of what to fine-tune.
        if self.network is not None and (frozen or not self.network.trainable_weights):
            self.network.trainable = not frozen

    @property
    def pretrained(self) -> Pretrained | SmallNetwork:
        if self.choice is None:
            raise UserError("This model has no backbone: it takes a float matrix of features, not images.")
        if self.choice == OWN:
            raise UserError(f"Pass the Keras model itself as the backbone, not {OWN!r}.")
        return BACKBONES[self.choice]

    @property
    def size(self) -> int:
        return self.measure()[0]

    @property
    def width(self) -> int:
        """Of the selected groups together."""
        return sum(group.width for group in self.list_groups() if group.name in self.group_names)

    def list_groups(self) -> list[FeatureGroup]:
        """Every group that one pass gives, in the order of their columns, with priors as weights."""
        intermediate = () if self.choice == OWN else self.pretrained.intermediate_groups
        return [FeatureGroup(POOLED, self.measure()[1]), *intermediate, PIXEL_GROUP]

    @property
    def needs_network(self) -> bool:
        """Whether any selected group comes from the network."""
        return self.group_names != (PIXEL_GROUP.name,)

    def list_quantizable_layers(self) -> list[keras.Layer]:
        """The layers of `network` that may run in 8 bits. Only a network that has any is translated to ONNX."""
        list_layers = getattr(BACKBONES.get(self.choice or ""), "list_quantizable_layers", None)
        return list_layers(self.network) if list_layers and self.network is not None else []

    def get_precision(self) -> str:
        """The precision that `extract_features` computes in: `8-bit`, `bfloat16` or `float32`."""
        is_reducible = self.network is None and self.pretrained.list_quantizable_layers
        return get_inference_precision() if is_reducible else "float32"

    def resize_images(self, images: Tensor) -> Tensor:
        return _get_resize_layer(self.size)(images)

    def embed_raw_images(self, images: Tensor) -> Tensor:
        """Features of images of any size, with pixels in 0..255."""
        return self.embed_pixels(self.resize_images(images))

    def embed_unit_images(self, images: Tensor) -> Tensor:
        """Features of grey or RGB float images in 0..1, with a gradient for the images."""
        if images.shape[1] != self.size:
            images = ops.image.resize(images, (self.size, self.size), data_format="channels_last")
        return self.embed_pixels(255 * ops.tile(images, (1, 1, 1, 3 // images.shape[-1])))

    def embed_pixels(self, pixels: Tensor) -> Tensor:
        """Features of `(n, size, size, 3)` pixels in 0..255."""
        pixels = ops.cast(pixels, "float32")
        return self.select_groups(pixels, self.run_network(pixels) if self.needs_network else None)

    def select_groups(self, pixels: Tensor, network_output: Tensor) -> Tensor:
        """The selected groups' columns, from float `pixels` and their result of `run_network`."""
        parts, start = [], 0
        for group in self.list_groups()[:-1]:
            if group.name in self.group_names:
                parts.append(network_output[:, start : start + group.width])
            start += group.width
        if PIXEL_GROUP.name in self.group_names:
            grey = _convert_to_grey(_get_resize_layer(PIXEL_GROUP_SIZE)(pixels))
            parts.append(normalize_l2(ops.reshape(grey, (-1, PIXEL_GROUP.width)), -1))
        return ops.concatenate(parts, -1) if len(parts) > 1 else parts[0]

    def run_network(self, pixels: Tensor) -> Tensor:
        """The network's whole output for `(n, size, size, 3)` pixels in 0..255, averaged over any positions."""
        network = _load_shared(self.pretrained, "float32")[0] if self.network is None else self.network
        pixels = ops.cast(pixels, "float32")
        # Not training, even in fine-tuning: batches of two domains would corrupt batch normalization's statistics.
        output = ops.cast(network(_convert_to_grey(pixels) if self._is_grey else pixels, training=False), "float32")
        position_axes = tuple(range(1, len(output.shape) - 1))
        return ops.mean(output, position_axes) if position_axes else output

    def extract_features(
        self,
        images: ImageSet,
        compiled: Extractor | None = None,
        frozen: bool = True,
        group_names: Iterable[str] | None = None,
    ) -> np.ndarray:
        """`(n, width)` features of a whole set.

        Args:
            images: The set.
            compiled: `run_network`, compiled. Only a backbone that holds its network needs it.
            frozen: Whether the weights are fixed, so that features may be cached.
            group_names: The groups to return, instead of the selected ones.
        """
        identity, batch_size = None, None
        if self.network is not None:
            assert compiled
            extractor = compiled
            if frozen:
                # Its output for one fixed image tells apart networks that differ only in code or preprocessing.
                probe = np.random.default_rng(0).integers(256, size=(1, self.size, self.size, 3), dtype="uint8")
                identity = f"{hash_arrays([compiled(probe), *self.network.get_weights()])} {self.size}"
        else:
            named, precision = self.pretrained, self.get_precision()
            identity = named.identity if precision == "float32" else f"{named.identity} {precision}"
            batch_size = None if get_gpu_capability() is None else GPU_BATCH_SIZE

            def extractor(pixels: np.ndarray) -> np.ndarray:  # loads the network only on a cache miss
                if precision == "8-bit":
                    return get_quantized_extractor(self.choice, named.identity)(pixels)
                padding = (batch_size or len(pixels)) - len(pixels)  # a GPU would compile again for a new shape
                padded = np.pad(pixels, [(0, padding), (0, 0), (0, 0), (0, 0)]) if padding else pixels
                return _load_shared(named, precision)[1](padded)[: len(pixels)]

        names = tuple(group_names or self.group_names)
        groups = self.list_groups()
        if self.network is not None and {POOLED, PIXEL_GROUP.name}.issuperset(names):
            groups = [groups[0], PIXEL_GROUP]  # a network that format version 1 saved gives nothing else
        return extract_groups(images, extractor, self.size, groups, names, identity, batch_size)

    def embed_class_names(self, names: Iterable[str]) -> np.ndarray | None:
        """`(len(names), pooled width)` text embeddings, zero for a name such as `7` that describes nothing.

        None if the backbone has no text encoder, or fewer than two names are descriptive.
        """
        named, names = BACKBONES.get(self.choice or ""), list(names)
        is_descriptive = np.array([zero_shot.is_descriptive(name) for name in names])
        if not (isinstance(named, Pretrained) and named.load_text_encoder) or is_descriptive.sum() < 2:
            return None
        embeddings = np.zeros((len(names), named.width), "float32")
        embeddings[is_descriptive] = zero_shot.embed_names(named, list(itertools.compress(names, is_descriptive)))
        return embeddings

    def get_network_config(self) -> dict[str, Any] | None:
        return None if self.network is None else keras.saving.serialize_keras_object(self.network)

    def attach_from_config(self, config: dict[str, Any]) -> None:
        if "keras_hub" in json.dumps(config):
            import keras_hub  # noqa: F401
        self.network = keras.saving.deserialize_keras_object(config)

    def save_own_variables(self, store: Any) -> None:
        """The layer has no variables of its own, but Keras calls this just before it saves the network's."""
        copy_position_embeddings(self.weights)


def hash_arrays(arrays: list[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def _convert_to_grey(pixels: Tensor) -> Tensor:
    return ops.sum(pixels * ops.convert_to_tensor(LUMA), -1, keepdims=True)


@functools.cache
def _get_resize_layer(size: int) -> Resize:
    return Resize(size, dtype="float32")


@functools.cache
def _load_shared(pretrained: Any, precision: str) -> tuple[keras.Model, Extractor]:
    """The process's one frozen copy of a pretrained backbone in `float32` or `bfloat16`, and that copy compiled."""
    # The first call may come while a graph is being traced, where no weights can be created. Tracing is per thread.
    with ThreadPoolExecutor(1) as thread:
        network = thread.submit(pretrained.load).result()
    network.trainable = False
    if precision == "bfloat16":
        for layer in pretrained.list_quantizable_layers(network):
            layer.dtype_policy = "mixed_bfloat16"
    return network, compile_inference(network, lambda pixels: network(ops.cast(pixels, "float32"), training=False))
