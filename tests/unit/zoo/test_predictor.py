"""The cached ONNX graph behind `predict` and `evaluate`, against the Keras model."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import keras_disent as kd
from keras_disent.data.storage import cache
from keras_disent.export import load_predictor
from keras_disent.export.predictor import CompiledPredictor
from tests.unit.dsr.tiny import make_blobs

CHECKPOINT = "dicyr-usps-mnist"
DIGITS = kd.data.load("mnist_sample", "test").take(slice(300))


@pytest.mark.parametrize("domain", [None, "source"])
def test_it_equals_the_keras_model(domain):
    predictor, model = load_predictor(CHECKPOINT, domain), kd.zoo.load(CHECKPOINT)
    assert isinstance(predictor, CompiledPredictor) and predictor.class_names == model.class_names
    for actual, expected in zip(predictor.assess(DIGITS, domain), model.assess(DIGITS, domain), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_second_use_imports_no_framework(tmp_path):
    load_predictor(CHECKPOINT)
    np.savez(tmp_path / "digits.npz", images=DIGITS.pixels(28), labels=DIGITS.labels)
    script = f"""
import sys
from keras_disent.cli import main
main(["predict", "{CHECKPOINT}", "digits.npz"])
main(["evaluate", "{CHECKPOINT}", "digits.npz"])
print("Imported:", sorted({{"keras", "tensorflow", "sklearn"}} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Accuracy: 9" in result.stdout and result.stdout.endswith("Imported: []\n")
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == len(DIGITS)


def test_a_replaced_file_or_a_corrupt_cache_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_DISENT_CACHE", str(tmp_path / "cache"))
    features, labels = make_blobs(np.arange(60) % 3, width=4)
    table, path = pd.DataFrame(features, columns=list("abcd")), tmp_path / "model.keras"
    reordered = kd.data.as_image_set(table[list("dcba")])
    for seed in 0, 1:
        model = kd.DSR(seed=seed)
        model.prepare(data := kd.data.pair((table, labels)))
        model.calibrate(data)
        model.save(path)
        np.testing.assert_allclose(load_predictor(path).assess(reordered)[0], model.predict(table), atol=1e-4)
    cache.get_cache_path().write_bytes(cache.get_cache_path().read_bytes().replace(b"class_names", b"glass_names"))
    predictor = load_predictor(path)
    assert predictor.class_names == ["0", "1", "2"]
    with pytest.raises(kd.UserError, match="takes 4 features a row, not 3"):
        predictor.assess(kd.data.as_image_set(features[:, :3]))
    with pytest.raises(kd.UserError, match="no backbone"):
        predictor.assess(DIGITS)

    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("A file, so that the cache cannot be created.")
    assert load_predictor(path).class_names == ["0", "1", "2"]
