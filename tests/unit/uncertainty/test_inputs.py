"""Training from a labels file, from several sources, and from none."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_disent as kd
from keras_disent.data.pairing import pair_with_labelled
from keras_disent.training.splits import read_splits
from tests.unit.models import tiny
from tests.unit.uncertainty.samples import make_clusters, make_rows, mark_correct
from tests.unit.uncertainty.test_calibrated_model import OLD_RUN

PIXELS, LABELS = tiny.make_images(12)


@pytest.fixture
def target_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("target").mkdir()
    for row, image in enumerate(PIXELS):
        Image.fromarray(image).save(f"target/{row}.png")


def test_a_labelled_row_names_a_target_image_in_any_spelling_or_another_file(target_directory):
    Image.fromarray(255 - PIXELS[0]).save("other.png")
    Path("few.csv").write_text(f"path,label\n{Path('target/3.png').absolute()},1\ntarget/4.png,\nother.png,'=new\n")
    sets = read_splits((PIXELS, LABELS), "./target", None, "few.csv")
    assert sets.source.class_names == ("0", "1", "2", "=new")
    assert sets.labelled.labels.tolist() == [1, 3]
    np.testing.assert_array_equal(sets.labelled.pixels(tiny.SIZE), [PIXELS[3], 255 - PIXELS[0]])


def test_sources_are_matched_by_class_name_and_one_may_lack_a_class(target_directory):
    Path("b.csv").write_text("path,label\ntarget/0.png,Emu\ntarget/1.png,back pack\n")
    source = read_splits([(PIXELS[:3], ["back_pack", "cat", "cat"]), "b.csv"], None, None).source
    assert [source.class_names[label] for label in source.labels] == ["back_pack", "cat", "cat", "Emu", "back_pack"]
    np.testing.assert_array_equal(source.take([4, 2, 3]).pixels(tiny.SIZE), PIXELS[[1, 2, 0]])
    assert source.paths[3:] == ("target/0.png", "target/1.png")


def test_sources_of_features_are_matched_by_column_and_must_be_alike():
    first, second = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]}), pd.DataFrame({"b": [7.0], "a": [5.0]})
    source = read_splits([(first, [0, 1]), (second, [1])], None, None).source
    assert source.matrix().tolist() == [[1, 3], [2, 4], [5, 7]]
    for other, cause in ((PIXELS, LABELS), "images and the other features"), ((np.ones((2, 3)), [0, 1]), "width"):
        with pytest.raises(kd.UserError, match=cause):
            read_splits([(first, [0, 1]), other], None, None)


def test_a_source_free_run_on_a_table_loses_no_accuracy_and_cannot_raise_its_estimate():
    start = kd.adapt(make_clusters(150, 0, spread=0.6), steps=60).model
    target, names = make_clusters(300, 1, spread=0.6)
    target[:, 0] += 2
    result = kd.adapt(target=target, start_from=start, test=(target, names), steps=60)
    assert result.metrics["source_only"] == {"target_accuracy": mark_correct(start, target, names).mean(), "steps": 0}
    assert result.metrics["test_images_in_source"] == 0
    assert result.metrics["target_accuracy"] >= result.metrics["source_only"]["target_accuracy"] - 0.02
    before, after = kd.monitor_batch(start, target)["estimated_accuracy"], result.metrics["estimated_accuracy"]
    for estimate in after, kd.monitor_batch(result.model, target)["estimated_accuracy"]:
        assert estimate["value"] <= before["value"]
        assert estimate["low"] <= before["low"]
        assert estimate["low"] <= result.metrics["target_accuracy"] <= estimate["high"]


def test_the_estimate_from_random_training_labels_is_unbiased():
    """Tight groups of 5 rows share a random class, so a label that reached its own row would predict it perfectly."""
    errors = []
    for seed in range(3):
        rng, source = np.random.default_rng(seed), make_rows(300, seed, width=128)
        group_labels = rng.integers(3, size=120)
        target = (rng.normal(size=(120, 128)).repeat(5, 0) + 0.05 * rng.normal(size=(600, 128))).astype("float32")
        labels, rows = group_labels.repeat(5), rng.permutation(600)
        labelled = kd.data.as_image_set((target[rows[:40]], labels[rows[:40]]))
        data = pair_with_labelled(labelled, kd.data.as_image_set(source), kd.data.as_image_set(target))
        model = kd.DSR(seed=0)
        pseudo_labels = model.prepare(data)["target"]["guesses"]
        errors.append(model.copy().calibrate(data)["value"] - np.mean((pseudo_labels == labels)[rows[40:]]))
    assert abs(np.mean(errors)) < 0.1


@pytest.mark.slow
def test_a_run_of_format_1_adapts_with_no_source_from_what_it_served(target_directory, command):
    command("train", "--from", OLD_RUN, "--target=target", "--steps=3", "--out=run")
    before = kd.zoo.load("run/source-only.keras").predict(PIXELS)
    np.testing.assert_allclose(before, kd.zoo.load(OLD_RUN).predict(PIXELS), atol=1e-5)
    assert kd.zoo.load("run").novelty(PIXELS).shape == (12,)
    assert "Wrote" in command("report", "run")


def test_sharing_statistics_keeps_those_of_the_served_domain():
    model = kd.zoo.load("dicyr-svhn-mnist")
    copy = model.copy(model.settings.but(anchored=True))
    np.testing.assert_allclose(copy.encode(PIXELS)[0], model.encode(PIXELS)[0], atol=1e-5)
