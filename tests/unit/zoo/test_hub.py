import json
import re
import shutil

import numpy as np
import pytest
from huggingface_hub import ModelCard

import keras_disent as kd
from keras_disent.zoo.loading import locate
from tests.unit.zoo.conftest import IMAGES, NAME


def edit_recipe(directory, **changes):
    (directory / "recipe.json").write_text(json.dumps(json.loads((directory / "recipe.json").read_text()) | changes))


def test_a_checkpoints_picture_is_uploaded_and_deleted_with_it(hub, run):
    kd.zoo.publish("dicyr-toy-shapes", "me/shapes")
    files = hub.commits["me/shapes", "main"][1]
    assert b"](reconstructions.png)" in files["README.md"]
    assert files["reconstructions.png"].startswith(b"\x89PNG")
    kd.zoo.publish(run, "me/shapes")
    files = hub.commits["me/shapes", "main"][1]
    assert "reconstructions.png" not in files
    assert b".png" not in files["README.md"]


def test_a_users_model_is_private_and_holds_no_images_or_paths(hub, run, tmp_path, command, monkeypatch):
    own = shutil.copytree(run, tmp_path / "own")
    edit_recipe(own, task=None, data={"source": "/home/someone/photos"}, data_dir="/home/someone")
    (own / "report.html").write_text("pictures")
    metrics = json.loads((own / "metrics.json").read_text())
    (own / "metrics.json").write_text(json.dumps(metrics | {"targets": [{"name": "/home/someone/site"}]}))
    address = command("publish", own, "--to", "me/pets").strip()
    files = hub.commits["me/pets", "main"][1]
    assert hub.private == {"me/pets"}
    unzipped = {"config.json", "metadata.json", "model.weights.h5"}
    assert files.keys() == {"model.keras", "record.json", "metrics.json", "README.md", *unzipped}
    assert not any(b"someone" in content or str(tmp_path).encode() in content for content in files.values())
    with monkeypatch.context() as anonymous:
        anonymous.delenv("HF_TOKEN")
        with pytest.raises(kd.UserError, match=r"401.*hf auth login"):
            kd.zoo.load(address)
    assert kd.zoo.load(address).fingerprint() == kd.zoo.load(run).fingerprint()
    kd.zoo.publish(own, "me/pets", with_report=True)
    assert hub.commits["me/pets", "main"][1]["report.html"] == b"pictures"
    kd.zoo.publish(own / "model.keras", "me/pets")
    assert "report.html" not in hub.commits["me/pets", "main"][1]


@pytest.mark.parametrize("kind", ["run", "half precision", "compiled"])
def test_keras_loads_a_published_model_as_its_card_says(hub, run, zoo, tmp_path, kind):
    model = {"run": run, "half precision": zoo / NAME, "compiled": tmp_path / "compiled.keras"}[kind]
    if kind == "compiled":
        (compiled := kd.zoo.load(run)).compile(optimizer="adam")
        compiled.save(model)
    kd.zoo.publish(model, "me/pets")
    card = hub.commits["me/pets", "main"][1]["README.md"].decode()
    exec(re.search(r"^import keras$[^`]+", card, re.MULTILINE)[0], names := {})
    np.testing.assert_array_equal(names["model"].predict(IMAGES), kd.zoo.load(model).predict(IMAGES))


def test_a_licence_that_the_hub_lacks_leaves_no_repository(hub, run):
    with pytest.raises(kd.UserError, match=r"licence is 'apache2'.*must be one of"):
        kd.zoo.publish(run, "me/pets", licence="apache2")
    assert hub.commits == {}


def test_mixed_terms_are_uploaded_with_a_name_and_a_text(hub):
    kd.zoo.publish("dicyr-svhn-mnist", "me/digits")
    files = hub.commits["me/digits", "main"][1]
    card = ModelCard(files["README.md"].decode())
    assert (card.data.license, card.data.license_name) == ("other", "mixed-data-terms")
    assert "CC BY-SA 4.0" in files["LICENSE"].decode() and files["LICENSE"].decode() in card.text


def test_a_public_repository_requires_the_public_option(hub, run):
    before = hub.add("me/open", {})
    with pytest.raises(kd.UserError, match="is public"):
        kd.zoo.publish(run, "me/open")
    assert hub.commits["me/open", "main"][0] == before
    assert kd.zoo.publish(run, "me/open", public=True)[0].revision != before


@pytest.mark.parametrize(
    "path", ["/validate-yaml", "/repos/create", "/preupload", "/objects/batch", "/upload-object", "/commit"]
)
def test_a_stalled_request_times_out(hub, run, monkeypatch, path):
    monkeypatch.setattr("keras_disent.zoo.publishing.TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.stalls = path
    with pytest.raises(kd.UserError, match=r"Could not publish to me/pets: .*Timeout"):
        kd.zoo.publish(run, "me/pets")


def test_a_wrong_token_changes_no_record(hub, zoo, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(kd.UserError, match=r"401.*hf auth login"):
        kd.zoo.publish_all("me", zoo=zoo)
    assert kd.zoo.find(NAME, zoo).hub is None


def test_each_pair_of_a_task_gets_a_repository(hub, run, tmp_path):
    for pair in (pairs := ["art-clipart", "real_world-art"]):
        edit_recipe(shutil.copytree(run, tmp_path / "all" / pair), task="office_home", pair=pair, ablation=None)
    (tmp_path / "all/recipe.json").write_text(json.dumps({"format_version": 1, "pairs": pairs}))
    (tmp_path / "all/metrics.json").write_text("{}")
    repos = [location.repo for location in kd.zoo.publish(tmp_path / "all", "me")]
    assert repos == ["me/dicyr-office-home-art-clipart", "me/dicyr-office-home-real-world-art"]


def test_a_published_zoo_loads_from_its_pinned_commit_and_then_offline(hub, zoo, command):
    command("publish", "--all", "--to", "me", "--zoo", str(zoo))
    location = kd.zoo.find(NAME, zoo).hub
    assert (location.revision, hub.private) == (hub.commits[f"me/{NAME}", "main"][0], set())
    hub.add(location.repo, {"model.keras": b"a later commit"})
    assert kd.zoo.load(NAME, zoo).class_names == list("0123456789")
    hub.fault = "offline"
    assert locate(NAME, zoo).weights.is_relative_to(hub.cache)
    assert hub.downloads == ["model.keras"]


@pytest.mark.parametrize(("fault", "cause"), [("cut", "Could not download"), ("html", "checksum"), ("404", "404")])
def test_a_bad_download_is_named_and_not_cached(hub, zoo, fault, cause, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    kd.zoo.publish_all("me", zoo=zoo)
    hub.fault = fault
    with pytest.raises(kd.UserError, match=cause):
        locate(NAME, zoo)
    assert not list(hub.cache.rglob("snapshots/*/model.keras"))
    if fault != "404":
        hub.fault = None
        assert locate(NAME, zoo).weights.read_bytes() == (zoo / NAME / "model.keras").read_bytes()


def test_hub_addresses_resolve_or_name_the_cause(hub, run, zoo):
    weights = (run / "model.keras").read_bytes()
    bare = hub.add("you/bare", {"model.keras": weights})
    hub.add("you/wrong", {"model.keras": weights, "record.json": (zoo / NAME / "record.json").read_bytes()})
    causes = {"you/wrong": "checksum", "you/none": r"not exist.*404", "you/bare@v9": "no such revision", "you": "hf://"}
    for address, cause in causes.items():
        with pytest.raises(kd.UserError, match=cause):
            locate(f"hf://{address}")
    assert locate("hf://you/bare").weights.read_bytes() == weights
    hub.fault = "offline"
    assert locate(f"hf://you/bare@{bare}").weights.read_bytes() == weights
