"""One whole DiCyR step, weight by weight, against `reference_step`."""

import functools

import keras
import numpy as np
import pytest

from keras_disent.layers.augmentation import Augmentation
from tests.unit.dicyr.reference_step import ReferenceStep
from tests.unit.models import tiny

WEIGHTS = {"task": 1.1, "reconstruction": 2, "independence": 0.7, "cycle": 0.4, "cross_domain": 1.3}
ADDITIONS = {"information": 0.3, "pseudo_label": 0.6, "dependence": 0.8, "compactness": 0.2}
LEARNING_RATE, BATCH_SIZE = 0.5, 8
COMMON_SETTINGS = {
    "weights": WEIGHTS | dict.fromkeys(ADDITIONS, 0),
    "augment": Augmentation().model_dump(),
    "strong_augment": Augmentation().model_dump(),
    "style_noise": 0,
    "reconstructed": 6,
    "cycled": 4,
    "confidence": 0.45,
}
AUTHORS_FORMS = {"cross_domain_form": "codes", "cycle_form": "cross-entropy", "distance": "mean-square"}
CASES = {
    "section 4.2": {"cross_domain_form": "codes"},
    "section 5.2": {"cross_domain_form": "outputs", "cycle_form": "outputs"},
    "compact": {"balance": 0.5, "weights": WEIGHTS | ADDITIONS},
    "paper preset": AUTHORS_FORMS | {"independence_form": "directions"},
    "one domain": {"shield_task_code": True, "use_target": False},
    "anchored": {"anchored": True, "balance": 1, "weights": WEIGHTS | ADDITIONS},
    "authors, one domain": AUTHORS_FORMS | {"independence_form": "cosines", "use_target": False},
    "authors, two domains": {
        **AUTHORS_FORMS,
        "network": "authors-svhn-mnist",
        "independence_form": "reversed-cosines",
        "crossed_style_heads": True,
        "cycle_task_weight": 0.2,
        "weights": COMMON_SETTINGS["weights"]
        | {"independence": 1000},  # its initial codes are small, and C3 is quartic
    },
}


@functools.cache
def run_step(case):
    """Return the model after one SGD step, its logs, the reference with the initial weights, and the batch."""
    model = tiny.make_dicyr(**COMMON_SETTINGS | CASES[case])
    model.compile(keras.optimizers.SGD(LEARNING_RATE), run_eagerly=True)
    data = tiny.make_pair(BATCH_SIZE)
    columns = model.prepare(data)
    if model.settings.anchored:
        row_count = len(data.target)
        columns["target"] |= {
            "prior_probabilities": np.random.default_rng(0).dirichlet([1, 1, 1], row_count).astype("float32"),
            "class_thresholds": np.tile(np.float32([0.45, 0.7, 0.55]), (row_count, 1)),
            "class_coverage": np.full(row_count, 0.6, "float32"),
        }
    batch, reference = data.batches(columns)(0), ReferenceStep(model)
    history = model.fit_prepared(data, columns, [], steps_per_epoch=1, verbose=0).history
    return model, {name: values[0] for name, values in history.items()}, reference, batch


def list_mismatched_weights(model, reference, gradients):
    expected = {key: value - LEARNING_RATE * gradients[key] for key, value in reference.weights.items()}
    return [
        weight.path
        for weight in model.trainable_weights
        if not np.allclose(weight.numpy(), expected[id(weight)], rtol=2e-3, atol=1e-3)
    ]


@pytest.mark.parametrize("case", CASES)
def test_every_weight_and_logged_term_matches_the_reference(case):
    model, logs, reference, batch = run_step(case)
    terms, gradients = reference.compute_gradients(batch)
    loss = sum(model.settings.weights[name] * value for name, value in terms.items())
    assert all(terms.values())
    assert logs == pytest.approx(terms | {"loss": loss}, abs=1e-3)
    assert not list_mismatched_weights(model, reference, gradients)


@pytest.mark.parametrize("case", CASES)
def test_comparison_detects_a_missing_gradient_reversal(case):
    model, _, reference, batch = run_step(case)
    assert list_mismatched_weights(model, reference, reference.compute_gradients(batch, encoder_sign=1)[1])


@pytest.mark.parametrize("case", list(CASES)[:4])
def test_comparison_detects_crossed_indices(case):
    model, _, reference, batch = run_step(case)
    assert list_mismatched_weights(model, reference, reference.compute_gradients(batch, crossed_indices=True)[1])


def test_paper_preset_ramps_the_cross_domain_weight():
    model = tiny.make_dicyr(preset="paper")
    model.schedule_steps.assign(50)
    for epoch, expected in (0, 0), (4, 0.4), (50, 5), (70, 5):
        model.steps_taken.assign(epoch)
        assert float(model.get_term_weight("cross_domain")) == pytest.approx(expected)
