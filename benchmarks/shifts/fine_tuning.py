"""Fine-tuning the backbone, beside keeping it frozen."""

import itertools
from typing import Any

import keras_disent as kd
from benchmarks.options import DataDirectory, Hardware
from benchmarks.storage import ResultFile
from keras_disent.training.scoring import compute_accuracy
from keras_disent.training.trainer import Trainer

RESULT_FILE = ResultFile("shifts/fine-tuning.jsonl", "shift", "variant")
SHIFTS = ("sar", "synthetic", "measured"), ("plants", "lab", "field")
VARIANTS: dict[str, dict[str, Any]] = {
    "Frozen": {},
    "Last two blocks": {"fine_tune": True, "trainable_blocks": 2},
    "Whole backbone": {"fine_tune": True},
}


def measure_fine_tuning(hardware: Hardware, data_dir: DataDirectory = None) -> None:
    """Run each variant's whole recipe with seed 0. Recorded runs are skipped, and processes can share the work."""
    for variant, (dataset, *domains) in itertools.product(reversed(VARIANTS), SHIFTS):
        key = {"shift": f"{dataset}, {' → '.join(domains)}", "variant": variant}
        with RESULT_FILE.claim_run(*key.values()) as claimed:
            if not claimed or RESULT_FILE.find_row(**key):
                continue
            source, target = (kd.data.load(dataset, domain, data_dir) for domain in domains)
            trainer = Trainer.from_data(source, target, test=target, changes={"model": VARIANTS[variant]})
            result = trainer.fit()
            assert result.source_only is not None
            row = key | {
                "accuracy": compute_accuracy(result.model, trainer.splits),
                "source_only": compute_accuracy(result.source_only, trainer.splits),
                "adaptation_failed": result.metrics["adaptation_failed"],
            }
            RESULT_FILE.write_row(row | {"hardware": hardware})
            print(row, flush=True)
