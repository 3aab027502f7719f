"""Cars3D, which has no splits of its own: `test` is 16 of each car's 96 views, and `train` the others."""

from pathlib import Path

import numpy as np

from keras_disent.data.catalogue.datasets import Dataset
from keras_disent.data.image_set import ImageSet
from keras_disent.data.progress import show_progress
from keras_disent.data.readers.columnar import read_column, read_shards
from keras_disent.data.storage.pixels import resize
from keras_disent.data.storage.stores import ArrayStore
from keras_disent.errors import UserError

AZIMUTH_COUNT, ELEVATION_COUNT, IMAGE_SIZE = 24, 4, 64
TEST_VIEW_COUNT = 16


def find_cars(dataset: Dataset, split: str, directory: Path) -> ImageSet | None:
    """From the authors' files, or from one `train.parquet` with the columns `azimuth` and `elevation`."""
    if meshes := sorted(directory.glob("car_*_mesh.mat")):
        images = _read_renders(meshes, dataset.name)
    elif (file := directory / "train.parquet").is_file():
        views = {name: read_column(file, name) for name in ("azimuth", "elevation")}
        images = read_shards([file], dataset.name, True, numbered=True).with_factors(**views)
    else:
        return None
    # RandomState's stream is the same in every NumPy version.
    random_keys = np.random.RandomState(0).rand(len(images.class_names), AZIMUTH_COUNT * ELEVATION_COUNT)
    ranks = random_keys.argsort(1).reshape(-1, AZIMUTH_COUNT, ELEVATION_COUNT)
    is_test = ranks[images.labels, images.factors["azimuth"], images.factors["elevation"]] < TEST_VIEW_COUNT
    return images.take(is_test == (split == "test"))


def _read_renders(files: list[Path], name: str) -> ImageSet:
    from scipy.io import loadmat

    pixels = np.empty((len(files), AZIMUTH_COUNT * ELEVATION_COUNT, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    for views, file in zip(pixels, show_progress(files, f"Reading {name}", unit="car"), strict=True):
        try:
            stored = loadmat(file, variable_names=["im"])["im"].transpose(3, 4, 0, 1, 2)
            views[:] = resize(stored.reshape(-1, *stored.shape[2:]), IMAGE_SIZE)
        except Exception as error:  # SciPy has several exception types
            raise UserError(f"{file} is corrupt ({error}).") from error
    car, azimuth, elevation = np.indices((len(files), AZIMUTH_COUNT, ELEVATION_COUNT)).reshape(3, -1)
    images = ImageSet.of(ArrayStore(pixels.reshape(-1, IMAGE_SIZE, IMAGE_SIZE, 3), name))
    return images.with_labels(car).with_factors(azimuth=azimuth, elevation=elevation)
