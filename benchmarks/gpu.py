"""A GPU's predictions compared with the CPU's, and its speed. Needs no network and, on JAX or PyTorch, no TensorFlow.

KERAS_BACKEND=jax python -m benchmarks gpu --hardware "one NVIDIA H100"

`python benchmarks/gpu.py` is the same command, given an editable install or the repository root on PYTHONPATH.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import keras
import numpy as np
import typer

import keras_disent as kd
from benchmarks.options import Hardware, create_app
from benchmarks.processes import BENCHMARKS_COMMAND, CPU_FLOAT32_ENVIRONMENT, run_process, time_interleaved
from benchmarks.speed import gpu_backbone, gpu_table
from benchmarks.table_files import TABLES_DIRECTORY
from keras_disent.files import read_json, write_json
from keras_disent.runs.task_files import get_task_recipes
from keras_disent.runtime import devices
from keras_disent.training.fitting import fit_model
from keras_disent.training.recipe import Training

FINE_TUNED_CHECKPOINT, COMPACT_TASK = "dicyr-svhn-mnist", "usps_mnist"
FINE_TUNED_FILE, CPU_RESULT_FILE = "tuned.keras", "cpu.json"
MAX_PROBABILITY_DIFFERENCE = 0.05
app = create_app()


@app.command()
def measure_gpu(
    hardware: Hardware,
    names: Annotated[list[str] | None, typer.Argument(help="Default: every checkpoint without a backbone.")] = None,
    steps: Annotated[int, typer.Option(min=2, help="The length of each of the two training runs.")] = 200,
    images: Annotated[int, typer.Option(min=1, max=2000, help="The number of digits to predict.")] = 2000,
    out: Annotated[Path | None, typer.Option(help="An output directory, instead of the published results.")] = None,
    reference: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Compare the checkpoints' predictions with the CPU's, fine-tune one, and time training and prediction."""
    names = names or [record.name for record in kd.zoo.list() if not record.backbone]
    if reference:  # this is the CPU subprocess
        write_json(reference / CPU_RESULT_FILE, measure_predictions(names, images, reference))
        return
    has_gpu = devices.get_gpu_capability() is not None
    if not has_gpu:
        print(f"{keras.backend.backend()} finds no GPU, so both sides run on the CPU.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        result = measure_training(steps, directory)
        device = measure_predictions(names, images, directory)
        options = f"--hardware={hardware}", f"--images={images}", f"--reference={directory}"
        run_process([*BENCHMARKS_COMMAND, "gpu", *options, *names], CPU_FLOAT32_ENVIRONMENT)
        cpu = read_json(directory / CPU_RESULT_FILE)
    comparisons = {name: compare_outputs(device["probabilities"][name], cpu["probabilities"][name]) for name in names}
    result |= {
        "hardware": hardware,
        "backend": keras.backend.backend(),
        "gpu": has_gpu,
        "images": images,
        "checkpoints": comparisons,
        **{key: {"here": device[key], "cpu": cpu[key]} for key in ("tuned_accuracy", "images_a_second")},
    }
    if has_gpu:
        result["backbone"] = gpu_backbone.measure_backbone()
    result_directory = out or gpu_table.RESULT_DIRECTORY
    write_json(result_directory / f"gpu-{result['backend']}.json", result)
    table = gpu_table.render_gpu_table(result_directory)
    print(table)
    ((out or TABLES_DIRECTORY) / "gpu.md").write_text(table, "utf-8")
    # `not <=` also catches NaN.
    if mismatches := [name for name in names if not comparisons[name]["gap"] <= MAX_PROBABILITY_DIFFERENCE]:
        sys.exit(f"A probability differs from the CPU's by over {MAX_PROBABILITY_DIFFERENCE}: {', '.join(mismatches)}")


def measure_training(steps: int, directory: Path) -> dict[str, Any]:
    """Time the fine-tuning of a checkpoint, which is saved in `directory`, and the training of a new compact model."""
    model, recipe = kd.zoo.load(FINE_TUNED_CHECKPOINT), get_task_recipes(COMPACT_TASK)[0]
    result = {
        "tuned": FINE_TUNED_CHECKPOINT,
        "small_task": COMPACT_TASK,
        "steps": steps,
        "untuned_accuracy": compute_target_accuracy(model),
        "fine_tuning": time_training(model, Training(steps=steps, learning_rate=1e-3)),
        "training": time_training(kd.DiCyR(seed=0, **recipe.model), recipe.training.but(steps=steps)),
    }
    model.copy().save(directory / FINE_TUNED_FILE)
    return result


def time_training(model: "kd.models.Disentangler", training: Training) -> dict[str, float]:
    """Adapt from MNIST to scikit-learn's digits. Returns the seconds of the first execution and of a later step."""
    data = kd.data.pair(kd.data.load("mnist_sample", "train"), kd.data.load("sklearn_digits", "train"))
    end_times = [time.perf_counter()]
    # An execution has finished when its callbacks run, since one of them reads the loss.
    timer = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: end_times.append(time.perf_counter()))
    fit_model(model, data, training, callbacks=[timer])
    first, *later = np.diff(end_times).tolist()
    return {"start": first, "step": statistics.median(later or [first]) / model.steps_per_execution}


def measure_predictions(names: list[str], image_count: int, directory: Path) -> dict[str, Any]:
    """Measure what both devices report. The probabilities are uncalibrated, since calibrated ones jump at a tie."""
    pixels = kd.data.load("mnist_sample", "test").take(slice(image_count)).pixels(32)
    fine_tuned = kd.zoo.load(directory / FINE_TUNED_FILE)
    return {
        "probabilities": {name: kd.zoo.load(name).traits(pixels)[2].tolist() for name in names},
        "tuned_accuracy": compute_target_accuracy(fine_tuned),
        "images_a_second": image_count / time_interleaved(5, lambda: fine_tuned.predict(pixels))[0],
    }


def compute_target_accuracy(model: Any) -> float:
    return model.evaluate(kd.data.load("sklearn_digits", "test"), return_dict=True, verbose=0)["accuracy"]


def compare_outputs(actual: Any, expected: Any) -> dict[str, float]:
    """Return the fraction of equal labels and the largest difference of two (n, classes) probability arrays."""
    return {
        "same_labels": float(np.mean(np.argmax(actual, 1) == np.argmax(expected, 1))),
        "gap": float(np.abs(np.subtract(actual, expected)).max()),
    }


if __name__ == "__main__":
    app()
