import contextlib
import io
import json

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import keras_disent as kd
from tests.unit.evaluation.conftest import NAMES, SIZE, read_rows

pytestmark = pytest.mark.usefixtures("reuse_loaded_model")


@pytest.mark.parametrize("domain", ["source", "target"])
def test_predict_and_evaluate(command, model_path, model, labels_csv, images, tmp_path, domain):
    probabilities = model.predict(images, domain=domain)
    command("predict", model_path, tmp_path / "images", "--out", tmp_path / "new/out.csv", "--domain", domain)
    rows = read_rows(tmp_path / "new/out.csv")
    assert [row["path"] for row in rows] == [str(tmp_path / f"images/{row:02}.png") for row in range(45)]
    assert [row["label"] for row in rows] == [[NAMES[0], "'=1+1", NAMES[2]][best] for best in probabilities.argmax(1)]
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], probabilities.max(1), atol=1e-5)

    accuracy = np.mean(probabilities.argmax(1) == images.labels)
    assert json.loads(command("evaluate", model_path, labels_csv, "--json", "--domain", domain))["accuracy"] == accuracy
    assert f"Accuracy: {accuracy:.2%} of 45 images" in command("evaluate", model_path, labels_csv, "--domain", domain)


def test_evaluate_prints_class_metrics_and_the_confusion_matrix(command, model_path, model, labels_csv, images):
    predictions = model.predict(images).argmax(1)
    lines = command("evaluate", model_path, labels_csv).splitlines()
    expected = precision_recall_fscore_support(images.labels, predictions)
    for line, name, *ratios, count in zip(lines[-8:-5], NAMES, *expected, strict=True):
        assert line.split(maxsplit=4) == [*(f"{ratio:.2%}" for ratio in ratios), str(count), name]
    matrix = [list(map(int, line.split()[:3])) for line in lines[-3:]]
    assert matrix == confusion_matrix(images.labels, predictions).tolist()


@pytest.mark.parametrize(("top_k", "class_count"), [(2, 2), (5, 3)])
def test_top_k_adds_ranked_columns(command, model_path, model, labels_csv, images, tmp_path, top_k, class_count):
    command("predict", model_path, labels_csv, "--top-k", top_k, "--out", tmp_path / "out.csv")
    suffixes = ["", "_2", "_3"][:class_count]
    for row, probabilities in zip(read_rows(tmp_path / "out.csv"), model.predict(images), strict=True):
        assert list(row)[:4] == ["path", "label", "confidence", "novelty"] and len(row) == 2 + 2 * class_count
        expected = sorted(zip(probabilities, NAMES, strict=True), reverse=True)[:class_count]
        actual = [(float(row[f"confidence{suffix}"]), row[f"label{suffix}"].lstrip("'")) for suffix in suffixes]
        assert actual == [(pytest.approx(probability, abs=1e-5), name) for probability, name in expected]


@pytest.mark.parametrize("name", ["evaluate", "retrieve", "predict"])
def test_a_cp1252_pipe_gets_escaped_names(command, model_path, labels_csv, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    directory = (tmp_path / "images").rename("猫")
    labels_csv.write_text(labels_csv.read_text("utf-8").replace("images/", "猫/"), "utf-8")
    options = ["--out", directory / "out.csv"] if name == "predict" else []
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as pipe:
        command(name, model_path, labels_csv, *options)
    pipe.flush()
    assert rb"\u732b" in pipe.buffer.getvalue()


def test_a_corrupt_image_is_named_or_skipped(command, model_path, labels_csv, tmp_path):
    (tmp_path / "images/03.png").write_bytes(b"")
    out = tmp_path / "out.csv"
    with pytest.raises(SystemExit, match=r"03\.png"):
        command("predict", model_path, labels_csv, "--out", out)
    assert not out.exists()
    command("predict", model_path, labels_csv, "--out", out, "--skip-damaged")
    assert len(read_rows(out)) == 44


def test_swap_across_domains(command, model_path, model, labels_csv, images, tmp_path):
    out, style = tmp_path / "grid.png", tmp_path / "images/07.png"
    command("swap", model_path, labels_csv, "--style", style, "--content-domain", "source", "--rows", 2, "--out", out)
    expected = kd.evaluation.swap_grid(
        model, kd.data.read(labels_csv), images.take([7]), content_domain="source", rows=2
    )
    np.testing.assert_array_equal(Image.open(out), expected)


def test_retrieve_writes_files_or_prints(command, model_path, model, labels_csv, images, tmp_path):
    arguments = [
        "retrieve",
        model_path,
        labels_csv,
        "--query",
        tmp_path / "images/07.png",
        "--by",
        "style",
        "--count",
        3,
    ]
    command(*arguments, "--out", tmp_path / "neighbours.csv", "--out", tmp_path / "neighbours.png")
    codes = model.encode(images)[1]
    names = [f"{row:02}.png" for row in cdist(codes[[7]], codes)[0].argsort()[:3]]
    assert [(row["rank"], row["path"][-6:]) for row in read_rows(tmp_path / "neighbours.csv")] == [
        *zip("123", names, strict=True)
    ]
    assert Image.open(tmp_path / "neighbours.png").size == (74 + 2 * 66 + 64, 64)
    assert [line[-6:] for line in command(*arguments).splitlines()] == ["07.png", *names]


def test_probe_reads_labels_that_are_not_the_models_classes(command, model_path, tmp_path):
    labels = np.arange(60) % 4 == 0
    stripes = np.where(labels[:, None, None], np.arange(SIZE)[:, None], np.arange(SIZE)) % 2 * 255
    np.savez(tmp_path / "set.npz", images=np.broadcast_to(stripes, (60, SIZE, SIZE)).astype("uint8"), labels=labels + 5)
    scores = json.loads(command("probe", model_path, tmp_path / "set.npz", "--code", "task", "--json"))
    assert scores == {"task": 1, "chance": 0.75}


def test_probe_reads_a_benchmark_sets_factor(command, model_path, images, monkeypatch):
    with_factor = images.with_factors(size=np.arange(45) < 9)
    monkeypatch.setattr(kd.data, "load", lambda *named: {("toy_shapes", "test", None): with_factor}[named])
    lines = command("probe", model_path, "toy_shapes:test", "--factor", "size", "--code", "style").splitlines()
    assert lines[1].split() == ["Chance", "80.0%"]


def test_invalid_input_gets_one_clear_error(command, model_path, labels_csv, tmp_path):
    unlabelled = tmp_path / "images"
    for message, arguments in {
        "has no labels": ["probe", model_path, unlabelled],
        "no labelled factor 'hue'": ["probe", model_path, labels_csv, "--factor", "hue"],
        "labelled images need": ["evaluate", model_path, unlabelled],
        "lacks: '0', '1'": ["evaluate", model_path, "sklearn_digits:test"],
        "Nearest: mnist": ["predict", model_path, "mnsit:test"],
        "must end in .png": ["swap", model_path, labels_csv, "--out", tmp_path / "grid.gif"],
        "must end in .csv or .png": ["retrieve", model_path, labels_csv, "--out", tmp_path / "neighbours.txt"],
        "not a regular file": ["predict", model_path, labels_csv, "--out", unlabelled],
    }.items():
        with pytest.raises(SystemExit, match=message):
            command(*arguments)
