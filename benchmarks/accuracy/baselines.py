"""Baselines on a backbone's features: logistic regression, and zero-shot classification from the class names."""

import itertools
import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize

import keras_disent as kd
from benchmarks import provenance
from benchmarks.accuracy.plan import read_plan
from benchmarks.options import DataDirectory, Hardware
from benchmarks.storage import ResultFile
from keras_disent.backbones.backbone import Backbone
from keras_disent.backbones.pretrained import DEFAULT
from keras_disent.backbones.zero_shot import is_descriptive
from keras_disent.data.image_set import ImageSet
from keras_disent.runs.task_files import read_task_file
from keras_disent.runtime.threads import configure_thread_pools

RESULT_FILE = ResultFile("baselines.jsonl", "task", "backbone", "baseline")


def measure_baselines(
    hardware: Hardware,
    tasks: Annotated[list[str], typer.Argument(help="Tasks with pairs of domains, such as office31 or pacs.")],
    data_dir: DataDirectory = None,
    backbone: Annotated[str | None, typer.Option(help="Default: each backbone that the task's plan names.")] = None,
) -> None:
    """Score logistic regression and zero-shot classification on every pair of TASKS."""
    configure_thread_pools()
    for task in tasks:
        planned = dict.fromkeys(row.options["backbone"] for row in read_plan()[task])
        for name in [backbone] if backbone else planned:
            measure_task(task, name, data_dir, hardware)


def measure_task(task: str, backbone: str, data_dir: Path | None, hardware: str) -> None:
    dataset = read_task_file(task)["pairs_of"]
    domains = {domain: kd.data.load(dataset, domain, data_dir) for domain in kd.data.domains(dataset)}
    pairs = {f"{source}-{target}": (source, target) for source, target in itertools.permutations(domains, 2)}

    def write_scores(scores: dict[str, dict[str, float]], recipe_id: str | None = None) -> None:
        """`scores` holds each baseline's accuracy, by pair."""
        for baseline in next(iter(scores.values())):
            accuracies = {pair: by_baseline[baseline] for pair, by_baseline in scores.items()}
            key = {"task": task, "backbone": backbone, "baseline": baseline}
            RESULT_FILE.write_row(key | {"accuracies": accuracies, "recipe": recipe_id, "hardware": hardware})
            print(*key.values(), f"{np.mean(list(accuracies.values())):.2%}", flush=True)

    write_scores(
        {
            pair: score_logistic_regressions(domains[source], domains[target], domains[target], backbone)
            for pair, (source, target) in pairs.items()
        }
    )
    if backbone != DEFAULT:  # only the default backbone has a text encoder
        return
    nearest = {domain: score_nearest_name(images) for domain, images in domains.items()}
    write_scores({pair: {"nearest_name": nearest[target]} for pair, (_, target) in pairs.items()})
    if not all(is_descriptive(name) for images in domains.values() for name in images.class_names):
        return  # `--classes` refuses names such as `m60`
    adapted = {domain: score_zero_shot_adaptation(images) for domain, images in domains.items()}
    recipe_id = provenance.record_recipe(provenance.resolve_default_recipe("dsr"))
    write_scores({pair: {"names": adapted[target]} for pair, (_, target) in pairs.items()}, recipe_id)


def score_logistic_regressions(
    source: ImageSet, target: ImageSet, test: ImageSet, backbone: str = DEFAULT
) -> dict[str, float]:
    """Return the test accuracy of three logistic regressions on the pooled features of `backbone`.

    `logistic` centres every row on the source's mean and normalises its length. `centred` is that classifier with the
    target's mean subtracted instead. `scaled` standardises each column with each domain's own statistics.
    """
    source_features, target_features, test_features = (
        extract_pooled_features(backbone, images) for images in (source, target, test)
    )
    length = source_features.shape[1] ** 0.5
    source_mean, target_mean = source_features.mean(0), target_features.mean(0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of convergence, and of small classes
        normalized, scaled = (
            LogisticRegression(max_iter=300).fit(features, source.labels)
            for features in (
                length * normalize(source_features - source_mean),
                StandardScaler().fit_transform(source_features),
            )
        )
    return {
        "logistic": normalized.score(length * normalize(test_features - source_mean), test.labels),
        "centred": normalized.score(length * normalize(test_features - target_mean), test.labels),
        "scaled": scaled.score(StandardScaler().fit(target_features).transform(test_features), test.labels),
    }


def extract_pooled_features(backbone: str, images: ImageSet) -> np.ndarray:
    return Backbone(backbone, None).extract_features(images)


def score_nearest_name(images: ImageSet) -> float:
    """Return the accuracy of the class whose name's embedding is nearest to each image's, by cosine."""
    names = np.asarray(Backbone(DEFAULT, None).embed_class_names(images.class_names))
    similarities = extract_pooled_features(DEFAULT, images) @ normalize(names).T
    return float(np.mean(similarities.argmax(1) == images.labels))


def score_zero_shot_adaptation(images: ImageSet) -> float:
    """Return the accuracy of `train --classes` with `images` as its target."""
    model = kd.adapt(classes=images.class_names, target=images).model
    return float(np.mean(model.predict(images).argmax(1) == images.labels))
