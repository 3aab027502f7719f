"""Type aliases and constants that code with and without Keras shares."""

from collections.abc import Callable
from typing import Any, TypeAlias

LUMA = (0.299, 0.587, 0.114)
"""The ITU-R BT.601 weights of the red, green and blue channels in a grayscale image."""

Tensor: TypeAlias = Any
Batch: TypeAlias = dict[str, Tensor]
"""One domain's examples for a step: its `training_columns` and, for the source, `labels`."""
Terms: TypeAlias = dict[str, Callable[[], Tensor]]
"""An objective: named scalars, each computed only if its weight is not zero."""
