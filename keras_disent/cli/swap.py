"""`keras-disent swap`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_disent import evaluation, zoo
from keras_disent.cli.arguments import (
    Data,
    DataDir,
    Model,
    Seed,
    Side,
    SkipDamaged,
    read_data,
    save_picture,
)
from keras_disent.data.input_protection import protect_inputs
from keras_disent.errors import UserError


def swap(
    model: Model,
    data: Data,
    style: Annotated[str | None, Option(metavar="DATA", help="The style images. Default: DATA.")] = None,
    out: Annotated[Path, Option(help="The PNG to write.")] = Path("swap.png"),
    domain: Annotated[
        Side | None, Option(help="The domain of the style images and the output. Default: an adapted model's target.")
    ] = None,
    content_domain: Annotated[Side | None, Option(help="DATA's domain, if it differs from --domain.")] = None,
    rows: Annotated[int, Option(help="The number of content images.")] = 8,
    columns: Annotated[int, Option(help="The number of style images.")] = 8,
    reconstructions: Annotated[
        bool, Option("--reconstructions", help="Show reconstructions on the margins instead of the originals.")
    ] = False,
    seed: Seed = 0,
    data_dir: DataDir = None,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Draw a grid: the content of each row's image in the style of each column's."""
    if out.suffix.lower() != ".png":
        raise UserError(f"--out must end in .png: {out}")
    content = read_data(data, data_dir, skip_damaged)
    styles = None if style is None else read_data(style, data_dir, skip_damaged)
    protect_inputs(out, [model, data, style], content, styles)
    grid = evaluation.swap_grid(
        zoo.load(model),
        content,
        styles,
        domain=domain,
        content_domain=content_domain,
        rows=rows,
        columns=columns,
        reconstructions=reconstructions,
        seed=seed,
    )
    save_picture(grid, out)
    print(f"Wrote {out}")
