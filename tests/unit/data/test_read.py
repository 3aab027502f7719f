import io
import shutil
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_disent import UserError
from keras_disent.data import as_image_set, read
from tests.unit.data.builders import (
    encode_image,
    get_label_names,
    make_noise,
    make_parquet,
    write_class_directories,
    write_file,
)

IMAGES, LABELS = make_noise(6), ["007", "007", "NA", "NA", "cat", "cat"]


def write_csv(directory, labels):
    write_class_directories(directory / "images", IMAGES, ["all"] * 6)
    rows = "".join(f"images/all/{index:04}.png,{label}\n" for index, label in enumerate(labels))
    return write_file(directory / "set.csv", f"path,label\n{rows}".encode())


def write_npz(directory, labels):
    directory.mkdir()
    np.savez_compressed(directory / "set.npz", images=np.asfortranarray(IMAGES), labels=labels)
    return directory / "set.npz"


def write_shards(directory, labels):
    for index, part in enumerate([slice(3), slice(3, 6)]):
        write_file(directory / f"train-0000{index}-of-00002.parquet", make_parquet(IMAGES[part], labels[part]))
    return directory


def write_arrow(directory, labels):
    """The layout of `datasets.Dataset.save_to_disk`, after a `map` has left its cache file."""
    directory.mkdir()
    for index, part in enumerate([slice(3), slice(3, 6)]):
        table = pq.read_table(io.BytesIO(make_parquet(IMAGES[part], labels[part])))
        for name in f"data-0000{index}-of-00002.arrow", "cache-0123abcd.arrow":
            with pa.ipc.new_stream(str(directory / name), table.schema) as file:
                file.write_table(table)
    write_file(directory / "state.json", b"{}")
    return directory


FORMS = {
    "directory": lambda directory, labels: write_class_directories(directory, IMAGES, labels),
    "wrapped directory": lambda directory, labels: write_class_directories(directory / "images", IMAGES, labels).parent,
    "zip": lambda directory, labels: shutil.make_archive(
        directory, "zip", write_class_directories(directory, IMAGES, labels)
    ),
    "tar": lambda directory, labels: shutil.make_archive(
        directory, "gztar", write_class_directories(directory, IMAGES, labels)
    ),
    "arrow": write_arrow,
    "csv": write_csv,
    "npz": write_npz,
    "parquet": lambda directory, labels: write_file(directory / "set.parquet", make_parquet(IMAGES, labels)),
    "shards": write_shards,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_set(tmp_path, form):
    data = FORMS[form](tmp_path / "data", LABELS)
    for images in (read(data, labelled=True), as_image_set(str(data))):
        np.testing.assert_array_equal(images.pixels(8), IMAGES)
        assert (get_label_names(images), images.class_names) == (LABELS, ("007", "NA", "cat"))


@pytest.mark.parametrize("form", FORMS)
def test_a_target_is_the_same_whatever_its_labels(tmp_path, form):
    first = read(FORMS[form](tmp_path / "first", LABELS), labelled=False)
    second = read(FORMS[form](tmp_path / "second", list("zxyzyx")), labelled=False)
    np.testing.assert_array_equal(first.pixels(8), second.pixels(8))
    assert (first.labels, first.class_names, len(first)) == (None, (), 6)


def test_a_system_file_is_never_an_image_or_a_class(tmp_path, monkeypatch):
    write_class_directories(tmp_path, IMAGES, LABELS)
    for name in (
        ".DS_Store",
        "cat/Thumbs.db",
        "cat/._a.jpg",
        "__MACOSX/cat/a.jpg",
        ".ipynb_checkpoints/a.png",
        "a/b.md",
    ):
        write_file(tmp_path / name, b"ignored")
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    images = read(".", labelled=True)
    monkeypatch.chdir(tmp_path / "cat")
    assert (get_label_names(images), len(images.pixels(8))) == (LABELS, 6)


@pytest.mark.parametrize(
    ("files", "cause"),
    [(["a.png", "cat/b.png"], r"in none.*a\.png"), (["train/cat/a.png", "test/cat/b.png"], "splits, not classes")],
)
def test_a_directory_without_classes_is_read_only_as_unlabelled(tmp_path, files, cause):
    for name in files:
        write_file(tmp_path / name, encode_image(IMAGES[0]))
    assert read(tmp_path).labels is None
    with pytest.raises(UserError, match=cause):
        read(tmp_path, labelled=True)


def test_parquet_keeps_declared_classes_and_knows_unlabelled_rows(tmp_path):
    images = read(write_file(tmp_path / "a.parquet", make_parquet(IMAGES[:2], [2, 0], ["dog", "cat", "ant"])))
    assert (images.labels.tolist(), images.class_names) == ([2, 0], ("dog", "cat", "ant"))
    hidden = write_file(tmp_path / "b.parquet", make_parquet(IMAGES[:2], [-1, -1], ["dog", "cat"]))
    assert read(hidden).labels is None
    with pytest.raises(UserError, match="missing"):
        read(hidden, labelled=True)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.parquet", make_parquet(IMAGES, LABELS)[:-9], "not a complete Parquet"),
        ("a.parquet", make_parquet(IMAGES), "no `label` column"),
        ("a.parquet", make_parquet([IMAGES[0], b"x"], [0, 1]), "#1: corrupt"),
        ("a.npz", b"<html>", "not a complete .npz"),
        ("a.csv", b"", "no `path` column"),
        ("a.png", encode_image(IMAGES[0]), "no label"),
        ("a.zip", b"", "not a complete zip"),
        ("a.tar.gz", b"<html>", "not a complete tar"),
        ("a.arrow", b"<html>", "not a complete Arrow"),
        ("a.rar", b"", "cannot read this kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, data, cause):
    with pytest.raises(UserError, match=f"(?s){name}.*{cause}"):
        read(write_file(tmp_path / name, data), labelled=True)


def test_missing_data_is_named(tmp_path):
    for data, cause in [(tmp_path / "nowhere", "No such file"), ("", "No such file"), (tmp_path, "no image files")]:
        with pytest.raises(UserError, match=cause):
            read(data)
    (write_shards(tmp_path, LABELS) / "train-00001-of-00002.parquet").unlink()
    with pytest.raises(UserError, match="1 of the 2 files"):
        read(tmp_path)


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", images=IMAGES, labels=np.array(LABELS, object))
    assert len(read(tmp_path / "a.npz", labelled=False)) == 6
    with pytest.raises(UserError, match="pickled"):
        read(tmp_path / "a.npz", labelled=True)


def test_a_large_set_is_never_held_in_memory(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", images=np.zeros((2000, 64, 64, 3), np.uint8))
    for index in range(200):
        write_file(tmp_path / "files" / f"{index}.png", encode_image(np.zeros((200, 200, 3), np.uint8)))
    for data in (tmp_path / "a.npz", tmp_path / "files"):  # 24 MB of pixels each
        tracemalloc.start()
        count = sum(map(len, read(data).batches(32, 16)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert count >= 200 and peak < 4e6
