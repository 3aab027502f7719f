"""One whole step against the same step written longhand in TensorFlow, with no gradient reversal."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_disent as kd
from tests.unit.dsr.tiny import make_blobs

DELTA, LAMBDA, OMEGA, BETA, GAMMA, NOISE, RATE = 1.5, 0.4, 0.7, 0.8, 1.3, 0.3, 0.1
WEIGHTS = {"reconstruction": 2, "divergence": 0.5, "guesses": 0.6, "gathering": 0.9, "dependence": 1.1}
SOURCE, LABELS = make_blobs(np.arange(24) % 3, width=6)
TARGET = make_blobs(np.arange(24) % 3, 0.3, seed=1, width=6)[0]


def make_noise(units):
    return np.linspace(-1, 1.5, units, dtype="float32")


def compute_cross_entropy(labels, logits, smoothing=0.0):
    class_count = logits.shape[1]
    targets = (1 - smoothing) * tf.one_hot(labels, class_count) + smoothing / class_count
    return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, logits))


def compute_hsic(codes, labels):
    codes = (codes - tf.reduce_mean(codes, 0)) / tf.math.reduce_std(codes, 0)
    centering = tf.eye(24) - 1 / 24
    first = centering @ tf.exp(-tf.reduce_mean(tf.square(codes[:, None] - codes), -1)) @ centering
    second = centering @ labels @ tf.transpose(labels) @ centering
    return tf.reduce_sum(first * second) / (tf.norm(first) * tf.norm(second))


def compute_longhand(weights):
    """Each term's value, and the total loss of Eq. 5, which the adversaries ascend."""

    def apply_dense(name, x, index=0):
        return x @ weights[name][index] + weights[name][index + 1]

    def apply_head(name, x):
        return apply_dense(name, tf.nn.relu(apply_dense(name, x)), 2)

    def classify(code):
        return 7 * tf.nn.l2_normalize(code, 1) @ tf.nn.l2_normalize(weights["classifier"][0], 0)

    x = tf.nn.l2_normalize(np.vstack([SOURCE, TARGET]) - SOURCE.mean(0), 1) * 6**0.5
    noisy, domains = x + NOISE * make_noise(6), np.arange(48) // 24
    task_means, style_means = tf.tanh(apply_head("task_encoder", noisy)), apply_dense("style_encoder", x)
    log_variances = apply_dense("task_encoder", noisy, 4), apply_dense("style_encoder", x, 2)
    samples, divergence = [], 0
    for mean, log_variance in zip((task_means, style_means), log_variances, strict=True):
        deviation = tf.exp(log_variance / 2)
        samples.append(mean + deviation * make_noise(mean.shape[1]))
        divergence += tf.reduce_sum((mean**2 + deviation**2 - 1) / 2 - tf.math.log(deviation)) / 48
    z_y, z_d = samples
    prototypes = np.sign(weights["classifier"][0].numpy().T)[np.tile(LABELS, 2)]  # the pseudo-labels are correct
    one_hot, probabilities = tf.one_hot(LABELS, 3), tf.nn.softmax(apply_head("class_adversary", z_d))
    terms = {
        "reconstruction": tf.reduce_mean(tf.square(apply_dense("decoder", tf.concat(samples, 1)) - x)) / 2,
        "divergence": divergence / 6,
        "task": compute_cross_entropy(LABELS, classify(z_y[:24]), 0.2),
        "domain_adversary": compute_cross_entropy(domains, apply_head("domain_adversary", z_y)),
        "domain": compute_cross_entropy(domains, apply_head("domain_classifier", z_d)),
        "class_adversary": -tf.reduce_sum(probabilities * tf.math.log(probabilities)) / 48,
        "guesses": compute_cross_entropy(LABELS, classify(z_y[24:]), 0.2),
        "gathering": 2 * tf.reduce_mean(tf.square(task_means - prototypes)),
        "dependence": (compute_hsic(style_means[:24], one_hot) + compute_hsic(style_means[24:], one_hot)) / 2,
    }
    semantic = DELTA * terms["task"] - LAMBDA * terms["domain_adversary"]  # Eq. 3
    domain = terms["domain"] - OMEGA * terms["class_adversary"]  # Eq. 4
    return terms, sum(weight * terms[name] for name, weight in WEIGHTS.items()) + BETA * semantic + GAMMA * domain


def test_one_step_moves_every_weight_as_the_longhand_step_does(monkeypatch):
    def sample_normal(shape, mean=0, stddev=1, seed=None):
        return keras.ops.convert_to_tensor(stddev * make_noise(int(shape[1])))

    monkeypatch.setattr(keras.random, "normal", sample_normal)
    model = kd.DSR(
        task_units=4,
        task_hidden=5,
        noise=NOISE,
        label_smoothing=0.2,
        select_features=False,
        weights=WEIGHTS,
        **{"delta": DELTA, "lambda_": LAMBDA, "omega": OMEGA, "beta": BETA, "gamma": GAMMA},
    )
    data = kd.data.pair((SOURCE, LABELS), TARGET, batch_size=24)
    model.compile(optimizer=keras.optimizers.SGD(RATE), run_eagerly=True)
    model.prepare(data)
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.4, weight.shape).astype("float32"))
    names = "task_encoder style_encoder decoder classifier domain_adversary domain_classifier class_adversary"
    parts = {name: getattr(model, name).trainable_weights for name in names.split()}
    assert sum(map(len, parts.values())) == len(model.trainable_weights)
    before = {name: [tf.Variable(weight.numpy()) for weight in part] for name, part in parts.items()}

    logs = model.fit(data, verbose=0).history

    with tf.GradientTape() as tape:
        terms, total = compute_longhand(before)
    gradients = tape.gradient(total, before)
    assert terms.keys() == set(model.settings.list_terms())
    for name, value in terms.items():
        assert logs[name] == [pytest.approx(float(value), rel=1e-4)], name
    for name, part in parts.items():
        rate = -RATE if name.endswith("adversary") else RATE
        for new, old, gradient in zip(part, before[name], gradients[name], strict=True):
            assert np.abs(gradient).max() > 1e-4
            np.testing.assert_allclose(new.numpy(), old - rate * gradient, atol=2e-6, err_msg=name)
