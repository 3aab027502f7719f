import keras
import numpy as np
import pytest
from scipy import stats

from keras_disent import losses
from keras_disent.layers.sampling import Gaussian

A, B = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")


def test_divergence_is_the_integral_that_defines_it():
    z = np.linspace(-25, 25, 20001)[:, None, None]
    log_q = stats.norm.logpdf(z, A, np.exp(B / 2))
    integral = np.trapezoid(np.exp(log_q) * (log_q - stats.norm.logpdf(z)), z, axis=0)
    assert float(losses.gaussian_divergence(A, B)) == pytest.approx(integral.sum(1).mean(), rel=1e-5)


def test_reconstruction_is_a_gaussian_log_likelihood_less_its_constant():
    expected = (stats.norm.logpdf(0) - stats.norm.logpdf(A, B)).sum(1).mean()
    assert float(losses.gaussian_reconstruction(A, B)) == pytest.approx(expected, rel=1e-5)


def test_samples_have_the_posteriors_moments():
    posterior = Gaussian(np.full((20000, 1), 3, "float32"), np.full((20000, 1), np.log(4), "float32"))
    samples = keras.ops.convert_to_numpy(posterior.sample(keras.random.SeedGenerator(0)))
    assert (samples.mean(), samples.std()) == pytest.approx((3, 2), abs=0.05)
