"""Train-test overlap: finding the images that a run had labels for, by content."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_disent import data, run_files
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labelled import read_labelled
from keras_disent.data.progress import show_progress
from keras_disent.data.readers import tables
from keras_disent.errors import UserError
from keras_disent.files import write_atomically

HASHES_FILE = "labelled-hashes.npz"
MAX_DECODED_PIXELS = 256 * 256
"""Images up to this size also match by their pixels, in any file format. Larger ones match by their files' bytes."""
log = logging.getLogger(__name__)


def find_overlap(images: ImageSet, labelled_sets: Iterable[ImageSet]) -> np.ndarray:
    """A boolean mask, `(len(images),)`, of the images that are also in one of `labelled_sets`."""
    return _match_hashes(images, _collect_hashes(labelled_sets))


def write_labelled_hashes(run_directory: Path, labelled_sets: Iterable[ImageSet]) -> None:
    """Record the content hashes of a run's labelled images, for `find_run_overlap`."""
    hashes = _collect_hashes(labelled_sets)
    with write_atomically(run_directory / HASHES_FILE) as temporary_path:
        np.savez(temporary_path, hashes=hashes)


def find_run_overlap(images: ImageSet, run_directory: Path) -> np.ndarray:
    """A boolean mask, `(len(images),)`, of the images that the run in `run_directory` had labels for.

    A run without recorded hashes, from an older release, is compared with the data at its recipe's paths.
    """
    path = run_directory / HASHES_FILE
    if not path.exists():
        return find_overlap(images, _read_labelled_sets(run_directory))
    try:
        with np.load(path) as arrays:
            hashes = arrays["hashes"]
    except Exception as error:  # NumPy passes on the errors of zipfile, zlib and its own header parser
        raise UserError(f"{path} is corrupt ({error}). Delete it to compare with the recipe's paths.") from None
    return _match_hashes(images, hashes)


def _match_hashes(images: ImageSet, hashes: np.ndarray) -> np.ndarray:
    if not len(hashes):
        return np.zeros(len(images), bool)
    return np.asarray(np.isin(_hash_images(images), hashes).any(axis=1))


def _collect_hashes(image_sets: Iterable[ImageSet]) -> np.ndarray:
    hashes = [_hash_images(images).ravel() for images in image_sets]
    return np.unique(np.concatenate([np.empty(0, np.uint64), *hashes]))


def _hash_images(images: ImageSet) -> np.ndarray:
    """uint64 `(n, 1)`: a hash of each image's stored content. `(n, 2)` for small images: also one of its pixels."""
    is_small = not images.holds_features and images.image(0).size <= 3 * MAX_DECODED_PIXELS
    hashes = np.empty((len(images), 2 if is_small else 1), np.uint64)
    for index in show_progress(range(len(images)), f"Hashing {images.name}"):
        digests = [images.digest(index)]
        if is_small:
            pixels = images.image(index)
            digests.append(hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest())
        hashes[index] = [int(digest[:16], 16) for digest in digests]
    return hashes


def _read_labelled_sets(run_directory: Path) -> Iterator[ImageSet]:
    recipe = run_files.read_recipe(run_directory)
    for role in "source", "labelled":
        locations = (recipe.get("data") or {}).get(role) or []
        for location in [locations] if isinstance(locations, str) else locations:
            try:
                yield _read_recipe_data(location, role, recipe)
            except UserError:
                log.warning(
                    "Cannot read the %s data of %s (%s), so training images may be among those scored.",
                    *(role, run_directory, location),
                )


def _read_recipe_data(location: str, role: str, recipe: dict[str, Any]) -> ImageSet:
    if recipe["task"]:
        name, split = location.split(":")
        return data.load(name, split, recipe["data_dir"])
    path = Path(location).expanduser()
    if role == "labelled" and path.suffix.lower() in tables.SUFFIXES:  # it may be partly filled in
        target = data.read(recipe["data"]["target"], labelled=False, skip_damaged=True)
        return read_labelled(path, target, True, ())
    return data.read(location, labelled=False, skip_damaged=True)
