"""Telling one set from a list of sets in the data arguments of `kd.adapt`, and recording where each set is."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.data.readers.file_listing import is_image_name

IN_MEMORY = "images in memory"
"""The location that a recipe records for a set without a path."""
CHANNEL_COUNTS = (1, 2, 3, 4)


def list_sets(argument: Any, holds_features: bool = False) -> list[Any]:
    """Return the sets in a data argument: none for None, the items of a list of sets, or else the argument itself.

    A list of images, of image paths, of rows or of `(image, label)` examples is one set.

    Args:
        argument: `source`, `target` or `labelled`.
        holds_features: Whether the run is on features, so that a 2-D array is a set and not a grey image.
    """
    if argument is None:
        return []
    if isinstance(argument, list) and argument and all(_is_set(item, holds_features) for item in argument):
        return argument
    return [argument]


def get_location(dataset: Any) -> str:
    """Return a path made absolute, so that it is found from any directory; any other DATA as it is; or `IN_MEMORY`."""
    if not isinstance(dataset, str | Path):
        return IN_MEMORY
    path = Path(dataset).expanduser()
    return str(path.resolve()) if path.exists() else str(dataset)


def get_locations(argument: Any) -> str | list[str] | None:
    """Return the value that a recipe's `data` records for a data argument."""
    locations = [get_location(dataset) for dataset in list_sets(argument)]
    if len(locations) > 1:
        return locations
    return locations[0] if locations else None


def _is_set(item: Any, holds_features: bool) -> bool:
    if isinstance(item, str | Path):
        return not is_image_name(Path(item).name) or Path(item).is_dir()
    if isinstance(item, tuple) and len(item) == 2:
        return np.ndim(item[1]) > 0 and len(item[0]) == len(item[1])
    if isinstance(item, ImageSet) or hasattr(item, "columns"):
        return True
    shape: tuple[int, ...] = getattr(item, "shape", ())
    if holds_features:
        return len(shape) == 2
    return len(shape) == 4 or (len(shape) == 3 and shape[-1] not in CHANNEL_COUNTS)
