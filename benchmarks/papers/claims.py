"""The table of each paper's claims, beside our results with the paper's method and with our additions."""

from statistics import mean
from typing import Any

from benchmarks.accuracy.plan import read_plan
from benchmarks.accuracy.task_results import collect_metric
from benchmarks.formatting import format_percent, render_table
from benchmarks.papers.experiments import AUTHORS_RESULTS
from benchmarks.storage import Row, read_result
from keras_disent.runs.task_files import read_task_file

NOT_RUN = "not run"
ACCURACY = ("target_accuracy",)
PAPER_OBJECTIVE: dict[str, Any] = {"ablation": "paper-objective"}
ZOO_PRESET: dict[str, Any] = {"preset": "zoo"}
RESNET: dict[str, Any] = {"backbone": "resnet50"}
STYLE_FACTORS = "floor_hue", "wall_hue", "object_hue", "scale", "orientation"
PUBLISHED_FACTOR_PROBES = {"task": (0.11, 0.12, 0.13, 0.15, 0.10), "style": (0.89, 0.95, 0.88, 0.59, 0.42)}
"""Table 1 of the DiCyR paper, for `STYLE_FACTORS` on 3D Shapes."""


def format_planned_score(task: str, options: dict[str, Any], *paths: tuple[str, ...]) -> str:
    """Format the mean of the metrics at `paths` (default: accuracy) of the planned row that has exactly `options`."""
    rows = [row for row in read_plan().get(task, ()) if row.options == options]
    return format_percent(
        [value for row in rows for path in paths or [ACCURACY] for value in collect_metric(row, *path)]
    )


def format_paper_preset_score(task: str, probe: str | None = None) -> str:
    """Format the accuracy or a probe of the authors' configuration, or else of the shortened `paper` run."""

    def get_score(row: Row) -> float:
        return row["probes"][probe] if probe else row["accuracy"]

    if rows := [row for row in AUTHORS_RESULTS.read_rows() if row["task"] == task]:
        complete_rows = [row for row in rows if row["steps"] == row["planned_steps"]]
        return format_percent(list(map(get_score, complete_rows or rows))) + ("" if complete_rows else " ¹")
    return f"{format_percent(get_score(read_result(f'paper-curves/{task}')))} ¹"


def format_paper_objective_score(task: str, *paths: tuple[str, ...], **options: Any) -> str:
    score = format_planned_score(task, PAPER_OBJECTIVE | options, *paths)
    return score and f"{score} ²"


def list_dicyr_claims() -> list[list[str]]:
    """Return the claim, the published figure and our two figures for each claim."""
    lines = []
    for task, paper_score in {
        "mnist_usps": format_paper_objective_score("mnist_usps"),
        "usps_mnist": format_paper_preset_score("usps_mnist"),
        "svhn_mnist": format_paper_preset_score("svhn_mnist"),
        "synsigns_gtsrb": format_paper_objective_score("synsigns_gtsrb"),
        "biased_mnist": format_paper_objective_score("biased_mnist", strong_augmentations=[]),
    }.items():
        content = read_task_file(task)
        lines.append([content["title"], str(content["published"]), paper_score, format_planned_score(task, ZOO_PRESET)])
    for code, published, direction in ("task", "98", ""), ("style", "17", " (lower is better)"):
        scores = format_paper_preset_score("svhn", code), format_planned_score("svhn", ZOO_PRESET, ("probes", code))
        lines.append([f"SVHN: digit from the {code} code{direction}", published, *scores])

    factor_paths = {code: [("factor_probes", name, code) for name in STYLE_FACTORS] for code in ("task", "style")}
    factor_means = {code: format_percent(mean(probes)) for code, probes in PUBLISHED_FACTOR_PROBES.items()}
    for claim, published, paths in (
        ("shape from the task code", "100", [("probes", "task")]),
        ("shape from the style code (lower is better)", "26", [("probes", "style")]),
        ("other factors from the style code", factor_means["style"], factor_paths["style"]),
        ("other factors from the task code (lower is better)", factor_means["task"], factor_paths["task"]),
    ):
        scores = (
            format_paper_objective_score("toy_shapes", *paths),
            format_planned_score("toy_shapes", ZOO_PRESET, *paths),
        )
        lines.append([f"3D Shapes ³: {claim}", published, *scores])
    return lines


def list_dsr_claims() -> list[list[str]]:
    """As `list_dicyr_claims`, on a frozen ResNet-50."""
    lines = []
    for claim, task, published in ("Office-31", "office31", "88.6"), ("Office-Home", "office_home", "64.9"):
        scores = format_paper_objective_score(task, **RESNET), format_planned_score(task, RESNET)
        lines.append([f"{claim} ⁴: mean over the pairs", published, *scores])
    ablation_score = format_planned_score("office31", RESNET | {"ablation": "no-domain-module"})
    lines.insert(1, ["Office-31 ⁴: without the domain module", "86.4", "", ablation_score])
    return lines


def render_claims() -> str:
    lines = [
        [paper, *(cell or NOT_RUN for cell in line)]
        for paper, claims in (("DiCyR", list_dicyr_claims()), ("DSR", list_dsr_claims()))
        for line in claims
    ]
    notes = [
        "¹ On part of the schedule. See the section on the paper's own networks.",
        "² The paper's losses on our own network and augmentation (`paper-objective`).",
        "³ Our figures are on toy shapes, a substitute with the same factors.",
        "⁴ Ours use a frozen ResNet-50. The authors fine-tune it, and select DSR's checkpoint by target labels.",
    ]
    header = "Paper", "Claim", "Published", "Ours, the paper's method", "Ours, with the additions"
    return render_table(header, lines, text_columns=2, notes=notes)
