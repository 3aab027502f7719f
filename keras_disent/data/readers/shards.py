"""Grouping Parquet and Arrow files into splits, by the Hub's naming conventions."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import TypeVar

from keras_disent.data.labels import format_list
from keras_disent.data.readers.file_listing import is_metadata_name, list_entries
from keras_disent.errors import UserError, make_unknown_name_error

SUFFIXES = (".parquet", ".arrow")
SHARD_STEM = re.compile(r"(?P<split>.*?)(-\d+-of-(?P<total>\d+)(-\w+)?|(^|[-_.])\d+)?", re.S)
ARROW_CACHE_FILE = re.compile(r"(^|/)cache-\w+\.arrow$")  # `Dataset.map` writes these beside the shards
File = TypeVar("File", bound=PurePath)


def is_shard_name(path: str) -> bool:
    return path.endswith(SUFFIXES) and not is_metadata_name(path) and not ARROW_CACHE_FILE.search(path)


def list_shards(directory: Path) -> list[Path]:
    return [Path(entry) for entry in list_entries(directory) if is_shard_name(entry.name) and entry.is_file()]


def get_split(file: PurePath) -> str:
    """`train` for `train.parquet`, `train-00000-of-00002.parquet`, `train/0000.parquet` and `train/data-0.arrow`."""
    split = _parse_stem(file)["split"]
    return file.parent.name if not split or (split, file.suffix) == ("data", ".arrow") else split


def select_shards(files: Iterable[File], split: str | None, name: str, require_complete: bool = True) -> list[File]:
    """The `files` of `split`, as `choose_split` resolves it. `require_complete` checks that none is missing."""
    files = sorted(files)
    split = choose_split(set(map(get_split, files)), split, name)
    shards = [file for file in files if get_split(file) == split]
    if not require_complete:
        return shards
    if len(directories := sorted({str(file.parent) for file in shards})) > 1:
        raise UserError(
            f"{name} has a {split!r} split in several directories. Add one to the path: {format_list(directories)}."
        )
    if (total := _parse_stem(shards[0])["total"]) and int(total) != len(shards):
        raise UserError(f"{name}: found {len(shards)} of the {int(total)} files of {split!r} in {directories[0]}.")
    return shards


def choose_split(splits: Iterable[str], requested: str | None, name: str) -> str:
    """The `requested` split. It defaults to the only one of `splits`, or else to `train`."""
    splits = sorted(splits)
    split = requested or (splits[0] if len(splits) == 1 else "train")
    if split not in splits:
        raise make_unknown_name_error(f"{name} split", split, splits)
    return split


def _parse_stem(file: PurePath) -> dict[str, str]:
    match = SHARD_STEM.fullmatch(file.stem)
    assert match  # the pattern matches any string
    return match.groupdict()
