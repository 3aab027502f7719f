"""The prior of an `anchored` model."""

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.losses import anchoring
from tests.unit.models import tiny


def test_prior_solves_label_spreading_with_the_saved_settings():
    model = tiny.make_dicyr(classes=3, anchored=True, anchoring={"neighbor_count": 2, "propagation_alpha": 0.6})
    model.build()
    model.steps_taken.assign(1)
    images = tiny.make_images(40, seed=3)[0]
    prior = model.prepare(kd.data.pair(tiny.make_images(24), images))["target"]["prior_probabilities"]

    codes = model.encode(images)[0]
    centered = codes - codes.mean(0)
    directions = centered / np.linalg.norm(centered, axis=1, keepdims=True)
    adjacency = np.zeros((40, 40))
    np.put_along_axis(adjacency, np.argsort(-directions @ directions.T)[:, 1:3], 1, axis=1)
    adjacency += adjacency.T
    transitions = adjacency / adjacency.sum(1, keepdims=True)
    expected = 0.4 * np.linalg.solve(np.eye(40) - 0.6 * transitions, np.asarray(model.outputs(codes)))
    np.testing.assert_allclose(prior, expected, atol=1e-4)


def test_untrained_model_has_a_uniform_prior():
    columns = tiny.make_dicyr(anchored=True).prepare(tiny.make_pair())["target"]
    np.testing.assert_allclose(columns["prior_probabilities"], 1 / 3)


def test_threshold_is_the_mean_confidence_of_a_class_or_one_if_it_is_absent():
    thresholds = anchoring.compute_class_thresholds(np.float32([[0.98, 0.02, 0], [0.38, 0.58, 0.04]]), floor=0.02)
    np.testing.assert_allclose(thresholds, [1 / (1 + 0.04**2 + 0.02**2), 0.36 / (0.16 + 0.36 + 0.06**2), 1], atol=1e-5)


@pytest.mark.parametrize("class_count", [1, 3, 10])
def test_class_coverage_is_the_squared_fraction_of_classes_present(class_count):
    prior = np.eye(10)[np.arange(60) % class_count]
    assert anchoring.compute_class_coverage(prior) == pytest.approx((class_count / 10) ** 2)
