"""`hf://` addresses, against a local server."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_disent import UserError
from keras_disent.data import read
from tests.unit.data.builders import encode_image, get_label_names, make_noise, make_parquet

IMAGES, LABELS = make_noise(4), ["cat", "dog", "cat", "dog"]
TRAIN, TEST = [0, 1], [2, 3]
SHARDS = {
    "data/train-00000-of-00002.parquet": make_parquet(IMAGES[:1], LABELS[:1]),
    "data/train-00001-of-00002.parquet": make_parquet(IMAGES[1:2], LABELS[1:2]),
    "data/test-00000-of-00001.parquet": make_parquet(IMAGES[2:], LABELS[2:]),
}


def make_image_files(*paths):
    return {path: encode_image(image) for path, image in zip(paths, IMAGES, strict=True)}


def make_table(suffix, paths, labels):
    rows = [{"file_name": path, "label": label} for path, label in zip(paths, labels, strict=True)]
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
        return file.getvalue()
    if suffix == "jsonl":
        return "\n".join(map(json.dumps, rows)).encode()
    return "\n".join(["file_name,label", *(",".join(row.values()) for row in rows)]).encode()


def check_rows(address, rows):
    images = read(f"hf://datasets/user/pets{address}", labelled=True)
    np.testing.assert_array_equal(images.pixels(8), IMAGES[rows])
    assert get_label_names(images) == [LABELS[row] for row in rows]


@pytest.mark.parametrize(
    ("address", "rows", "download_count"),
    [
        ("", TRAIN, 2),
        (":test", TEST, 1),
        ("@main/data:test", TEST, 1),
        ("/data/train-00001-of-00002.parquet", [1], 1),
        ("/data/*.parquet", TRAIN, 2),
        ("/data/*.parquet:test", TEST, 1),
        ("/**/*.parquet:test", TEST, 1),
        ("/data/test-*", TEST, 1),
        ("/data/train-00000-*", [0], 1),
    ],
)
def test_only_the_selected_shards_are_downloaded(hub, address, rows, download_count):
    hub.add("datasets/user/pets", {**SHARDS, "README.md": b"", "preview.png": encode_image(IMAGES[0])})
    check_rows(address, rows)
    assert len(hub.downloads) == download_count


def test_patterns_and_splits_select_images_in_class_directories(hub):
    files = make_image_files("train/cat/0.png", "train/dog/1.png", "test/cat/2.png", "test/dog/3.png")
    hub.add("datasets/user/pets", {**files, "train2/cat/0.png": b"", "train/notes.txt": b""})
    for address in "/train", "/train/*.png", "/train/*/*.png", "/train/**/*.png", ":train":
        check_rows(address, TRAIN)
    assert sorted(hub.downloads) == list(files)[:2]
    for address in ":test", "/*.png:test", "/test:test":
        check_rows(address, TEST)
    check_rows("/train/*/1.png", [1])  # although the cache has the others
    hub.fault = "offline"
    check_rows(":test", TEST)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_metadata_labels_the_selected_images(hub, suffix):
    files = make_image_files("train/0.png", "train/1.png", "test/2.png", "test/3.png")
    hub.add("datasets/user/pets", {**files, f"metadata.{suffix}": make_table(suffix, files, LABELS)})
    check_rows("/train/*.png", TRAIN)
    check_rows(":test", TEST)
    check_rows(f"/metadata.{suffix}", TRAIN + TEST)


def test_a_directory_of_images_is_not_a_class(hub):
    hub.add("datasets/user/pets", make_image_files("train/0.png", "train/1.png", "test/2.png", "test/3.png"))
    for address in "/train/*.png", "/train", ":train":
        images = read(f"hf://datasets/user/pets{address}")
        assert (len(images), images.labels) == (2, None)


@pytest.mark.parametrize(
    ("address", "table", "paths"),
    [
        ("/test.jsonl", "test.jsonl", ["images/2.png", "images/3.png"]),
        ("/*.jsonl:test", "test.jsonl", ["images/2.png", "images/3.png"]),
        ("/images/test.csv", "images/test.csv", ["2.png", "3.png"]),
        ("/tables/test.jsonl", "tables/test.jsonl", ["images/2.png", "images/3.png"]),
        ("/test.csv", "test.csv", ["2", "3"]),
    ],
)
def test_a_table_is_downloaded_with_the_images_that_it_lists(hub, address, table, paths):
    files = make_image_files(*(f"images/{row}.png" for row in range(4)))
    tables = {table: make_table(table.rpartition(".")[2], paths, LABELS[2:]), "train.jsonl": b"{}"}
    hub.add("datasets/user/pets", files | tables)
    check_rows(address, TEST)
    assert sorted(hub.downloads) == sorted([table, "images/2.png", "images/3.png"])


def test_many_images_are_downloaded_by_directory(hub, monkeypatch):
    monkeypatch.setattr("keras_disent.data.readers.hub.MAX_EXACT_PATTERNS", 1)
    files = make_image_files("train/cat/0.png", "train/dog/1.PNG", "test/cat/2.png", "test/dog/3.png")
    hub.add("datasets/user/pets", files)
    check_rows(":train", TRAIN)
    assert sorted(hub.downloads) == list(files)[:2]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("datasets/user/pets", "several directories.*'big/train', 'small/train'"),
        ("datasets/user/pets/big:trian", "Nearest: train"),
        ("datasets/user/pets/big/train/0000.parquet:test", "Unknown.*'test'"),
        ("datasets/user/pets/huge", "no such file"),
        ("datasets/user/nothing", "Could not download"),
        ("user/pets", "hf://datasets/USER"),
    ],
)
def test_an_invalid_address_downloads_nothing(hub, address, cause):
    shard = make_parquet(IMAGES, LABELS)
    hub.add("datasets/user/pets", {"big/train/0000.parquet": shard, "small/train/0000.parquet": shard})
    with pytest.raises(UserError, match=cause):
        read(f"hf://{address}")
    assert hub.downloads == []
