"""Checkpoints from the Hugging Face Hub, through its own client and cache."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from keras_disent.data.storage.downloads import remove_cached_files
from keras_disent.errors import NewerFormatError, UserError
from keras_disent.zoo import archive
from keras_disent.zoo.records import RECORD, WEIGHTS, HubLocation, Record, read_record

LOGIN_HINT = "Log in with `hf auth login`, or set HF_TOKEN."


def fetch(address: str) -> tuple[Path, Record | None]:
    """The weights at `hf://user/repo[@revision]`, checked against the record beside them if there is one."""
    with handle_hub_errors(f"download {address}"):
        uri = huggingface_hub.parse_hf_uri(address)
        if uri.type != "model" or uri.path_in_repo:
            raise UserError(f"{address}: a model's address is hf://USER/REPO or hf://USER/REPO@REVISION.")
        weights = Path(huggingface_hub.hf_hub_download(uri.id, WEIGHTS, revision=uri.revision))
        # The snapshot directory is named after its commit. A branch could move between the two downloads.
        record_path = _download_optional_file(uri.id, RECORD, weights.parent.name)
    with _remove_cached_on_error(weights, record_path):
        record = read_record(record_path, f"{address}/{RECORD}") if record_path else None
        if record:
            record.verify(weights, address)
        else:
            archive.read_config(weights, address)
    return weights, record


def fetch_recorded(location: HubLocation, record: Record) -> Path:
    """A zoo checkpoint's weights. Once they are cached, the pinned revision needs no network."""
    with handle_hub_errors(f"download {record.name} from {location}"):
        weights = Path(huggingface_hub.hf_hub_download(location.repo, WEIGHTS, revision=location.revision))
    with _remove_cached_on_error(weights):
        record.verify(weights, str(location))
    return weights


def _download_optional_file(repo: str, name: str, commit: str) -> Path | None:
    # The cache records that a commit lacks a file, but a download would ask the server again.
    if not isinstance(huggingface_hub.try_to_load_from_cache(repo, name, revision=commit), str | None):
        return None
    try:
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=commit))
    except errors.RemoteEntryNotFoundError:
        return None


@contextlib.contextmanager
def _remove_cached_on_error(*files: Path | None) -> Iterator[None]:
    """Remove `files` from the cache if the block rejects them. The client verifies only a download's length."""
    try:
        yield
    except NewerFormatError:
        raise
    except UserError as error:
        remove_cached_files(filter(None, files))
        raise UserError(f"{error} It was removed from the cache; the next attempt downloads it again.") from None


@contextlib.contextmanager
def handle_hub_errors(action: str) -> Iterator[None]:
    """Convert any exception of the Hub client into a `UserError` that names `action` and the cause."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the client passes on those of its HTTP and storage libraries
        raise UserError(f"Could not {action}: {_describe_error(error)}") from error


def _describe_error(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision (404)."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"the repository has no {WEIGHTS} (404)."
    if isinstance(error, errors.GatedRepoError):
        return f"the repository is gated ({status}). Accept its terms on its page. {LOGIN_HINT}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"the repository does not exist, or is private ({status}). If it is yours: {LOGIN_HINT}"
    if status == 401:
        return f"the Hub did not accept your token, or got none (401). {LOGIN_HINT}"
    if status == 403:
        return "your token may not do that there (403). Publishing needs a write token for that namespace."
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "the Hub cannot be reached, and the file is not in the cache."
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, Exception):  # how a failed upload is wrapped
        return _describe_error(error.__cause__)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}."
