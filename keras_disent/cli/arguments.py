"""Arguments and helpers shared by the commands that apply a model to images."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from keras_disent import data
from keras_disent.files import write_atomically
from keras_disent.outputs import PNG, check_output_path

if TYPE_CHECKING:
    from PIL.Image import Image

    from keras_disent.data.image_set import ImageSet

Side = Literal["source", "target"]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="A checkpoint's name, a run directory, a .keras file or hf://USER/REPO@REVISION."),
]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A directory or archive of images, a .csv, .txt, .jsonl, .parquet or .npz file, tfds:NAME[:SPLIT], "
        "hf://datasets/USER/REPO, or a benchmark set such as mnist:test.",
    ),
]
Domain = Annotated[Side | None, Option(help="The images' domain. Default: the target, for an adapted model.")]
DataDir = Annotated[Path | None, Option(help="A directory with the benchmark datasets, instead of downloading them.")]
SkipDamaged = Annotated[bool, Option("--skip-damaged", help="Skip corrupt images.")]
Classes = Annotated[
    Path | None, Option(metavar="FILE", help="The class names, one per line. Labels are these names or indices from 0.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="The random seed for sampling images.")]


def read_data(
    location: str, data_dir: Path | None, skip_damaged: bool, labelled: bool | None = None, **options: Any
) -> "ImageSet":
    """Read a DATA argument with `options`, or load it as a benchmark set if it has the form `name:split`."""
    if re.fullmatch(r"(?!tfds:)\w\w+:\w+", location) and not Path(location).exists():
        from keras_disent.data.reading import read_classes

        name, split = location.split(":")
        images = data.load(name, split, data_dir)
        class_names = read_classes(options.get("classes"))
        return images.with_classes(class_names, listed=True) if class_names else images
    return data.read(location, labelled, skip_damaged, **options)


def save_picture(picture: "Image", out: Path) -> None:
    """Write `picture` to `out`, which must be absent or a PNG."""
    check_output_path(out, PNG)
    with write_atomically(out) as temporary_path:
        picture.save(temporary_path, "png")


def escape_unprintable(text: str) -> str:
    """`text`, with terminal control characters escaped."""
    return text if text.isprintable() else ascii(text)[1:-1]
