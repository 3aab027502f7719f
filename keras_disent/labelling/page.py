"""The labelling page, which `label` serves and `suggest` writes to a file, and the data that it shows."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np
from PIL import Image

GENERATOR_TAG = '<meta name="generator" content="keras-disent suggest">'
"""Identifies a page that `suggest` may replace."""
MAX_PREDICTIONS = 9
"""One per number key."""
MAX_LOSSLESS_SIDE = 128

TEMPLATES = jinja2.Environment(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("keras_disent.labelling"), jinja2.PackageLoader("keras_disent.evaluation.report")]
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(offline_task: Mapping[str, Any] | None = None) -> str:
    """The page's HTML. With `offline_task` it is self-contained; without, it gets its state from the server."""
    return TEMPLATES.get_template("labelling.html").render(generator_tag=GENERATOR_TAG, offline_task=offline_task)


def list_top_predictions(probabilities: np.ndarray, class_names: list[str]) -> list[tuple[str, float]]:
    """The most probable classes of one image, as `(name, probability)` in descending order."""
    columns = np.argsort(-probabilities, kind="stable")[:MAX_PREDICTIONS]
    return [(class_names[column], round(float(probabilities[column]), 3)) for column in columns]


def encode_image(pixels: np.ndarray, max_side: int) -> bytes:
    """uint8 `(height, width, 3)` `pixels` as WebP, reduced to at most `max_side`. A small image is lossless."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((max_side, max_side))
    image.save(file, "webp", lossless=max(image.size) <= MAX_LOSSLESS_SIDE, quality=85, method=1)
    return file.getvalue()


def encode_image_uri(pixels: np.ndarray, max_side: int) -> str:
    """`encode_image` as a data URI."""
    return "data:image/webp;base64," + base64.b64encode(encode_image(pixels, max_side)).decode()
