"""Gaussian classes, and the outputs of their Bayes classifier."""

import numpy as np
from scipy import special

from keras_disent.uncertainty.outputs import ModelOutputs

CLASS_NAMES = np.array(["cat", "dog", "emu", "fox"])


def make_clusters(count, seed, class_count=3, spread=1.0, shift=0.0):
    """Return 16 features and the class names. Class k's mean is 3 in column k."""
    features, labels = make_rows(count, seed, class_count, spread, shift)
    return features, CLASS_NAMES[labels]


def make_rows(count, seed, class_count=3, spread=1.0, shift=0.0, width=16):
    rng, labels = np.random.default_rng(seed), np.arange(count) % class_count
    features = 3 * np.eye(class_count, width)[labels] + rng.normal(shift, spread, (count, width))
    return features.astype("float32"), labels


def make_outputs(features, class_count=3):
    probabilities = special.softmax(3 * features[:, :class_count], 1)
    return ModelOutputs(features, np.zeros((len(features), 1), "float32"), probabilities)


def mark_correct(model, features, names):
    return np.array(model.class_names)[model.predict(features).argmax(1)] == names
