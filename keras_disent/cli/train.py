"""`keras-disent train`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from keras_disent.cli.arguments import Classes, escape_unprintable
from keras_disent.models.registry import METHODS

MAX_CLASSES_SHOWN = 10


def train(
    task: Annotated[str | None, Option(help="A benchmark task, such as svhn_mnist or office_home.")] = None,
    source: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Your labelled images, or an .npz of features. Repeat for several."),
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Images to adapt to; their labels are never read. Repeat for several sites."),
    ] = None,
    labelled: Annotated[
        list[str] | None,
        Option(
            metavar="DATA",
            help="Labelled target images, such as the CSV of suggest. Repeat for several; later ones win.",
        ),
    ] = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Labelled images to score, after training.")] = None,
    classes: Classes = None,
    out: Annotated[Path | None, Option(help="The run directory. Default: a new one under runs/.")] = None,
    data_dir: Annotated[Path | None, Option(help="A task's datasets, instead of downloading them.")] = None,
    pair: Annotated[str | None, Option(help="One pair of a task's domains, such as art:clipart.")] = None,
    method: Annotated[str | None, Option(help=f"One of {', '.join(METHODS)}. Default: chosen from the data.")] = None,
    start_from: Annotated[
        str | None, Option("--from", metavar="MODEL", help="A model to fine-tune or to adapt source-free.")
    ] = None,
    preset: Annotated[str, Option(help="compact; zoo, deeper and longer; large, for a GPU; or paper.")] = "compact",
    ablation: Annotated[str | None, Option(help="source-only, paper-objective, additions-only, ...")] = None,
    backbone: Annotated[str | None, Option(help="siglip2-base, dinov2-small, resnet50, or FILE.keras.")] = None,
    seed: Annotated[int, Option(help="The seed of the initial weights and all randomness in training.")] = 0,
    steps: Annotated[int | None, Option(help="The number of training steps. Default: the recipe's.")] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change the recipe: model.style_units=8.")
    ] = None,
    skip_damaged: Annotated[bool, Option("--skip-damaged", help="Skip corrupt images.")] = False,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log the losses under the run's tensorboard/.")] = False,
    distribute: Annotated[
        str | None,
        Option(
            help="Split each batch among all devices here, or among the workers in TF_CONFIG.",
            metavar="devices|workers",
        ),
    ] = None,
) -> None:
    """Train on a benchmark task or on your own images. The same command resumes an interrupted run.

    With only --out RUN and --labelled DATA, it adds those labels to the run and trains it again.
    """
    options: dict[str, Any] = dict(locals())
    from keras_disent.runs import training
    from keras_disent.runs.description import parse_recipe, read_description
    from keras_disent.training import recipe
    from keras_disent.training.result import list_labelling_commands

    options["changes"] = recipe.parse_changes(changes or ())
    for role in "source", "target", "labelled":
        if options[role] and len(options[role]) == 1:
            options[role] = options[role][0]
    try:
        run = training.train(**options)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes from the last checkpoint.", file=sys.stderr)
        raise Exit(130) from None
    if "pairs" in run.metrics:
        lines = format_pairs(run.metrics)
    else:
        commands = list_labelling_commands(run.directory, parse_recipe(read_description(run.directory)))
        lines = [*format_estimates(run.metrics, commands), *format_results(run.metrics)]
    print(*lines, f"Saved in {run.directory}", sep="\n")


def format_pairs(metrics: dict[str, Any]) -> list[str]:
    """Return a table of each pair's test accuracy beside the published one."""
    published = metrics["published"] or {}
    rows = [(name.replace("-", " → "), score, published.get(name)) for name, score in metrics["pairs"].items()]
    rows.append(("Mean", metrics["target_accuracy"], published.get("mean")))
    return [
        f"{'Pair':<24}{'Ours':>7}{'Paper':>7}",
        *(f"{name:<24}{100 * ours:>7.1f}{paper or '':>7}" for name, ours, paper in rows),
    ]


def format_estimates(metrics: dict[str, Any], commands: list[str]) -> list[str]:
    """Return the estimated accuracy, each site's figures, and the labelling `commands` if labels are advised."""
    from keras_disent.evaluation.report.summary import describe_estimate, format_estimate

    if not metrics.get("estimated_accuracy"):
        return []
    finding = describe_estimate(metrics["estimated_accuracy"], commands)
    lines = [finding.headline]
    for site in metrics.get("targets") or ():
        lines.append(
            f"  {escape_unprintable(site['name'])}: {site['image_count']:,} examples, estimated accuracy "
            f"{format_estimate(site['estimated_accuracy'])}, {site['novel_fraction']:.0%} novel"
        )
    if finding.commands:
        lines += [finding.detail, *(f"  {command}" for command in finding.commands)]
    return lines


def format_failures(metrics: dict[str, Any]) -> list[str]:
    """Return a line for a failed adaptation, and one for a model that underfits its source."""
    lines = []
    if metrics.get("fallback") == "safe_classifier":
        lines.append(
            f"Adaptation was limited: {metrics['adaptation_failed']}. A linear classifier labelled the target."
        )
    elif metrics["adaptation_failed"]:
        lines.append(f"Adaptation failed: {metrics['adaptation_failed']}. The saved model is the source-only one.")
    if metrics.get("underfitting"):
        lines.append(f"The model underfits: {metrics['underfitting']}.")
    return lines


def format_results(metrics: dict[str, Any]) -> list[str]:
    """Return any failures, the test scores and the label-free diagnostics of one run."""
    lines = format_failures(metrics)
    if metrics["target_accuracy"] is not None:
        lines.append(f"Test accuracy: {metrics['target_accuracy']:.2%}")
        if baseline := metrics["source_only"]:
            baseline_name = f"source only, {baseline['steps']} steps" if baseline["steps"] else "before"
            lines[-1] += f" ({baseline_name}: {baseline['target_accuracy']:.2%})"
    if overlap_count := metrics.get("test_images_in_source"):
        lines.append(f"Not scored: {overlap_count:,} test images that training had labels for.")
    if unknown_count := metrics.get("test_images_of_unknown_classes"):
        lines.append(f"Not scored: {unknown_count:,} test images of classes that the model lacks.")
    if probes := metrics["probes"]:
        scores = ", ".join(f"{code} code {probes[code]:.0%}" for code in ("task", "style") if code in probes)
        lines.append(f"Class probe accuracy: {scores}, chance {probes['chance']:.0%}")
    if (diagnostics := metrics["label_free"]) and "agreement" in diagnostics:
        lines.append(f"Adapted and source-only models agree on {diagnostics['agreement']:.0%} of the target.")
        if metrics["adaptation_failed"] and metrics.get("fallback") != "safe_classifier":
            diagnostics = diagnostics["source_only"]
        proportions = sorted(diagnostics["class_shares"].items(), key=lambda item: -item[1])
        shown = [f"{name!r} {proportion:.0%}" for name, proportion in proportions[:MAX_CLASSES_SHOWN]]
        if len(proportions) > MAX_CLASSES_SHOWN:
            shown.append("...")
        lines.append(f"Predicted class proportions: {', '.join(shown)}")
    return lines
