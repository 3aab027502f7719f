"""`keras-disent evaluate`."""

import json
from collections.abc import Iterator
from typing import Any

from keras_disent import evaluation, export, run_files
from keras_disent.cli.arguments import (
    AsJson,
    Classes,
    Data,
    DataDir,
    Domain,
    Model,
    SkipDamaged,
    escape_unprintable,
    read_data,
)
from keras_disent.data.labels import format_list

MAX_PRINTED_CLASSES = 12


def evaluate(
    model: Model,
    data: Data,
    as_json: AsJson = False,
    classes: Classes = None,
    domain: Domain = None,
    data_dir: DataDir = None,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Score a model on labelled images. For a run, the images that it had labels for are excluded."""
    loaded_model = export.load_predictor(model, domain)
    images = read_data(data, data_dir, skip_damaged, labelled=True, classes=classes, known=loaded_model.class_names)
    scores = evaluation.evaluate(loaded_model, images, domain, run_directory=run_files.find_run_directory(model))
    print(json.dumps(scores) if as_json else "\n".join(format_scores(scores)))


def format_scores(scores: dict[str, Any]) -> Iterator[str]:
    """The result of `evaluation.evaluate`, as lines for a terminal."""
    if scores["images"]:
        yield "Accuracy: {accuracy:.2%} of {images:,} images".format(**scores)
    else:
        yield "No image is left to score. Evaluate on labelled images that were not used in training."
    if overlap_count := scores["test_images_in_source"]:
        yield f"Not scored: {overlap_count:,} images that training had labels for."
    if unknown := scores.get("unknown"):
        class_names = format_list(unknown["classes"])
        yield f"Not scored: {unknown['images']:,} images of classes that the model lacks: {class_names}"
        if "auroc" in unknown:
            line = "Novelty flags {flagged:.0%} of those, and {known_flagged:.0%} of the others (AUROC {auroc:.2f})."
            yield line.format(**unknown)
    if not scores["images"]:
        return
    yield "Balanced accuracy: {balanced_accuracy:.2%}".format(**scores)
    yield "Macro average: precision {precision:.2%}, recall {recall:.2%}, F1 {f1:.2%}".format(**scores)
    yield "Cross-entropy: {loss:.4f}".format(**scores)
    yield from _format_class_metrics(scores["class_metrics"])
    yield from _format_confusion_matrix(scores["confusion_matrix"], list(scores["class_metrics"]))


def _format_class_metrics(class_metrics: dict[str, dict[str, float]]) -> Iterator[str]:
    names = list(class_metrics)
    yield ""
    if len(names) > MAX_PRINTED_CLASSES:
        yield f"The {MAX_PRINTED_CLASSES} of {len(names):,} classes with the lowest F1 (--json has all):"
        names = sorted(names, key=lambda name: class_metrics[name]["f1"])[:MAX_PRINTED_CLASSES]
    yield f"{'Precision':>9}{'Recall':>9}{'F1':>9}{'Images':>9}  Class"
    for name in names:
        cells = "{precision:>9.2%}{recall:>9.2%}{f1:>9.2%}{images:>9,}".format(**class_metrics[name])
        yield f"{cells}  {escape_unprintable(name)}"


def _format_confusion_matrix(matrix: list[list[int]], class_names: list[str]) -> Iterator[str]:
    yield ""
    if len(class_names) > MAX_PRINTED_CLASSES:
        yield "--json has the confusion matrix."
        return
    yield "Confusion matrix (rows: true class; columns: predicted class, in the same order):"
    width = 2 + len(str(max(map(max, matrix))))
    for name, counts in zip(class_names, matrix, strict=True):
        yield "".join(f"{count:>{width}}" for count in counts) + f"  | {escape_unprintable(name)}"
