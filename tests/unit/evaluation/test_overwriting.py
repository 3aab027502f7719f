"""No output replaces labels or an input, and every output replaces its own earlier version."""

import shutil

import numpy as np
import pytest

import keras_disent as kd
from tests.unit.evaluation.conftest import NAMES, read_rows

pytestmark = pytest.mark.usefixtures("reuse_loaded_model")
USER_FILES = {
    "few.csv": "path,label,guess\r\nimages/00.png,cat,dog\r\n",
    "labels.csv": "path,label\r\nimages/00.png,cat\r\n",
    "classes.csv": "cat\ndog\n",
    "classes.txt": "cat\ndog\n",
    "metadata.jsonl": '{"file_name": "00.png", "label": "cat"}',
    "typed.csv": "path,label,confidence\r\nimages/00.png,cat,\r\n",
    "neighbours.csv": "query,rank,path,distance,relevant\r\na.png,1,b.png,0.5,yes\r\n",
    "labels.png": "path,label\r\nimages/00.png,cat\r\n",
    "page.html": "<!doctype html><title>Notes</title>",
}
EDITS = {
    "corrected label": lambda content: content.replace(NAMES[0].encode(), b"cat", 1),
    "added column": lambda content: content.replace(b"\r\n", b",cat\r\n"),
    "added cell": lambda content: content.removesuffix(b"\r\n") + b",cat\r\n",
    "saved by a spreadsheet": lambda content: b"\xef\xbb\xbf" + content.replace(b",", b";"),
}


@pytest.fixture
def image_directory(labels_csv):
    return labels_csv.parent / "images"


@pytest.mark.parametrize("name", ["predict", "retrieve", "swap"])
def test_commands_keep_their_inputs(command, model_path, labels_csv, image_directory, tmp_path, name):
    (tmp_path / "link.csv").symlink_to(labels_csv)
    (tmp_path / "link.png").hardlink_to(image_directory / "04.png")
    outputs = [image_directory / "03.png", tmp_path / "link.png"]
    outputs += {"predict": [labels_csv, tmp_path / "link.csv", model_path], "retrieve": [labels_csv], "swap": []}[name]
    for out in outputs:
        content = out.read_bytes()
        with pytest.raises(SystemExit, match="one of this command's inputs"):
            command(name, model_path, labels_csv, "--out", out)
        assert out.read_bytes() == content


def test_predictions_never_become_the_metadata_of_their_input(command, model_path, image_directory):
    with pytest.raises(SystemExit, match="metadata file"):
        command("predict", model_path, image_directory, "--out", image_directory / "metadata.csv")
    assert not (image_directory / "metadata.csv").exists()


@pytest.mark.parametrize("file", USER_FILES)
def test_no_writer_replaces_a_users_file(command, model_path, model, images, image_directory, tmp_path, file):
    out = tmp_path / file
    out.write_bytes(USER_FILES[file].encode())
    for name in "predict", "retrieve", "swap":
        with pytest.raises(SystemExit, match="--out"):
            command(name, model_path, image_directory / "00.png", "--out", out)
    neighbours = kd.evaluation.Neighbours(images.take([0]), images, np.array([[1]]), np.array([[0.5]]))
    for write in (
        lambda: kd.data.write_predictions(out, ["a.png"], np.eye(3)[:1], NAMES),
        lambda: kd.evaluation.predict_to_csv(out, model, images),
        lambda: kd.evaluation.write_report(out, model, images),
        lambda: neighbours.write_csv(out),
    ):
        with pytest.raises(kd.UserError, match=f"{file} .* not replaced"):
            write()
    assert out.read_bytes() == USER_FILES[file].encode()


@pytest.mark.parametrize(("name", "file"), [("retrieve", "out.csv"), ("retrieve", "out.png"), ("swap", "out.png")])
def test_an_earlier_output_is_replaced(command, model_path, labels_csv, tmp_path, name, file):
    contents = set()
    for row_count in 1, 2:
        command(name, model_path, labels_csv, "--rows", row_count, "--out", tmp_path / file)
        contents.add((tmp_path / file).read_bytes())
    assert len(contents) == 2


@pytest.mark.parametrize("has_checksum", [True, False])
def test_unedited_predictions_are_replaced_by_other_ones(model, images, other_images, tmp_path, has_checksum):
    kd.evaluation.predict_to_csv(out := tmp_path / "predictions.csv", model, images, top_k=2)
    if not has_checksum:
        out = shutil.copy(out, tmp_path / "copy.csv")
    kd.evaluation.predict_to_csv(out, model, other_images)
    assert len(read_rows(out)) == len(other_images)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("has_checksum", [True, False])
def test_edited_predictions_are_kept(model, images, other_images, tmp_path, edit, has_checksum):
    kd.evaluation.predict_to_csv(original := tmp_path / "predictions.csv", model, images)
    out = original if has_checksum else tmp_path / "copy.csv"
    edited = EDITS[edit](original.read_bytes())
    out.write_bytes(edited)
    with pytest.raises(kd.UserError, match="not replaced"):
        # Without a checksum, a corrected label is detected by predicting the same images again.
        kd.evaluation.predict_to_csv(out, model, other_images if has_checksum else images)
    assert out.read_bytes() == edited


def test_predictions_that_are_edited_during_prediction_are_kept(tmp_path):
    out = tmp_path / "predictions.csv"
    kd.data.write_predictions(out, ["a.png"], np.eye(2)[:1], ["cat", "dog"])

    def generate_batches():
        out.write_bytes(out.read_bytes().replace(b"cat", b"fox"))
        yield np.array([[0.2, 0.8]])

    with pytest.raises(kd.UserError, match="was edited"):
        kd.data.write_predictions(out, ["a.png"], generate_batches(), ["cat", "dog"])
    assert read_rows(out)[0]["label"] == "fox"


def test_predictions_that_are_the_input_are_kept(model, image_directory, tmp_path):
    kd.evaluation.predict_to_csv(out := tmp_path / "predictions.csv", model, image_directory)
    with pytest.raises(kd.UserError, match="one of this command's inputs"):
        kd.evaluation.predict_to_csv(out, model, out)
