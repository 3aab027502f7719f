"""The named backbones: where their weights are, and how pixels become features."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import keras
import numpy as np
from keras import ops

from keras_disent.backbones import siglip
from keras_disent.data.storage.cache import get_or_create_bytes
from keras_disent.data.storage.downloads import handle_download_errors, remove_cached_files
from keras_disent.errors import UserError
from keras_disent.runtime.keras_config import use_default_keras_config
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.tensors import Tensor

FEATURES_VERSION = 1
"""Increment it with any change here that alters features, to invalidate the cached ones."""
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pretrained:
    """A backbone on the Hugging Face Hub."""

    repository: str
    revision: str
    sha256: str
    """Of `files`, one after the other."""
    megabytes: int
    size: int
    """The height and width that images are resized to, without cropping."""
    width: int
    """Of the pooled features."""
    features: Callable[[str, Tensor], Tensor]
    """From the downloaded directory and normalized images to the pooled features, then any intermediate groups."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)
    files: tuple[str, ...] = ("config.json", "model.safetensors")
    load_text_encoder: Callable[[str], Callable[[Sequence[str]], np.ndarray]] | None = None
    """From the downloaded directory, the function that embeds sentences, if the backbone has a text tower."""
    list_quantizable_layers: Callable[[keras.Model], list[keras.Layer]] | None = None
    """The loaded network's dense layers that a CPU may run in 8 bits, and a GPU in bfloat16."""
    list_intermediate_groups: Callable[[int], tuple[FeatureGroup, ...]] | None = None
    """From `width`, the groups of `features` after the pooled one."""

    @property
    def intermediate_groups(self) -> tuple[FeatureGroup, ...]:
        return self.list_intermediate_groups(self.width) if self.list_intermediate_groups else ()

    @property
    def identity(self) -> str:
        """Everything, apart from the image, that its features depend on."""
        return f"{self.sha256} {self.size} {self.features.__name__} {FEATURES_VERSION}"

    def download(self) -> Path:
        """The directory of its checked files. Only the first call needs a network."""
        location: dict[str, Any] = {"repo_id": self.repository, "revision": self.revision}
        if not all(huggingface_hub.try_to_load_from_cache(filename=name, **location) for name in self.files):
            log.warning("Downloading the backbone %s: %s MB, once.", self.repository, f"{self.megabytes:,}")
        with handle_download_errors(f"the backbone {self.repository} from the Hugging Face Hub"):
            paths = [Path(huggingface_hub.hf_hub_download(filename=name, **location)) for name in self.files]
        # Hashing 1.5 GB takes seconds, so a match is cached until a file's size or modification time changes.
        states = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        get_or_create_bytes(f"verified {self.sha256} {states}", lambda: self._verify_files(paths))
        return paths[0].parent

    def _verify_files(self, paths: list[Path]) -> bytes:
        checksum = hashlib.sha256()
        for path in paths:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: checksum)
        if checksum.hexdigest() != self.sha256:
            remove_cached_files(paths)
            raise UserError(
                f"The files of the backbone {self.repository} failed their checksum, and were deleted. Try again."
            )
        return checksum.digest()

    @use_default_keras_config()
    def load(self) -> keras.Model:
        """A new model from float pixels in 0..255, `(n, size, size, 3)`, to the output of `features`."""
        pixels = keras.Input((self.size, self.size, 3))
        normalize = keras.layers.Rescaling(
            [1 / (255 * deviation) for deviation in self.deviation],
            [-mean / deviation for mean, deviation in zip(self.mean, self.deviation, strict=True)],
        )
        return keras.Model(pixels, self.features(str(self.download()), normalize(pixels)))


class SmallNetwork:
    """Convolutions for small images, with no weights to download: they are trained from scratch."""

    size, width = 32, 192
    identity = load_text_encoder = list_quantizable_layers = None
    intermediate_groups: tuple[FeatureGroup, ...] = ()

    @use_default_keras_config()
    def load(self) -> keras.Model:
        options = {"activation": "relu", "kernel_initializer": "he_normal"}
        shapes = (32, 5, 2), (64, 3, 2), (64, 3, 1), (128, 3, 2)
        return keras.Sequential([
            keras.Input((self.size, self.size, 3)),
            keras.layers.LayerNormalization([1, 2, 3], epsilon=6, center=False, scale=False),
            *(keras.layers.Conv2D(*shape, "same", **options) for shape in shapes),
            keras.layers.Flatten(),
            keras.layers.Dense(self.width),
        ])  # fmt: skip


def _load_preset(directory: str) -> keras.Model:
    import keras_hub  # it takes seconds, and a run on cached features never needs it

    return keras_hub.models.Backbone.from_preset(directory)


def _build_resnet_features(directory: str, images: Tensor) -> Tensor:
    """The last feature map, averaged."""
    return ops.mean(_load_preset(directory)(images), axis=(1, 2))


def _build_dinov2_features(directory: str, images: Tensor) -> Tensor:
    """The class token joined to the mean patch token."""
    tokens = _load_dinov2(directory, images.shape[1])({"images": images})
    return ops.concatenate([tokens[:, 0], ops.mean(tokens[:, 1:], axis=1)], axis=1)


def _load_dinov2(directory: str, size: int) -> keras.Model:
    """DINOv2 with its position embeddings resampled, once, for images of `size`.

    keras-hub can do this, but with each backend's own bicubic kernel, and again at every save and load. Features
    would then differ between backends and from the reference implementation.
    """
    published = _load_preset(directory)
    shapes = {"image_shape": (size, size, 3), "position_embedding_shape": (size, size)}
    resized = type(published).from_config(published.get_config() | shapes)
    for new, old in zip(resized.weights, published.weights, strict=True):
        new.assign(old if new.shape == old.shape else _resample_positions(old.numpy(), size // resized.patch_size))
    return resized


def copy_position_embeddings(weights: list[keras.Variable]) -> None:
    """Before saving: keras-hub's DINOv2 trains one copy of its position embeddings, but loads from the other."""
    by_path = {weight.path: weight for weight in weights}
    for path, trained in by_path.items():
        if trained.name == "interpolated_position_embeddings":
            loaded = by_path[path.removesuffix(trained.name) + "position_embeddings"]
            if loaded.shape == trained.shape:
                loaded.assign(trained)


def _resample_positions(embeddings: np.ndarray, side: int) -> np.ndarray:
    """(1, 1 + n * n, width) -> (1, 1 + side * side, width), with PyTorch's bicubic kernel; the class token stays."""
    old_side = round((embeddings.shape[1] - 1) ** 0.5)
    centers = (np.arange(side) + 0.5) * old_side / side - 0.5
    taps = np.floor(centers).astype(int)[:, None] + np.arange(-1, 3)
    x, a = np.abs(centers[:, None] - taps), -0.75
    kernel = np.where(x <= 1, ((a + 2) * x - a - 3) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    mix = np.einsum("it,itj->ij", kernel, np.eye(old_side)[taps.clip(0, old_side - 1)])
    grid = np.einsum("ih,jw,hwc->ijc", mix, mix, embeddings[0, 1:].reshape(old_side, old_side, -1), optimize=True)
    return np.concatenate([embeddings[:, :1], grid.reshape(1, side * side, -1)], axis=1).astype("float32")


DEFAULT, UNTRAINED = "siglip2-base", "small-cnn"
BACKBONES: dict[str, Pretrained | SmallNetwork] = {
    UNTRAINED: SmallNetwork(),
    DEFAULT: Pretrained(
        "google/siglip2-base-patch16-224",
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        "c26661c1f0d3a2e027c02b1d43042962437ba9f6fda8c3537505803d1a7fcfeb",
        megabytes=1505,
        size=224,
        width=768,
        features=siglip.build_image_features,
        mean=(0.5, 0.5, 0.5),
        deviation=(0.5, 0.5, 0.5),
        files=("config.json", "model.safetensors", "tokenizer.model"),
        load_text_encoder=siglip.load_text_encoder,
        list_quantizable_layers=siglip.list_block_layers,
        list_intermediate_groups=siglip.list_intermediate_groups,
    ),
    "dinov2-small": Pretrained(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "b9e5cdfff18d742eefc6b7ce302242475a8942468020e751042d80a5c7a28afe",
        megabytes=88,
        size=224,
        width=768,
        features=_build_dinov2_features,
    ),
    "dinov2-base": Pretrained(
        "facebook/dinov2-base",
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "15e3fe907c05f35e6d31afd8e2a221390a566bd33b766318eb40ff8fd9a61e6f",
        megabytes=346,
        size=224,
        width=1536,
        features=_build_dinov2_features,
    ),
    "resnet50": Pretrained(
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "fc90ed6ba27e4ad9863ef8689dfb09b213bff5edd1e8aa9d0afa1d58375fb949",
        megabytes=102,
        size=256,  # timm trains these weights at 224 and tests them, uncropped, at up to 288
        width=2048,
        features=_build_resnet_features,
    ),
}
