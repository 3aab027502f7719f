"""A checkpoint's record: its weights' checksum, provenance and location. This module does not import Keras."""

import builtins
from pathlib import Path
from typing import Any, Literal

import pydantic

from keras_disent import resources
from keras_disent.errors import UserError, check_format_version, make_unknown_name_error
from keras_disent.files import hash_file, read_json, write_json

FORMAT_VERSION = 1
WEIGHTS, RECORD, CARD, PICTURE = "model.keras", "record.json", "README.md", "reconstructions.png"


class _Frozen(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)


class DataUsed(_Frozen):
    """One benchmark set in one role."""

    role: Literal["source", "target", "test"]
    name: str
    split: str
    credit: str
    licence: str
    images: int | None = None
    differs: str | None = None
    """How the copy that was used differs from the official set. None if no difference is known."""


class HubLocation(_Frozen):
    """A commit of a repository on the Hugging Face Hub."""

    repo: str
    revision: str

    def __str__(self) -> str:
        return f"hf://{self.repo}@{self.revision}"


class Record(_Frozen):
    """One checkpoint. The fields that come from a run are empty for a model that was published as a single file."""

    format_version: int = FORMAT_VERSION
    name: str
    method: str
    sha256: str = pydantic.Field(pattern="^[0-9a-f]{64}$")
    size: int
    """The size of the weights file, in bytes."""
    half_precision: bool = False
    pictured: bool = False
    """Whether its reconstructions of some test images are beside the record."""
    class_names: tuple[str, ...]
    adapts: bool
    backbone: str | None = None
    """The backbone that it reads features from."""
    licence: str | None = None
    """The weights' licence, by its identifier on the Hub."""
    accuracy: float | None = None
    """The accuracy of this file on the test data, from 0 to 1."""
    metrics: dict[str, Any] = pydantic.Field(default_factory=dict)
    """The run's `metrics.json`, measured before any rounding of the weights."""
    recipe: dict[str, Any] = pydantic.Field(default_factory=dict)
    """The resolved recipe, without local paths."""
    seed: int | None = None
    data: tuple[DataUsed, ...] = ()
    hardware: str | None = None
    hub: HubLocation | None = None
    """Where `load` downloads the weights. None: they are beside the record."""

    @property
    def probes(self) -> dict[str, float] | None:
        """The class probe's accuracy from the `task` code and the `style` code, and the `chance` level."""
        return self.metrics.get("probes")

    @property
    def test_data(self) -> DataUsed | None:
        """The benchmark set that `accuracy` was measured on."""
        return next((used for used in self.data if used.role == "test"), None)

    def write(self, directory: Path) -> None:
        write_json(directory / RECORD, self.model_dump(mode="json"))

    def verify(self, weights: Path, called: str) -> None:
        """Raise `UserError` unless the file `weights` has this record's SHA-256. `called` is its display name."""
        if (checksum := hash_file(weights)) != self.sha256:
            raise UserError(
                f"{called} fails its checksum: its sha256 is {checksum[:12]}..., and its record says "
                f"{self.sha256[:12]}.... The file is corrupt or was changed."
            )


def read_record(path: Path, display_name: str | None = None) -> Record:
    try:
        content = read_json(path)
        check_format_version(content["format_version"], FORMAT_VERSION, display_name or str(path))
        return Record.model_validate(content)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UserError(f"{display_name or path} is corrupt, or is not a keras-disent record.") from None


def list_names(zoo: Path | None = None) -> builtins.list[str]:
    # A name with a leading dot is the temporary directory of a write in progress.
    return sorted(path.parent.name for path in (zoo or resources.ZOO).glob(f"[!.]*/{RECORD}"))


def find(name: str, zoo: Path | None = None) -> Record:
    """One checkpoint's record. `zoo` is a directory of checkpoints other than the bundled one."""
    if name not in (known := list_names(zoo)):
        raise make_unknown_name_error("checkpoint", name, known)
    return read_record((zoo or resources.ZOO) / name / RECORD)


def list(zoo: Path | None = None) -> builtins.list[Record]:
    """Every checkpoint's record, in the order of their names."""
    return [read_record((zoo or resources.ZOO) / name / RECORD) for name in list_names(zoo)]
