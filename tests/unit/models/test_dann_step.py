"""DANN's training step against a NumPy reference with explicit gradients."""

import keras
import numpy as np
from scipy.special import softmax

import keras_disent as kd
from tests.unit.models import tiny


def test_one_step_weight_by_weight():
    (source, labels), target, weight = tiny.make_features(9), tiny.make_features(9, 1, 1.0)[0], 0.7
    settings = {"backbone": None, "feature_units": 6, "normalise": False, "weights": {"domain_adversary": weight}}
    model = kd.DANN(3, seed=0, task_units=5, **settings)
    model.build()
    variables = [*model.encoder.weights, *model.classifier.weights, *model.adversary.weights]
    w, b, c, c_bias, h, h_bias, d, d_bias = before = [variable.numpy().astype(float) for variable in variables]

    x = np.vstack([source, target])
    code = np.maximum(x @ w + b, 0)
    hidden = np.maximum(code @ h + h_bias, 0)
    class_gradient = np.vstack([softmax(code[:9] @ c + c_bias, 1) - np.eye(3)[labels], np.zeros((9, 3))]) / 9
    domain_gradient = weight * (softmax(hidden @ d + d_bias, 1) - np.eye(2).repeat(9, 0)) / 9
    hidden_gradient = domain_gradient @ d.T * (hidden > 0)
    code_gradient = (class_gradient @ c.T - hidden_gradient @ h.T) * (
        code > 0
    )  # the subtraction is the gradient reversal
    pairs = (x, code_gradient), (code, class_gradient), (code, hidden_gradient), (hidden, domain_gradient)
    gradients = [gradient for inputs, delta in pairs for gradient in (inputs.T @ delta, delta.sum(0))]

    tiny.compile_eagerly(model, keras.optimizers.SGD(0.1))
    model.fit(kd.data.pair((source, labels), target, 9), verbose=0)
    for variable, old, gradient in zip(variables, before, gradients, strict=True):
        np.testing.assert_allclose(variable.numpy(), old - 0.1 * gradient, atol=1e-5)
