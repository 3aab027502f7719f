"""Latent traversals: an image decoded repeatedly while one unit of its style code varies."""

from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from keras_disent import data
from keras_disent.data.sampling import sample
from keras_disent.errors import UserError
from keras_disent.evaluation.grids import MAX_GRID_SIZE, can_swap
from keras_disent.evaluation.pictures import compose_grid

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_RANGE_IMAGES = 1000
RANGE_QUANTILES = 0.02, 0.98


def draw_traversal(
    model: "Disentangler",
    images: Any,
    *,
    domain: str | None = None,
    index: int | None = None,
    rows: int = 12,
    columns: int = 8,
    seed: int = 0,
) -> Image.Image:
    """Draw a grid with one row per style unit: one image's reconstruction, then that image as the unit increases.

    Each unit runs in equal steps from its 2nd to its 98th percentile among `images`. The grid holds no original image.

    Args:
        model: A model with a trained image decoder.
        images: At least two images, in any form that `predict` takes.
        domain: As in `predict`.
        index: The index in `images` of the image to vary. Default: the one whose style code is nearest the mean.
        rows: The maximum number of units. If the code has more, those with the widest range are shown.
        columns: The number of values of each unit.
        seed: The random seed for sampling the 1,000 images that give the ranges.
    """
    if not can_swap(model):
        raise UserError(model.why_no_swaps())
    if not (1 <= rows <= MAX_GRID_SIZE and 2 <= columns <= MAX_GRID_SIZE):
        raise UserError(
            f"A traversal has 1 to {MAX_GRID_SIZE} rows and 2 to {MAX_GRID_SIZE} columns, not {rows} by {columns}."
        )
    images = data.as_image_set(images)
    if len(images) < 2:
        raise UserError(f"A traversal takes each unit's range from at least 2 images, not {len(images)}.")
    if index is not None and not 0 <= index < len(images):
        raise UserError(f"index must be from 0 to {len(images) - 1}, not {index}.")

    task_codes, style_codes = model.encode(sample(images, MAX_RANGE_IMAGES, seed), domain)
    if index is None:
        nearest = [np.linalg.norm(style_codes - style_codes.mean(0), axis=1).argmin()]
        task, style = task_codes[nearest], style_codes[nearest]
    else:
        task, style = model.encode(images.take(np.array([index])), domain)
    low, high = np.quantile(style_codes, RANGE_QUANTILES, axis=0)
    units = np.sort(np.argsort(low - high, kind="stable")[:rows])

    varied = np.tile(style, (len(units), 1 + columns, 1))  # column 0 stays the reconstruction
    for row, unit in enumerate(units):
        varied[row, 1:, unit] = np.linspace(low[unit], high[unit], columns)
    varied = varied.reshape(-1, style.shape[1])
    decoded = model.decode(task.repeat(len(varied), 0), varied, domain)
    cells = decoded.reshape(len(units), 1 + columns, *decoded.shape[1:])
    return compose_grid(cells[:, 1:], cells[:, 0])
