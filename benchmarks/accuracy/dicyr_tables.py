"""The tables of DiCyR's tasks and checkpoints in docs/results.md."""

from collections.abc import Sequence
from statistics import mean

from benchmarks import provenance
from benchmarks.accuracy import checkpoints, loss_ablation, paper_curve
from benchmarks.accuracy.plan import PlanRow, read_plan
from benchmarks.accuracy.task_results import (
    collect_metric,
    describe_drift,
    format_accuracy,
    format_variant,
    list_hardware,
)
from benchmarks.formatting import format_percent, render_table, render_template
from benchmarks.storage import read_result
from keras_disent.files import read_json
from keras_disent.runs.task_files import read_task_file

DIGIT_TASKS = "usps_mnist", "svhn_mnist", "mnist_usps"
HARD_TASKS = "synsigns_gtsrb", "mnist_svhn"
SINGLE_DOMAIN_TASKS = "svhn", "toy_shapes", "digits", "cars3d"
PROBE_KEYS = "task", "style", "chance"
CURVE_FRACTIONS = 0.1, 0.25, 0.5, 0.75


def render_tables() -> dict[str, str]:
    sign_probe = read_json(checkpoints.RESULT_PATH)["signs"]
    return {
        "digits": render_tasks(DIGIT_TASKS),
        "more-adaptation": render_template("signs", table=render_tasks(HARD_TASKS), accuracy=sign_probe),
        "single-domain": render_tasks(SINGLE_DOMAIN_TASKS),
        "biased-mnist": render_tasks(["biased_mnist"]),
        "factors": render_factors("toy_shapes", "Shape"),
        "biased-mnist-factors": render_factors("biased_mnist", "Digit"),
        "loss-ablation": render_loss_ablation(),
        "digit-transfer": render_digit_transfer(),
        "swaps": render_swaps(),
        "cars": render_cars(),
        "paper-curves": render_paper_curves(),
    }


def render_tasks(tasks: Sequence[str]) -> str:
    plan, lines = read_plan(), []
    for task in tasks:
        task_file = read_task_file(task)
        for index, row in enumerate(plan[task]):
            error_ratios = collect_metric(row, "swap", "error_ratio")
            lines.append(
                [
                    task_file["title"] if index == 0 else "",
                    format_variant(row),
                    format_accuracy(row, 2),
                    task_file.get("published", "") if index == 0 else "",
                    *(format_percent(collect_metric(row, "probes", key)) for key in PROBE_KEYS),
                    format_percent(collect_metric(row, "swap", "accuracy")),
                    f"{mean(error_ratios):.2f}" if error_ratios else "",
                ]
            )
    header = ["Task", "Objective", "Accuracy (seeds)", "Paper", "Task probe", "Style probe", "Chance"]
    header += ["Swap accuracy", "Error ratio"]
    rows = [row for task in tasks for row in plan[task]]
    return render_table(header, lines, list_hardware(rows), text_columns=2, notes=[describe_drift(rows)])


def render_factors(task: str, class_title: str) -> str:
    """Render each code's probe accuracy for the class, whose column is `class_title`, and for every other factor."""
    rows = [row for row in read_plan()[task] if row.options.get("ablation") != "source-only"]
    factors = list(rows[0].read_results()[0]["runs"][task]["factor_probes"])
    paths = [["probes"], *(["factor_probes", factor] for factor in factors)]

    def format_probes(row: PlanRow, code: str) -> list[str]:
        return [format_percent(collect_metric(row, *path, code)) for path in paths]

    lines = [
        [format_variant(row), code, *format_probes(row, code)] for row in rows for code in ("task", "style", "both")
    ]
    lines.append(["Chance", "", *format_probes(rows[0], "chance")])
    header = "Objective", "Code", class_title, *(factor.replace("_", " ").capitalize() for factor in factors)
    return render_table(header, lines, text_columns=2, notes=[describe_drift(rows)])


def render_loss_ablation() -> str:
    rows, recipes = loss_ablation.RESULT_FILE.read_rows(), loss_ablation.resolve_recipes()

    def format_range(values: list[float]) -> str:
        if not values:
            return ""
        return f"{format_percent(values, 2)} ({format_percent(min(values))} to {format_percent(max(values))})"

    lines, differences = [], []
    for shift in dict.fromkeys(shift for shift, _ in recipes):
        control, default, *others = (
            [row["accuracy"] for row in rows if (row["shift"], row["variant"]) == (shift, variant)]
            for variant in loss_ablation.VARIANTS
        )
        differences.append(100 * (mean(default) - mean(control)))
        cells = format_range(control), format_range(default), f"{differences[-1]:+.2f}", *map(format_range, others)
        lines.append([shift, *cells])
    lines.append(["Mean", "", "", f"**{mean(differences):+.2f}**", "", ""])
    titles = list(loss_ablation.VARIANTS)
    drift = provenance.describe_recipe_drift(
        [(provenance.load_recipe(row["recipe"]), recipes[row["shift"], row["variant"]]) for row in rows],
        [f"{row['shift']}, {row['variant']}" for row in rows],
    )
    header = "Task", *titles[:2], "Difference", *titles[2:]
    return render_table(header, lines, (row["hardware"] for row in rows), notes=[drift])


def render_digit_transfer() -> str:
    accuracies = read_json(checkpoints.RESULT_PATH)["transfer"]
    lines = [[f"`{name}`", *map(format_percent, scores.values())] for name, scores in accuracies.items()]
    return render_table(("Checkpoint", *(f"`{dataset}`" for dataset in next(iter(accuracies.values())))), lines)


def render_swaps() -> str:
    lines = [
        [
            *(f"`{row[key]}`" for key in ("name", "content", "style")),
            *(format_percent(row[f"{kind}_accuracy"]) for kind in ("content", "swap", "conditional")),
            f"{row['reconstruction_error']:.4f}",
        ]
        for row in read_json(checkpoints.RESULT_PATH)["swaps"]
    ]
    header = ["Checkpoint", "Content", "Styles", "Content accuracy", "Swap accuracy", "Conditional accuracy"]
    return render_table([*header, "Reconstruction error"], lines, text_columns=3)


def render_cars() -> str:
    (row,) = read_plan()["cars3d"]
    paths = {"Car": ["probes"], "Azimuth": ["factor_probes", "azimuth"], "Elevation": ["factor_probes", "elevation"]}
    lines = [
        [title, *(format_percent(collect_metric(row, *path, key)) for key in PROBE_KEYS)]
        for title, path in paths.items()
    ]
    table = render_table(("Factor", "Task probe", "Style probe", "Chance"), lines, notes=[describe_drift([row])])
    return render_template("cars", table=table, errors=read_json(checkpoints.RESULT_PATH)["cars"])


def render_paper_curves() -> str:
    results, lines = {task: read_result(f"paper-curves/{task}") for task in paper_curve.STEPS}, []
    for task, result in results.items():
        steps, accuracies = zip(*result["curve"], strict=True)
        scores = [accuracies[round(fraction * len(steps)) - 1] for fraction in CURVE_FRACTIONS]
        scores += [result["accuracy"], *(result["probes"][key] for key in PROBE_KEYS)]
        lines.append([read_task_file(task)["title"], f"{steps[-1]:,}", *map(format_percent, scores)])
    header = ["Task", "Steps", *(f"At {fraction:.0%}" for fraction in CURVE_FRACTIONS), "End"]
    header += ["Task probe", "Style probe", "Chance"]
    drift = provenance.describe_recipe_drift(
        [
            (provenance.load_recipe(result["recipe"]), paper_curve.resolve_paper_recipe(task, result["precision"]))
            for task, result in results.items()
        ],
        [line[0] for line in lines],
    )
    table = render_table(header, lines, (result["hardware"] for result in results.values()), notes=[drift])
    return render_template("paper-curves", table=table, explained=results["svhn_mnist"]["explained_variance"])
