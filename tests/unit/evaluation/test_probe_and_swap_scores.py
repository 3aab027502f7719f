"""Probes and swap scores, on cases whose answer is known."""

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.models.assessment import Assessment


def test_probe_detects_a_small_nonlinear_signal_and_scores_chance_on_noise():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (900, 2))
    labels = (signs.prod(1) > 0).astype(int)
    scores = kd.evaluation.probe_codes(1e-4 * signs + 50, rng.normal(size=(900, 2)), labels)
    assert scores["task"] == scores["both"] == 1
    assert scores["style"] == pytest.approx(0.5, abs=0.08)
    assert scores["chance"] == np.bincount(labels).max() / 900


def test_balanced_probe_does_not_reward_the_majority_class():
    noise, labels = np.random.default_rng(0).normal(size=(900, 1)), (np.arange(900) % 10 == 0).astype(int)
    assert kd.evaluation.probe_codes(noise, noise, labels, ["task"])["task"] > 0.85
    assert kd.evaluation.probe_codes(noise, noise, labels, ["task"], balanced=True)["task"] < 0.62


class ChannelModel:
    """A model of uniform images whose class is `red > 127`. Its task code is `task_channel`, its style the other."""

    input_size, classifies = 4, True

    def __init__(self, task_channel):
        self.order = [task_channel, 1 - task_channel]

    def encode(self, images, domain):
        colours = kd.data.as_image_set(images).pixels(4)[:, 0, 0]
        return colours[:, self.order[:1]], colours[:, self.order[1:]]

    def decode(self, task, style, domain):
        return np.tile(np.hstack([task, style, 0 * task])[:, None, None, [*self.order, 2]], (1, 4, 4, 1))

    def assess(self, images, domain):
        is_red = kd.data.as_image_set(images).pixels(4)[:, 0, 0, 0] > 127
        return Assessment(np.eye(2)[is_red.astype(int)])


def test_swap_scores_distinguish_correct_from_exchanged_codes():
    images = np.tile(
        np.random.default_rng(0).integers(0, 256, (400, 1, 1, 3), np.uint8) * np.uint8([1, 1, 0]), (1, 4, 4, 1)
    )
    assert kd.evaluation.swap_scores(ChannelModel(0), images) == {"accuracy": 1, "error_ratio": 0}
    assert kd.evaluation.swap_scores(ChannelModel(1), images)["accuracy"] == pytest.approx(0.5, abs=0.08)
