import json
import zipfile

import keras
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from tensorflow.python.eager import context

import keras_disent as kd
from keras_disent.export import FORMATS, save
from keras_disent.export.saving import _check_request
from tests.unit.dsr.tiny import make_blobs
from tests.unit.zoo.conftest import IMAGES

READ_CLASS_NAMES = {
    "onnx": lambda path: onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map["class_names"],
    "savedmodel": lambda path: (path / "assets.extra/class_names.json").read_text(),
    "litert": lambda path: zipfile.ZipFile(path).read("class_names.json"),
}


@pytest.fixture(scope="module")
def dicyr(run):
    return kd.zoo.load(run)


@pytest.fixture(scope="module", params=["dicyr", "dsr"])
def model(request, dicyr, tmp_path_factory):
    if request.param == "dicyr":
        return dicyr
    keras.utils.set_random_seed(0)
    pixels = keras.Input((32, 32, 3))
    backbone = keras.Model(pixels, keras.layers.Conv2D(8, 8, 8, activation="gelu")(pixels / 128 - 1))
    model = kd.DSR(["<b>x</b>", "é", "a\nb"], backbone=backbone, seed=0)
    model.build()
    model.save(path := tmp_path_factory.mktemp("dsr") / "model.keras")
    return kd.zoo.load(path)


@pytest.mark.parametrize("format", ["onnx", *(pytest.param(f, marks=pytest.mark.slow) for f in FORMATS if f != "onnx")])
def test_each_runtime_agrees_with_keras_on_any_batch_and_size(model, format, tmp_path):
    path = save(model, tmp_path / "out", format)
    exported = FORMATS[format].open(path)
    for images in IMAGES, IMAGES[:1, 4:, 4:], np.tile(IMAGES[:2], (1, 2, 2, 1)):
        actual, expected = exported(images)["probabilities"], model.predict(images)
        np.testing.assert_allclose(actual, expected, atol=1e-4)
        assert (actual.argmax(1) == expected.argmax(1)).all()
    assert json.loads(READ_CLASS_NAMES[format](path)) == model.class_names
    _check_request(path, format)  # raises if an earlier export may not be replaced


def test_a_quantized_export_has_the_requested_outputs_in_order_and_is_smaller(command, tmp_path):
    model, images = kd.zoo.load("dicyr-usps-mnist"), kd.data.load("mnist_sample", "test").take(slice(200)).pixels(28)
    names = ["task_code", "novelty", "probabilities"]
    path = tmp_path / "model.onnx"
    command("export", "dicyr-usps-mnist", "--outputs", ",".join(names), "--quantize", "int8", "--out", path)
    session = onnxruntime.InferenceSession(path)
    assert [output.name for output in session.get_outputs()] == names
    task_code, novelty, probabilities = session.run(None, {"images": np.array(images)})
    np.testing.assert_allclose(task_code, model.encode(images)[0], atol=0.1)
    np.testing.assert_allclose(novelty, model.novelty(images), atol=0.1)
    assert np.mean(probabilities.argmax(1) == model.predict(images).argmax(1)) >= 0.99
    kernels = [tensor for tensor in onnx.load(path).graph.initializer if tensor.data_type == onnx.TensorProto.INT8]
    assert sum(np.prod(kernel.dims) for kernel in kernels) > 0.7 * path.stat().st_size


@pytest.mark.parametrize("format", ["onnx", *(pytest.param(f, marks=pytest.mark.slow) for f in FORMATS if f != "onnx")])
def test_a_model_of_a_table_takes_features_and_names_them(format, tmp_path):
    features, labels = make_blobs(np.arange(60) % 3, width=4)
    model, table = kd.DSR(seed=0), pd.DataFrame(features, columns=list("abcd"))
    model.prepare(data := kd.data.pair((table, labels)))
    model.calibrate(data)
    outputs = FORMATS[format].open(path := save(model, tmp_path / "out", format, "probabilities, novelty"))(features)
    np.testing.assert_allclose(outputs["probabilities"], model.predict(table), atol=1e-4)
    np.testing.assert_allclose(outputs["novelty"], model.novelty(table), atol=1e-4)
    if format == "onnx":
        metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
        assert json.loads(metadata["feature_names"]) == list("abcd")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["logits"]}, "logits"),
        ({"quantize": "int4"}, "int8"),
        ({"format": "litert", "quantize": "int8"}, "onnx"),
    ],
)
def test_an_invalid_option_is_named(options, message, tmp_path):
    with pytest.raises(kd.UserError, match=message):
        save("dicyr-usps-mnist", tmp_path / "out", **options)


def test_an_export_that_disagrees_replaces_nothing(dicyr, tmp_path, monkeypatch):
    broken = FORMATS["onnx"]._replace(
        write=lambda *_: None, open=lambda _: lambda images: {"probabilities": np.ones((len(images), 10))}
    )
    monkeypatch.setitem(FORMATS, "onnx", broken)
    (tmp_path / "m.onnx").write_bytes(earlier_export := onnx.ModelProto(ir_version=8).SerializeToString())
    with pytest.raises(kd.UserError, match="differ from Keras"):
        save(dicyr, tmp_path / "m.onnx")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier_export]


def test_both_sides_are_compared_on_the_cpu(dicyr, tmp_path, monkeypatch):
    devices = []

    def compute(_):
        devices.append(context.context().device_spec.device_type)  # None leaves the choice to TensorFlow
        return {"probabilities": keras.ops.ones((1, 10))}

    def open_export(path):
        compute(path)  # a SavedModel's variables are placed as it loads
        return compute

    monkeypatch.setattr("keras_disent.export.saving.create_serving_function", lambda *_: compute)
    mock_format = FORMATS["onnx"]._replace(write=lambda _, __, path: path.touch(), open=open_export)
    monkeypatch.setitem(FORMATS, "onnx", mock_format)
    save(dicyr, tmp_path / "m.onnx")
    assert devices == ["CPU"] * 5


def test_a_run_is_never_overwritten(run):
    for out, format in (run, "savedmodel"), (run, "onnx"), (run / "model.keras", "litert"):
        with pytest.raises(kd.UserError, match="--out"):
            save(run, out, format)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("file", ["out", "out/assets/cat.png", "out/assets.extra/labels.csv", "out/variables/a.txt"])
def test_an_export_replaces_no_user_file(run, tmp_path, format, file):
    path = tmp_path / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("path,label\na.png,cat\n")
    with pytest.raises(kd.UserError, match="--out"):
        save(run, tmp_path / "out", format)
    assert path.read_text() == "path,label\na.png,cat\n"
