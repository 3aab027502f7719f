import keras
import numpy as np
import pytest

import keras_disent as kd
from keras_disent.models.dsr.settings import DSRSettings
from keras_disent.runs.task_files import get_task_recipes
from keras_disent.training import fitting, recipe, scoring
from tests.unit.dsr.tiny import make_blobs, make_convnet, make_photos

SOURCE = make_blobs(np.arange(200) % 4)
TARGET, TRUTH = make_blobs(np.arange(200) % 4, shift=1.0, seed=1)
OFFICE = get_task_recipes("office31")[0]
OWN_DATA = recipe.get_default_recipe("dsr", data={"source": "mine"})


def train_model(by, target=TARGET, **options):
    model = kd.DSR(seed=0, **by.model | options)
    fitting.fit_model(model, kd.data.pair(SOURCE, target, by.training.batch_size), by.training)
    return model


def compute_accuracy(model, features=TARGET, labels=TRUTH):
    return (model.predict(features).argmax(1) == labels).mean()


@pytest.fixture(scope="module")
def adapted():
    return train_model(OFFICE)


@pytest.fixture(scope="module")
def source_only():
    return train_model(OWN_DATA, ablation="source-only")


def test_a_feature_matrix_is_adapted(adapted, source_only):
    assert compute_accuracy(source_only) < 0.9 and compute_accuracy(adapted) > 0.97


def test_the_style_code_tells_the_domain_and_not_the_class(adapted):
    source, target = adapted.encode(SOURCE[0], "source"), adapted.encode(TARGET)
    classes = kd.evaluation.probe_codes(*target, TRUTH, ["style"])
    both = [np.vstack(codes) for codes in zip(source, target, strict=True)]
    domains = kd.evaluation.probe_codes(*both, np.repeat([0, 1], 200), ["style"])
    assert classes["style"] < 0.4 and domains["style"] > 0.95


@pytest.mark.parametrize("counts", [(0, 190, 10, 0), (1, 1, 1, 1)])
def test_the_defaults_do_no_harm_on_a_skewed_or_tiny_target(source_only, counts):
    target = make_blobs(np.repeat(range(4), counts), shift=0.4, seed=2)
    assert compute_accuracy(train_model(OWN_DATA, target[0]), *target) >= compute_accuracy(source_only, *target) > 0.9


def test_source_only_learns_nothing_from_the_target(source_only):
    np.testing.assert_equal(train_model(OFFICE, None, ablation="source-only").get_weights(), source_only.get_weights())


def test_a_matrix_model_loads_and_takes_only_its_own_width(adapted, tmp_path):
    adapted.save(tmp_path / "model.keras")
    loaded = kd.zoo.load(tmp_path / "model.keras")
    np.testing.assert_allclose(keras.ops.convert_to_numpy(loaded(TARGET)), adapted.predict(TARGET), atol=1e-6)
    with pytest.raises(kd.UserError, match="takes 24 features a row, not 5"):
        loaded.predict(TARGET[:, :5])
    with pytest.raises(kd.UserError, match="no backbone"):
        loaded.predict(make_photos(2)[0])


def test_the_paper_preset_has_the_authors_sizes_and_only_the_papers_terms():
    model = kd.DSR(31, preset="paper")
    model.build()
    heads = model.classifier, model.domain_adversary, model.class_adversary, model.domain_classifier
    assert [tuple(head.weights[0].shape) for head in heads] == [(2000, 3000), (2000, 400), (2000, 2000), (2000, 200)]
    assert tuple(model.decoder.weights[0].shape) == (4000, 2048)

    small = kd.DSR(preset="paper", task_units=8, style_units=8, seed=0)
    history = small.fit(kd.data.pair(SOURCE, TARGET), epochs=15, verbose=0).history
    assert history.keys() == {"loss", "task", *DSRSettings.paper_terms}
    assert compute_accuracy(small, *SOURCE) > 0.9
    np.testing.assert_array_equal(small.predict(TARGET), small.predict(TARGET))  # no dropout, no sampling


@pytest.mark.parametrize(("ablation", "delta"), [("no-domain-module", 1), ("no-domain-module-delta2", 2)])
@pytest.mark.parametrize("preset", ["compact", "paper"])
def test_the_domain_module_is_dropped_halfway(preset, ablation, delta):
    whole, model = kd.DSR(preset=preset), kd.DSR(preset=preset, ablation=ablation)
    for step, changed in (49, {}), (51, {"domain": 0, "class_adversary": 0, "dependence": 0, "task": delta}):
        for each in whole, model:
            each.schedule_steps.assign(100)
            each.steps_taken.assign(step)
        for term in DSRSettings.list_terms():
            assert float(model.get_term_weight(term)) == pytest.approx(
                changed.get(term, float(whole.get_term_weight(term)))
            ), term


def test_a_class_has_one_task_code_in_both_domains_also_for_examples_that_were_not_fitted(adapted, source_only):
    labels = np.arange(400) % 4

    def measure_gap(model):
        """Between a class's two domains, over that between two classes."""
        codes = (model.encode(make_blobs(labels, shift, seed=5)[0], None if shift else "source")[0] for shift in (0, 1))
        source, target = (each.reshape(100, 4, -1).mean(0) for each in codes)
        return np.linalg.norm(source - target) / np.linalg.norm(source - np.roll(source, 1, 0))

    assert measure_gap(adapted) < 0.07 and measure_gap(source_only) > 0.2


def test_class_proportions_do_not_pass_for_the_domain(source_only):
    sets = (kd.data.as_image_set(make_blobs(np.repeat([0, 1], n), 0, n[0])) for n in ((400, 100), (100, 400)))
    assert scoring.probe_domains(source_only, *sets)["task"] < 0.62


def test_a_table_keeps_ordinal_classes_and_small_columns_also_on_new_rows():
    def make_table(seed):
        random, labels = np.random.default_rng(seed), np.arange(400) % 4
        ordinal = 1e-3 * (labels[:, None] + random.normal(0, 0.25, (400, 3)))
        return np.c_[random.normal(50_000, 15_000, 400), ordinal], labels

    model = kd.DSR(seed=0)
    fitting.fit_model(model, kd.data.pair(make_table(0), None, 128), OWN_DATA.training)
    assert compute_accuracy(model, *make_table(1)) > 0.98


def test_the_source_selects_pixels_where_the_backbone_is_blind_and_the_selection_is_saved(tmp_path):
    labels = np.arange(40) % 2
    images = np.random.default_rng(0).integers(0, 100, (40, 8, 8, 3)).astype("uint8")
    images[:, :, :4] += np.uint8(100 * labels)[:, None, None, None]
    images[:, :, 4:] += np.uint8(100 - 100 * labels)[:, None, None, None]  # the mean color is the same in both classes
    mean_color = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D()])
    model = kd.DSR(backbone=mean_color, seed=0)
    model.prepare(kd.data.pair((images, labels)))
    assert model.describe_features()["feature_weights"] == {"pixels": 1}
    model.save(tmp_path / "model.keras")
    loaded = kd.zoo.load(tmp_path / "model.keras")
    np.testing.assert_allclose(keras.ops.convert_to_numpy(loaded(images)), model.predict(images), atol=1e-5)


def test_a_class_that_only_the_model_remembers_keeps_its_examples(source_only):
    model, (features, labels) = source_only.copy(DSRSettings.resolve(backbone=None, feature_units=24)), SOURCE
    target, truth = make_blobs(np.arange(120) % 4, 0.1, 1)
    columns = model.prepare(kd.data.pair((features[labels < 2], labels[labels < 2]), target))
    assert np.mean(columns["target"]["guesses"] == truth) > 0.97


def test_benchmarks_take_the_users_recipe():
    for task in "office31", "office_home", "pacs", "plants", "waste", "sar":
        result, expected = get_task_recipes(task)[0].resolved(), OWN_DATA.resolved()
        assert (result.training, result.model) == (expected.training, expected.model)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: kd.DSR(backbone="dinov2-smal"), "Nearest: dinov2-small"),
        (lambda: kd.DSR(size=128), "a named one has a fixed size"),
        (lambda: kd.DSR(feature_units=5), "backbone=None"),
        (lambda: kd.DSR(2, backbone=None).build(), "float matrix"),
        (lambda: kd.DSR(2, backbone="own").build(), "Keras model itself"),
        (lambda: kd.DSR(fine_tune=True).fit(*SOURCE), "needs a backbone and images"),
        (lambda: kd.DSR(backbone=make_convnet(), fine_tune=True).fit(*SOURCE), "needs images"),
        (lambda: kd.DSR().fit(kd.data.pair(SOURCE, TARGET[:, :5])), "24 features a row, not 5"),
        (lambda: kd.DSR().swap(TARGET, TARGET), "no image decoder"),
    ],
)
def test_invalid_options_are_named(action, message):
    with pytest.raises(kd.UserError, match=message):
        action()


def test_examples_without_weight_do_not_affect_the_pseudo_labels(monkeypatch):
    monkeypatch.setattr(kd.DSR, "fit_prepared", lambda model, data, columns, *_, **__: columns["target"]["guesses"])
    features, labels = np.vstack([SOURCE[0], TARGET, TARGET]), np.r_[SOURCE[1], (TRUTH + 1) % 4, (TRUTH + 1) % 4]
    guesses = kd.DSR().fit(kd.data.pair((features, labels), TARGET), sample_weight=np.arange(600) < 200)
    assert np.mean(guesses == TRUTH) > 0.97
