"""Check the zoo's checkpoints: all of them, or those that are named.

python training/check_zoo.py contract
python training/check_zoo.py rescore --data-dir DIR

Like the other scripts here, it needs an editable install.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

import keras_disent as kd
from benchmarks.options import DataDirectory, create_app
from benchmarks.processes import CPU_FLOAT32_ENVIRONMENT
from keras_disent.cli.quiet import filter_framework_logs
from keras_disent.export import FORMATS, save
from keras_disent.zoo import adding, loading, records

BACKENDS = ("tensorflow", "jax", "torch")
TOLERANCE = 1e-4
MAX_SCORE_DIFFERENCE = 0.1

Names = Annotated[list[str] | None, typer.Argument(help="Default: every checkpoint.")]
Zoo = Annotated[Path | None, typer.Option(help="A directory of checkpoints instead of the bundled one.")]
app = create_app()


@app.command("contract")
def check_contract(names: Names = None, zoo: Zoo = None) -> None:
    """Load on three backends with the same predictions, fine-tune a step, save, load again, and export."""
    names = [record.name for record in _select_records(names, zoo)]
    with tempfile.TemporaryDirectory() as directory:
        for backend in BACKENDS:
            command = [sys.executable, __file__, "on-backend", directory, *names, *([f"--zoo={zoo}"] if zoo else [])]
            # A separate cache, so that each backend extracts its own features.
            environment = {"KERAS_BACKEND": backend, "KERAS_DISENT_CACHE": str(Path(directory, backend))}
            if subprocess.run(command, env=os.environ | CPU_FLOAT32_ENVIRONMENT | environment).returncode:
                sys.exit(f"The contract failed on {backend}.")


@app.command("on-backend", hidden=True)
def check_on_backend(directory: Path, names: list[str], zoo: Zoo = None) -> None:
    """Check the contract on this process's backend. The first backend saves reference outputs in DIRECTORY."""
    import keras

    backend = keras.backend.backend()
    for name in names:
        model = kd.zoo.load(name, zoo)
        images = _generate_smooth_noise(4, model.input_size)
        # Include the raw softmax: on out-of-distribution images, the calibrated probabilities are nearly uniform.
        predicted, reference = np.vstack([model.predict(images), model.traits(images)[2]]), directory / f"{name}.npy"
        if backend == BACKENDS[0]:
            np.save(reference, predicted)
        _require_close(predicted, np.load(reference), f"{name} on {backend} and on {BACKENDS[0]}")

        # Cycle the four images through every class, so that the head is kept and the backbone runs on only four.
        rows = np.arange(max(len(model.class_names), len(images)))
        source = images[rows % len(images)], np.take(model.class_names, rows, mode="wrap")
        before = [weight.numpy() for weight in model.trainable_weights]
        model.compile(optimizer="adam", run_eagerly=backend != "jax")  # compiling costs more than one step
        model.fit(kd.data.pair(source, images if model.adapts else None, 4), steps_per_epoch=1, verbose=0)
        if all(map(np.array_equal, before, (weight.numpy() for weight in model.trainable_weights))):
            sys.exit(f"A step of fine-tuning on {backend} changed no weight of {name}.")
        model.save(directory / "tuned.keras")
        loaded, tuned = kd.zoo.load(directory / "tuned.keras"), model.predict(images)
        _require_close(loaded.predict(images), tuned, f"{name} before and after saving")

        # Every backend exports through TensorFlow. A backbone is slow to convert, so it gets one format.
        formats: list[str] = []
        if backend == "tensorflow":
            formats = ["onnx"] if model.method == "dsr" else list(FORMATS)
        for format_name in formats:
            exported = FORMATS[format_name].open(save(loaded, directory / format_name, format_name))
            _require_close(exported(images)["probabilities"], tuned, f"{name} in Keras and in {format_name}")
        print(f"{name} on {backend}: {', '.join(['predicts', 'fine-tunes', 'saves', 'loads', *formats])}", flush=True)


@app.command("rescore")
def check_scores(
    names: Names = None,
    data_dir: DataDirectory = None,
    zoo: Zoo = None,
) -> None:
    """Score each checkpoint on its test set, and fail if a record is off by more than 0.1 point."""
    os.environ.setdefault("KERAS_DISENT_FLOAT32", "1")
    mismatches = []
    for record in _select_records(names, zoo):
        actual, test = (
            adding.measure_accuracy(loading.locate(record.name, zoo).weights, record, data_dir),
            record.test_data,
        )
        if actual is None or record.accuracy is None or test is None:
            sys.exit(f"{record.name} has no recorded score.")
        print(f"{record.name}: recorded {record.accuracy:.2%}, measured {actual:.2%}", flush=True)
        if not abs(actual - record.accuracy) * 100 <= MAX_SCORE_DIFFERENCE + 1e-9:
            mismatches.append(record.name)
            if test.differs:
                print(f"  Its record was measured on a copy of {test.name}:{test.split} that differs: {test.differs}.")
    if mismatches:
        sys.exit(f"Off by more than {MAX_SCORE_DIFFERENCE} point: {', '.join(mismatches)}")


def _select_records(names: list[str] | None, zoo: Path | None) -> list[records.Record]:
    names = names or records.list_names(zoo)
    if not names:
        sys.exit("The zoo is empty.")
    return [records.find(name, zoo) for name in names]


def _generate_smooth_noise(count: int, size: int) -> np.ndarray:
    coarse = np.random.default_rng(0).integers(0, 256, (count, 6, 6, 3), np.uint8)
    return np.stack([np.asarray(Image.fromarray(image).resize((size, size))) for image in coarse])


def _require_close(actual: np.ndarray, expected: np.ndarray, description: str) -> None:
    error = np.abs(actual - expected).max()
    if not error <= TOLERANCE or (actual.argmax(1) != expected.argmax(1)).any():  # `not <=` also catches NaN
        sys.exit(f"The predictions of {description} differ, by up to {error:.2g}.")


if __name__ == "__main__":
    try:
        with filter_framework_logs():
            app()
    except kd.UserError as error:
        sys.exit(f"Error: {error}")
