"""The per-example results of a classifier, and the interface of anything that computes them."""

import logging
from typing import Any, NamedTuple, Protocol

import numpy as np

log = logging.getLogger(__name__)


class Assessment(NamedTuple):
    """The results of `predict` and `novelty`, from one pass. An uncalibrated model has only `probabilities`."""

    probabilities: np.ndarray
    novelty: np.ndarray | None = None
    is_out_of_distribution: np.ndarray | None = None
    """Whether each example is far from all the training data, of any class."""


class Predictor(Protocol):
    """The part of `Disentangler` that prediction and scoring use. A `CompiledPredictor` has it too."""

    classifies: bool
    classes_listed: bool

    @property
    def class_names(self) -> list[str]: ...
    def assess(self, images: Any, domain: str | None = None) -> Assessment: ...
    def require_calibration(self) -> None: ...


def warn_if_out_of_distribution(out_of_distribution_count: int, example_count: int) -> bool:
    """Log a warning if more than half of the examples are out of distribution, and return whether it did."""
    if is_majority := 2 * out_of_distribution_count > example_count:
        log.warning(
            "Most of the input (%s of %s) is out of distribution for this model, so its predictions are "
            "unreliable. Use input like its training data, or adapt it: keras-disent train --from MODEL --target DATA",
            f"{out_of_distribution_count:,}",
            f"{example_count:,}",
        )
    return is_majority
