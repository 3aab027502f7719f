"""Fine-tuning only a backbone's last blocks, from cached activations of the frozen ones."""

import functools
import hashlib
from collections.abc import Iterator

import keras
import numpy as np
from keras import ops

from keras_disent.data.image_set import ImageSet
from keras_disent.data.progress import show_progress
from keras_disent.data.storage import cache
from keras_disent.runtime.backends import compile_inference
from keras_disent.tensors import Tensor

IMAGES_PER_BATCH = 8


class SplitNetwork:
    """A network as a frozen `trunk`, from pixels to tokens, and a trainable `head`, from tokens to features.

    This is not a layer: both parts share their weights with the whole network, which the model saves.
    """

    def __init__(self, trunk: keras.Model, head: keras.Model) -> None:
        trunk.trainable = False
        self.trunk, self.head = trunk, head
        self._run_trunk = compile_inference(trunk, lambda pixels: trunk(ops.cast(pixels, "float32"), training=False))
        self._run_head = compile_inference(head, self.embed_tokens)

    @functools.cached_property
    def _identity(self) -> str:
        """A hash of the trunk's weights, which may come from an earlier, complete fine-tuning."""
        digest = hashlib.sha256()
        for weight in self.trunk.weights:
            digest.update(weight.numpy().tobytes())
        return f"tokens {digest.hexdigest()}"

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        return ops.cast(self.head(ops.cast(tokens, "float32"), training=False), "float32")

    def extract_tokens(self, images: ImageSet) -> np.ndarray:
        """The trunk's output in float16, `(n, token_count, width)`. It is cached, at 0.3 MB per image for SigLIP 2."""

        def compute_rows(rows: list[int]) -> Iterator[np.ndarray]:
            batches = images.take(rows).batches(self.trunk.input_shape[1], IMAGES_PER_BATCH)
            description = f"Extracting activations of {len(rows):,} images of {images.name}"
            return map(self._run_trunk, show_progress(batches, description, -(-len(rows) // IMAGES_PER_BATCH), "batch"))

        tokens = np.empty((len(images), *self.trunk.output_shape[1:]), "float16")
        return cache.fill_from_cache(tokens, images.keys(self._identity), compute_rows)

    def extract_features(self, images: ImageSet) -> np.ndarray:
        """`(n, width)` under the head's current weights."""
        batches = (images.take(slice(start, start + 64)) for start in range(0, len(images), 64))
        return np.vstack([self._run_head(self.extract_tokens(batch)) for batch in batches])
