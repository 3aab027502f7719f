"""Tables as labelling tools and benchmarks write them, and ambiguous labels."""

import numpy as np
import pytest

from keras_disent import UserError
from keras_disent.data import as_image_set, read
from tests.unit.data.builders import encode_image, get_label_names, make_noise, make_parquet, write_file

IMAGES, NAMES = make_noise(4), ["a", "b 1", "c.2", "d"]


@pytest.fixture
def table(tmp_path):
    for name, image in zip(NAMES, IMAGES, strict=True):
        write_file(tmp_path / "train_images" / f"{name}.png", encode_image(image))
    return lambda text, name="labels.csv": write_file(tmp_path / name, text.encode())


def format_rows(form, labels=("cat", "big dog", "cat", "cat"), names=NAMES):
    return "".join(form.format(name, label) + "\n" for name, label in zip(names, labels, strict=True))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", format_rows("train_images/{}.png {}")),
        ("list.txt", "path label\r\n" + format_rows('"train_images\\{}.png"  "{}"\r')),
        ("list.txt", "Images of spring\n" + format_rows("/{}.PNG {}")),
        ("list.txt", format_rows("C:\\Users\\me\\train_images\\{}.png {}")),
        ("ids.csv", "id,label\n" + format_rows("{},{}")),
        ("ids.csv", "Image ID;Target\n" + format_rows("{};{}")),
        ("ids.csv", "id,photo,label\n" + format_rows("a,{}.png,{}")),
        (
            "hot.csv",
            "image,cat,width,big dog,notes\n"
            + format_rows("{},{},", ["1.0,8,0.0", "0,8,1.00e+00", "TRUE,8,FALSE", "1,8,"]),
        ),
        (
            "studio.csv",
            "annotator,choice,id,image\n"
            + format_rows('1,{1},7,"/data/upload/3/0f9a21bc-{0}.png"').replace("b 1", "b_1"),
        ),
        ("studio.csv", "choice,image\n" + format_rows("{1},/data/local-files/?d=mine/{0}.png").replace("b 1", "b%201")),
        ("studio.csv", "choice,image\n" + format_rows("{1},s3://bucket/photos/{0}.png?signed=1")),
        ("lines.jsonl", format_rows('{{"file_name": "train_images/{}.png", "label": "{}"}}')),
    ],
)
def test_each_tools_table_gives_the_same_set(table, name, text):
    images = read(table(text, name), labelled=True)
    np.testing.assert_array_equal(images.pixels(8), IMAGES)
    assert get_label_names(images) == ["cat", "big dog", "cat", "cat"]


def test_an_id_in_two_directories_is_resolved_by_the_tables_name_or_is_an_error(table, tmp_path):
    write_file(tmp_path / "test_images" / "a.png", encode_image(IMAGES[3]))
    text = "id,label\n" + format_rows("{},{}")
    np.testing.assert_array_equal(read(table(text, "trainLabels.csv")).pixels(8), IMAGES)
    with pytest.raises(UserError, match=r"'test_images/a\.png', 'train_images/a\.png'"):
        read(table(text))


def test_a_missing_file_is_not_replaced_by_a_file_of_the_same_name(table):
    with pytest.raises(UserError, match=r"gone.b 1\.png: no such file"):
        read(table("train_images/a.png,cat\ngone/b 1.png,dog\n"))


def test_an_unused_one_hot_column_is_a_class(table):
    images = read(table("file,z,y,x\n" + format_rows("{},{}", ["1,0,0", "0,0,1"] * 2)), labelled=True)
    assert (images.class_names, images.labels.tolist()) == (("z", "y", "x"), [0, 2, 0, 2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,x,y\n" + format_rows("{},{}", ["1,0", "1,1", "0,1", "0,1"]), "line 3 has several labels"),
        ("file,x,y\n" + format_rows("{},{}", ["1,0", "0,0", "0,1", "0,1"]), "line 3 has no label"),
        (
            "file,x,y,z\n" + format_rows("{},{}", ["1,0,0", "0,1,0", "?,0,1", "0,1,0"]),
            "line 2 has no label.*are 'y', 'z'",
        ),
        ('image,choice\na.png,"{""choices"": [""x"", ""y""]}"', "line 2 has several labels"),
        (format_rows("{}.png {} 7", "0101"), "line 1: more cells"),
    ],
)
def test_a_row_without_exactly_one_label_is_named(table, text, cause):
    with pytest.raises(UserError, match=cause):
        read(table(text), labelled=True)


@pytest.fixture(params=["csv", "npz", "parquet"])
def write_labelled(request, table, tmp_path):
    def write_labels(labels):
        if request.param == "csv":
            return table(format_rows("{}.png,{}", labels))
        if request.param == "parquet":
            return write_file(tmp_path / "set.parquet", make_parquet(IMAGES, labels))
        np.savez(tmp_path / "set.npz", images=IMAGES, labels=labels)
        return tmp_path / "set.npz"

    return write_labels


@pytest.mark.parametrize(
    ("labels", "expected_names"),
    [
        (["cat", "Cat", "big dog", "big_dog"], "'Cat' and 'cat'; 'big dog' and 'big_dog'"),
        (["1", "1.0", "01", "2"], "'01' and '1' and '1.0'"),
        (["cat", "cat.", "dog", "dog"], r"'cat' and 'cat\.'"),
        (["1", "\uff11", "1E+00", "2"], "'1' and '1E.00' and '\uff11'"),
        (["0", "1", "NaN", "#DIV/0!"], "'#DIV/0!', 'NaN'"),
        ([0, 1, -1, -1], "-1"),
        (["cat", "dog", "cat", "-1.0"], "-1"),
    ],
)
def test_ambiguous_labels_are_named_unless_they_are_listed(write_labelled, labels, expected_names):
    data, names = write_labelled(labels), list(map(str, labels))
    with pytest.raises(UserError, match=f"{data.name}.*{expected_names}.*--classes"):
        read(data, labelled=True)
    with pytest.raises(UserError, match=f"has no labels: .*{expected_names}"):
        as_image_set(read(data), labelled=True)
    assert get_label_names(read(data, labelled=True, classes=sorted(set(names)))) == names
    assert get_label_names(read(data, labelled=True, known=names)) == names


@pytest.mark.parametrize("labels", ["-1 1 1 1", "-2 -1 0 1", "-1 0.5 1 1.0", "nan roti roti NA"])
def test_signed_classes_measurements_and_words_are_not_ambiguous(write_labelled, labels):
    assert get_label_names(read(write_labelled(labels.split()), labelled=True)) == labels.split()


def test_listed_classes_are_named_or_indexed_by_the_labels(write_labelled, tmp_path):
    names = write_file(tmp_path / "names.txt", "dog \r\n\r\nant\r\ncat".encode("utf-8-sig"))
    for labels in [2, 0, 0, 2], ["Cat", "dog", "dog", "cat"]:
        images = read(write_labelled(labels), labelled=True, classes=names)
        assert (images.class_names, images.labels.tolist()) == (("dog", "ant", "cat"), [2, 0, 0, 2])
    with pytest.raises(UserError, match="'3'"):
        read(write_labelled([1, 2, 3, 3]), labelled=True, classes=names)
    with pytest.raises(UserError, match="'a' more than once"):
        read(write_labelled([0, 1, 0, 1]), classes=["a", "a"])
