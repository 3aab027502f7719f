"""The report's galleries: style swaps, nearest neighbours, and the least confident and most novel images."""

import base64
import io
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from keras_disent.data.image_set import ImageSet
from keras_disent.data.sampling import sample
from keras_disent.evaluation.grids import can_swap, swap_grid
from keras_disent.evaluation.pictures import make_thumbnails
from keras_disent.evaluation.report.names import get_image_names
from keras_disent.evaluation.retrieval import CODES, retrieve
from keras_disent.evaluation.traversals import draw_traversal

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

GRID_SIZE = 7
MAX_SEARCHED_IMAGES = 1000
GALLERY_SIZE = 24


def encode_data_uri(picture: Image.Image, lossless: bool = True) -> str:
    file = io.BytesIO()
    # For lossless WebP, `quality` is the compression effort.
    picture.save(file, "webp", lossless=lossless, quality=25 if lossless else 80, method=1)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def draw_swaps(model: "Disentangler", sets: dict[str, ImageSet]) -> list[tuple[str, str]]:
    """A caption and a data URI for each pair of content and style domains in `sets`, same-domain pairs first."""
    if not can_swap(model):
        return []
    figures = []
    for content, style in sorted(itertools.product(sets, sets), key=lambda pair: pair[0] != pair[1]):
        grid = swap_grid(
            model, sets[content], sets[style], domain=style, content_domain=content, rows=GRID_SIZE, columns=GRID_SIZE
        )
        caption = f"{content.capitalize()} content, {style} style" if len(sets) > 1 else "Content by style"
        figures.append((caption, encode_data_uri(grid)))
    return figures


def draw_style_traversal(model: "Disentangler", images: ImageSet, domain: str | None) -> str | None:
    """The data URI of a latent traversal, or None without a decoder or two images."""
    if not can_swap(model) or len(images) < 2:
        return None
    return encode_data_uri(draw_traversal(model, images, domain=domain, columns=GRID_SIZE))


def draw_neighbours(model: "Disentangler", images: ImageSet, domain: str | None) -> dict[str, Any] | None:
    """The same queries' neighbours by each code, among a bounded sample."""
    if len(images) < 2 or images.holds_features:
        return None
    images = sample(images, MAX_SEARCHED_IMAGES)
    pictures = {
        code: retrieve(model, images, GRID_SIZE, by=code, count=GRID_SIZE, domain=domain).picture(model.input_size)
        for code in CODES[: 1 + model.has_style]
    }
    return {
        "gallery_size": len(images),
        "pictures": {code: encode_data_uri(picture, _is_small(model)) for code, picture in pictures.items()},
    }


def rank_images(
    model: "Disentangler", images: ImageSet, classes: np.ndarray, values: np.ndarray, largest: bool = False
) -> list[dict[str, Any]]:
    """The `GALLERY_SIZE` images with the smallest `values`, or the `largest`, with their predicted `classes`."""
    rows = np.argsort(-values if largest else values, kind="stable")[:GALLERY_SIZE]
    selected = images.take(rows)
    pictures = [None] * len(rows) if images.holds_features else make_thumbnails(selected, model.input_size)
    return [
        {
            "picture": None if pixels is None else encode_data_uri(Image.fromarray(pixels), _is_small(model)),
            "file": file,
            "name": model.class_names[classes[row]],
            "value": values[row],
        }
        for row, pixels, file in zip(rows, pictures, get_image_names(selected), strict=True)
    ]


def _is_small(model: "Disentangler") -> bool:
    """Whether to encode losslessly. Larger images use lossy compression."""
    return model.input_size <= 64
