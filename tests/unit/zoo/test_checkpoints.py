import io
import json
import shutil
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
from huggingface_hub import ModelCard

import keras_disent as kd
from keras_disent.zoo import adding, archive, cards, licences
from keras_disent.zoo.records import DataUsed
from tests.unit.zoo.conftest import IMAGES, NAME


def rewrite_config(source, out, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(out, "w") as new:
        config = json.loads(old.read("config.json"))
        change(config["config"])
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    return out


def test_a_checkpoint_is_its_run_in_half_precision(run, zoo):
    weights = zoo / NAME / "model.keras"
    with h5py.File(io.BytesIO(zipfile.ZipFile(weights).read("model.weights.h5"))) as stored:
        assert stored["classifier"].visititems(lambda _, item: getattr(item, "dtype", None) == np.float16 or None)
    model, exact = kd.zoo.load(NAME, zoo), kd.zoo.load(run)
    np.testing.assert_allclose(model.predict(IMAGES), exact.predict(IMAGES), atol=5e-3)
    (record,), test = kd.zoo.list(zoo), kd.zoo.find(NAME, zoo).test_data
    images = kd.data.load(test.name, test.split)
    assert record.accuracy == np.mean(model.predict(images).argmax(1) == images.labels)
    assert (test.images, record.licence, int(model.steps_taken.numpy())) == (len(images), "cc-by-sa-4.0", 20)
    assert not record.recipe.keys() & {"fingerprints", "data_dir"}


def test_the_same_weights_give_the_same_bytes(run, zoo, tmp_path):
    kd.zoo.load(run).save(tmp_path / "again.keras")
    archive.write_half_precision(tmp_path / "again.keras", tmp_path / "half.keras")
    assert (tmp_path / "half.keras").read_bytes() == (zoo / NAME / "model.keras").read_bytes()


@pytest.mark.parametrize(("scale", "dtype"), [(1, np.float16), (1e6, np.float32), (1e-7, np.float32)])
def test_what_half_precision_cannot_hold_stays_exact(scale, dtype):
    assert (
        archive.to_half_precision((np.random.default_rng(0).normal(size=(9, 9)) * scale).astype("float32")).dtype
        == dtype
    )


def test_notes_on_another_copy_and_oversized_files_are_rejected(run, tmp_path, monkeypatch):
    (tmp_path / "notes.toml").write_text('mnist_sample.train = { images = 7, differs = "few" }')
    with pytest.raises(kd.UserError, match="with 7 images"):
        kd.zoo.add(run, "x", zoo=tmp_path / "zoo", notes=tmp_path / "notes.toml")
    monkeypatch.setattr(adding, "MAX_CHECKPOINT_BYTES", 1000)
    with pytest.raises(kd.UserError, match="over its limit"):
        kd.zoo.add(run, "x", zoo=tmp_path / "zoo")
    assert not (tmp_path / "zoo").exists()


def test_an_unknown_name_lists_the_nearest(zoo):
    with pytest.raises(kd.UserError, match=f"Nearest: {NAME}"):
        kd.zoo.load(NAME.replace("mnist", "mnsit"), zoo)


def test_one_changed_byte_is_rejected(run, zoo, tmp_path):
    for path in zoo / NAME / "model.keras", shutil.copytree(run, tmp_path / "run") / "model.keras":
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
        with pytest.raises(kd.UserError, match="checksum"):
            kd.zoo.load(path.parent)


def test_foreign_corrupt_and_newer_files_are_named(run, tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save(tmp_path / "foreign.keras")
    (tmp_path / "truncated.keras").write_bytes((run / "model.keras").read_bytes()[:999])
    rewrite_config(run / "model.keras", tmp_path / "newer.keras", lambda config: config.update(format_version=99))
    rewrite_config(
        run / "model.keras", tmp_path / "mismatched.keras", lambda config: config["settings"].update(width=5)
    )
    causes = {
        "foreign": "Sequential",
        "truncated": "corrupt",
        "newer": "version 99",
        "mismatched": "corrupt",
        "none": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(kd.UserError, match=f"{name}.keras.*{cause}"):
            kd.zoo.load(tmp_path / f"{name}.keras")


@pytest.mark.parametrize(
    "entry",
    [
        {"module": "keras.layers", "class_name": "Lambda", "config": {}},
        {"module": "keras.layers", "class_name": "Lambda", "registered_name": "keras_disent>Resize", "config": {}},
        {"module": "keras.layers", "class_name": "StringLookup", "config": {"vocabulary": "words.txt"}},
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {}},
        {"module": "keras.utils", "class_name": "function", "config": "get_file"},
        {"module": "this", "class_name": "Dense", "config": {}},
        {"class_name": "Dense", "config": {}},
        {"class_name": "__lambda__", "config": {}},
    ],
)
def test_a_file_may_name_only_allowed_layers(run, tmp_path, entry):
    path = rewrite_config(
        run / "model.keras", tmp_path / "m.keras", lambda config: config.update(backbone_network=[entry])
    )
    with pytest.raises(kd.UserError, match="could run code"):
        kd.zoo.load(path)
    assert "this" not in sys.modules


def test_a_card_has_valid_metadata_and_keeps_names_as_text(zoo):
    record = kd.zoo.find(NAME, zoo).model_copy(update={"class_names": ("<b>x</b>", "![a](b)\n# c", "=1+1")})
    card = ModelCard(cards.render_card(record, NAME))
    assert (card.data.library_name, card.data.license) == ("keras-disent", "cc-by-sa-4.0")
    assert card.data.eval_results[0].metric_value == pytest.approx(record.accuracy, abs=1e-6)
    assert "&#60;b&#62;x&#60;/b&#62;, !&#91;a&#93;(b) &#35; c, =1+1" in card.text


def test_the_bundled_checkpoints_match_their_records():
    records = kd.zoo.list()
    assert 0 < sum(record.size for record in records) <= adding.MAX_ZOO_BYTES
    for record in records:
        record.verify(adding.resources.ZOO / record.name / "model.keras", record.name)
        assert [used.licence for used in record.data] == [kd.data.describe(used.name).licence for used in record.data]
        assert record.licence == licences.select_licence(record.data)
        card = adding.resources.ZOO / record.name / "README.md"
        assert card.read_text("utf-8") == cards.render_card(record, record.name)
        assert record.pictured == card.with_name("reconstructions.png").exists() == (record.method == "dicyr")


@pytest.mark.parametrize(
    ("sets", "licence"),
    [
        ("toy_shapes", "apache-2.0"),
        ("toy_shapes sklearn_digits", "cc-by-4.0"),
        ("biased_mnist sklearn_digits", "cc-by-sa-4.0"),
        ("synsigns gtsrb", "cc-by-nc-4.0"),
        ("office_home", "cc-by-nc-4.0"),
        ("svhn mnist", "other"),
        ("mnist usps", "other"),
    ],
)
def test_weights_inherit_the_licence_terms_of_their_data(sets, licence):
    terms = {name: kd.data.describe(name).licence for name in sets.split()}
    used = [DataUsed(role="source", name=name, split="train", credit="", licence=terms[name]) for name in terms]
    assert licences.select_licence(used) == licence
