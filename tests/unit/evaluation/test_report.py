"""The report, rendered by headless Chromium."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.metrics import confusion_matrix

import keras_disent as kd
from keras_disent.evaluation.report import classes, maps, page
from tests.unit.evaluation.conftest import NAMES, SIZE, build_tiny_model, make_noise

pytestmark = pytest.mark.slow
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PROBES = {"task": 0.9, "style": 0.8, "both": 0.95, "chance": 0.35}


@pytest.fixture(scope="module")
def open_report():
    """Open a report at phone width, after checking that it renders, makes no requests and never overflows."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)

        def open_page(path):
            tab, requests, console_messages = browser.new_page(), [], []
            tab.on("request", lambda request: requests.append(request.url))
            tab.on("console", lambda message: console_messages.append(message.text))
            tab.goto(path.as_uri())
            tab.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert not console_messages
            assert tab.evaluate("[...document.images].every(image => image.naturalWidth)")
            assert not {"nan", "nan%", "None", "inf"} & set(tab.inner_text("body").split())
            for width in 1280, 360:
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate("document.documentElement.scrollWidth") <= width
            return tab

        yield open_page
        browser.close()


@pytest.fixture(scope="module")
def full_report(open_report, model, source_only, images, other_images, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    metrics = {
        "steps": 40,
        "swap": {"accuracy": 0.97, "error_ratio": 0.5},
        "source_swap": {"accuracy": 0.11, "error_ratio": 0.25},
        "probes": PROBES,
        "factor_probes": {"<i>hue</i>": PROBES},
        "source_only": {"target_accuracy": 0.2, "steps": 10},
        "label_free": kd.evaluation.evidence(model, other_images, source_only),
    }
    history = {"step": [10, 20, 30], "task": [3, 1, 2], "loss": [5, float("nan"), 4], "cycle": [1, 1, 1]}
    kd.evaluation.write_report(
        path, model, other_images, other_images, images, baseline=source_only, metrics=metrics, history=history
    )
    return open_report(path)


def get_texts(tab, selector):
    return tab.locator(selector).all_inner_texts()


def test_scores_and_confusions_are_scikit_learns(full_report, model, source_only, images):
    matrix, baseline_matrix = (
        confusion_matrix(images.labels, each.predict(images).argmax(1)) for each in (model, source_only)
    )
    assert (matrix != matrix.T).any()
    assert [int(text or 0) for text in get_texts(full_report, "#confusions tbody td")] == matrix.ravel().tolist()
    assert f"Test accuracy: {matrix.trace() / 45:.1%} on 45 images" in get_texts(full_report, "#summary li")[0]
    assert get_texts(full_report, "#per-class tbody td:nth-child(3)") == [
        f"{correct_count / 15:.1%}" for correct_count in matrix.diagonal()
    ]
    assert get_texts(full_report, "#per-class tbody td:nth-child(4)") == [
        f"{correct_count / 15:.1%}" for correct_count in baseline_matrix.diagonal()
    ]


def test_users_names_stay_text(full_report):
    for selector in "#per-class tbody th", "#confusions tbody th", "#proportions tbody th", "#maps .legend bdi":
        assert get_texts(full_report, selector) == NAMES
    assert get_texts(full_report, "#probes h3") == ["Class", "<i>hue</i>"]
    assert full_report.locator("bdi *").count() == 0


def test_probes_are_drawn_to_scale_beside_chance(full_report):
    assert "not disentangled" in full_report.inner_text("#summary")
    track, bar, tick = (
        full_report.locator(f"#probes .style{part}").first.bounding_box() for part in ("", " i", " .tick")
    )
    assert bar["width"] / track["width"] == pytest.approx(0.8, abs=0.01)
    assert (tick["x"] - track["x"]) / track["width"] == pytest.approx(0.35, abs=0.02)


def test_curves_show_each_term_with_larger_values_higher(full_report):
    assert get_texts(full_report, ".curves b") == ["total", "task", "cycle"]
    lines = full_report.evaluate(
        "[...document.querySelectorAll('polyline')].map(l => [...l.points].map(p => [p.x, p.y]))"
    )
    assert lines == [[[0, 0], [100, 100]], [[0, 0], [50, 100], [100, 50]], [[0, 50], [50, 50], [100, 50]]]


def test_maps_show_both_domains_before_and_after(full_report):
    stages = ["Before adaptation (source-only)", "After adaptation"]
    assert get_texts(full_report, "#maps figcaption") == [
        f"{stage}, by {by}" for by in ("domain", "class") for stage in stages
    ]
    counts = [full_report.locator(f"circle.{kind}").count() for kind in ("d0", "d1", "c2", "c2.ring")]
    assert counts == [2 * 30, 2 * 45, 2 * 25, 2 * 15]


def test_a_point_keeps_its_own_class_and_domain():
    labels = np.arange(60) % 2
    codes = np.random.default_rng(0).normal(size=(60, 4)) + 30 * labels[:, None]
    points = np.array(maps.project_codes(codes, labels + 5, labels, [5, 6]))
    distances = np.linalg.norm(points[:, None, :2] - points[:, :2], axis=-1) + np.diag(np.full(60, np.inf))
    np.testing.assert_array_equal(points[distances.argmin(1), 2], points[:, 3])


def test_galleries(full_report, model, other_images):
    assert [full_report.locator(f"#{section} img").count() for section in ("swaps", "retrieval")] == [5, 2]
    assert get_texts(full_report, "#swaps p b") == ["97.0%", "0.50", "11.0%", "0.25"]
    least_confident = model.predict(other_images).max(1).argsort()[:24]
    assert get_texts(full_report, "#least-confident small") == [f"The array#{row}" for row in least_confident]


def test_estimate_sites_features_and_commands(open_report, model, images, tmp_path):
    narrow = {"value": 0.9, "low": 0.85, "high": 0.95, "level": 0.9}
    wide = narrow | {"value": 0.77, "low": 0.4}
    site = {"image_count": 1200, "class_proportions": dict(zip(NAMES, (0.75, 0, 0.25), strict=True))}
    metrics = {
        "estimated_accuracy": wide,
        "feature_weights": {"pooled": 0.25, "deep": 0, "pixels": 0.75},
        "normalization": "source",
        "targets": [
            site | {"name": "/private/north/images", "estimated_accuracy": narrow, "novel_fraction": 0.02},
            site | {"name": "/private/south/images", "estimated_accuracy": wide, "novel_fraction": None},
        ],
    }
    commands = ["keras-disent label '<my> run'"]
    subset = images.take([0, 1])
    kd.evaluation.write_report(tmp_path / "r.html", model, subset, subset, metrics=metrics, commands=commands)
    tab = open_report(tmp_path / "r.html")
    assert tab.inner_text("#estimate") == "n/a"
    assert "77%" not in tab.inner_text("header") and "private" not in tab.content()
    assert get_texts(tab, "#summary code") == commands
    assert tab.inner_text("#features").startswith("Feature weights: pixels 0.75, pooled 0.25. Features are normalized")
    top_classes = f"{NAMES[0]} (75%), {NAMES[2]} (25%)"
    assert [row.split("\t") for row in get_texts(tab, "#sites tbody tr")] == [
        ["north/images", "1,200", "90% (90% interval: 85% to 95%)", "2.0%", top_classes],
        ["south/images", "1,200", "unknown (90% interval: 40% to 95%)", "–", top_classes],
    ]


def test_a_failed_adaptation_with_nothing_to_score(open_report, source_only, images, other_images, tmp_path):
    metrics = {"adaptation_failed": "the cycle loss became NaN", "probes": None, "label_free": None}
    kd.evaluation.write_report(
        tmp_path / "r.html", source_only, images, other_images, baseline=source_only, metrics=metrics
    )
    tab = open_report(tmp_path / "r.html")
    assert get_texts(tab, "#summary strong")[:2] == [
        "Adaptation failed.",
        "Accuracy was not measured: there were no labelled test images.",
    ]
    assert "decoder was never trained" in tab.inner_text("#swaps")
    assert "After adaptation" not in tab.inner_text("body")
    assert "own predictions" in tab.inner_text("#maps")


def test_dsr_has_everything_but_swaps(open_report, dsr, images, other_images, tmp_path):
    metrics = {"probes": PROBES, "domain_probes": {"task": 0.98, "style": 1.0, "chance": 0.5}}
    kd.evaluation.write_report(tmp_path / "r.html", dsr, other_images, other_images, images, metrics=metrics)
    tab = open_report(tmp_path / "r.html")
    assert tab.inner_text("#accuracy") == f"{np.mean(dsr.predict(images).argmax(1) == images.labels):.1%}"
    assert get_texts(tab, "#probes h3") == ["Class", "Domain"]
    assert "DSR has no image decoder" in tab.inner_text("#swaps")
    assert [tab.locator(part).count() for part in ("svg.map", "#retrieval img", "#least-confident img")] == [2, 2, 24]


@pytest.mark.parametrize("roles", [1, 2, 3])
def test_fewer_images_than_a_map_needs(open_report, model, images, tmp_path, roles):
    sets = [images.take([0, 1]), images.take([2]), images.take([3])][:roles]
    kd.evaluation.write_report(tmp_path / "r.html", model, *sets, history={"loss": [1.0]})
    assert "too few distinct codes" in open_report(tmp_path / "r.html").inner_text("#maps")


def test_hundreds_of_classes_in_one_domain(open_report, tmp_path):
    names = [f"{'Donaudampfschifffahrt' * 3} {number}" for number in range(300)]
    images = kd.data.as_image_set(make_noise(600), names * 2)
    model = build_tiny_model(names, ablation="source-only")
    kd.evaluation.write_report(tmp_path / "r.html", model, images, test=images)
    tab = open_report(tmp_path / "r.html")
    accuracies = [float(text[:-1]) for text in get_texts(tab, "#per-class tbody td:nth-child(3)")]
    assert len(accuracies) == 300
    assert accuracies == sorted(accuracies)
    assert tab.evaluate("document.querySelector('.heat').naturalWidth") == 300
    assert get_texts(tab, "#maps figcaption") == ["Task code, by class", "Style code, by class"]


def test_larger_sets_cost_one_more_pass_over_the_test_set_and_nothing_else(model, source_only, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_RANKED_IMAGES", 500)
    monkeypatch.setattr(classes, "MAX_BASELINE_IMAGES", 500)
    monkeypatch.setattr(maps, "MAX_POINTS", 20)
    read, batches = [], kd.data.ImageSet.batches
    monkeypatch.setattr(
        kd.data.ImageSet, "batches", lambda self, *arguments: read.append(len(self)) or batches(self, *arguments)
    )

    def count_images_read(count):
        read.clear()
        images = kd.data.as_image_set(make_noise(count), np.resize(NAMES, count))
        kd.evaluation.write_report(tmp_path / "r.html", model, images, images, images, baseline=source_only)
        return sum(read)

    assert count_images_read(1300) - count_images_read(1000) == 300


def test_train_writes_a_report_and_the_command_writes_it_again(open_report, command, tmp_path):
    for row, pixels in enumerate(make_noise(16)):
        for name, image in ("photos", pixels), ("checks", 255 - pixels):
            (directory := tmp_path / "private" / name / "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / f"{row}.png")
    photos, run = tmp_path / "private/photos", tmp_path / "run"
    changes = {"model": {"size": SIZE, "width": 4}, "training": {"batch_size": 4, "strong_augmentations": []}}
    sets = {"source": photos, "target": photos, "test": photos.with_name("checks")}
    kd.runs.train(**sets, out=run, steps=2, changes=changes, ablation="additions-only")
    first = (run / "report.html").read_text("utf-8")
    assert "private" not in first
    assert "a/0.png" in first
    accuracy = json.loads((run / "metrics.json").read_text())["target_accuracy"]
    assert open_report(run / "report.html").inner_text("#accuracy") == f"{accuracy:.1%}"

    command("report", run, "--out", tmp_path / "again.html")
    assert (tmp_path / "again.html").read_text("utf-8") == first

    (tmp_path / "recipe.json").write_text(
        json.dumps(json.loads((run / "recipe.json").read_text()) | {"pairs": ["run"]})
    )
    (tmp_path / "metrics.json").write_text("{}")
    (run / "report.html").unlink()
    assert command("report", tmp_path) == f"Wrote {run / 'report.html'}\n"

    with pytest.raises(SystemExit, match="a report for each pair"):
        command("report", tmp_path, "--out", tmp_path / "again.html")
    with pytest.raises(SystemExit, match="is not a"):
        command("report", run, "--out", run / "model.keras")
    with pytest.raises(SystemExit, match="not a run"):
        command("report", photos)
    (photos / "a/0.png").unlink()
    with pytest.raises(SystemExit, match="are not those that"):
        command("report", run)
    (run / "metrics.json").unlink()
    with pytest.raises(SystemExit, match="is not finished"):
        command("report", run)
    assert (run / "report.html").read_text("utf-8") == first
