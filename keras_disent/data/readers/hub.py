"""Downloading datasets from the Hugging Face Hub, through its own client and cache."""

import fnmatch
import glob
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import huggingface_hub
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from keras_disent.data.labels import format_list
from keras_disent.data.readers import archives, tables
from keras_disent.data.readers.columnar import open_shard
from keras_disent.data.readers.file_listing import is_ignored_name, is_image_name, is_metadata_name
from keras_disent.data.readers.path_resolution import search_files
from keras_disent.data.readers.shards import choose_split, get_split, is_shard_name, select_shards
from keras_disent.data.storage.downloads import handle_download_errors, remove_cached_files
from keras_disent.data.storage.file_contents import read_file
from keras_disent.errors import UserError

DATA_FILE_SUFFIXES = (*tables.SUFFIXES, *archives.TAR_SUFFIXES, ".zip", ".npz")
MAX_EXACT_PATTERNS = 256  # the client matches every pattern against every file

FileDownloader = Callable[[Sequence[str]], Path]


class Download(NamedTuple):
    """What an address selects in the local snapshot `root`: `shards`, or `files` below `path`, or the file `path`."""

    root: Path
    path: Path
    shards: Sequence[Path] = ()
    files: Sequence[str] = ()
    is_subset: bool = False
    """Whether a metadata file among `files` may list images that were not selected."""


def download_dataset(address: str) -> Download:
    """Download what `hf://datasets/USER/REPO[@REVISION][/PATH][:SPLIT]` selects."""
    location, _, split = address.removeprefix("hf://").partition(":")
    with handle_download_errors(address):
        uri = huggingface_hub.parse_hf_uri(f"hf://{location}")
        if uri.type != "dataset":
            raise UserError(f"{address}: a dataset's address is hf://datasets/USER/REPO[@REVISION][/PATH][:SPLIT].")
        repo_files, is_offline = _list_files(uri.id, uri.revision)

    def download_files(files: Sequence[str]) -> Path:
        with handle_download_errors(address):
            root = huggingface_hub.snapshot_download(
                uri.id,
                repo_type="dataset",
                revision=uri.revision,
                allow_patterns=_make_patterns(files),
                local_files_only=is_offline,
            )
        return Path(root)

    path = uri.path_in_repo.strip("/")
    repo_files = sorted((file for file in repo_files if not is_ignored_name(file)), key=lambda file: file.split("/"))
    files = [file for file in repo_files if _is_within(file, path)]
    if is_pattern := not files:
        patterns = {path, path.replace("**/", ""), f"{path}/*"}
        files = [file for file in repo_files if any(fnmatch.fnmatchcase(file, pattern) for pattern in patterns)]
    if not files:
        raise UserError(f"{address}: the repository has no such file or directory.")
    if shards := [PurePosixPath(file) for file in files if is_shard_name(file)]:
        shards = select_shards(shards, split, address, require_complete=not is_pattern and files != [path])
        root = download_files(list(map(str, shards)))
        return Download(root, root, shards=_check_shards([root / shard for shard in shards], address))
    images = list(filter(is_image_name, files))
    if images and files != [path]:
        directory = posixpath.dirname(re.split(r"[*?[]", path)[0]) if is_pattern else path
        return _download_images(*_select_split(images, directory, split, address), repo_files, download_files)
    file = path if files == [path] and not split else _select_data_file(files, split, address)
    root = download_files([file])
    if file.lower().endswith((*tables.SUFFIXES, ".parquet")):
        download_files(_find_listed_images(root, file, repo_files) or [file])
    return Download(root, root / file)


def _list_files(repo: str, revision: str | None) -> tuple[list[str], bool]:
    """A repository's files, and whether they came from the cache. Unlike `list_repo_files`, this does not retry."""
    try:
        info = huggingface_hub.HfApi().dataset_info(repo, revision=revision)
    except Exception as error:
        try:
            tree = huggingface_hub.get_cached_repo_tree(repo, repo_type="dataset", revision=revision)
        except CachedRepoTreeNotFoundError:
            raise error from None
        return [file.path for file in tree], True
    return [file.rfilename for file in info.siblings or ()], False


def _make_patterns(files: Sequence[str]) -> list[str]:
    """Patterns that match `files`. For many files, they match all those of the same top directory and suffix."""
    if len(files) <= MAX_EXACT_PATTERNS:
        return list(map(glob.escape, files))
    depth = len(PurePosixPath(posixpath.commonpath(files)).parts) + 1
    paths = map(PurePosixPath, files)
    return sorted(
        {glob.escape("".join(f"{part}/" for part in path.parent.parts[:depth])) + f"*{path.suffix}" for path in paths}
    )


def _select_split(images: list[str], directory: str, split: str, address: str) -> tuple[list[str], str]:
    """The images below a directory called `split`, and the directory that their classes are relative to."""
    if not split:
        return images, directory
    splits = {name for image in images for name in image.split("/")[:-1]}
    choose_split(splits or {"train"}, split, address)
    if not splits:
        return images, directory
    images = [image for image in images if f"/{split}/" in f"/{image}"]
    split_directories = {"".join(f"/{image}".partition(f"/{split}/")[:2]).strip("/") for image in images}
    return images, max(directory, posixpath.commonpath(list(split_directories)), key=len)


def _select_data_file(files: Sequence[str], split: str, address: str) -> str:
    candidates = [file for file in files if file.lower().endswith(DATA_FILE_SUFFIXES) or is_metadata_name(file)]
    splits = [get_split(PurePosixPath(file.replace(".tar.", "."))) for file in candidates]
    if split or "train" in splits:
        split = choose_split(set(splits), split, address)
        candidates = [file for file, file_split in zip(candidates, splits, strict=True) if file_split == split]
    if len(candidates) != 1:
        raise UserError(f"{address}: add one data file to the path. It has {format_list(candidates or files)}.")
    return candidates[0]


def _download_images(
    images: list[str], directory: str, repo_files: Sequence[str], download_files: FileDownloader
) -> Download:
    """Download `images`, which are below `directory`, and the metadata files that may label them."""
    parents = {parent for image in images for parent in PurePosixPath(image).parents}
    metadata = [file for file in repo_files if is_metadata_name(file) and PurePosixPath(file).parent in parents]
    root = download_files([*images, *metadata])
    directory = posixpath.commonpath([directory, *map(posixpath.dirname, metadata)])
    files = [file.removeprefix(directory).lstrip("/") for file in (*images, *metadata)]
    available_count = sum(is_image_name(file) for file in repo_files if _is_within(file, directory))
    return Download(root, root / directory, files=files, is_subset=len(images) < available_count)


def _is_within(file: str, path: str) -> bool:
    return not path or f"{file}/".startswith(f"{path}/")


def _find_listed_images(root: Path, table_file: str, repo_files: Sequence[str]) -> list[str]:
    """The repository's images that a table lists, in the order of precedence of `resolve_paths`."""
    paths = tables.parse_table(read_file(root / table_file), table_file).paths
    images, directory = set(filter(is_image_name, repo_files)), posixpath.dirname(table_file)
    for prefix in directory, "":
        if matches := images.intersection(posixpath.normpath(posixpath.join(prefix, path)) for path in paths):
            return sorted(matches)
    below_table = [image for image in sorted(images) if _is_within(image, directory)]
    return sorted(images.intersection(search_files(paths, below_table, table_file)))


def _check_shards(shards: list[Path], address: str) -> list[Path]:
    """Remove invalid files from the cache. The client checks only the length, which an error page can match."""
    invalid_shards = []
    for shard in shards:
        try:
            with open_shard(shard):
                pass
        except UserError:
            invalid_shards.append(shard)
    if invalid_shards:
        remove_cached_files(invalid_shards)
        names = format_list([shard.name for shard in invalid_shards])
        raise UserError(f"Could not download {address}: the response for {names} is not Parquet or Arrow.")
    return shards
