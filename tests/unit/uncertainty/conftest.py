import pytest

import keras_disent as kd
from tests.unit.uncertainty.samples import make_clusters


@pytest.fixture(scope="package")
def result():
    return kd.adapt(make_clusters(300, 0), make_clusters(600, 1, spread=1.4, shift=0.3)[0], steps=60)
