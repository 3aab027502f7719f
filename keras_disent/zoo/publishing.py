"""Uploading checkpoints to the Hugging Face Hub."""

import contextlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils import HFValidationError, validate_repo_id

from keras_disent import resources
from keras_disent.data.storage.downloads import set_hub_timeout
from keras_disent.errors import UserError
from keras_disent.run_files import METRICS, RECIPE, REPORT, read_recipe
from keras_disent.zoo import archive, cards, licences, records
from keras_disent.zoo.describing import create_record
from keras_disent.zoo.hub import handle_hub_errors
from keras_disent.zoo.loading import locate
from keras_disent.zoo.records import CARD, PICTURE, RECORD, WEIGHTS, HubLocation, Record

Files = dict[str, Path]
LICENCES_URL = "https://huggingface.co/docs/hub/repositories-licenses"
TIMEOUT_SECONDS = 60
"""The longest wait for the Hub to send or accept the next bytes. The Hub may take this long to create a commit."""
log = logging.getLogger(__name__)


def publish(
    model: str | Path, to: str, *, public: bool = False, licence: str | None = None, with_report: bool = False
) -> list[HubLocation]:
    """Upload a model's weights, record, metrics and card, and return the commit made in each repository.

    Args:
        model: Anything that `load` takes, or the run directory of a task with several pairs.
        to: `user/repo`. For several pairs, the user or organisation that gets one repository per pair.
        public: Create a public repository. If False, uploading to an existing public one is an error.
        licence: The weights' licence, by its identifier on the Hub, such as `apache-2.0`.
        with_report: Also upload the run's `report.html`, which shows its images and their paths.
    """
    run = Path(model).expanduser()
    pairs = read_recipe(run).get("pairs") if (run / RECIPE).exists() and not (run / WEIGHTS).exists() else None
    _check_destination(to, is_namespace=bool(pairs))
    uploads = []
    for source in [run / pair for pair in pairs] if pairs else [model]:  # all are read before any is uploaded
        record, files = _collect_files(source, with_report)
        repo = f"{to}/{record.name}" if pairs else to
        changes = {"name": record.name if record.data else repo.partition("/")[2], "licence": licence or record.licence}
        uploads.append((repo, record.model_copy(update=changes), files))
        _check_card(repo, uploads[-1][1])
    return [_upload(*upload, public) for upload in uploads]


def publish_all(namespace: str, *, public: bool = True, zoo: Path | None = None) -> list[HubLocation]:
    """Upload every checkpoint to `namespace/<name>`, and write that commit into its record, for `load` to follow.

    Args:
        namespace: A user or an organisation on the Hub.
        public: False leaves the checkpoints loadable only with a token that can read the namespace.
        zoo: A directory of checkpoints. Default: the bundled one.
    """
    _check_destination(namespace, is_namespace=True)
    zoo = Path(zoo or resources.ZOO)
    uploads = [
        (record, locate(zoo / record.name if (zoo / record.name / WEIGHTS).exists() else record.name, zoo).weights)
        for record in records.list(zoo)
    ]
    if not uploads:
        raise UserError(f"{zoo} holds no checkpoint.")
    for record, _ in uploads:
        _check_card(f"{namespace}/{record.name}", record)
    locations = []
    for record, weights in uploads:
        files = {WEIGHTS: weights} | _find_picture(record, zoo / record.name)
        locations.append(_upload(f"{namespace}/{record.name}", record, files, public))
        record.model_copy(update={"hub": locations[-1]}).write(zoo / record.name)
    return locations


@contextlib.contextmanager
def _handle_upload_errors(repo: str) -> Iterator[None]:
    # The client has no default timeout, and uploads large files from worker threads.
    with handle_hub_errors(f"publish to {repo}"), set_hub_timeout(TIMEOUT_SECONDS, all_threads=True):
        yield


def _check_destination(to: str, is_namespace: bool) -> None:
    if is_namespace and "/" in to:
        raise UserError(f"Each of these models gets its own repository: give --to a user or organisation, not {to}.")
    if not is_namespace and "/" not in to:
        raise UserError(f"Give --to as USER/REPO, not {to}.")
    try:
        validate_repo_id(to)
    except HFValidationError as error:
        raise UserError(f"Cannot publish to {to}. {error}") from None


def _check_card(repo: str, record: Record) -> None:
    """Validate the card before the repository is created, so that a rejected card leaves no empty repository."""
    with _handle_upload_errors(repo):
        try:
            huggingface_hub.ModelCard(cards.render_card(record, f"hf://{repo}")).validate()
        except ValueError as error:
            raise UserError(
                f"The Hub rejects the card of {repo}, whose licence is {record.licence!r}, so nothing was published. "
                f"Licences are listed at {LICENCES_URL}. Its response: {' '.join(str(error).split())[:200]}"
            ) from None


def _collect_files(model: str | Path, with_report: bool) -> tuple[Record, Files]:
    weights, record = locate(model)
    from_run = weights.name == WEIGHTS and all(weights.with_name(name).exists() for name in (RECIPE, METRICS))
    files = {WEIGHTS: weights} | _find_picture(record, weights.parent)
    if with_report:
        files[REPORT] = weights.with_name(REPORT)
        if not (from_run and files[REPORT].exists()):
            raise UserError(f"{model} is not a run directory with a {REPORT}. Omit --with-report.")
    return record or create_record(weights, weights.parent if from_run else None), files


def _find_picture(record: Record | None, directory: Path) -> Files:
    return {PICTURE: directory / PICTURE} if record and record.pictured and (directory / PICTURE).exists() else {}


def _upload(repo: str, record: Record, files: Files, public: bool) -> HubLocation:
    """Upload in one commit, so that no revision has weights that its record does not describe."""
    record = record.model_copy(update={"hub": None, "pictured": PICTURE in files})
    generated = {
        RECORD: _encode_json(record.model_dump(mode="json")),
        CARD: cards.render_card(record, f"hf://{repo}").encode(),
    }
    if record.metrics:
        generated[METRICS] = _encode_json(record.metrics | {"target_accuracy": record.accuracy})
    if terms := licences.get_mixed_terms(record):
        generated[licences.MIXED_FILE] = terms.encode()
    contents: dict[str, Path | bytes] = {**archive.read_members(files[WEIGHTS]), **files, **generated}
    api = huggingface_hub.HfApi()
    with _handle_upload_errors(repo):
        api.create_repo(repo, private=not public, exist_ok=True)
        existing = api.model_info(repo)  # an existing repository keeps its visibility
        if not public and not existing.private:
            raise UserError(f"{repo} exists and is public. Add --public to publish there, or choose another name.")
        if public and existing.private:
            log.warning("%s exists and is private. It remains private until you change that in its settings.", repo)
        stale = {METRICS, REPORT, PICTURE} & {file.rfilename for file in existing.siblings or ()} - contents.keys()
        operations: list[huggingface_hub.CommitOperation] = [
            *(huggingface_hub.CommitOperationAdd(name, content) for name, content in contents.items()),
            *(huggingface_hub.CommitOperationDelete(name) for name in sorted(stale)),  # they describe an earlier model
        ]
        commit = api.create_commit(repo, operations, commit_message=f"Publish {record.name}")
    log.info("Uploaded %s (%s)", repo, "private" if existing.private else "public")
    return HubLocation(repo=repo, revision=commit.oid)


def _encode_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()
