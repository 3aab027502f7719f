"""The label-free point estimate, against its formula written out."""

import numpy as np
import pytest

from keras_disent.uncertainty.accuracy import BatchEvidence, estimate_point
from keras_disent.uncertainty.settings import CalibrationSettings


@pytest.mark.parametrize(("novel_count", "error_per_disagreement"), [(0, 0.6), (5, 0.6), (25, 1.2), (100, 3.45)])
def test_a_disagreement_counts_for_more_on_a_novel_target(novel_count, error_per_disagreement):
    source_margins = np.repeat([-10.0, 10.0], [20, 80])  # the source classifier disagrees on a fifth of the rows
    features = np.stack([np.zeros(100), source_margins, np.zeros(100)])
    evidence = BatchEvidence(features, np.zeros(100), np.arange(100) < novel_count, 10, None, None)
    assert estimate_point(evidence, CalibrationSettings()).value == pytest.approx(1 - 0.2 * error_per_disagreement)
