"""Toy Shapes: a small procedural substitute for 3D Shapes, with the is_match six independent factors."""

import colorsys
import itertools

import numpy as np

from keras_disent.data.catalogue.samples import sample_split_rows
from keras_disent.data.image_set import ImageSet
from keras_disent.data.storage.stores import ArrayStore

SHAPES = ("cone", "cube", "cylinder", "sphere")
FACTORS = {"floor_hue": 10, "wall_hue": 10, "object_hue": 10, "scale": 8, "shape": len(SHAPES), "orientation": 15}
SIZE = 32
SUBPIXELS = 4
RADII = np.linspace(6.0, 9.5, FACTORS["scale"])  # in pixels
ANGLES = np.radians(np.linspace(-30, 30, FACTORS["orientation"]))
COS_TILT, SIN_TILT = np.cos(np.radians(22)), np.sin(np.radians(22))  # the camera looks down a little
# Saturation and value of the floor, the wall and the object. They differ, so an object shows on its own hue.
TONES = ((0.75, 0.42), (0.35, 1.0), (1.0, 1.0))


def make_toy_shapes(split: str) -> ImageSet:
    """30,000 (`train`) or 9,000 (`test`) of the 480,000 scenes; the splits share none."""
    sizes = tuple(FACTORS.values())
    rows = sample_split_rows(int(np.prod(sizes)), split)
    factors = dict(zip(FACTORS, np.unravel_index(rows, sizes), strict=True))
    images = ImageSet.of(ArrayStore(render_scenes(factors), f"toy_shapes/{split}"))
    return images.with_labels(np.array(SHAPES)[factors.pop("shape")]).with_factors(**factors)


def render_scenes(factors: dict[str, np.ndarray]) -> np.ndarray:
    """uint8 scenes, (n, 32, 32, 3), from one array of indices for each of FACTORS."""
    hues = factors["floor_hue"], factors["wall_hue"], factors["object_hue"]
    colours = np.stack([_make_palette(*tone)[hue] for tone, hue in zip(TONES, hues, strict=True)], axis=1)
    images = np.empty((len(colours), SIZE, SIZE, 3), np.uint8)
    for shape, scale, orientation in itertools.product(*map(range, (len(SHAPES), len(RADII), len(ANGLES)))):
        is_match = (factors["shape"] == shape) & (factors["scale"] == scale) & (factors["orientation"] == orientation)
        if is_match.any():
            weights = _compute_colour_weights(SHAPES[shape], float(RADII[scale]), float(ANGLES[orientation]))
            images[is_match] = np.rint(weights.reshape(-1, 3) @ colours[is_match]).reshape(-1, SIZE, SIZE, 3)
    return images


def _make_palette(saturation: float, value: float) -> np.ndarray:
    return 255 * np.array([colorsys.hsv_to_rgb(hue / 10, saturation, value) for hue in range(10)], np.float32)


def _compute_colour_weights(shape: str, radius: float, angle: float) -> np.ndarray:
    """How much of the floor's, the wall's and the object's colour each pixel shows: (32, 32, 3)."""
    centres = (np.arange(SIZE * SUBPIXELS, dtype=np.float32) + 0.5) / SUBPIXELS - SIZE / 2
    x, y = np.meshgrid(centres, -centres)
    from_corner = x - 24 * angle  # turning the camera slides the room's corner across the picture
    on_floor = y < 2 - np.abs(from_corner) * (0.25 + 0.3 * angle * np.sign(from_corner))
    wall = np.where(from_corner < 0, 1.0, 0.8)
    solid = SHAPE_RENDERERS[shape](x / radius, (y + 1.5) / radius, angle)
    layers = np.stack([on_floor * (solid == 0), wall * ~on_floor * (solid == 0), solid], axis=-1)
    return layers.reshape(SIZE, SUBPIXELS, SIZE, SUBPIXELS, 3).mean(axis=(1, 3), dtype=np.float32)


# Each function returns a solid's brightness at (x, y), in radii from its centre, and 0 outside its outline.


def _render_curved_surface(across: np.ndarray, angle: float) -> np.ndarray:
    """The brightness of a round side, from its left edge (-1) to its right (1)."""
    return 0.7 + 0.2 * np.cos(1.5 * (np.arcsin(across.clip(-1, 1)) - angle))


def _render_cone(x: np.ndarray, y: np.ndarray, angle: float) -> np.ndarray:
    half_width = np.maximum(1.15 * (1.3 - y) / 2.1, 1e-6)
    base = np.hypot(x / 1.15, (y + 0.8) / (1.15 * SIN_TILT)) < 1
    return (base | ((y > -0.8) & (np.abs(x) < half_width))) * _render_curved_surface(x / half_width, angle)


def _render_cube(x: np.ndarray, y: np.ndarray, angle: float) -> np.ndarray:
    cos, sin = np.cos(np.pi / 4 + angle), np.sin(np.pi / 4 + angle)
    # The cube's three axes, each as (right, up, towards the camera).
    axes = np.array(
        [[cos, -sin * SIN_TILT, sin * COS_TILT], [-sin, -cos * SIN_TILT, cos * COS_TILT], [0, COS_TILT, SIN_TILT]]
    )
    along = axes[:, 0, None, None] * x + axes[:, 1, None, None] * y
    front, back = ((side - along) / axes[:, 2, None, None] for side in (0.85, -0.85))
    return (front.min(axis=0) > back.max(axis=0)) * np.array([0.6, 0.8, 1.0])[front.argmin(axis=0)]


def _render_cylinder(x: np.ndarray, y: np.ndarray, angle: float) -> np.ndarray:
    bulge = SIN_TILT * np.sqrt(np.maximum(0.65**2 - x**2, 0))
    inside = (np.abs(x) < 0.65) & (np.abs(y) < 1.05 + bulge)
    return inside * np.where(y > 1.05 - bulge, 1.0, _render_curved_surface(x / 0.65, angle))


def _render_sphere(x: np.ndarray, y: np.ndarray, angle: float) -> np.ndarray:
    return (np.hypot(x, y) < 1.05) * (1 - 0.3 * np.hypot(x - np.sin(angle), y - 0.45))


SHAPE_RENDERERS = {"cone": _render_cone, "cube": _render_cube, "cylinder": _render_cylinder, "sphere": _render_sphere}
