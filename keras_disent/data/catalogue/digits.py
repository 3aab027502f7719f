"""`digits`: the union of the digit datasets, with handwritten digits also rendered on paper."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from keras_disent.data.image_set import ImageSet
from keras_disent.data.storage.stores import ArrayStore

IMAGE_SIZE, PAGE_SIZE = 32, 96
REPEATS = {"svhn": 1, "mnist": 1, "usps": 3, "sklearn_digits": 3}
"""How often each set is in `train`, which upweights the small ones."""
PEN_COLOURS = (30, 30, 35), (25, 45, 150), (170, 30, 35), (110, 110, 115), (20, 100, 60)
PAPER_COLOURS = (250, 250, 248), (245, 238, 215), (250, 240, 150), (215, 215, 220)


def make_combined_digits(load: Callable[[str, str], ImageSet], split: str) -> ImageSet:
    """`test` is the sets' test splits. In `train`, every second handwritten digit is in ink on plain paper. `paper` is
    MNIST's test digits on pages of kinds that `train` lacks."""
    random, pixels, labels = np.random.RandomState(0), [], []
    for name, repeats in ({"mnist": 1} if split == "paper" else REPEATS).items():
        images = load(name, "train" if split == "train" else "test")
        for _ in range(repeats if split == "train" else 1):
            part = np.array(images.pixels(IMAGE_SIZE))
            if split == "paper":
                part = np.stack([_render_photo(digit, random) for digit in part])
            elif split == "train" and name != "svhn":
                for row in np.flatnonzero(random.rand(len(part)) < 0.5):
                    part[row] = _render_in_ink(part[row], random)
            pixels.append(part)
            labels.append(images.required_labels())
    return ImageSet.of(ArrayStore(np.concatenate(pixels), f"digits/{split}")).with_labels(np.concatenate(labels))


def _make_ink_mask(digit: np.ndarray, side: int, min_scale: float, random: np.random.RandomState) -> np.ndarray:
    """The ink coverage of a page, `(side, side, 1)` in 0..1, with the digit at a random scale and position."""
    height = round(side * random.uniform(min_scale, 1))
    width = min(side, round(height * random.uniform(0.75, 1.25)))
    page, corner = Image.new("L", (side, side)), (random.randint(side - width + 1), random.randint(side - height + 1))
    page.paste(Image.fromarray(digit[..., 0]).resize((width, height), Image.Resampling.BILINEAR), corner)
    return np.asarray(page, "float32")[..., None] / 255


def _render_in_ink(digit: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    dark, light = (random.uniform(*span) + random.uniform(-40, 40, 3) for span in ((0, 100), (160, 255)))
    ink, paper = (dark, light) if random.rand() < 0.8 else (light, dark)
    return (paper + _make_ink_mask(digit, IMAGE_SIZE, 0.45, random) * (ink - paper)).clip(0, 255)


def _render_photo(digit: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Render the digit in pen on plain, ruled or squared paper, with a shadow's edge and JPEG artefacts."""
    y, x = np.indices((PAGE_SIZE, PAGE_SIZE))[..., None]
    gap, kind = random.randint(20, 48), random.randint(3)
    ruled = ((y + random.randint(gap)) % gap == 0) & (kind > 0) | ((x + random.randint(gap)) % gap == 0) & (kind > 1)
    page = np.where(ruled, (150, 175, 215), PAPER_COLOURS[random.randint(len(PAPER_COLOURS))])
    page = page + _make_ink_mask(digit, PAGE_SIZE, 0.6, random) * (PEN_COLOURS[random.randint(len(PEN_COLOURS))] - page)
    angle = random.uniform(0, 2 * np.pi)
    shadow_distance = np.cos(angle) * (x - random.randint(PAGE_SIZE)) + np.sin(angle) * (y - random.randint(PAGE_SIZE))
    page = page * (1 - random.uniform(0, 0.3) * (0.5 + 0.5 * np.tanh(shadow_distance / 8))) + random.normal(
        0, 4, page.shape
    )
    Image.fromarray(page.clip(0, 255).astype("uint8")).save(file := io.BytesIO(), "jpeg", quality=60)
    return np.asarray(Image.open(file))
