"""The training runs of each experiment, and the files that hold their results."""

from typing import Any

from benchmarks.accuracy.loss_ablation import SHORT_RUN
from benchmarks.papers.training_runs import Run
from benchmarks.storage import ResultFile
from keras_disent.options import merge

AUTHORS_RESULTS = ResultFile("papers/authors.jsonl", "task", "variant", "seed")
AUTHORS_TASKS = "svhn_mnist", "svhn"

CROSS_DOMAIN_RESULTS = ResultFile("papers/cross-domain-weight.jsonl", "task", "variant", "seed")
CROSS_DOMAIN_TASKS = "mnist_usps", "svhn_mnist", "usps_mnist", "mnist_svhn"
DEMO_TASK = "mnist_digits"
CONTROL, LOW_WEIGHT = "additions-only", "low-weight"
CROSS_DOMAIN_VARIANTS: dict[str, dict[str, Any]] = {
    CONTROL: {"ablation": "additions-only"},
    LOW_WEIGHT: {"model": {"weights": {"cross_domain": {"end": 0.03}}}},
}


def list_authors_runs(task: str, seed_count: int) -> list[Run]:
    return [Run(task, "paper", seed, "paper", {}) for seed in range(seed_count)]


def list_cross_domain_runs() -> list[Run]:
    """The loss ablation's short runs for three seeds, and the demo for ten."""
    short_runs = [
        Run(task, variant, seed, "zoo", merge(SHORT_RUN, changes))
        for task in CROSS_DOMAIN_TASKS
        for seed in range(3)
        for variant, changes in CROSS_DOMAIN_VARIANTS.items()
    ]
    demo_runs = [Run(DEMO_TASK, LOW_WEIGHT, seed, "compact", CROSS_DOMAIN_VARIANTS[LOW_WEIGHT]) for seed in range(10)]
    return short_runs + demo_runs
