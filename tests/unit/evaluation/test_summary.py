import shlex

import pytest

from keras_disent.evaluation.report.names import flatten_settings, remove_absolute_paths
from keras_disent.evaluation.report.summary import describe_estimate, describe_features, list_findings


def format_findings(accuracy=0.9, images=1000, **metrics):
    scores = accuracy and {"accuracy": accuracy, "images": images, "majority_accuracy": 0.1}
    return "\n".join(" ".join(finding[:3]) for finding in list_findings(metrics, scores, adapted=True))


def make_baseline(accuracy, steps=100):
    return {"source_only": {"target_accuracy": accuracy, "steps": steps}, "steps": 100}


def make_probes(task, style):
    return {"probes": {"task": task, "style": style, "chance": 0.1}}


DROPPED = {"kept": False, "class": "red", "plain": 1, "changed": 0.3}


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        (make_baseline(0.7), "success Adaptation raised accuracy by 20.0 points"),
        (make_baseline(0.7, steps=25), "after 25 steps. The adapted model had 100, so some of the gain"),
        (make_baseline(0.7) | {"warm_start_steps": 100}, "The adapted model had 200, so some of the gain"),
        (make_baseline(0.95), "error Adaptation lowered accuracy by 5.0 points"),
        (make_baseline(0.8) | {"images": 20}, "no significant difference"),
        ({"accuracy": 0.1}, "no better than a constant prediction"),
        ({"accuracy": None}, "warning Accuracy was not measured"),
        ({"accuracy": None, "label_free": {"agreement": 0.75}}, "changed 25% of the target's predictions"),
        ({"label_free": {"class_shares": {"a": 1, "b": 0, "c": 0}}}, "never predicts 2 of its 3 classes"),
        ({"augmentation": {"colour": DROPPED}}, "kept: none. Dropped because held-out source accuracy fell: colour"),
        ({"augmentation_check": {"zoom": DROPPED}}, "zoom (class 'red' fell from 100% to 30%)"),
        ({"adaptation_failed": "it collapsed"}, "It collapsed. The saved model is the source-only one"),
        ({"adaptation_failed": "it collapsed", "fallback": "safe_classifier"}, "warning Adaptation was limited. It"),
        ({"test_images_of_unknown_classes": 7}, "Not scored: 7 test images"),
        ({"underfitting": "source accuracy is 40%"}, "error The model underfits its source. Source accuracy is 40%."),
        ({}, "Disentanglement was not measured"),
        (make_probes(0.99, 0.15), "success The codes are disentangled"),
        (make_probes(0.99, 0.3), "partly disentangled"),
        (make_probes(0.99, 0.9), "not disentangled: the style code predicts the class"),
        (make_probes(0.12, 0.1), "not disentangled: the task code hardly"),
        ({"domain_probes": {"task": 0.98, "chance": 0.5}}, "task code is not domain-invariant"),
        ({"swap": {"error_ratio": 0.99}}, "style code has little effect"),
    ],
)
def test_findings_describe_the_metrics(metrics, expected):
    assert expected in format_findings(**metrics)


def test_a_successful_run_has_no_warning():
    metrics = make_baseline(0.7) | make_probes(0.99, 0.1)
    text = format_findings(**metrics, swap={"error_ratio": 0.5}, domain_probes=make_probes(0.1, 1)["probes"])
    assert [line.split()[0] for line in text.splitlines()] == ["info", "success", "success"]
    assert "training longer" not in text


@pytest.mark.parametrize(
    ("low", "level", "tone", "headline"),
    [
        (0.85, 0.9, "info", "Estimated accuracy on the target: 88% (90% interval: 85% to 90%)."),
        (0.85, None, "info", "Estimated accuracy on the target: 88% (interval: 85% to 90%)."),
        (0.60, 0.9, "warning", "Estimated accuracy on the target: 88% (90% interval: 60% to 90%)."),
        (0.59, 0.9, "warning", "Accuracy on the target cannot be estimated without labels (90% interval: 59% to 90%)."),
    ],
)
def test_an_estimate_states_its_level_and_has_no_value_above_30_points(low, level, tone, headline):
    finding = describe_estimate({"value": 0.88, "low": low, "high": 0.9, "level": level}, ["keras-disent label run"])
    assert (finding.tone, finding.headline) == (tone, headline)
    assert bool(finding.commands) == (tone == "warning")


def test_a_run_without_feature_groups_has_no_feature_line():
    assert describe_features({"feature_weights": None, "normalization": None}) is None


@pytest.mark.parametrize(
    ("working_directory", "expected", "entry"),
    [
        ("", "keras-disent suggest 'work/my runs/a' work/-b.npz", "work"),
        ("elsewhere", "keras-disent suggest 'my runs/a' ./-b.npz", "my runs"),
    ],
)
def test_commands_hold_no_absolute_path(tmp_path, monkeypatch, working_directory, expected, entry):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / working_directory)
    command = shlex.join(["keras-disent", "suggest", str(tmp_path / "work/my runs/a"), str(tmp_path / "work/-b.npz")])
    assert remove_absolute_paths([command]) == ([expected], entry)


def test_settings_hold_no_absolute_path():
    recipe = {"source": ["/home/me/cats", "/home/me/pets/train"], "target": r"C:\me\dogs", "test": "hf://datasets/a/b"}
    assert list(flatten_settings(recipe).values()) == ["cats, pets/train", "dogs", "hf://datasets/a/b"]
