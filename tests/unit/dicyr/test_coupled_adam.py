import keras
import numpy as np

from keras_disent.training.coupled_adam import CoupledAdam


def test_weight_decay_passes_through_the_moments():
    random = np.random.default_rng(0)
    expected, first_moment, second_moment = random.normal(size=5), 0, 0
    weight = keras.Variable(expected.astype("float32"))
    optimizer = CoupledAdam.from_config(CoupledAdam(0.1, l2_penalty=0.5).get_config())
    for step in 1, 2, 3:
        gradient = random.normal(size=5)
        optimizer.apply([keras.ops.convert_to_tensor(gradient, "float32")], [weight])
        gradient += 0.5 * expected
        first_moment = 0.9 * first_moment + 0.1 * gradient
        second_moment = 0.999 * second_moment + 0.001 * gradient**2
        expected -= 0.1 * first_moment / (1 - 0.9**step) / np.sqrt(second_moment / (1 - 0.999**step))
    np.testing.assert_allclose(weight.numpy(), expected, atol=1e-4)
