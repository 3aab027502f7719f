"""`load`: load a model by checkpoint name, Hub address or path."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from keras_disent import resources
from keras_disent.errors import UserError, check_format_version
from keras_disent.models.registry import get_model_class
from keras_disent.zoo import archive, records
from keras_disent.zoo.records import RECORD, WEIGHTS, Record

if TYPE_CHECKING:
    import keras

    from keras_disent.models.base import Disentangler


class ModelFile(NamedTuple):
    """A local model file, verified against its record if it has one."""

    weights: Path
    record: Record | None


def load(model: str | Path, zoo: Path | None = None) -> "Disentangler":
    """A trained model, without an optimizer. No code from the file is run.

    Args:
        model: A checkpoint's name, `hf://user/repo@revision`, a `.keras` file or a run directory.
        zoo: A directory of checkpoints to look names up in, instead of the bundled one.
    """
    return load_file(locate(model, zoo).weights, str(model))


def locate(model: str | Path, zoo: Path | None = None) -> ModelFile:
    """Find or download what `load` takes. An existing path takes precedence over a checkpoint name."""
    if not isinstance(model, str | Path) or not model:
        raise UserError(f"A model is named by a checkpoint, an hf:// address or a path, not by {model!r:.80}.")
    if str(model).startswith("hf:/"):  # a Path has only one slash left
        from keras_disent.zoo import hub  # the Hub's client takes a tenth of a second to import

        return ModelFile(*hub.fetch("hf://" + str(model).removeprefix("hf:").lstrip("/")))
    path = Path(model).expanduser()
    if path.exists():
        return _locate_on_disk(path)
    if path.suffix or path.name != str(model):
        hint = f" For a repository on the Hub, write hf://{model}." if str(model).count("/") == 1 else ""
        raise UserError(f"There is no model at {model}: no such file or directory.{'' if path.suffix else hint}")
    record = records.find(str(model), zoo)
    if record.hub:
        from keras_disent.zoo import hub

        return ModelFile(hub.fetch_recorded(record.hub, record), record)
    return _locate_on_disk((zoo or resources.ZOO) / str(model))


def _locate_on_disk(path: Path) -> ModelFile:
    weights = path / WEIGHTS if path.is_dir() else path
    if not weights.exists():
        if subdirectories := sorted(file.parent.name for file in path.glob(f"[!.]*/{WEIGHTS}")):
            raise UserError(
                f"{path} holds several models. Give one of its subdirectories: {', '.join(subdirectories)}."
            )
        raise UserError(f"{path} has no {WEIGHTS}. If its training was interrupted, the same command finishes it.")
    if weights.name != WEIGHTS or not weights.with_name(RECORD).exists():
        return ModelFile(weights, None)
    record = records.read_record(weights.with_name(RECORD))
    record.verify(weights, str(weights))
    return ModelFile(weights, record)


def load_network(path: Path) -> "keras.Model":
    """Load a user's Keras model as a backbone. It is validated now, so that the model that embeds it will load."""
    import keras

    from keras_disent.zoo.config_validation import validate_config

    validate_config(archive.read_keras_config(path, str(path)), str(path))
    return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)


def load_file(weights: Path, display_name: str) -> "Disentangler":
    method, config = archive.read_config(weights, display_name)

    import keras  # late, so that an invalid name or file is rejected without the import's delay

    from keras_disent.models.model_format import FORMAT_VERSION
    from keras_disent.zoo.config_validation import validate_config

    get_model_class(method)
    try:
        check_format_version(config["config"]["format_version"], FORMAT_VERSION, display_name)
        validate_config(config, display_name)
        with tempfile.TemporaryDirectory() as directory:
            # Keras chooses its reader by the suffix, which must be that of the format just validated.
            keras_path = weights if weights.suffix == ".keras" else shutil.copy(weights, Path(directory, WEIGHTS))
            return keras.saving.load_model(Path(keras_path).absolute(), compile=False, safe_mode=True)
    except UserError:
        raise
    except Exception as error:  # Keras and h5py raise many types for a file that does not match its configuration
        cause = " ".join(str(error).rpartition("Exception encountered:")[2].split())[:200]
        raise UserError(f"{display_name} is corrupt: it does not load ({type(error).__name__}: {cause}).") from error
