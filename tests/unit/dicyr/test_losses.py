"""Each loss against NumPy, written out with loops."""

import keras
import numpy as np
import pytest

from keras_disent import losses

norm = np.linalg.norm


@pytest.fixture(params=range(3))
def sample(request):
    random = np.random.default_rng(request.param)
    return lambda *shape: (2 * random.normal(size=shape)).astype("float32")


def assert_close(actual, expected):
    np.testing.assert_allclose(keras.ops.convert_to_numpy(actual), expected, rtol=1e-4, atol=1e-6)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def entropy(p):
    return -sum(probability * np.log(probability) for probability in p)


def test_cross_entropy(sample):
    logits, labels = sample(7, 4), np.arange(7) % 4
    assert_close(
        losses.cross_entropy(labels, logits), np.mean([-np.log(softmax(logits[i])[labels[i]]) for i in range(7)])
    )


def test_entropy_and_information(sample):
    logits = sample(7, 4)
    mean_entropy = np.mean([entropy(row) for row in softmax(logits)])
    assert_close(losses.entropy(logits), mean_entropy)
    assert_close(losses.information_maximisation(logits, 0.4), mean_entropy - 0.4 * entropy(softmax(logits).mean(0)))


def test_pseudo_labels_count_only_where_confident(sample):
    pseudo_labels, logits = np.array([[0.95, 0.05], [0.4, 0.6], [0.08, 0.92]], "float32"), sample(3, 2)
    p = softmax(logits)
    assert_close(losses.pseudo_label(pseudo_labels, logits, 0.9), -(np.log(p[0, 0]) + np.log(p[2, 1])) / 3)


def test_reconstruction(sample):
    logits, images = sample(2, 3, 3, 1), softmax(sample(2, 3, 3, 2))[..., :1]
    decoded = 1 / (1 + np.exp(-logits.astype("float64")))
    assert_close(
        losses.reconstruction(images, logits), -np.mean(images * np.log(decoded) + (1 - images) * np.log(1 - decoded))
    )


def test_structure(sample):
    logits, images = sample(2, 3, 3, 1), softmax(sample(2, 3, 3, 2))[..., :1]
    a, b = ([(x - x.mean()) / np.sqrt(x.var() + 1e-4) for x in batch] for batch in (images, 1 / (1 + np.exp(-logits))))
    assert_close(losses.structure(images, logits), np.mean(np.square(np.subtract(a, b))))


def test_distance_triplet_and_cycle(sample):
    task, task_again, anchor, positive, negative = (sample(9, 3) for _ in range(5))
    task_distance = np.mean([norm(task_again[i] - task[i]) for i in range(9)])
    hinges = [max(norm(anchor[i] - positive[i]) - norm(anchor[i] - negative[i]) + 0.7, 0) for i in range(9)]
    assert min(hinges) == 0 < max(hinges)
    assert_close(losses.distance(task, task_again), task_distance)
    assert_close(losses.triplet(anchor, positive, negative, 0.7), np.mean(hinges))
    assert_close(losses.cyclic(task, task_again, anchor, positive, negative, 0.7), task_distance + np.mean(hinges))


def test_hsic(sample):
    codes, labels = sample(8, 3) / 2, np.eye(3, dtype="float32")[np.arange(8) % 3]
    centering = np.eye(8) - 1 / 8
    k = centering @ np.array([[np.exp(-(norm(a - b) ** 2) / 3) for a in codes] for b in codes]) @ centering
    m = centering @ labels @ labels.T @ centering
    assert_close(losses.hsic(codes, labels), np.trace(k @ m) / (norm(k) * norm(m)))


def test_unbiased_dependence(sample):
    codes, labels = sample(12, 3), np.eye(3, dtype="float32")[np.arange(12) % 3]
    centering, pairs = np.eye(12) - 1 / 12, ~np.eye(12, dtype=bool)
    squared, label_kernel = (
        np.square(codes[:, None] - codes).mean(2),
        (centering @ labels @ labels.T @ centering)[pairs],
    )
    wide, narrow = ((centering @ np.exp(-precision * squared) @ centering)[pairs] for precision in (1, 4))
    cosines = [kernel @ label_kernel / (norm(kernel) * norm(label_kernel)) for kernel in (wide, narrow)]
    expected = cosines[0] + 2 * cosines[1] + 0.2 * norm(codes.T @ codes / 12 - np.eye(3)) ** 2 / 3
    assert_close(losses.unbiased_dependence(codes, labels), expected)


def test_only_the_biased_dependence_rewards_a_narrower_code():
    batches = np.random.default_rng(0).normal(size=(20, 64, 4)).astype("float32")
    labels = np.eye(10, dtype="float32")[np.random.default_rng(1).integers(10, size=64)]
    for loss, sign in (losses.hsic, -1), (losses.unbiased_dependence, 1):
        changes = [float(loss(codes[:, [0, 0, 1, 1]], labels) - loss(codes, labels)) for codes in batches]
        assert sign * np.mean(changes) > 0.01


def test_hsic_separates_dependent_codes_from_independent_ones(sample):
    labels = np.eye(3, dtype="float32")[np.arange(300) % 3]
    assert float(losses.hsic(sample(300, 3) / 2, labels)) < 0.05
    assert float(losses.hsic(2 * labels, labels)) > 0.99


def test_within_class_spread(sample):
    codes, labels = sample(9, 4), np.arange(9) % 2
    expected = np.mean([norm(codes[i] - codes[labels == labels[i]].mean(0)) for i in range(9)])
    assert_close(losses.within_class_spread(codes, np.eye(3, dtype="float32")[labels]), expected)  # one class is absent
