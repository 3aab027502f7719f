"""Rendering the report's sections into one self-contained HTML file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from keras_disent import data
from keras_disent.data.image_set import ImageSet
from keras_disent.data.sampling import sample
from keras_disent.evaluation.predictions import require_classifier
from keras_disent.evaluation.report import classes, curves, diagnostics, galleries, maps, names, summary
from keras_disent.files import write_atomically
from keras_disent.outputs import REPORT_HTML, check_output_path

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

MAX_RANKED_IMAGES = 10_000

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "percent": lambda fraction, digits=1: "–" if fraction is None else f"{fraction:.{digits}%}",
    "number": lambda value, spec=",": "–" if value is None else format(value, spec).replace("-", "−"),
    "data_uri": galleries.encode_data_uri,
}


def write_report(
    path: str | Path,
    model: "Disentangler",
    source: Any,
    target: Any = None,
    test: Any = None,
    *,
    baseline: "Disentangler | None" = None,
    recipe: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Any] | None = None,
    history: Mapping[str, Sequence[float]] | None = None,
    commands: Sequence[str] = (),
) -> None:
    """Write a trained classifier's report. The model reads the test set once, and bounded samples of the others.

    Args:
        path: The HTML file, which embeds a few hundred of the sets' images. An existing file must be a report.
        model: A classifier of any method.
        source: The labelled training images, in any form that `as_image_set` takes.
        target: The images that it adapted to. Their labels are not read.
        test: Labelled images of the model's inference domain.
        baseline: A source-only model, shown as "before adaptation".
        recipe: A run's `recipe.json`.
        metrics: A run's `metrics.json`. Probes and label-free diagnostics are read from it, not recomputed.
        history: A run's `history.json`, or the `history` of what `fit` returned.
        commands: Shell commands that add target labels, shown if the estimated accuracy is low or uncertain.
            Absolute paths in them are shown as relative ones.
    """
    require_classifier(model)
    check_output_path(Path(path), REPORT_HTML)
    metrics, recipe = metrics or {}, recipe or {}
    source = data.as_image_set(source, labelled=True).with_classes(model.class_names)
    target = None if target is None else data.as_image_set(target, labelled=False)
    test = None if test is None else data.as_image_set(test, labelled=True).with_classes(model.class_names)
    if not model.adapts:  # it is the source-only model itself
        baseline = None

    scores = None if test is None else classes.score_classes(model, test, baseline)
    commands, command_location = names.remove_absolute_paths(commands)
    roles = {"Source": source, "Target": target, "Test": test}
    label_free = metrics.get("label_free")
    page = TEMPLATES.get_template("report.html").render(
        method=type(model).__name__,
        title=_format_title(recipe, source, target),
        ablation=recipe.get("ablation"),
        class_names=model.class_names,
        sets=[(role, names.get_set_name(images), len(images)) for role, images in roles.items() if images],
        findings=summary.list_findings(metrics, scores, model.adapts, source.unit, commands),
        command_location=command_location,
        estimate=_format_estimate_tile(metrics.get("estimated_accuracy")),
        features=summary.describe_features(metrics),
        sites=diagnostics.summarize_sites(metrics.get("targets") or []),
        metrics=metrics,
        adapted=model.adapts,
        has_style=model.has_style,
        unit=source.unit,
        scores=scores,
        diagnostics=label_free and diagnostics.compare_proportions(label_free, source),
        curves=curves.build_curves(history or {}),
        settings=names.flatten_settings({"model": model.settings.model_dump(mode="json"), **recipe}),
        **_build_image_sections(model, baseline, source, target, test),
    )
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(page, "utf-8", errors="replace")  # a file's name need not be valid Unicode


def _format_title(recipe: Mapping[str, Any], source: ImageSet, target: ImageSet | None) -> str:
    if recipe.get("pair"):
        return f"{recipe['task']}: {recipe['pair'].replace('-', ' → ')}"
    return " → ".join(names.get_set_name(images).removesuffix("/train") for images in (source, target) if images)


def _format_estimate_tile(estimate: Mapping[str, float] | None) -> dict[str, str] | None:
    if not estimate:
        return None
    value = f"{estimate['value']:.0%}" if summary.is_estimable(estimate) else "n/a"
    return {"value": value, "interval": summary.format_interval(estimate)}


def _build_image_sections(
    model: "Disentangler",
    baseline: "Disentangler | None",
    source: ImageSet,
    target: ImageSet | None,
    test: ImageSet | None,
) -> dict[str, Any]:
    """The template variables of the sections that show images or their codes."""
    examples = test or target or source
    # The source is not an adapted model's inference domain, so it must be named.
    domain = None if test or target else "source"
    if target:
        ranked_role, ranked_set = "target", target
    else:
        ranked_role, ranked_set = "test" if test else "source", examples
    ranked = sample(ranked_set, MAX_RANKED_IMAGES).without_labels()
    probabilities, novelty, _ = model.assess(ranked, domain)
    predictions = probabilities.argmax(1)

    if target is None:
        code_maps = maps.build_code_maps(model, examples, domain)
    else:
        models = {} if baseline is None else {"Before adaptation (source-only)": baseline}
        models["After adaptation" if model.adapts else "Without adaptation"] = model
        map_images, map_classes = (test, test.required_labels()) if test else (ranked, predictions)
        code_maps = maps.build_domain_maps(models, source, map_images, map_classes)

    if model.adapts and domain is None:
        swap_sets = {"target": examples, "source": source}
    else:
        swap_sets = {"source": source if target else examples}
    return {
        "maps": code_maps,
        "swaps": galleries.draw_swaps(model, swap_sets),
        "traversal": galleries.draw_style_traversal(model, examples, domain),
        "no_swaps_reason": model.why_no_swaps(),
        "neighbours": galleries.draw_neighbours(model, examples, domain),
        "least_confident": galleries.rank_images(model, ranked, predictions, probabilities.max(1)),
        "most_novel": None if novelty is None else galleries.rank_images(model, ranked, predictions, novelty, True),
        "novel_fraction": None if novelty is None else np.mean(novelty > 1),
        "ranked": {"role": ranked_role, "sample_size": len(ranked), "set_size": len(ranked_set)},
    }
