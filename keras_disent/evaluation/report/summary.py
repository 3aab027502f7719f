"""The findings at the top of the report, which the terminal summary also uses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

CHANCE_MARGIN = 0.08
"""A probe whose accuracy is within this of chance is reported as finding no information."""
MAX_PARTIAL_LEAKAGE = 1 / 3
"""The style probe's gain over chance, as a fraction of the task probe's, up to which disentanglement is partial."""
MAX_SWAP_ERROR_RATIO = 0.95
"""Above this `error_ratio` of `swap_scores`, the style code is reported as having little effect."""
MAJORITY_MARGIN = 0.01
"""An accuracy within this of the majority-class baseline is reported as a failure."""
MIN_PRECISE_TEST_IMAGES = 300
LOW_ESTIMATE = 0.85
WIDE_INTERVAL = 0.15
"""Below `LOW_ESTIMATE`, or with a wider interval than this, labelling is recommended."""
MAX_INTERVAL_WIDTH = 0.30
"""With a wider interval, no estimated value is shown."""
NORMALIZATIONS = {
    "source": "the source's statistics",
    "target": "each domain's own statistics",
    "blended": "a blend of the source's and the target's statistics",
}


class Finding(NamedTuple):
    """One result. `commands` are shell commands that the detail recommends."""

    tone: Literal["success", "info", "warning", "error"]
    headline: str
    detail: str
    commands: Sequence[str] = ()


def list_findings(
    metrics: Mapping[str, Any],
    scores: Mapping[str, Any] | None,
    adapted: bool,
    unit: str = "image",
    commands: Sequence[str] = (),
) -> Iterator[Finding]:
    """The findings in display order: failures, accuracy, adaptation, then disentanglement.

    Args:
        metrics: A run's metrics.
        scores: The result of `score_classes`, or None without a test set.
        adapted: Whether the model was adapted to a target.
        unit: The word for one example.
        commands: The commands that add target labels, for a low or uncertain estimate.
    """
    yield from _list_failures(metrics)
    if estimate := metrics.get("estimated_accuracy"):
        yield describe_estimate(estimate, commands)
    if scores or not estimate:
        yield _describe_accuracy(scores, unit)
    if unknown_count := metrics.get("test_images_of_unknown_classes"):
        yield Finding("info", f"Not scored: {unknown_count:,} test {unit}s.", "The model lacks their classes.")
    if adapted:
        yield from _list_adaptation_findings(metrics, scores)
    augmentations = {**(metrics.get("augmentation") or {}), **(metrics.get("augmentation_check") or {})}
    if augmentations:
        yield describe_augmentation_selection(augmentations)
    yield from _list_disentanglement_findings(metrics, scores)


def is_estimable(estimate: Mapping[str, float]) -> bool:
    """Whether the estimate's interval is narrow enough for its value to be shown."""
    return round(estimate["high"] - estimate["low"], 9) <= MAX_INTERVAL_WIDTH


def format_interval(estimate: Mapping[str, float]) -> str:
    """Such as `90% interval: 75% to 88%`. The metrics of older runs have no `level`."""
    name = f"{estimate['level']:.0%} interval" if estimate.get("level") else "interval"
    return f"{name}: {estimate['low']:.0%} to {estimate['high']:.0%}"


def format_estimate(estimate: Mapping[str, float]) -> str:
    """Such as `82% (90% interval: 75% to 88%)`, with `unknown` for the value if the interval is too wide."""
    value = f"{estimate['value']:.0%}" if is_estimable(estimate) else "unknown"
    return f"{value} ({format_interval(estimate)})"


def describe_estimate(estimate: Mapping[str, float], commands: Sequence[str] = ()) -> Finding:
    """The label-free accuracy estimate. If it is low or uncertain, the finding recommends `commands`."""
    recommendation = "Label a few target examples" + (":" if commands else ", for instance with kd.ActiveLearner.")
    if not is_estimable(estimate):
        headline = f"Accuracy on the target cannot be estimated without labels ({format_interval(estimate)})."
        return Finding("warning", headline, recommendation, commands)
    headline = f"Estimated accuracy on the target: {format_estimate(estimate)}."
    problems = []
    if estimate["value"] < LOW_ESTIMATE:
        problems.append("low")
    if estimate["high"] - estimate["low"] > WIDE_INTERVAL:
        problems.append("uncertain")
    if not problems:
        return Finding("info", headline, "This is an estimate. Only a labelled test set measures accuracy.")
    return Finding("warning", headline, f"The estimate is {' and '.join(problems)}. {recommendation}", commands)


def describe_features(metrics: Mapping[str, Any]) -> str | None:
    """One line with the selected feature groups' weights and their normalization. None if `metrics` has neither."""
    sentences = []
    if weights := metrics.get("feature_weights"):
        ranked = sorted(weights.items(), key=lambda item: -item[1])
        sentences.append(
            f"Feature weights: {', '.join(f'{group} {weight:.2g}' for group, weight in ranked if weight)}."
        )
    if normalization := metrics.get("normalization"):
        sentences.append(f"Features are normalized with {NORMALIZATIONS[normalization]}.")
    return " ".join(sentences) or None


def describe_augmentation_selection(results: Mapping[str, Mapping[str, Any]]) -> Finding:
    """Which augmentations were kept, and for each dropped one the class whose held-out accuracy fell."""
    kept = [name for name, result in results.items() if result["kept"]]
    dropped = [
        "{} (class {class!r} fell from {plain:.0%} to {changed:.0%})".format(name, **result)
        for name, result in results.items()
        if not result["kept"]
    ]
    detail = "Held-out source accuracy held under each."
    if dropped:
        detail = f"Dropped because held-out source accuracy fell: {', '.join(dropped)}."
    return Finding("info", f"Augmentations kept: {', '.join(kept) or 'none'}.", detail)


def _list_failures(metrics: Mapping[str, Any]) -> Iterator[Finding]:
    if reason := metrics.get("adaptation_failed"):
        if metrics.get("fallback") == "safe_classifier":
            yield Finding("warning", "Adaptation was limited.", _format_sentence(reason))
        else:
            detail = f"{_format_sentence(reason)} The saved model is the source-only one, and this page describes it."
            yield Finding("error", "Adaptation failed.", detail)
    if reason := metrics.get("underfitting"):
        yield Finding("error", "The model underfits its source.", _format_sentence(reason))


def _format_sentence(reason: str) -> str:
    return f"{reason[0].upper()}{reason[1:].removesuffix('.')}."


def _describe_accuracy(scores: Mapping[str, Any] | None, unit: str) -> Finding:
    if scores is None:
        return Finding(
            "warning",
            f"Accuracy was not measured: there were no labelled test {unit}s.",
            f"Label a few hundred {unit}s, and give them to training as its test set.",
        )
    headline = f"Test accuracy: {scores['accuracy']:.1%} on {scores['images']:,} {unit}s."
    majority_accuracy = scores["majority_accuracy"]
    detail = f"Always predicting the majority class would score {majority_accuracy:.1%}."
    if majority_accuracy < 1 and scores["accuracy"] <= majority_accuracy + MAJORITY_MARGIN:
        return Finding("error", headline, f"That is little or no better than a constant prediction. {detail}")
    if scores["images"] < MIN_PRECISE_TEST_IMAGES:
        detail += " The test set is small, so the sampling error is large."
    return Finding("info", headline, detail)


def _list_adaptation_findings(metrics: Mapping[str, Any], scores: Mapping[str, Any] | None) -> Iterator[Finding]:
    baseline = metrics.get("source_only") or {}
    diagnostics = metrics.get("label_free") or {}
    if scores and baseline.get("target_accuracy") is not None:
        yield _compare_with_baseline(scores, baseline, metrics.get("steps", 0) + metrics.get("warm_start_steps", 0))
    elif "agreement" in diagnostics:
        yield Finding(
            "info",
            f"Adaptation changed {1 - diagnostics['agreement']:.0%} of the target's predictions.",
            "Without labels the changes cannot be verified. The diagnostics below can reveal a collapsed model.",
        )
    proportions = diagnostics.get("class_shares", {})
    if unpredicted_count := sum(not proportion for proportion in proportions.values()):
        yield Finding(
            "warning",
            f"The model never predicts {unpredicted_count} of its {len(proportions)} classes on the target.",
            "That is correct only if those classes are absent from the target sample.",
        )


def _compare_with_baseline(scores: Mapping[str, Any], baseline: Mapping[str, Any], step_count: int) -> Finding:
    accuracy, baseline_accuracy = scores["accuracy"], baseline["target_accuracy"]
    gain = accuracy - baseline_accuracy
    detail = f"The model before adaptation scores {baseline_accuracy:.1%}."
    if baseline["steps"]:
        detail = f"The source-only model scores {baseline_accuracy:.1%} after {baseline['steps']:,} steps."
        if baseline["steps"] < step_count and gain > 0:
            detail += f" The adapted model had {step_count:,}, so some of the gain may come from training longer."
    # The two scores are treated as independent, which is conservative since they share their images.
    variance = (accuracy * (1 - accuracy) + baseline_accuracy * (1 - baseline_accuracy)) / scores["images"]
    if abs(gain) <= 2 * math.sqrt(variance):
        return Finding("info", "Adaptation made no significant difference on this test set.", detail)
    if gain < 0:
        return Finding("error", f"Adaptation lowered accuracy by {-100 * gain:.1f} points.", detail)
    return Finding("success", f"Adaptation raised accuracy by {100 * gain:.1f} points.", detail)


def _list_disentanglement_findings(metrics: Mapping[str, Any], scores: Mapping[str, Any] | None) -> Iterator[Finding]:
    probes = metrics.get("probes")
    if not probes:
        yield Finding("info", "Disentanglement was not measured.", "The probes need at least 12 test examples.")
    elif "style" in probes:
        yield _describe_class_probes(probes, scores)
    domain_probes = metrics.get("domain_probes")
    if domain_probes and domain_probes["task"] > domain_probes["chance"] + CHANCE_MARGIN:
        yield Finding(
            "warning",
            "The task code is not domain-invariant.",
            "A probe predicts the domain from it with {task:.0%} accuracy; chance is {chance:.0%}.".format(
                **domain_probes
            ),
        )
    if (swap := metrics.get("swap")) and swap["error_ratio"] > MAX_SWAP_ERROR_RATIO:
        yield Finding(
            "warning",
            "The style code has little effect.",
            "Images are reconstructed about as well with another image's style code as with their own.",
        )


def _describe_class_probes(probes: Mapping[str, float], scores: Mapping[str, Any] | None) -> Finding:
    task_gain = probes["task"] - probes["chance"]
    style_gain = probes["style"] - probes["chance"]
    detail = (
        "A probe predicts the class from the task code with {task:.0%} accuracy and from the style code with "
        "{style:.0%}; chance is {chance:.0%}."
    ).format(**probes)
    if scores and scores["images"] < MIN_PRECISE_TEST_IMAGES:
        detail += " The test set is small, so these figures are imprecise."
    if task_gain <= CHANCE_MARGIN:
        return Finding("warning", "The codes are not disentangled: the task code hardly predicts the class.", detail)
    if style_gain > max(CHANCE_MARGIN, MAX_PARTIAL_LEAKAGE * task_gain):
        return Finding("warning", "The codes are not disentangled: the style code predicts the class.", detail)
    if style_gain > min(CHANCE_MARGIN, MAX_PARTIAL_LEAKAGE * task_gain):
        return Finding("info", "The codes are partly disentangled: the style code has some class information.", detail)
    return Finding("success", "The codes are disentangled: only the task code predicts the class.", detail)
