"""Listing files, without the hidden and system files that operating systems and editors create."""

import os
from collections.abc import Iterator
from pathlib import Path

from keras_disent.errors import UserError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".avif", ".jp2"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif"),
)
METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")  # the Hub's, and Roboflow's
IGNORED_NAMES = {
    *("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"),
    *("Thumbs.db", "desktop.ini"),
}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_metadata_name(path: str) -> bool:
    return path.rpartition("/")[2].lower() in METADATA_NAMES


def is_ignored_name(path: str) -> bool:
    """Whether any component of the relative POSIX `path` is hidden or a system file."""
    return any(name.startswith(".") or name in IGNORED_NAMES for name in path.split("/"))


def list_entries(directory: Path | str) -> list[os.DirEntry[str]]:
    """The entries of `directory` that are not ignored, sorted by name."""
    try:
        with os.scandir(directory) as entries:
            return sorted((entry for entry in entries if not is_ignored_name(entry.name)), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"{directory}: {error.strerror}.") from error


def list_subdirectories(directory: Path) -> list[Path]:
    return [Path(entry) for entry in list_entries(directory) if entry.is_dir()]


def walk_directory(directory: Path | str, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Every path below `directory`, named as in a zip: `cat/`, `cat/1.png`. Links are followed, except in cycles."""
    ancestors = (*ancestors, os.path.realpath(directory))
    for entry in list_entries(directory):
        if not entry.is_dir():
            yield entry.name
        elif os.path.realpath(entry) not in ancestors:
            yield f"{entry.name}/"
            yield from (f"{entry.name}/{name}" for name in walk_directory(entry.path, ancestors))
