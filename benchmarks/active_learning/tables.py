"""The tables of docs/labelling.md, from the recorded results."""

from collections.abc import Sequence

import numpy as np

from benchmarks.active_learning import protocol
from benchmarks.active_learning.protocol import HEADLINE_LABEL_COUNT, LABEL_COUNTS, PEER_STRATEGIES, SHIFT_PAIRS
from benchmarks.formatting import format_duration, format_percent, render_table
from benchmarks.provenance import describe_recipe_drift, load_recipe, resolve_default_recipe
from benchmarks.storage import Row

HEADLINE_INDEX = LABEL_COUNTS.index(HEADLINE_LABEL_COUNT)


def compute_mean(rows: Sequence[Row], field: str, pairs: Sequence[str] = SHIFT_PAIRS) -> np.ndarray:
    """The mean of a number or a curve over the seeds of `pairs`. Curves are cut to the shortest."""
    values = [row[field] for row in rows if row["pair"] in pairs]
    if isinstance(values[0], list):
        return np.array([np.mean(points) for points in zip(*values, strict=False)])
    return np.mean(values, 0)


def select_best_peer(baselines: Sequence[Row]) -> str:
    """The strategy of scikit-activeml with the highest mean accuracy over all label counts."""
    return max(PEER_STRATEGIES, key=lambda name: compute_mean(baselines, name).mean())


def format_labels_needed(curve: np.ndarray, accuracy: float) -> str:
    """The first measured label count at which `curve` reaches `accuracy`."""
    counts = protocol.RANDOM_LABEL_COUNTS[: len(curve)]
    if (curve < accuracy).all():
        return f"over {counts[-1]}"
    return str(counts[int(np.argmax(curve >= accuracy))])


def format_pair(pair: str) -> str:
    return "{}, {} → {}".format(*pair.split(":"))


def describe_runs(models: Sequence[Row], curve_rows: Sequence[Row]) -> str:
    """The sizes and seeds that were run, and what was not."""
    counts = [row["target_count"] for row in curve_rows if row["pair"] in SHIFT_PAIRS]
    model_seed_count, curve_seed_count = (len({row["seed"] for row in rows}) for rows in (models, curve_rows))
    text = (
        f"The eight targets have {min(counts)} to {max(counts)} images each. Seeds: {curve_seed_count} for the closed "
        f"form and the baselines, {model_seed_count} for the saved model."
    )
    has_office_home = any(row["pair"] in protocol.OFFICE_HOME_PAIRS for row in models)
    return text if has_office_home else f"{text} Office-Home is not measured."


def render_summary(models: Sequence[Row], curve_rows: Sequence[Row]) -> str:
    model_runs = {(row["pair"], row["seed"]) for row in models}
    baselines = [row for row in curve_rows if (row["pair"], row["seed"]) in model_runs]  # the same held-out rows
    zero_label_accuracy, accuracy = (float(compute_mean(models, name)) for name in ("model_at_zero", "saved_model"))
    changes = [row | {"change": 100 * (row["saved_model"] - row["model_at_zero"])} for row in models]
    pair_changes = {row["pair"]: float(compute_mean(changes, "change", [row["pair"]])) for row in changes}
    worst_pair = min(pair_changes, key=pair_changes.__getitem__)
    best_peer_curve = np.max([compute_mean(baselines, name) for name in PEER_STRATEGIES], 0)
    curves = {
        "Random labels that logistic regression needs to match that": compute_mean(baselines, "random"),
        "… on the backbone's pooled features": compute_mean(baselines, "pooled_random"),
        "Labels that margin sampling needs": compute_mean(baselines, "margin"),
        "Labels that the best of scikit-activeml's three strategies needs": best_peer_curve,
    }
    rows = [
        ("Mean accuracy of the saved model, with no label", format_percent(zero_label_accuracy)),
        ("… and with 30 labels", format_percent(accuracy)),
        *((name, format_labels_needed(curve, accuracy)) for name, curve in curves.items()),
        (f"Worst change from 0 to 30 labels: {format_pair(worst_pair)}", f"{pair_changes[worst_pair]:+.1f}"),
        ("… of any single seed", f"{min(row['change'] for row in changes):+.1f}"),
    ]
    speeds = protocol.SPEED_RESULTS.read_rows()
    for speed in speeds:
        round_time, training_time = speed["round_seconds"], speed["training_seconds"]
        rows += [
            (f"CPU time to refit and select ten of {speed['target_count']:,} rows", format_duration(round_time)),
            ("… and to train with the labels", f"{format_duration(training_time)} ({training_time / round_time:.0f}×)"),
        ]
    current_recipe = resolve_default_recipe("dsr")
    drift = describe_recipe_drift((load_recipe(row["recipe"]), current_recipe) for row in models)
    hardware = [row["hardware"] for row in (*models, *speeds)]
    return render_table(("Measure", "Result"), rows, hardware, notes=[describe_runs(models, curve_rows), drift])


def render_pairs(models: Sequence[Row], curve_rows: Sequence[Row]) -> str:
    peer = select_best_peer(curve_rows)
    header = ["Source → target", "No label", "Saved model, 30", "Closed form, 30", "Closed form, 120"]
    header += ["Random, 30", "Random, 120", "Margin, 30", f"{PEER_STRATEGIES[peer]}, 30"]
    groups = {format_pair(pair): [pair] for pair in SHIFT_PAIRS} | {"**Mean**": SHIFT_PAIRS}
    groups |= {format_pair(row["pair"]): [row["pair"]] for row in curve_rows}
    rows = []
    for name, pairs in groups.items():
        values = [compute_mean(models, field, pairs) for field in ("model_at_zero", "saved_model")]
        values += list(compute_mean(curve_rows, "learner", pairs)[[HEADLINE_INDEX, -1]])
        if pairs[0] in SHIFT_PAIRS:
            values += list(compute_mean(curve_rows, "random", pairs)[[HEADLINE_INDEX, len(LABEL_COUNTS) - 1]])
            values += [compute_mean(curve_rows, strategy, pairs)[HEADLINE_INDEX] for strategy in ("margin", peer)]
        cells = [name, *(format_percent(float(value)) for value in values)]
        rows.append(cells + [""] * (len(header) - len(cells)))
    return render_table(header, rows)


def render_session(curve_rows: Sequence[Row]) -> str:
    runs = [row for row in curve_rows if "session" in row]
    plateaus = [row for row in runs if row["plateau_label_count"] is not None]
    curves = [100 * np.array(row["session"][LABEL_COUNTS.index(row["plateau_label_count"]) :]) for row in plateaus]
    gains = np.array([curve[-1] - curve[0] for curve in curves])
    accuracies = compute_mean(runs, "session")[[HEADLINE_INDEX, -1]]
    rows = [
        ("Mean accuracy with 30 and with 120 labels", ", ".join(map(format_percent, accuracies))),
        ("90% intervals that held the accuracy", f"{compute_mean(runs, 'interval_covered').mean():.0%}"),
        ("Sessions told by 120 labels that labels had stopped helping", f"{len(plateaus)} of {len(runs)}"),
    ]
    if plateaus:
        rows.append(("Points that those still gained by 120: mean, most", f"{gains.mean():.1f}, {gains.max():.1f}"))
    return render_table(("On the page", "Result"), rows)


def render_tables() -> dict[str, str]:
    """The three tables, or none until every one of the eight shifts is measured."""
    models, curve_rows = protocol.MODEL_RESULTS.read_rows(), protocol.CURVE_RESULTS.read_rows()
    if not {row["pair"] for row in curve_rows}.issuperset(SHIFT_PAIRS):
        return {}
    return {
        "active-learning": render_summary(models, curve_rows),
        "active-learning-pairs": render_pairs(models, curve_rows),
        "active-learning-page": render_session(curve_rows),
    }
