"""The time of a training step, and of the whole default command beside the `paper` preset."""

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

import keras_disent as kd
from benchmarks import provenance
from benchmarks.options import DataDirectory, Hardware
from benchmarks.processes import BENCHMARKS_COMMAND, KERAS_DISENT_COMMAND, run_process
from benchmarks.storage import write_result
from keras_disent import run_files
from keras_disent.models.registry import get_model_class
from keras_disent.runs.task_files import get_task_recipes, load_task_splits
from keras_disent.runtime.threads import configure_thread_pools

HEADLINE_TASK = "usps_mnist"
WARM_UP_STEPS, ROUND_COUNT, BATCH_SIZE = 3, 3, 64


def print_step_time(
    task: str,
    data_dir: DataDirectory = None,
    preset: str = "compact",
    batch_size: Annotated[int | None, typer.Option(help="Default: the recipe's.")] = None,
    steps: Annotated[int, typer.Option(help="The number of steps to time.")] = 30,
    xla: bool = False,
) -> None:
    """Print the mean seconds of a training step of TASK on KERAS_BACKEND, then those until the first step ends."""
    configure_thread_pools()  # before Keras starts the backend
    import keras

    from keras_disent.training.fitting import make_optimizer

    recipe = get_task_recipes(task, preset=preset)[0]
    splits = load_task_splits(recipe, data_dir)
    data = kd.data.pair(splits.source, splits.target, batch_size or recipe.training.batch_size)
    model = get_model_class(recipe.method)(preset=recipe.preset, seed=0, **recipe.model)
    model.compile(make_optimizer(recipe.training, steps), jit_compile=xla)
    model.prepare(data)
    end_times: list[float] = []
    timer = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: end_times.append(time.perf_counter()))
    start_time = time.perf_counter()
    model.fit(data, steps_per_epoch=WARM_UP_STEPS + steps, callbacks=[timer], verbose=0)
    print((end_times[-1] - end_times[WARM_UP_STEPS - 1]) / steps, end_times[0] - start_time)


def measure_headline(
    hardware: Hardware,
    data_dir: DataDirectory = None,
    steps: Annotated[int, typer.Option(help="The number of steps of the `paper` preset to time.")] = 12,
) -> None:
    """Time the whole `train --task usps_mnist` command, and a step of the `paper` preset at its best thread count."""
    data_options = [f"--data-dir={data_dir}"] if data_dir else []
    step_options = ["--preset=paper", f"--batch-size={BATCH_SIZE}", f"--steps={steps}", *data_options]

    def time_paper_step(thread_count: int) -> float:
        command = [*BENCHMARKS_COMMAND, "speed", "step", HEADLINE_TASK, *step_options]
        return float(run_process(command, {"TF_NUM_INTRAOP_THREADS": str(thread_count)}).output.split()[0])

    core_count = os.cpu_count() or 1
    best_thread_count = min({core_count, max(1, core_count // 2)}, key=time_paper_step)
    rounds = []
    for _ in range(ROUND_COUNT):
        with tempfile.TemporaryDirectory() as directory:
            train = [*KERAS_DISENT_COMMAND, "train", f"--task={HEADLINE_TASK}", f"--out={directory}", *data_options]
            seconds = run_process(train).seconds
            metrics = run_files.read_result(Path(directory))
        rounds.append(
            {
                "seconds": seconds,
                "train_seconds": metrics["train_seconds"],
                "accuracy": metrics["target_accuracy"],
                "paper_step_seconds": time_paper_step(best_thread_count),
            }
        )
    medians = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}
    recipe_id = provenance.record_recipe(get_task_recipes(HEADLINE_TASK)[0].resolved())
    write_result("speed/headline", hardware, **medians, paper_steps_timed=steps, recipe=recipe_id)
