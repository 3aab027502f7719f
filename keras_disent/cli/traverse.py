"""`keras-disent traverse`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_disent import evaluation, zoo
from keras_disent.cli.arguments import Data, DataDir, Domain, Model, Seed, SkipDamaged, read_data, save_picture
from keras_disent.data.input_protection import protect_inputs
from keras_disent.errors import UserError


def traverse(
    model: Model,
    data: Data,
    out: Annotated[Path, Option(help="The PNG to write.")] = Path("traversal.png"),
    index: Annotated[
        int | None, Option(help="The index in DATA of the image to vary. Default: the one with the most typical style.")
    ] = None,
    rows: Annotated[int, Option(help="The maximum number of style units.")] = 12,
    columns: Annotated[int, Option(help="The number of values of each unit.")] = 8,
    domain: Domain = None,
    seed: Seed = 0,
    data_dir: DataDir = None,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Draw a latent traversal: in each row, one unit of an image's style code runs over its range in DATA."""
    if out.suffix.lower() != ".png":
        raise UserError(f"--out must end in .png: {out}")
    images = read_data(data, data_dir, skip_damaged)
    protect_inputs(out, [model, data], images)
    grid = evaluation.draw_traversal(
        zoo.load(model), images, domain=domain, index=index, rows=rows, columns=columns, seed=seed
    )
    save_picture(grid, out)
    print(f"Wrote {out}")
