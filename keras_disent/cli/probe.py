"""`keras-disent probe`."""

import json
from typing import Annotated, Literal

from typer import Option

from keras_disent import evaluation, zoo
from keras_disent.cli.arguments import AsJson, Data, DataDir, Domain, Model, SkipDamaged, escape_unprintable, read_data

ROW_TITLES = {"task": "From the task code", "style": "From the style code", "both": "From both", "chance": "Chance"}


def probe(
    model: Model,
    data: Data,
    factor: Annotated[str | None, Option(help="A factor of the set to predict. Default: its labels.")] = None,
    code: Annotated[
        Literal["task", "style", "both"] | None, Option(help="The code to probe. Default: all three.")
    ] = None,
    as_json: AsJson = False,
    domain: Domain = None,
    data_dir: DataDir = None,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Measure a probe's accuracy at predicting labels from each code. The labels need not be the model's classes.

    Without --factor and --code, a set with labelled factors also gets the style code's MIG, SAP and DCI.
    """
    from keras_disent.evaluation.disentanglement import can_score_disentanglement

    images = read_data(data, data_dir, skip_damaged)
    loaded = zoo.load(model)
    scores = evaluation.probe(loaded, images, factor, domain, [code] if code else ["task", "style", "both"])
    lines = [f"{ROW_TITLES[name]:<20}{score:>7.1%}" for name, score in scores.items()]
    metrics = {}
    if factor is None and code is None and can_score_disentanglement(loaded, images, domain):
        metrics = evaluation.score_disentanglement(loaded, images, domain)
        values = {"MIG": metrics["mig"], "SAP": metrics["sap"]} | metrics["dci"]
        lines.append(f"The style code against {', '.join(map(escape_unprintable, images.factors))}:")
        lines += [f"  {name:<18}{value:>7.2f}" for name, value in values.items()]
    print(json.dumps(scores | metrics) if as_json else "\n".join(lines))
