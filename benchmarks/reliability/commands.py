"""`python -m benchmarks reliability`."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import keras_disent as kd
from benchmarks import provenance
from benchmarks.accuracy.cases import build_cases
from benchmarks.options import DataDirectory, Hardware, create_app
from benchmarks.processes import run_process
from benchmarks.storage import write_result
from keras_disent import run_files

# Saving a checkpoint after every epoch makes many kills interrupt a write.
FREQUENT_CHECKPOINTS = (
    "import keras_disent.training.fitting as f, keras_disent.cli as c; f.CHECKPOINT_INTERVAL_SECONDS = 0; c.main()"
)
SMALL_RUN = "--task=mnist_digits --steps=1500 --set=model.size=16 --set=model.width=4 --set=training.batch_size=16"
MAX_SECONDS_BEFORE_KILL = 8
app = create_app("Interruptions, large directories and fine-tuning.")


@app.command("kills")
def measure_kills(hardware: Hardware, count: Annotated[int, typer.Option(help="The number of kills.")] = 20) -> None:
    """SIGKILL a run at random times, resume it after each, and compare its weights with an uninterrupted run's."""
    train = [sys.executable, "-c", FREQUENT_CHECKPOINTS, "train", *SMALL_RUN.split(), "--out"]
    rng = random.Random(0)
    kill_count = saved_steps = regression_count = progress_count = 0
    with tempfile.TemporaryDirectory() as root:
        uninterrupted, runs = Path(root, "uninterrupted"), [Path(root, "0")]
        run_process([*train, uninterrupted])
        while kill_count < count:
            kill_count += kill_after([*train, runs[-1]], rng.uniform(0, MAX_SECONDS_BEFORE_KILL))
            if (runs[-1] / run_files.METRICS).exists():
                runs.append(Path(root, str(len(runs))))
                saved_steps = 0
                continue
            steps = count_saved_steps(runs[-1])
            regression_count += steps < saved_steps
            progress_count += steps > saved_steps
            saved_steps = steps
        run_process([*train, runs[-1]])
        expected = kd.zoo.load(uninterrupted).fingerprint()
        identical_count = sum(kd.zoo.load(run).fingerprint() == expected for run in runs)
    figures = {
        "Kills at random times": f"{kill_count}, of which {progress_count} came after a new checkpoint",
        "Kills that lost saved steps": str(regression_count),
        "Killed runs whose final weights equal an uninterrupted run's": f"{identical_count} of {len(runs)}",
    }
    write_result("reliability/kills", hardware, figures=figures)


def kill_after(command: list[str | Path], timeout: float) -> bool:
    """Start a training `command` and kill it `timeout` seconds after it claims its directory. False if it finished."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr or () if line.startswith("Run directory"))
        try:
            errors = process.communicate(timeout=timeout)[1]
        except subprocess.TimeoutExpired:
            process.kill()
            return True
    if process.returncode:
        raise RuntimeError(f"{command} failed: {errors}")
    return False


def count_saved_steps(run_directory: Path) -> int:
    total = 0
    for path in run_directory.glob("*checkpoint.npz"):
        with np.load(path) as archive:
            arrays = dict(archive)  # reads every array, which verifies the archive's checksums
        total += json.loads(str(arrays["progress"]))[0]
    return total


@app.command("fine-tuning")
def measure_fine_tuning(
    hardware: Hardware,
    data_dir: DataDirectory = None,
    runs: Annotated[Path, typer.Option(help="Where the run directories are kept.")] = Path("runs/fine-tuning"),
) -> None:
    """Adapt to blurred, noisy digits from scratch and from two checkpoints, each for its default number of steps."""
    case = build_cases("dicyr", data_dir)["MNIST → blur and noise"]
    splits = {"source": case.source(), "target": case.target(), "test": case.test()}
    recipe_id, figures = provenance.record_recipe(provenance.resolve_default_recipe("dicyr")), {}
    for checkpoint in None, "dicyr-mnist-usps", "dicyr-svhn-mnist":
        directory = runs / recipe_id / (checkpoint or "scratch")
        metrics = kd.runs.train(**splits, start_from=checkpoint, out=directory, report=False).metrics  # type: ignore[arg-type]
        steps = " + ".join(str(metrics[key]) for key in ("warm_start_steps", "steps") if metrics[key])
        title = f"`--from {checkpoint}`" if checkpoint else "from scratch"
        figures[f"Blur and noise, {title}"] = f"{metrics['target_accuracy']:.1%} after {steps} steps"
    write_result("reliability/fine-tuning", hardware, figures=figures, recipe=recipe_id)
