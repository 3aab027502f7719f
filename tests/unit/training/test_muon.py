"""Our Muon beside Keras's, which it extends to convolution kernels."""

import keras
import numpy as np
import pytest

from keras_disent.training.muon import Muon


def apply_one_step(optimizer, name, shape):
    values, gradient = np.random.default_rng(0).normal(size=(2, 36, 16)).astype("float32")
    variable = keras.Variable(values.reshape(shape), name=name)
    optimizer.apply([keras.ops.convert_to_tensor(gradient.reshape(shape))], [variable])
    return variable.numpy().reshape(36, 16)


@pytest.mark.parametrize("shape", [(36, 16), (3, 3, 4, 16)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("kernel", {}),
        ("token_embeddings", {}),
        ("token_embeddings", {"exclude_embeddings": False}),
        ("head_kernel", {"exclude_layers": ["^head"]}),
        ("body_kernel", {"exclude_layers": ["^head"]}),
    ],
)
def test_a_step_equals_keras_on_the_kernel_as_a_matrix(name, options, shape):
    expected = apply_one_step(keras.optimizers.Muon(0.1, **options), name, (36, 16))
    np.testing.assert_allclose(apply_one_step(Muon(0.1, **options), name, shape), expected, atol=1e-5)
