"""Resolving the paths and ids in a table to image files."""

import logging
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from keras_disent.data.labels import format_list, normalize_identifier
from keras_disent.data.readers.file_listing import is_image_name, walk_directory
from keras_disent.errors import UserError

ABSOLUTE_PATH_OR_URL = re.compile(r"/|[A-Za-z]\w*:/")
LABEL_STUDIO_LOCAL_PREFIX = "/data/local-files/?d="
LABEL_STUDIO_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
log = logging.getLogger(__name__)


class Match(NamedTuple):
    """A `file` that a table's path names, if that path is relative to `directory`."""

    directory: str
    file: str


def resolve_paths(paths: Sequence[str], table: Path, root: Path = Path()) -> list[str]:
    """Resolve `paths` relative to the `table`, or else to `root`, or else by a search below the table's directory."""
    for directory in table.parent, root:
        resolved = [_match_unicode_form(directory / path) for path in paths]
        if any(map(os.path.isfile, resolved)):
            return resolved
    resolved = search_files(paths, filter(is_image_name, walk_directory(table.parent)), str(table))
    return [str(table.parent / path) for path in resolved]


def search_files(paths: Sequence[str], files: Iterable[str], table: str) -> list[str]:
    """For each path, the one of `files` that ends in it, with or without its suffix. Other paths are unchanged."""
    relative_paths, origin = _strip_origin(paths)
    keys = [_get_path_key(path) for path in relative_paths]
    unprefixed_keys = [LABEL_STUDIO_UPLOAD_PREFIX.sub("", key) for key in keys]
    matches_by_key = _match_keys({*keys, *unprefixed_keys}, files)
    row_matches = [
        matches_by_key[key] or matches_by_key[unprefixed] for key, unprefixed in zip(keys, unprefixed_keys, strict=True)
    ]
    if ambiguous := _find_ambiguous(row_matches):
        directory = None
        if len(set(unprefixed_keys)) == len(paths):  # otherwise the images cannot all be in one directory
            directories = {match.directory for matches in row_matches for match in matches}
            directory = _choose_directory(directories, table, origin)
        if directory is not None:
            row_matches = [[match for match in matches if match.directory == directory] for matches in row_matches]
            ambiguous = _find_ambiguous(row_matches)
    if ambiguous:
        raise UserError(
            f"{table}: a row could mean any of {format_list([match.file for match in ambiguous], 3)}. Write each "
            "image's full path, or move the table into its images' directory."
        )
    if image_directories := sorted({matches[0].directory for matches in row_matches if matches} - {""}):
        log.info("%s: found its images in %s.", table, format_list(image_directories, 3))
    return [matches[0].file if matches else path for matches, path in zip(row_matches, paths, strict=True)]


def _match_keys(keys: set[str], files: Iterable[str]) -> dict[str, list[Match]]:
    matches_by_key = defaultdict(list)
    for file in files:
        parts = file.split("/")
        for start in range(len(parts)):
            tail = _get_path_key("/".join(parts[start:]))
            for key in {tail, tail.rpartition(".")[0]} & keys:
                matches_by_key[key].append(Match("/".join(parts[:start]), file))
    return matches_by_key


def _find_ambiguous(row_matches: Iterable[list[Match]]) -> list[Match]:
    return next((matches for matches in row_matches if len(matches) > 1), [])


def _strip_origin(paths: Sequence[str]) -> tuple[list[str], str]:
    """Split paths from another machine or a web server into relative paths and their common directory."""
    if not all(map(ABSOLUTE_PATH_OR_URL.match, paths)):
        return [posixpath.normpath(path) for path in paths], ""
    paths = [_strip_url_syntax(path) if re.search("://|^/data/", path) else path for path in paths]
    origin = "".join(os.path.commonprefix(paths).rpartition("/")[:2])  # noqa: RUF071 (cut back to a whole directory)
    return [path.removeprefix(origin) for path in paths], origin


def _strip_url_syntax(url: str) -> str:
    return unquote(url.rpartition(LABEL_STUDIO_LOCAL_PREFIX)[2].partition("?")[0])


def _choose_directory(directories: set[str], table: str, origin: str) -> str | None:
    """The directory that `origin` ends in, that holds the table, or that is named like it: `train/` for `train.csv`."""

    def get_first_word(name: str) -> str:
        return normalize_identifier(re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", name)[0])

    table_word = get_first_word(Path(table).name)
    for candidates in (
        [directory for directory in directories if directory and origin.endswith(f"/{directory}/")],
        [directory for directory in directories if not directory],
        [directory for directory in directories if table_word in map(get_first_word, directory.split("/"))],
    ):
        if len(candidates) == 1:
            return candidates[0]
    return None


def _get_path_key(path: str) -> str:
    """Windows ignores case, and Label Studio replaces the spaces in an uploaded file's name with underscores."""
    return unicodedata.normalize("NFC", path).lower().replace(" ", "_")


def _match_unicode_form(path: Path) -> str:
    """`path` in the Unicode form in which it exists. A file copied from macOS may have its name in NFD."""
    text = str(path)
    forms = () if text.isascii() else (text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD")))
    return next(filter(os.path.exists, forms), text)  # Path.exists raises on a name that is too long
