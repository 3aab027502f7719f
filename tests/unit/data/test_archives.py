"""What is particular to zip and tar files. test_directories.py reads each tree from both."""

import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from keras_disent import UserError
from keras_disent.data import read
from tests.unit.data.builders import encode_image, get_label_names, make_noise, write_class_directories, write_file

IMAGES = make_noise(2)


def write_zip(path, name_bytes):
    """A zip whose class directory is `name_bytes`, without the UTF-8 flag."""
    placeholder = "x" * len(name_bytes)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{placeholder}\\0.png", encode_image(IMAGES[0]))
    return write_file(path, path.read_bytes().replace(f"{placeholder}\\0".encode(), name_bytes + b"\\0"))


def test_zip_names_are_utf8_even_without_the_flag(tmp_path):
    assert read(write_zip(tmp_path / "set.zip", "猫é".encode()), labelled=True).class_names == ("猫é",)


@pytest.mark.parametrize(
    ("name", "encoding"), [("狗", "gbk"), ("猫", "shift_jis"), ("кот", "cp866"), ("café", "cp437")]
)
def test_names_in_another_encoding_are_rejected(tmp_path, name, encoding):
    with tarfile.open(tmp_path / "set.tar", "w", format=tarfile.GNU_FORMAT, encoding=encoding) as archive:
        archive.add(write_file(tmp_path / "0.png", encode_image(IMAGES[0])), f"{name}/0.png")
    for path in write_zip(tmp_path / "set.zip", name.encode(encoding)), tmp_path / "set.tar":
        with pytest.raises(UserError, match=f"{path.name}: the encoding of its file names is not UTF-8"):
            read(path)


def test_a_corrupt_zip_member_is_named(tmp_path):
    path = write_zip(tmp_path / "set.zip", b"cat")
    write_file(path, path.read_bytes().replace(b"IDAT", b"IDAX"))
    with pytest.raises(UserError, match=r"set\.zip/cat.0\.png: cannot extract"):
        read(path)


@pytest.mark.parametrize("format", ["tar", "gztar", "bztar", "xztar"])
def test_a_tar_is_read_with_its_links(tmp_path, format):
    root = write_class_directories(tmp_path / "pets", IMAGES, ["cat", "dog"])
    os.link(root / "cat/0000.png", root / "dog/hard.png")
    (root / "dog/soft.png").symlink_to("../cat/0000.png")
    images = read(shutil.make_archive(root, format, root), labelled=True)
    np.testing.assert_array_equal(images.pixels(8), IMAGES[[0, 1, 0, 0]])
    assert get_label_names(images) == ["cat", "dog", "dog", "dog"]


@pytest.mark.parametrize("format", ["tar", "gztar"])
def test_a_truncated_tar_is_never_read_as_a_smaller_set(tmp_path, format):
    root = write_class_directories(tmp_path / "pets", make_noise(6), list("aabbcc"))
    path = tmp_path / shutil.make_archive(root, format, root)
    data = path.read_bytes().rstrip(b"\0")
    for length in range(512, len(data) - 1, 256):
        with pytest.raises(UserError, match="not a complete tar"):
            read(write_file(path, data[:length]))
