import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from keras_disent import UserError
from keras_disent.data import as_image_set, read, write_predictions
from tests.unit.data.builders import encode_image, get_label_names, make_noise, write_class_directories, write_file

CLEAN = "path,label\nin/a.png,007\nin/café.png,NA\nin/c.png,thé\n"
IMAGES = make_noise(3)


@pytest.fixture
def table(tmp_path):
    for name, image in zip(["a", "café", "c"], IMAGES, strict=True):
        write_file(tmp_path / "in" / f"{name}.png", encode_image(image))
    return lambda text: write_file(tmp_path / "set.csv", text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", delimiter) for delimiter in (",", ";", "\t", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,\n", ",,\n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace("path,label", "Path,LABEL"),
        CLEAN.replace("path,label", "File Name,class"),
        CLEAN.replace("path,label\n", ""),
        CLEAN.replace("in/c.png", "path,label\nin/c.png"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("café", "cafe\u0301"),
        "Photos, spring; all\n\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("thé", "the\u0301\0"),
        f"```csv\n{CLEAN}```\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        'id,label,path\n1,"007",in/a.png\n2,NA,"in/café.png"\n3,thé,in/c.png',
    ],
)
def test_a_csv_in_any_dialect_equals_the_clean_one(table, text):
    images = read(table(text), labelled=True)
    np.testing.assert_array_equal(images.pixels(8), IMAGES)
    assert get_label_names(images) == ["007", "NA", "thé"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("NA", ""), "line 3 has no label"),
        (CLEAN.replace("NA", "cats, big"), "line 3: more cells"),
        (CLEAN.replace("NA", '"NA'), "quote"),
        (CLEAN.replace("in/c.png", ""), "line 4: the path"),
        (CLEAN.replace("c.png", "gone.png"), r"gone\.png: no such file"),
        (CLEAN.replace("label", "notes"), "no `label` column"),
        (CLEAN.replace("path,label", "what,which"), "no `path` column"),
        ("path,label\n", "no images"),
    ],
)
def test_an_error_names_its_line_or_file(table, text, cause):
    with pytest.raises(UserError, match=cause):
        read(table(text), labelled=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
def test_a_short_file_keeps_its_symbols(table, encoding):
    assert read(table("path,label\nin/a.png,€5\n".encode(encoding))).class_names == ("€5",)


def test_predictions_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "<b>x</b>", "-1", " @a", 'a,"b"\n']
    batches = iter(np.split(0.1 + 0.5 * np.eye(5), [2]))
    write_predictions(tmp_path / "new" / "out.csv", ["+a.png", *"bcde"], batches, names)
    with (tmp_path / "new" / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert (header, rows[0]) == (["path", "label", "confidence"], ["'+a.png", "'=1+1", "0.600000"])
    assert [row[1] for row in rows[1:]] == ["<b>x</b>", "-1", "' @a", 'a,"b"\n']


def test_interrupted_predictions_leave_the_earlier_file_alone(tmp_path):
    def iterate_batches():
        yield np.eye(2)
        raise KeyboardInterrupt

    write_predictions(out := tmp_path / "out.csv", "a", np.eye(2)[:1], ["x", "y"])
    earlier = out.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_predictions(out, "abc", iterate_batches(), ["x", "y"])
    assert (list(tmp_path.iterdir()), out.read_bytes()) == ([out], earlier)


def test_predictions_can_be_read_back_as_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(write_class_directories(tmp_path, IMAGES, ["photos"] * 3))
    write_predictions("run/out.csv", read("photos").paths, np.eye(3), ["x", "é", "z"])
    assert get_label_names(read("run/out.csv")) == ["x", "é", "z"]


@pytest.mark.parametrize(
    ("label", "encoding"), [("狗", "gbk"), ("ねこ", "shift_jis"), ("고양이", "cp949"), ("кот", "cp1251")]
)
def test_a_table_in_a_non_latin_code_page_is_rejected(table, label, encoding):
    with pytest.raises(UserError, match=r"set\.csv.*encoding"):
        read(table(f"path,label\nin/a.png,{label}\n".encode(encoding)))


def test_consecutive_accents_in_windows_1252_are_read(table):
    assert read(table("path,label\nin/a.png,maçã à Größe\n".encode("cp1252"))).class_names == ("maçã à Größe",)


@pytest.mark.parametrize("to_path", [str, Path])
@pytest.mark.parametrize("column", ["path", "image", "photo"])
def test_a_dataframe_of_paths_is_read_as_its_csv_is(table, tmp_path, monkeypatch, column, to_path):
    expected = read(table(CLEAN))
    monkeypatch.chdir(tmp_path)
    paths = [to_path(f"in/{name}.png") for name in ("a", "café", "c")]
    frame = pd.DataFrame({"width": 8, column: paths, "label": pd.Categorical(["007", "NA", "thé"])}, index=[7, 5, 3])
    images = as_image_set(frame, labelled=True)
    assert (images.fingerprint, get_label_names(images)) == (expected.fingerprint, get_label_names(expected))
    assert get_label_names(as_image_set(frame.assign(label=[2.0, 10.0, 2.0]))) == ["2", "10", "2"]
    assert get_label_names(as_image_set(frame[[column]], list("xyz"))) == list("xyz")
    for missing in np.nan, None, pd.NA:
        with pytest.raises(UserError, match=r"row 1 \(counting from 0\) has no label"):
            as_image_set(frame.assign(label=pd.array(["a", missing, "b"], object)), labelled=True)


def test_a_numeric_dataframe_is_a_feature_matrix_whatever_its_columns_are_called():
    assert as_image_set(pd.DataFrame({"path": [1.5, 2], "id": [3, 4]})).matrix().tolist() == [[1.5, 3], [2, 4]]
