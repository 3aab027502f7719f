"""The swap grid: every content image decoded with every style image's style code."""

from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from keras_disent import data
from keras_disent.data.sampling import sample, sample_stratified, select_cluster_medoids
from keras_disent.errors import UserError
from keras_disent.evaluation.pictures import compose_grid, make_thumbnails

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_CANDIDATES = 256
MAX_GRID_SIZE = 64


def can_swap(model: "Disentangler") -> bool:
    """Whether the model has a trained image decoder."""
    return not model.why_no_swaps()


def swap_grid(
    model: "Disentangler",
    content: Any,
    style: Any = None,
    *,
    domain: str | None = None,
    content_domain: str | None = None,
    rows: int = 8,
    columns: int = 8,
    reconstructions: bool = False,
    seed: int = 0,
) -> Image.Image:
    """A grid with content images in the left column, style images in the top row, and each combination's decoding.

    Args:
        model: A model with a trained image decoder.
        content: Images in any form that `predict` takes. If there are more than `rows`, a stratified sample is shown.
        style: Default: `content`. If there are more than `columns`, the medoids of their style codes are shown.
        domain: The domain of the style images, and of the decoded images.
        content_domain: The domain of the content images. Default: `domain`.
        rows: The maximum number of content images to show.
        columns: The maximum number of style images to show.
        reconstructions: Show the model's reconstructions on the margins, so that the picture holds no original.
        seed: The random seed for sampling images.
    """
    if not can_swap(model):
        raise UserError(model.why_no_swaps())
    if not (1 <= rows <= MAX_GRID_SIZE and 1 <= columns <= MAX_GRID_SIZE):
        raise UserError(f"A grid has 1 to {MAX_GRID_SIZE} rows and columns, not {rows} by {columns}.")
    content_domain = content_domain or domain
    if style is None and model.get_domain_index(content_domain) != model.get_domain_index(domain):
        raise UserError("To swap across domains, give style images from the other domain too (--style).")
    content = data.as_image_set(content)
    style = sample(content if style is None else data.as_image_set(style), MAX_CANDIDATES, seed)
    content = sample(content, MAX_CANDIDATES, seed)
    if len(content) > rows:
        classes = model.predict(content, domain=content_domain).argmax(1) if content.labels is None else content.labels
        content = content.take(sample_stratified(classes, rows, seed))
    if len(style) > columns:
        style = style.take(select_cluster_medoids(model.encode(style, domain)[1], columns, seed))

    content_codes, style_codes = model.encode(content, content_domain), model.encode(style, domain)
    task_codes = np.repeat(content_codes[0], len(style), 0)
    repeated_style_codes = np.tile(style_codes[1], (len(content), 1))
    decoded = model.decode(task_codes, repeated_style_codes, domain)
    if reconstructions:
        left, top = model.decode(*content_codes, content_domain), model.decode(*style_codes, domain)
    else:
        left, top = make_thumbnails(content, model.input_size), make_thumbnails(style, model.input_size)
    return compose_grid(decoded.reshape(len(content), len(style), *decoded.shape[1:]), left, top)
