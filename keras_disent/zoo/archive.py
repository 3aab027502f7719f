"""Operations on a `.keras` zip archive: validation, extraction and conversion to half precision."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_disent.errors import UserError
from keras_disent.files import write_atomically
from keras_disent.models.registry import get_method_name

CONFIG, METADATA, VARIABLES = "config.json", "metadata.json", "model.weights.h5"
MAX_CONFIG_BYTES = 64 * 2**20
HALF_PRECISION_ERROR = 2.0**-11
"""The maximum relative rounding error of float16, within its normal range."""


def read_config(path: Path, display_name: str) -> tuple[str, dict[str, Any]]:
    """The method name and the configuration of a keras-disent model file."""
    config = read_keras_config(path, display_name)
    if isinstance(config.get("config"), dict) and {"format_version", "settings"} <= config["config"].keys():
        return get_method_name(str(config.get("registered_name"))), config
    raise UserError(f"{display_name} is not a keras-disent model: it holds a {str(config['class_name'])[:80]!r}.")


def read_keras_config(path: Path, display_name: str) -> dict[str, Any]:
    """The configuration of any `.keras` file, after verifying its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            # Keras does not reject a member whose CRC is wrong.
            if corrupt_member := archive.testzip():
                raise UserError(f"{display_name} is corrupt: its member {corrupt_member} fails its checksum.")
            archive.getinfo(VARIABLES)
            with archive.open(CONFIG) as file:
                config = json.loads(file.read(MAX_CONFIG_BYTES))
        return config | {"class_name": config["class_name"]}
    except UserError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        LookupError,
        ValueError,
        TypeError,
        RuntimeError,
    ) as error:
        raise UserError(f"{display_name} is corrupt, or is not a .keras file ({error}).") from None


def read_members(path: Path) -> dict[str, bytes]:
    """The files of the unzipped layout, the only one that `keras.saving.load_model("hf://...")` reads."""
    with zipfile.ZipFile(path) as archive:
        return {member.filename: archive.read(member) for member in archive.infolist() if not member.is_dir()}


def write_half_precision(source: Path, out: Path) -> None:
    """Copy a model with its matrices in half precision and no optimizer. The same weights give the same bytes.

    The result is an ordinary `.keras` file, since Keras casts each stored array to its variable's type.
    """
    with zipfile.ZipFile(source) as archive:
        config, metadata = json.loads(archive.read(CONFIG)), json.loads(archive.read(METADATA))
        members = {
            METADATA: json.dumps({"keras_version": metadata["keras_version"]}).encode(),
            CONFIG: json.dumps(config | {"compile_config": None}).encode(),
            VARIABLES: _convert_variables(archive.read(VARIABLES)),
        }
    with write_atomically(out) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # ZipInfo's date is a fixed one


def _convert_variables(stored: bytes) -> bytes:
    import h5py  # `predict` imports this module, and needs no HDF5

    out = io.BytesIO()
    with h5py.File(io.BytesIO(stored)) as old, h5py.File(out, "w") as new:

        def copy_item(name: str, item: h5py.Group | h5py.Dataset) -> None:
            if name.split("/")[0] == "optimizer":
                return
            if isinstance(item, h5py.Group):
                new.create_group(name)  # without its one attribute, a layer's automatic name, which varies
            else:
                new.create_dataset(name, data=to_half_precision(item[()]), track_times=False).attrs.update(item.attrs)

        old.visititems(copy_item)
    return out.getvalue()


def to_half_precision(values: np.ndarray) -> np.ndarray:
    """`values` in half precision, unless they overflow or underflow it.

    Counters, biases and statistics stay exact: they are small, and variances are used as divisors.
    """
    if values.dtype != np.float32 or values.ndim < 2:
        return values
    with np.errstate(over="ignore", under="ignore"):
        half = values.astype(np.float16)
    exact = values.astype(np.float64)
    return half if np.linalg.norm(half - exact) <= HALF_PRECISION_ERROR * np.linalg.norm(exact) else values
