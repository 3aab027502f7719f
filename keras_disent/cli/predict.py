"""`keras-disent predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_disent import evaluation, export
from keras_disent.cli.arguments import Data, DataDir, Domain, Model, SkipDamaged, read_data
from keras_disent.data.input_protection import protect_inputs


def predict(
    model: Model,
    data: Data,
    out: Annotated[Path, Option(help="The CSV to write: path, label, confidence, novelty.")] = Path("predictions.csv"),
    top_k: Annotated[int, Option(min=1, help="The number of classes per image. Adds label_2, confidence_2, ...")] = 1,
    unknown: Annotated[bool, Option("--unknown", help="Leave the label empty where novelty is above 1.")] = False,
    domain: Domain = None,
    data_dir: DataDir = None,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Write each image's predicted class to a CSV."""
    images = read_data(data, data_dir, skip_damaged)
    protect_inputs(out, [model, data], images)
    evaluation.predict_to_csv(out, export.load_predictor(model, domain), images, domain, unknown, top_k)
    print(f"Wrote {len(images):,} predictions to {out}")
