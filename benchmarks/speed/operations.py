"""The time and peak memory of each operation in a new process, at a typical size and at ten times that."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image

import keras_disent as kd
from benchmarks import provenance
from benchmarks.options import Hardware
from benchmarks.processes import KERAS_DISENT_COMMAND, run_process, use_empty_cache
from benchmarks.storage import write_result

EXAMPLE_COUNTS = 2_000, 20_000
FEATURE_COUNT, CLASS_COUNT, LABEL_COUNT = 128, 30, 30
CHECKPOINT = "dicyr-svhn-mnist"
PYTHON_SETUP = """
import sys, numpy as np, keras_disent as kd
source, target = np.load(sys.argv[1] + "/source.npz"), np.load(sys.argv[1] + "/target.npz")
X, y, X_target = source["features"], source["labels"], target["features"]
"""
PYTHON_SCRIPTS = {
    "`kd.PseudoLabeler`": "kd.PseudoLabeler().fit(np.vstack([X, X_target]), np.r_[y, np.full(len(X_target), -1)])",
    "`kd.ActiveLearner`, three rounds": """
learner = kd.ActiveLearner((X, y), X_target)
for _ in range(3):
    learner.add_labels(rows := learner.select_rows(10), target["labels"][rows])
""",
}
"""Scripts rather than functions, since this package imports Keras and `PseudoLabeler` does not."""


def write_features(directory: Path, row_count: int) -> None:
    """Write Gaussian clusters, with one translation applied to the target and to its labelled rows."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((CLASS_COUNT, FEATURE_COUNT), "float32")
    translation = rng.standard_normal(FEATURE_COUNT, "float32")
    for name, count in ("source", row_count), ("target", row_count), ("labelled", LABEL_COUNT):
        labels = np.arange(count) % CLASS_COUNT
        features = centers[labels] + rng.standard_normal((count, FEATURE_COUNT), "float32")
        np.savez(directory / f"{name}.npz", features=features + (name != "source") * translation, labels=labels)


def write_digits(directory: Path, image_count: int) -> None:
    """Write distinct PNG files in class directories: the MNIST sample, shifted on each repeat."""
    digits = kd.data.load("mnist_sample", "train")
    pixels, labels = digits.pixels(28)[..., 0], digits.required_labels()
    for number in range(image_count):
        shift, index = divmod(number, len(digits))
        (path := directory / str(labels[index]) / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(pixels[index], shift)).save(path)


def list_commands(directory: Path) -> dict[str, list[Any]]:
    """Return the operations as arguments of `keras-disent`. The first trains the model that those on features use."""
    target, run, digits = directory / "target.npz", directory / "run", directory / "digits"
    predictions = f"--out={directory / 'predictions.csv'}"
    return {
        "`train`, features": ["train", f"--source={directory / 'source.npz'}", f"--target={target}", f"--out={run}"],
        "`predict`, features, first use": ["predict", run, target, predictions],
        "`evaluate`, features": ["evaluate", run, target],
        "`monitor`, features": ["monitor", run, target],
        "`suggest`, features": ["suggest", run, target, f"--out={directory / 'few.csv'}"],
        "`train --labelled`, features": ["train", f"--out={run}", f"--labelled={directory / 'labelled.npz'}"],
        "`predict`, digits, first use": ["predict", CHECKPOINT, digits, predictions],
        "`evaluate`, digits": ["evaluate", CHECKPOINT, digits],
        "`monitor`, digits": ["monitor", CHECKPOINT, digits],
    }


def measure_operations(
    hardware: Hardware, only: Annotated[int, typer.Option(help="Run one number of examples, and record nothing.")] = 0
) -> None:
    """Time each operation once, start-up included."""
    usages: dict[str, list[tuple[float, float]]] = {}
    for count in [only] if only else EXAMPLE_COUNTS:
        with tempfile.TemporaryDirectory() as name, use_empty_cache():
            write_features(directory := Path(name), count)
            write_digits(directory / "digits", count)
            commands = {title: [*KERAS_DISENT_COMMAND, *each] for title, each in list_commands(directory).items()}
            for title, script in PYTHON_SCRIPTS.items():
                commands[title] = [sys.executable, "-c", PYTHON_SETUP + script, directory]
            for title, command in commands.items():
                usage = run_process(command)
                usages.setdefault(title, []).append((usage.seconds, usage.peak_megabytes))
                print(count, title, *usages[title][-1], flush=True)
    if not only:
        recipe_id = provenance.record_recipe(provenance.resolve_default_recipe("dsr"))
        write_result("speed/operations", hardware, sizes=EXAMPLE_COUNTS, usages=usages, recipe=recipe_id)
