"""The pairs, label counts and result files of the active learning benchmark."""

import numpy as np

from benchmarks.storage import ResultFile

SHIFT_PAIRS = [
    f"{dataset}:{source}:{target}"
    for dataset, *domains in (
        ("plants", "lab", "field"),
        ("waste", "studio", "landfill"),
        ("sar", "synthetic", "measured"),
        ("steel", "neu", "xsdd"),
    )
    for source, target in (domains, domains[::-1])
]
OFFICE_HOME_PAIRS = [
    "office_home:art:clipart",
    "office_home:clipart:product",
    "office_home:product:real_world",
    "office_home:real_world:art",
]
SEEDS = 0, 1, 2
LABELS_PER_ROUND, HEADLINE_LABEL_COUNT = 10, 30
LABEL_COUNTS = list(range(0, 121, LABELS_PER_ROUND))
RANDOM_LABEL_COUNTS = [*LABEL_COUNTS, 150, 200, 250, 300]
HELD_OUT_FRACTION = 0.25
PEER_STRATEGIES = {"badge": "BADGE", "clue": "CLUE", "typiclust": "TypiClust"}

CURVE_RESULTS = ResultFile("active_learning/curves.jsonl", "pair", "seed")
MODEL_RESULTS = ResultFile("active_learning/saved-models.jsonl", "pair", "seed")
SPEED_RESULTS = ResultFile("active_learning/speed.jsonl", "target_count")


def sample_held_out_rows(row_count: int, seed: int) -> np.ndarray:
    """The target rows that are scored. They stay in the unlabelled target, and no method may select them."""
    return np.random.default_rng((seed, row_count)).permutation(row_count)[: round(HELD_OUT_FRACTION * row_count)]
