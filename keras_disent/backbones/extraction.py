"""Extracting the feature groups of a whole image set, through the cache."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.data.progress import show_progress
from keras_disent.data.storage import cache
from keras_disent.data.storage.pixels import resize
from keras_disent.errors import UserError
from keras_disent.runtime.threads import map_prefetched
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.self_training.neighbors import l2_normalize
from keras_disent.tensors import LUMA

Extractor = Callable[[np.ndarray], np.ndarray]
"""From uint8 `(n, size, size, 3)` pixels to a network's `(n, width)` output."""
POOLED = "pooled"
PIXEL_GROUP_SIZE = 32
PIXEL_GROUP = FeatureGroup("pixels", PIXEL_GROUP_SIZE**2, weight=0.05)
"""The grey thumbnail at unit norm. It suits aligned images that are unlike photographs, such as radar chips."""
PIXELS_PER_BATCH = 8 * 256**2
IMAGES_PER_CHUNK = 10_000
"""Every group is held in memory for this many images at a time."""


def compute_pixel_group(pixels: np.ndarray) -> np.ndarray:
    """`PIXEL_GROUP` for uint8 `(n, size, size, 3)` pixels."""
    return l2_normalize((resize(pixels, PIXEL_GROUP_SIZE) @ np.array(LUMA, "float32")).reshape(len(pixels), -1))


def extract_groups(
    images: ImageSet,
    extractor: Extractor,
    size: int,
    groups: Sequence[FeatureGroup],
    selected_names: Sequence[str],
    identity: str | None,
    batch_size: int | None = None,
) -> np.ndarray:
    """The columns of the groups in `selected_names`. One cached row per image holds every group.

    Args:
        images: The set.
        extractor: Its output starts with all of `groups` but the last.
        size: The image size that `extractor` takes.
        groups: The last is `PIXEL_GROUP`.
        selected_names: Names among `groups`.
        identity: Everything but the image that the output depends on, for the cache's keys. None disables the cache.
        batch_size: The number of images per call of `extractor`. None suits a CPU.
    """
    batch_size = batch_size or int(np.clip(PIXELS_PER_BATCH // size**2, 8, 128))
    if tuple(selected_names) == (PIXEL_GROUP.name,):
        return np.vstack([compute_pixel_group(pixels) for pixels in images.batches(size, batch_size)])
    is_selected = np.repeat([group.name in selected_names for group in groups], [group.width for group in groups])
    network_width = len(is_selected) - PIXEL_GROUP.width

    def compute_batch(pixels: np.ndarray) -> np.ndarray:
        return np.hstack([extractor(pixels)[:, :network_width], compute_pixel_group(pixels)])

    def extract_chunk(chunk: ImageSet) -> np.ndarray:
        def compute_rows(rows: list[int]) -> Iterator[np.ndarray]:
            batches = map_prefetched(compute_batch, chunk.take(rows).batches(size, batch_size))
            description = f"Extracting features of {len(rows):,} images of {images.name}"
            starts = show_progress(range(0, len(rows), batch_size), description, unit="batch")
            for start, batch in zip(starts, batches, strict=True):
                for index in np.flatnonzero(~np.isfinite(batch).all(1)):
                    raise UserError(f"The backbone gives NaN or infinity for {chunk.paths[rows[start + index]]}.")
                yield batch

        keys = chunk.keys(identity) if identity else None
        return cache.fill_from_cache(np.empty((len(chunk), len(is_selected)), "float32"), keys, compute_rows)

    features = np.empty((len(images), is_selected.sum()), "float32")
    for start in range(0, len(images), IMAGES_PER_CHUNK):
        rows = slice(start, start + IMAGES_PER_CHUNK)
        features[rows] = extract_chunk(images.take(rows)).compress(is_selected, axis=1)
    return features
