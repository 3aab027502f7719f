"""`FeatureGroup`: a named range of a feature matrix's columns."""

from typing import NamedTuple


class FeatureGroup(NamedTuple):
    """Consecutive columns of a feature matrix that are scaled and weighted together.

    Attributes:
        name: Such as `pooled` or `pixels`.
        width: The number of columns.
        standardize: Scale each column to unit variance. False scales all alike, which keeps the group's geometry.
        weight: The group's fraction of an embedding's squared norm. Before selection, its prior.
    """

    name: str
    width: int
    standardize: bool = False
    weight: float = 1.0
