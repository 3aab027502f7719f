"""`keras-disent demo` over several seeds."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks import provenance
from benchmarks.options import Hardware
from benchmarks.processes import KERAS_DISENT_COMMAND, run_process
from benchmarks.storage import RESULTS_DIRECTORY
from keras_disent import run_files
from keras_disent.files import write_json

RESULT_PATH = RESULTS_DIRECTORY / "own-data" / "demo.json"
THREAD_VARIABLES = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"


def measure_demo(
    hardware: Hardware,
    seeds: Annotated[int, typer.Option(help="The number of seeds.")] = 10,
    runs: Annotated[Path, typer.Option(help="Where the run directories are kept, to resume.")] = Path("runs/demo"),
) -> None:
    """Run the demo in a new process for each seed. Odd seeds use two threads, which changes the rounding."""
    recipe_id, rows = provenance.record_recipe(provenance.resolve_default_recipe("dicyr")), []
    for seed in range(seeds):
        thread_count, directory = 1 + seed % 2, runs / recipe_id / str(seed)
        if not (directory / run_files.METRICS).exists():
            command = [*KERAS_DISENT_COMMAND, "demo", f"--seed={seed}", f"--out={directory}"]
            run_process(command, dict.fromkeys(THREAD_VARIABLES, str(thread_count)))
        metrics = run_files.read_result(directory)
        scores = {"source_only": metrics["source_only"]["target_accuracy"], "accuracy": metrics["target_accuracy"]}
        rows.append({"seed": seed, "threads": thread_count, **scores, "probes": metrics["probes"]})
        print("Seed {seed}: {source_only:.2%} → {accuracy:.2%}".format(**rows[-1]), flush=True)
    write_json(RESULT_PATH, {"hardware": hardware, "recipe": recipe_id, "runs": rows})
