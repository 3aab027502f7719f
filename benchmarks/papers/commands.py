"""`python -m benchmarks papers`."""

import fnmatch
import math
from typing import Annotated

import typer

from benchmarks.options import DataDirectory, Hardware, create_app
from benchmarks.papers import disentanglement, experiments
from benchmarks.papers.training_runs import record_runs

Timeout = Annotated[
    float, typer.Option(help="Seconds after which no run starts, and a `paper` run stops and is scored.")
]

app = create_app("The papers' claims, and disentanglement metrics.")
app.command("disentanglement")(disentanglement.measure_disentanglement)


@app.command("authors")
def train_authors_configuration(
    task: Annotated[str, typer.Argument(help=" or ".join(experiments.AUTHORS_TASKS))],
    hardware: Hardware,
    data_dir: DataDirectory = None,
    seeds: int = 3,
    timeout: Timeout = math.inf,
) -> None:
    """Train the authors' configuration of TASK, which is its `paper` preset, for its whole schedule. It needs a GPU."""
    runs = experiments.list_authors_runs(task, seeds)
    record_runs(runs, experiments.AUTHORS_RESULTS, hardware, data_dir, timeout)


@app.command("cross-domain-weight")
def train_with_low_cross_domain_weight(
    hardware: Hardware,
    data_dir: DataDirectory = None,
    only: Annotated[str, typer.Option(help="A glob of task names.")] = "*",
    timeout: Timeout = math.inf,
) -> None:
    """Train with `cross_domain` at weight 0.03. It resumes, and several processes can share the work."""
    runs = [run for run in experiments.list_cross_domain_runs() if fnmatch.fnmatch(run.task, only)]
    record_runs(runs, experiments.CROSS_DOMAIN_RESULTS, hardware, data_dir, timeout)
