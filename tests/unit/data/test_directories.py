"""Which directories are the classes, and how metadata files override them."""

import io
import json
import os
import sys
import tarfile
import unicodedata
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_disent import UserError
from keras_disent.data import read
from tests.unit.data.builders import encode_image, get_label_names, make_noise, write_file

IMAGE = encode_image(make_noise(1)[0])
BATCHES = {"one/a.png": IMAGE, "one/b.png": IMAGE, "two/c.png": IMAGE}


@pytest.fixture(params=["directory", "zip", "tar"])
def tree(request, tmp_path):
    """Makes DATA from files' contents by name, or from the directories that each hold an image."""

    def write_tree(files):
        if isinstance(files, str):
            files = {f"{directory}/0.png": IMAGE for directory in files.split()}
        if request.param == "directory":
            for name, data in files.items():
                write_file(tmp_path / name, data)
            return tmp_path
        if request.param == "tar":
            with tarfile.open(tmp_path / "set.tar.gz", "w:gz") as archive:
                for name, data in reversed(files.items()):
                    member = tarfile.TarInfo(f"./{name}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
            return tmp_path / "set.tar.gz"
        with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
            for name, data in reversed(files.items()):
                archive.writestr(name, data)
        return tmp_path / "set.zip"

    return write_tree


@pytest.mark.parametrize(
    ("directories", "labels"),
    [
        ("pets/images/cat pets/images/dog __MACOSX/pets/cat", "cat dog"),
        ("cat/images dog/images", "cat dog"),
        ("cat cat/more dog", "cat cat dog"),
        ("a/airfield a/alley b/bakery", "airfield alley bakery"),
        ("car train", "car train"),
    ],
)
def test_the_classes_are_found_at_their_level(tree, directories, labels):
    assert get_label_names(read(tree(directories), labelled=True)) == labels.split()


@pytest.mark.parametrize(
    ("directories", "named"),
    [
        ("seg_train/cat seg_train/dog seg_test/cat seg_test/dog", "'seg_test', 'seg_train'.*'cat', 'dog'"),
        ("all/photo/images/cat all/photo/images/dog all/sketch/images/cat", "'photo', 'sketch'"),
        ("learn/cat learn/dog submit", "'learn', 'submit'"),
        ("animals/cat animals/dog vehicles/bus vehicles/car", "'animals', 'vehicles'"),
        ("c/church/indoor c/church/outdoor b/bar", "'church' holds 'indoor', 'outdoor'"),
    ],
)
def test_directories_that_may_be_above_the_classes_are_named(tree, directories, named):
    data = tree(directories)
    with pytest.raises(UserError, match=named):
        read(data, labelled=True)
    assert (read(data).labels, len(read(data))) == (None, len(directories.split()))


@pytest.mark.parametrize(("classes", "labels"), [("dog cat", "cat cat dog"), ("2023 2025 2024", "2023 2024 2025")])
def test_listed_classes_determine_the_level(tree, classes, labels):
    images = read(tree("cat/2023 cat/2024 dog/2025"), labelled=True, classes=classes.split())
    assert (get_label_names(images), list(images.class_names)) == (labels.split(), classes.split())


def test_known_classes_never_merge_splits(tree):
    with pytest.raises(UserError, match="'early/cat', 'late/cat'"):
        read(tree("early/cat early/dog late/cat"), labelled=True, known=["cat", "dog"])


def test_a_class_without_a_readable_image_is_named(tree, caplog):
    files = {"cat/0.png": IMAGE, "cat/0.dng": b"raw", "dog/0.png": IMAGE, "notes/a.txt": b"", "eel/0.png": b"cut"}
    assert get_label_names(read(tree(files), labelled=True, skip_damaged=True)) == ["cat", "dog"]
    assert "no image in 'notes'" in caplog.text and "no image of the class 'eel'" in caplog.text
    with pytest.raises(UserError, match=r"'fish'.*a\.dng"):
        read(tree(files | {"fish/raw/a.dng": b"raw"}), labelled=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\ntwo/c.png,cat\n./one/a.png,cat\none\\b.png,dog\n"),
        ("metadata.csv", "id,label\nc,cat\na,cat\nb,dog\n"),
        ("_classes.csv", "filename, cat, dog\none/a.png, 1, 0\none/b.png, 0, 1\ntwo/c.png, 1, 0\n"),
        (
            "metadata.jsonl",
            '{"file_name": "two/c.png", "label": "cat", "size": [1, 2]}\n\n'
            '{"label": "dog", "file_name": "one/b.png"}\r\n{"file_name": "one/a.png", "label": "cat"}',
        ),
    ],
)
@pytest.mark.parametrize("wrapper", ["", "export/"])
def test_metadata_overrides_the_directories_and_keeps_their_order(tree, wrapper, name, text):
    data = tree({wrapper + file: content for file, content in (BATCHES | {name: text.encode()}).items()})
    for images in read(data), read(data, labelled=True):
        assert ([path[-5] for path in images.paths], get_label_names(images)) == (list("abc"), ["cat", "dog", "cat"])


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"metadata.csv": "one/a.png,cat\none/b.png,dog"}, "no row for 'two/c.png'"),
        ({"metadata.csv": "one/a.png,x\none/b.png,y\ntwo/c.png,x\ngone.png,z"}, "not there: 'gone.png'"),
        ({"metadata.csv": "one/a.png,x\none/b.png,\ntwo/c.png,x"}, "metadata.csv line 2 has no label"),
        ({"metadata.csv": "one/a.png,x\none/b.png,y\ntwo/c.png,x\none/a.png,y"}, "'one/a.png' two labels"),
        ({"metadata.parquet": "<html>"}, "metadata.parquet: not a complete Parquet"),
        ({"metadata.jsonl": "[1]"}, "metadata.jsonl, line 1"),
        ({"one/metadata.csv": "a.png,x\nb.png,y", "two/metadata.csv": "c.png,x"}, "several tables"),
    ],
)
def test_invalid_metadata_never_falls_back_on_the_directories(tree, tables, cause):
    data = tree(BATCHES | {name: text.encode() for name, text in tables.items()})
    assert read(data).labels is None
    with pytest.raises(UserError, match=cause):
        read(data, labelled=True)


@pytest.mark.parametrize("text", [b"file_name,caption\none/a.png,A cat\n", b"camera,lens\n1,2\n"])
def test_metadata_without_labels_leaves_the_directories(tree, text):
    assert read(tree(BATCHES | {"metadata.csv": text}), labelled=True).class_names == ("one", "two")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes, in either case")
def test_unusual_directory_names(tmp_path, caplog):
    for name in b"caf\xe9", b"a", b"A":
        write_file(tmp_path / os.fsdecode(name) / "0.png", IMAGE)
    assert read(tmp_path, labelled=True).class_names == ("A", "a", "café")
    assert "'A' and 'a'" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes")
def test_a_directory_name_in_a_non_latin_code_page_is_rejected(tmp_path):
    for name in "猫", "狗":
        write_file(tmp_path / os.fsdecode(name.encode("gbk")) / "0.png", IMAGE)
    with pytest.raises(UserError, match="encoding"):
        read(tmp_path, labelled=True)


@pytest.mark.parametrize(
    ("labels", "declared", "class_names"),
    [(["cat", "dog", "cat"], None, ("cat", "dog")), ([2, 0, 2], ["dog", "ant", "cat"], ("dog", "ant", "cat"))],
)
def test_parquet_metadata_overrides_the_directories(tree, labels, declared, class_names):
    features = {"label": {"_type": "ClassLabel", "names": declared}} if declared else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"file_name": list(BATCHES), "label": labels}, metadata=metadata), file := io.BytesIO())
    data = tree(BATCHES | {"metadata.parquet": file.getvalue()})
    for source in [data, data / "metadata.parquet"] if data.is_dir() else [data]:
        images = read(source, labelled=True)
        assert (get_label_names(images), images.class_names) == (["cat", "dog", "cat"], class_names)


def test_decomposed_directory_names_give_composed_class_names(tree):
    data = tree(unicodedata.normalize("NFD", "개 말 café"))
    assert read(data, labelled=True).class_names == ("café", "개", "말")
    classes = unicodedata.normalize("NFD", "말 개 café").split()
    assert read(data, labelled=True, classes=classes).class_names == ("말", "개", "café")
