"""`read`: dispatching each DATA form to its reader."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list, parse_class_list
from keras_disent.data.readers import archives, columnar, shards, tables
from keras_disent.data.readers.directories import read_directory
from keras_disent.data.readers.file_listing import is_image_name, walk_directory
from keras_disent.data.readers.npz import read_npz
from keras_disent.data.readers.path_resolution import resolve_paths
from keras_disent.data.readers.table_formats import parse_lines
from keras_disent.data.readers.tfds import read_tfds
from keras_disent.data.storage.file_contents import make_file_store, read_file
from keras_disent.errors import UserError

DATA_FORMS = (
    "a directory, .zip or .tar.gz of images, an image, a .csv, .txt, .jsonl, .parquet, .arrow or .npz file, "
    "tfds:NAME[:SPLIT] or hf://datasets/USER/REPO"
)
MAX_ERRORS_SHOWN = 20
log = logging.getLogger(__name__)


def read(
    data: str | Path,
    labelled: bool | None = None,
    skip_damaged: bool = False,
    *,
    classes: str | Path | Sequence[Any] | None = None,
    known: Sequence[str] = (),
) -> ImageSet:
    """Read DATA, and check that every image in it can be decoded.

    Args:
        data: A directory, zip or tar archive of images, an image, a table of paths and labels, Parquet or Arrow files
            in the Hub's image layout, an `.npz` with `images` or `features`, `tfds:NAME[:SPLIT]` or
            `hf://datasets/USER/REPO`.
        labelled: True requires labels. None reads them if every image has one. False, for a target domain, never
            reads them, and sorts a directory's images by content, since their order by name follows their classes.
        skip_damaged: Skip corrupt images with a warning. Otherwise they are an error.
        classes: The set's classes in order, or a text file with one on each line. Labels are their names or indices.
        known: The classes of a model or source. Like `classes`, they determine which directories are classes and
            whether `a` and `A` are two, but they do not change the set's `class_names`.
    """
    listed_classes = read_classes(classes)
    images, is_tree = _open_data(str(data), labelled, listed_classes or known)
    images = check_images(images, skip_damaged)
    if is_tree and labelled is False:
        return images.in_content_order()
    return images.with_classes(listed_classes, listed=True) if listed_classes and images.labels is not None else images


def read_classes(classes: str | Path | Sequence[Any] | None) -> tuple[str, ...]:
    """The class names in a list, or in a text file with one on each line."""
    if not isinstance(classes, str | Path):
        return parse_class_list(() if classes is None else classes)
    if not (names := parse_lines(read_file(Path(classes).expanduser()), str(classes))):
        raise UserError(f"{classes} is empty. Write one class on each line.")
    return parse_class_list(names)


def read_table_images(
    table: tables.Table, path: Path, labelled: bool | None, known: Sequence[str] = (), root: Path = Path()
) -> ImageSet:
    """The image files that `table` lists. Their paths are relative to the table's `path`, or else to `root`."""
    images = ImageSet.of(make_file_store(table.paths and resolve_paths(table.paths, path, root), str(path)))
    return images.labelled_by(lambda: table.validate_labels(known), labelled, table.declared_classes)


def check_images(images: ImageSet, skip_damaged: bool) -> ImageSet:
    """Raise a UserError that lists the corrupt images, or with `skip_damaged`, return the set without them."""
    errors = images.damaged()
    if not errors:
        return images
    messages = list(errors.values())
    summary = f"{len(errors):,} of the {len(images):,} images in {images.name} cannot be read"
    has_valid_images = len(errors) < len(images)
    if skip_damaged and has_valid_images:
        log.warning("%s, and are skipped:\n  %s", summary, "\n  ".join(messages))
        remaining = images.take(np.delete(np.arange(len(images)), list(errors)))
        if images.labels is not None and len(emptied := np.setdiff1d(images.labels, np.asarray(remaining.labels))):
            names = [images.class_names[label] for label in emptied]
            log.warning("That leaves no image of the class %s.", format_list(names))
        return remaining
    if len(messages) > MAX_ERRORS_SHOWN:
        messages[MAX_ERRORS_SHOWN:] = [f"and {len(messages) - MAX_ERRORS_SHOWN:,} more"]
    remedy = "\nFix them, or pass --skip-damaged (in Python, skip_damaged=True)." if has_valid_images else ""
    raise UserError(f"{summary}:\n  " + "\n  ".join(messages) + remedy)


def _open_data(data: str, labelled: bool | None, known: Sequence[str]) -> tuple[ImageSet, bool]:
    """The unchecked images, and whether they are a file tree, whose order by name follows the classes."""
    if data.startswith("tfds:"):
        return read_tfds(data, labelled), False
    if data.startswith("hf://"):
        from keras_disent.data.readers import hub

        download = hub.download_dataset(data)
        if download.shards:
            return columnar.read_shards(download.shards, data, labelled, known=known), False
        if download.files:
            return read_directory(download.path, labelled, known, download.files, download.is_subset), True
        return _open_file(download.path, data, labelled, known, download.root)
    path = Path(data).expanduser()
    if not data or not path.exists():
        raise UserError(f"No such file or directory: {data!r}. DATA is {DATA_FORMS}.")
    if not path.is_dir():
        return _open_file(path, data, labelled, known, Path())
    files = list(walk_directory(path))
    shard_files = [path / file for file in files if shards.is_shard_name(file)]
    if not shard_files or any(map(is_image_name, files)):
        return read_directory(path, labelled, known, files), True
    if len(set(map(shards.get_split, shard_files))) > 1:
        names = [file.relative_to(path).as_posix() for file in shard_files]
        raise UserError(f"{path} holds several splits. Give the file or directory of one: {format_list(names)}.")
    return columnar.read_shards(shards.select_shards(shard_files, None, data), data, labelled, known=known), False


def _open_file(path: Path, name: str, labelled: bool | None, known: Sequence[str], root: Path) -> tuple[ImageSet, bool]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return archives.read_zip(path, labelled, known), True
    if path.name.lower().endswith(archives.TAR_SUFFIXES):
        return archives.read_tar(path, labelled, known), True
    if suffix in tables.SUFFIXES or (suffix == ".parquet" and columnar.is_path_table(path)):
        return read_table_images(tables.parse_table(read_file(path), str(path)), path, labelled, known, root), False
    if suffix in shards.SUFFIXES:
        return columnar.read_shards([path], name, labelled, known=known), False
    if suffix == ".npz":
        return read_npz(path, labelled, known), False
    if not is_image_name(path.name):
        raise UserError(f"{path}: cannot read this kind of file. DATA is {DATA_FORMS}.")
    if labelled:
        raise UserError(f"{path}: a single image has no label. Give a directory of class directories, or a CSV.")
    return ImageSet.of(make_file_store([str(path)], name)), False
