"""Composing images into one grid."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from keras_disent.data.image_set import ImageSet
from keras_disent.data.storage.pixels import to_rgb

MIN_CELL_SIZE, MAX_CELL_SIZE = 64, 128
CELL_GAP, MARGIN_GAP = 2, 10
"""In pixels, at `MIN_CELL_SIZE`."""


def make_thumbnails(images: ImageSet, input_size: int) -> np.ndarray:
    """`images` resized to `input_size`, or to `MAX_CELL_SIZE` if that is smaller: uint8 `(n, size, size, 3)`."""
    return np.concatenate(list(images.batches(min(input_size, MAX_CELL_SIZE), len(images))))


def compose_grid(cells: np.ndarray, left: np.ndarray, top: Sequence[np.ndarray] | np.ndarray = ()) -> Image.Image:
    """Lay out `cells`, uint8 `(rows, columns, size, size, channels)`, with row headers `left` and column headers `top`.

    Small images are enlarged with nearest-neighbour interpolation, which adds no detail.
    """
    row_count, column_count, size = cells.shape[:3]
    size *= max(1, MIN_CELL_SIZE // size)
    stride = size + CELL_GAP * size // MIN_CELL_SIZE
    header_size = size + MARGIN_GAP * size // MIN_CELL_SIZE
    x_offsets = [header_size + column * stride for column in range(column_count)]
    y_offsets = [(header_size if len(top) else 0) + row * stride for row in range(row_count)]
    grid = Image.new("RGB", (x_offsets[-1] + size, y_offsets[-1] + size), "white")

    def draw_cell(image: np.ndarray, x: int, y: int) -> None:
        grid.paste(Image.fromarray(to_rgb(image)).resize((size, size), Image.Resampling.NEAREST), (x, y))

    for image, x in zip(top, x_offsets, strict=False):
        draw_cell(image, x, 0)
    for header, row, y in zip(left, cells, y_offsets, strict=True):
        for image, x in zip([header, *row], [0, *x_offsets], strict=True):
            draw_cell(image, x, y)
    return grid
