"""`keras-disent retrieve`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from keras_disent import evaluation, zoo
from keras_disent.cli.arguments import (
    Data,
    DataDir,
    Domain,
    Model,
    Seed,
    Side,
    SkipDamaged,
    escape_unprintable,
    read_data,
    save_picture,
)
from keras_disent.data.input_protection import protect_inputs
from keras_disent.errors import UserError
from keras_disent.outputs import PNG, check_output_path


def retrieve(
    model: Model,
    data: Data,
    query: Annotated[
        str | None, Option(metavar="DATA", help="The query images. Default: a random sample of DATA.")
    ] = None,
    by: Annotated[Literal["task", "style"], Option(help="The code to compare.")] = "task",
    count: Annotated[int, Option(min=1, help="The number of neighbours per query.")] = 8,
    rows: Annotated[int, Option(min=1, help="Without --query, the number of queries to sample from DATA.")] = 8,
    out: Annotated[
        list[Path] | None, Option(help="A .csv or a .png to write; repeat it for both. Default: print the neighbours.")
    ] = None,
    domain: Domain = None,
    query_domain: Annotated[Side | None, Option(help="The queries' domain, if it differs from --domain.")] = None,
    seed: Seed = 0,
    data_dir: DataDir = None,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Find the images in DATA that are nearest to each query, by task code or by style code."""
    from keras_disent.evaluation.retrieval import NEIGHBOURS_CSV

    gallery = read_data(data, data_dir, skip_damaged)
    queries = None if query is None else read_data(query, data_dir, skip_damaged)
    for path in out or ():
        if path.suffix.lower() not in (".csv", ".png"):
            raise UserError(f"--out must end in .csv or .png: {path}")
        protect_inputs(path, [model, data, query], gallery, queries)
        check_output_path(path, PNG if path.suffix.lower() == ".png" else NEIGHBOURS_CSV)
    loaded_model = zoo.load(model)
    neighbours = evaluation.retrieve(
        loaded_model, gallery, queries or rows, by=by, count=count, domain=domain, query_domain=query_domain, seed=seed
    )
    for path in out or ():
        if path.suffix.lower() == ".csv":
            neighbours.write_csv(path)
        else:
            save_picture(neighbours.picture(loaded_model.input_size), path)
        print(f"Wrote {path}")
    if not out:
        for query_path, rank, neighbour, distance in neighbours.records():
            if rank == 1:
                print(escape_unprintable(query_path))
            print(f"{rank:>4} {distance:>9.3f}  {escape_unprintable(neighbour)}")
