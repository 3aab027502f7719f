"""Datasets through TensorFlow Datasets, which is imported only when one is requested."""

import contextlib
import functools
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list
from keras_disent.data.progress import show_progress
from keras_disent.data.readers.shards import choose_split
from keras_disent.data.storage import downloads
from keras_disent.data.storage.cache import get_cache_directory
from keras_disent.data.storage.spool import Spool
from keras_disent.data.storage.stores import EncodedStore
from keras_disent.errors import UserError, make_unknown_name_error

ADDRESS = re.compile(r"tfds:(?P<dataset>(?P<name>\w+)(/[\w.-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?)(:(?P<split>.+))?")
LABEL_FEATURES = ("label", "label_shape")


def read_tfds(address: str, labelled: bool | None) -> ImageSet:
    """Download, prepare and read `tfds:NAME[/CONFIG][:VERSION][:SPLIT]`."""
    import tensorflow_datasets as tfds

    match = ADDRESS.fullmatch(address)
    if not match:
        raise UserError(f"{address}: a TFDS address is tfds:NAME[:SPLIT].")
    known = tfds.list_builders(with_community_datasets=False)
    if match["name"] not in known and not any(Path(root, match["name"]).is_dir() for root in _list_data_directories()):
        raise make_unknown_name_error("TFDS dataset", match["name"], known)
    with _handle_download(match["name"], address):
        builder = tfds.builder(match["dataset"])
        _find_image_feature(builder, address)  # fails before a long download if the dataset has no images
        if not builder.is_prepared():
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return read_prepared(builder, match["split"], address, labelled)


def read_prepared(builder: Any, split: str | None, name: str, labelled: bool | None) -> ImageSet:
    """One split of a prepared dataset. Its other class features are the set's factors."""
    import tensorflow_datasets as tfds

    features = builder.info.features
    image = _find_image_feature(builder, name)
    classes = [key for key in features if isinstance(features[key], tfds.features.ClassLabel)]
    columns: dict[str, list[int]] = {key: [] for key in classes if labelled is not False}
    if not split or split.isidentifier():  # anything else is TFDS's own syntax, such as train[:10%]
        split = choose_split(builder.info.splits, split, name)

    def iterate_contents() -> Iterator[bytes]:
        try:
            examples = builder.as_dataset(split, decoders={image: tfds.decode.SkipDecoding()})
            for example in show_progress(examples.as_numpy_iterator(), f"Reading {name}"):
                for key, values in columns.items():
                    values.append(int(example[key]))
                yield example[image]
        except MemoryError:
            raise
        except Exception as error:  # TFDS asserts on a bad split, and TensorFlow has its own errors for a bad file
            raise UserError(f"{name}: cannot read split {split!r} ({error}).") from error

    images = ImageSet.of(EncodedStore(Spool(iterate_contents()), name))
    label = next((key for key in (*LABEL_FEATURES, *(builder.info.supervised_keys or ())) if key in classes), None)

    def get_labels() -> list[str | None]:
        if label is None:
            raise UserError(f"has no `label` feature. Its features: {format_list(list(features))}.")
        names = dict(enumerate(features[label].names))  # TFDS marks an unlabelled example with -1
        return [names.get(number) for number in columns[label]]

    images = images.labelled_by(get_labels, labelled)
    if images.labels is not None:
        images = images.with_classes(features[label].names)
    factors = {key.removeprefix("label_"): np.array(values) for key, values in columns.items() if key != label}
    return images.with_factors(**factors)


def find_prepared_builder(directory: Path) -> Any:
    """The builder of a directory that TFDS has prepared, or None."""
    if not all((directory / file).is_file() for file in ("dataset_info.json", "features.json")):
        return None
    import tensorflow_datasets as tfds

    return tfds.builder_from_directory(directory)


def get_builder(dataset: str) -> Any:
    import tensorflow_datasets as tfds

    return tfds.builder_cls(dataset)()


def download_originals(builder: Any, file_names: Sequence[str]) -> list[Path]:
    """Download some of the files that TFDS builds a dataset from, verified by its checksums, into its cache.

    Preparing the dataset instead would fetch all of them, shuffle the examples and encode each again.
    """
    import tensorflow_datasets as tfds

    directory = Path(builder.data_dir_root) / "downloads"
    with _handle_download(builder.name, f"{builder.name} through TFDS"):
        urls = {info.filename: url for url, info in builder.url_infos.items()}
        manager = tfds.download.DownloadManager(
            download_dir=directory,
            manual_dir=directory / "manual",
            url_infos=builder.url_infos,
            dataset_name=builder.name,
        )
        try:
            return [Path(manager.download(urls[name])) for name in file_names]
        finally:
            for unfinished in (directory / builder.name).glob("*.tmp.*"):
                shutil.rmtree(unfinished, ignore_errors=True)


@contextlib.contextmanager
def _handle_download(dataset: str, description: str) -> Iterator[None]:
    """Lock `dataset` against other processes, translate errors, and give TFDS's downloader a timeout."""
    from tensorflow_datasets.core.download import downloader

    with downloads.handle_download_errors(description), FileLock(get_cache_directory("locks") / f"tfds-{dataset}"):
        open_url = downloader._open_url  # it forwards keywords to requests; TFDS has no public timeout setting
        downloader._open_url = functools.partial(open_url, timeout=downloads.TIMEOUT_SECONDS)
        try:
            yield
        finally:
            downloader._open_url = open_url


def _list_data_directories() -> list[Any]:
    from tensorflow_datasets.core.utils import file_utils

    return file_utils.list_data_dirs()


def _find_image_feature(builder: Any, name: str) -> str:
    import tensorflow_datasets as tfds

    features = builder.info.features
    keys = [key for key in features if isinstance(features[key], tfds.features.Image)]
    if not keys:
        raise UserError(f"{name} has no image feature. Its features: {format_list(list(features))}.")
    return "image" if "image" in keys else keys[0]
