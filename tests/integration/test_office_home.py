"""`train --task office_home` from the command line to its run directories, on made-up images in each real layout."""

# ruff: noqa: F811
import json
import shutil

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.cli import main
from keras_disent.data.storage import cache
from tests.unit.data.builders import make_parquet, write_class_directories, write_file
from tests.unit.data.test_catalogue import HOME, publish
from tests.unit.dsr.conftest import backbone_hub, empty_feature_cache  # noqa: F401
from tests.unit.dsr.tiny import make_photos

pytestmark = pytest.mark.slow
CLASSES = ["Alarm_Clock", "Bed"]
DOMAINS = {name: make_photos(6, seed=seed) for seed, name in enumerate(HOME)}
# Tracing twelve graphs of every term would take most of these tests' time.
QUICK = ["--ablation", "source-only", "--no-report"]


def make_hub_files():
    images, labels = (np.concatenate(parts) for parts in zip(*DOMAINS.values(), strict=True))
    domains = np.repeat(HOME, 6)
    return {
        f"data/train-0000{shard}-of-00003.parquet": make_parquet(
            images[shard::3], labels[shard::3].tolist(), CLASSES, domain=domains[shard::3].tolist()
        )
        for shard in range(3)
    }


def write_unzipped(directory, real_world="Real World"):
    for name, (images, labels) in DOMAINS.items():
        write_class_directories(directory / name.replace("Real World", real_world), images, np.array(CLASSES)[labels])
    return directory


def train(out, *options):
    try:
        main(["train", "--task", "office_home", "--steps", "20", "--out", str(out), *map(str, options)])
    except SystemExit as system_exit:
        return system_exit.code
    return 0


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def test_all_twelve_pairs_from_the_hub_cost_one_download_and_one_extraction(
    backbone_hub, tmp_path, capsys, monkeypatch
):
    publish(backbone_hub, "office_home", make_hub_files())
    written, write_features = [], cache._write_entries
    monkeypatch.setattr(cache, "_write_entries", lambda entries: (written.extend(entries), write_features(entries)))
    assert train(tmp_path / "run", *QUICK) == 0
    assert len(written) == 24 + 2  # each image's features, then the backbone's checksum and its graph
    assert sorted(name for name in backbone_hub.downloads if name.startswith("data/")) == list(make_hub_files())
    pairs = [read_metrics(directory)["target_accuracy"] for directory in (tmp_path / "run").glob("*-*")]
    assert pairs == [1] * 12 and read_metrics(tmp_path / "run")["target_accuracy"] == 1
    table = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["real_world", "→", "clipart", "100.0", "54.0"] in table and ["Mean", "100.0", "64.9"] in table


def test_one_pair_from_the_authors_zip_adapts_reports_and_predicts(backbone_hub, tmp_path):
    write_unzipped(tmp_path / "data/OfficeHomeDataset_10072016")
    assert train(tmp_path / "run", "--data-dir", tmp_path / "data", "--pair", "art:real_world") == 0
    assert "Alarm_Clock" in (tmp_path / "run/report.html").read_text("utf-8")
    model, (images, labels) = kd.zoo.load(tmp_path / "run"), make_photos(4, seed=9, side=30)
    assert model.adapts and model.class_names == CLASSES
    assert model.predict(images).argmax(1).tolist() == labels.tolist()


@pytest.mark.parametrize("layout", ["RealWorld", "Real_World", "real", "a copy of the Hub's files"])
def test_repacks(tmp_path, layout):
    if "Hub" in layout:
        for name, content in make_hub_files().items():
            write_file(tmp_path / "data" / name, content)
    else:
        write_unzipped(tmp_path / "data", layout)
    images = kd.data.load("office_home", "real_world", tmp_path / "data")
    expected = kd.data.as_image_set(DOMAINS["Real World"][0])
    assert images.class_names == tuple(CLASSES)
    assert sorted(map(bytes, images.pixels(12))) == sorted(map(bytes, expected.pixels(12)))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: shutil.rmtree(data / "Product"), "no directory for office_home's domain 'product'"),
        (lambda data: (data / "Product/Bed").rename(data / "Product/Cot"), "product has 'Cot'"),
    ],
)
def test_a_faulty_copy_is_named_before_any_pair_trains(backbone_hub, tmp_path, corrupt, message):
    corrupt(write_unzipped(tmp_path / "data"))
    assert message in train(tmp_path / "run", "--data-dir", tmp_path / "data")
    assert not (tmp_path / "run").exists()


def test_no_network_is_one_error(backbone_hub, tmp_path):
    backbone_hub.fault = "offline"
    assert train(tmp_path / "run").startswith("Error: Could not download")
