"""`labels.json`: every target label that a run was given, so that a later round adds to them."""

from pathlib import Path
from typing import Any

from keras_disent import run_files
from keras_disent.data.image_set import ImageSet
from keras_disent.data.joining import SAMPLED_AT_RANDOM, join_image_sets
from keras_disent.errors import UserError
from keras_disent.files import read_json, write_json
from keras_disent.training.data_arguments import IN_MEMORY, list_sets
from keras_disent.training.label_merging import get_label_names, get_random_label_mask
from keras_disent.training.splits import DataSplits, read_labelled_sets


def write_label_record(run: Path, labelled: ImageSet) -> None:
    """Record each labelled example's content digest, class and sampling. Its path is there for a person to read."""
    is_random = get_random_label_mask(labelled).tolist()
    entries = [
        {"path": path, "label": label, "digest": labelled.digest(row), SAMPLED_AT_RANDOM: is_random[row]}
        for row, (path, label) in enumerate(zip(labelled.paths, get_label_names(labelled), strict=True))
    ]
    write_json(run / run_files.LABELS, entries)


def read_labels_by_digest(run: Path) -> dict[str, str]:
    """Return the class of each `ImageSet.digest` that `run` has recorded a label for, without reading any data."""
    entries = _read_entries(run) if (run / run_files.LABELS).exists() else []
    return {entry["digest"]: entry["label"] for entry in entries}


def read_label_record(run: Path, splits: DataSplits) -> ImageSet | None:
    """Return the labelled examples that `run` trains on, or None if it has none.

    The examples are found by content, first in `splits`, so a label table may since have been replaced or deleted.
    """
    locations = list_sets(run_files.read_recipe(run)["data"].get("labelled"))
    if not locations:
        return None
    if not (run / run_files.LABELS).exists():  # format version 1 has no record
        return splits.labelled if IN_MEMORY in locations else read_labelled_sets(locations, splits, skip_damaged=True)

    entries = _read_entries(run)
    candidates = [examples for examples in (splits.target, splits.labelled) if examples is not None]
    missing_digests = {entry["digest"] for entry in entries}.difference(*map(_map_by_digest, candidates))
    for location in locations:
        is_deleted = location == IN_MEMORY or (Path(location).is_absolute() and not Path(location).exists())
        if missing_digests and not is_deleted:
            candidates.append(read_labelled_sets(location, splits, skip_damaged=True))
            missing_digests -= _map_by_digest(candidates[-1]).keys()
    if missing_digests:
        path = next(entry["path"] for entry in entries if entry["digest"] in missing_digests)
        raise UserError(
            f"{run} trained on {len(missing_digests):,} labelled examples that cannot be found, such as {path}. "
            "Give them as another --labelled, or choose another --out."
        )
    pool = join_image_sets([examples.without_labels() for examples in candidates])
    rows = _map_by_digest(pool)
    recorded = pool.take([rows[entry["digest"]] for entry in entries])
    recorded = recorded.with_factors(**{SAMPLED_AT_RANDOM: [entry[SAMPLED_AT_RANDOM] for entry in entries]})
    return recorded.with_labels([entry["label"] for entry in entries]).with_name(str(run / run_files.LABELS))


def _read_entries(run: Path) -> list[dict[str, Any]]:
    try:
        return read_json(run / run_files.LABELS)
    except ValueError as error:
        raise UserError(f"Cannot read {run / run_files.LABELS}: {error}") from None


def _map_by_digest(examples: ImageSet) -> dict[str, int]:
    return {examples.digest(row): row for row in reversed(range(len(examples)))}
