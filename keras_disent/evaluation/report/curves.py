"""The report's loss curves, one per term."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def build_curves(history: Mapping[str, Sequence[float]]) -> list[dict[str, Any]]:
    """Each term's finite values as an SVG polyline in a 100×100 box, with its range. The total comes first."""
    curves = []
    for name in sorted((name for name in history if name != "step"), key=lambda name: name != "loss"):
        values = np.asarray(history[name], float)
        steps = np.asarray(history.get("step", range(1, len(values) + 1)), float)[: len(values)]
        steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
        if not len(values):
            continue
        xs, ys = (_rescale(steps), 100 - _rescale(values)) if len(values) > 1 else ([0, 100], [50, 50])
        curves.append(
            {
                "name": "total" if name == "loss" else name,
                "line": " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True)),
                "low": values.min(),
                "high": values.max(),
                "last": values[-1],
                "span": (int(steps[0]), int(steps[-1])),
                "unit": "step" if "step" in history else "epoch",
            }
        )
    return curves


def _rescale(values: np.ndarray) -> np.ndarray:
    """`values` scaled to 0..100. Constant values map to 50."""
    if not np.ptp(values):
        return np.full(len(values), 50.0)
    return 100 * (values - values.min()) / np.ptp(values)
