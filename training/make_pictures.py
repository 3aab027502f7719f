"""Draw the documentation's picture of each checkpoint, into docs/pictures.

    python training/make_pictures.py --data-dir DIR [CHECKPOINT ...]

Only MNIST and our own toy shapes may be shown as they are. Other sets appear as reconstructions, or as points.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from sklearn.manifold import TSNE

import keras_disent as kd
from benchmarks.options import DataDirectory
from keras_disent.data.sampling import sample
from keras_disent.files import write_atomically
from keras_disent.run_files import BASELINE, MODEL

PICTURES_DIRECTORY = Path(__file__).parents[1] / "docs" / "pictures"
README_CHECKPOINT = "dicyr-svhn-mnist"
REDISTRIBUTABLE_DATASETS = ("mnist", "biased_mnist", "toy_shapes")
GRID_SIDE, POINTS_PER_DOMAIN, MAP_SIDE = 6, 400, 460


def make_pictures(
    names: Annotated[list[str] | None, typer.Argument(help="Default: every checkpoint.")] = None,
    data_dir: DataDirectory = None,
    radar: Annotated[Path | None, typer.Option(help="A run of sar, synthetic to measured, to draw instead.")] = None,
) -> None:
    """Draw a swap grid for each checkpoint that can swap, and a map of the task code for the others."""
    if radar:
        plot_radar_run(radar, data_dir).save(PICTURES_DIRECTORY / "shift.png", optimize=True)
        return
    for record in map(kd.zoo.find, names) if names else kd.zoo.list():
        model, used = kd.zoo.load(record.name), {used.role: used for used in record.data}
        test = kd.data.load(used["test"].name, used["test"].split, data_dir)
        if kd.evaluation.can_swap(model):
            reconstruct = used["test"].name not in REDISTRIBUTABLE_DATASETS
            picture = kd.evaluation.swap_grid(
                model, test, rows=GRID_SIDE, columns=GRID_SIDE, reconstructions=reconstruct
            )
        else:
            picture = plot_task_codes(model, kd.data.load(used["source"].name, used["source"].split, data_dir), test)
        save_picture(picture, record.name, record)
        if record.name == README_CHECKPOINT:  # as `keras-disent swap dicyr-svhn-mnist mnist_sample:test` draws it
            save_picture(kd.evaluation.swap_grid(model, kd.data.load("mnist_sample", "test")), "swap", record)


def plot_radar_run(run: Path, data_dir: Path | None) -> Image.Image:
    """Plot the task codes of the run's source-only and adapted models, for the README."""
    source, target = (kd.data.load("sar", domain, data_dir) for domain in ("synthetic", "measured"))
    picture = Image.new("RGB", (2 * MAP_SIDE, MAP_SIDE))
    for index, (title, file) in enumerate({"Before": BASELINE, "After": MODEL}.items()):
        model = kd.zoo.load(run / file)
        title = f"{title}: {kd.evaluation.evaluate(model, target)['accuracy']:.0%} on measured radar"
        picture.paste(plot_task_codes(model, source, target, title), (index * MAP_SIDE, 0))
    return picture.quantize()


def plot_task_codes(
    model: "kd.models.Disentangler", source: kd.data.ImageSet, target: kd.data.ImageSet, title: str = ""
) -> Image.Image:
    """Plot a t-SNE of the task code: the source in grey, the target coloured by class, and errors crossed."""
    source, target = sample(source, POINTS_PER_DOMAIN, 0), sample(target, POINTS_PER_DOMAIN, 0)
    labels = np.asarray(target.with_classes(model.class_names).labels)
    misclassified = model.predict(target).argmax(1) != labels
    codes = np.concatenate([model.encode(source, "source")[0], model.encode(target)[0]])
    points = TSNE(metric="cosine", max_iter=400, random_state=0).fit_transform(codes)
    (source_x, source_y), (x, y) = points[: len(source)].T, points[len(source) :].T

    figure = Figure((MAP_SIDE / 100,) * 2, dpi=100, layout="constrained")
    axes = figure.add_subplot()
    axes.axis("off")
    axes.set_title(title, fontsize=15)
    axes.scatter(source_x, source_y, 220, "0.85", linewidths=0, label="source")
    colours = colormaps["hsv"](labels / len(model.class_names))
    axes.scatter(x, y, 50, colours, linewidths=0, label="target")
    axes.scatter(x[misclassified], y[misclassified], 36, "black", marker="x", linewidths=1, label="mistake")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=13, handletextpad=0)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize()


def save_picture(picture: Image.Image, name: str, record: kd.zoo.Record) -> None:
    """Save `picture` with the weights' SHA-256 in its metadata, which the site's build checks."""
    metadata = PngInfo()
    metadata.add_text("sha256", record.sha256)
    with write_atomically(PICTURES_DIRECTORY / f"{name}.png") as temporary_path:
        picture.save(temporary_path, optimize=True, pnginfo=metadata)
    print(f"Wrote {name}.png")


if __name__ == "__main__":
    typer.run(make_pictures)
