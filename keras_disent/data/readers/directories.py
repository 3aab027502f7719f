"""Trees of image files, labelled by their class directories or by a metadata file."""

import logging
import os
import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import check_classes, format_list, normalize_class_name
from keras_disent.data.readers.class_directories import check_empty_classes, find_class_directories
from keras_disent.data.readers.file_listing import is_image_name, is_metadata_name, walk_directory
from keras_disent.data.readers.path_resolution import search_files
from keras_disent.data.readers.table_formats import NoTableError
from keras_disent.data.readers.tables import Table, parse_table
from keras_disent.data.storage.file_contents import make_file_store, read_file
from keras_disent.data.storage.stores import Store
from keras_disent.errors import UserError

log = logging.getLogger(__name__)


def read_directory(
    directory: Path,
    labelled: bool | None,
    known: Sequence[str] = (),
    files: Sequence[str] | None = None,
    is_subset: bool = False,
) -> ImageSet:
    """The images among `files`, which are relative to `directory` and default to all. See `read_tree`."""
    files = list(walk_directory(directory)) if files is None else files
    paths = [os.path.join(directory, *file.split("/")) for file in files if is_image_name(file)]  # noqa: PTH118 (speed)
    store = make_file_store(paths, str(directory))
    return read_tree(store, files, lambda file: read_file(directory / file), labelled, known, is_subset)


def read_tree(
    store: Store,
    files: Sequence[str],
    read_bytes: Callable[[str], bytes],
    labelled: bool | None,
    known: Sequence[str],
    is_subset: bool = False,
) -> ImageSet:
    """Label the images of a directory or an archive. Their order never depends on the labels.

    Args:
        store: The images among `files`, in the same order.
        files: The tree's relative POSIX paths.
        read_bytes: Reads one of the metadata files among `files`.
        labelled: As in `read`.
        known: As in `read`.
        is_subset: Whether a pattern selected the images, so that a metadata file may list others too.
    """
    if not len(store):
        raise UserError(f"{store.name} holds no image files (such as .jpg, .png, .webp, .bmp, .heic or .tif).")
    images, image_files = ImageSet.of(store), list(filter(is_image_name, files))
    if labelled is False:
        return images
    try:
        metadata = _read_metadata(files, read_bytes, store.name, should_warn=bool(labelled))
    except UserError as error:
        return images.after_label_fault(error, labelled)
    if metadata:
        file, table = metadata
        return images.labelled_by(
            lambda: _match_metadata(image_files, file, table, known, is_subset), labelled, table.declared_classes
        )

    def get_directory_labels() -> list[str]:
        directories = find_class_directories(image_files, known)
        names = [normalize_class_name(posixpath.basename(directory)) for directory in directories]
        if labelled:
            check_empty_classes(files, set(directories), store.name, known)
            try:
                check_classes(names, known)
            except UserError as error:  # unlike a table's cell, a directory's name is seldom a typing error
                log.warning("%s: each directory is a class, though %s", store.name, error)
        return names

    return images.labelled_by(get_directory_labels, labelled)


def _read_metadata(
    files: Sequence[str], read_bytes: Callable[[str], bytes], name: str, should_warn: bool
) -> tuple[str, Table] | None:
    """The path and the table of the only metadata file that has labels, if there is one."""
    tables = {}
    for file in filter(is_metadata_name, files):
        try:
            table = parse_table(read_bytes(file), file)
        except NoTableError:
            continue
        if table.has_labels:
            tables[file] = table
        elif should_warn:
            log.warning("%s: %s has no `label` column, so it is not used.", name, file)
    if len(tables) > 1:
        raise UserError(f"has several tables of labels: {format_list(list(tables), 5)}. Give one, or its directory.")
    return next(iter(tables.items()), None)


def _match_metadata(images: list[str], file: str, table: Table, known: Sequence[str], is_subset: bool) -> list[str]:
    """Each image's label in the metadata `file`."""
    prefix = file.removesuffix(posixpath.basename(file))
    images = [unicodedata.normalize("NFC", image) for image in images]
    paths = [unicodedata.normalize("NFC", posixpath.normpath(prefix + path)) for path in table.paths]
    if set(images).isdisjoint(paths):
        paths = search_files(table.paths, images, file)
    labels: dict[str, str] = {}
    for path, label in zip(paths, table.validate_labels(known, file), strict=True):
        if labels.setdefault(path, label) != label:
            raise UserError(f"{file} gives {path!r} two labels, {labels[path]!r} and {label!r}. Remove one row.")
    if unlisted := [image for image in images if image not in labels]:
        raise UserError(f"{file} has no row for {format_list(unlisted, 3)}. Add them, or give that file as the data.")
    if not is_subset and (missing := sorted(labels.keys() - set(images))):
        raise UserError(
            f"{file} lists images that are not there: {format_list(missing, 3)}. Restore them or drop the rows."
        )
    return [labels[image] for image in images]
