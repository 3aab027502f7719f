from pathlib import Path

import numpy as np
import pytest

from tests.unit.models import tiny
from tests.unit.training.conftest import eager_training, package_log  # noqa: F401 (fixtures)

TINY_DICYR = [f"--set=model.{name}={value}" for name, value in tiny.DICYR.items()] + ["--set=training.batch_size=8"]
CLASS_NAMES = np.array(["cat", "dog", "emu"])


def read_files(directory):
    """Return the bytes of each visible file in `directory` by name."""
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*") if path.is_file()}


@pytest.fixture(scope="package")
def image_directory(tmp_path_factory):
    """A directory with source.npz, target.npz and test.npz."""
    directory = tmp_path_factory.mktemp("images")
    for seed, name in enumerate(("source", "target", "test")):
        images, labels = tiny.make_images(36, seed=seed)
        np.savez(directory / f"{name}.npz", images=images + np.uint8(5 * seed), labels=labels)
    return directory
