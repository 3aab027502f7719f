"""Train the runs of benchmarks/plan.toml, record their metrics, and add the shipped ones to the zoo.

    python training/build_zoo.py usps_mnist --hardware "one core of an AMD EPYC"

This is `python -m benchmarks accuracy tasks` with the training log shown. It needs an editable install.
"""

import logging

import typer

from benchmarks.accuracy.tasks import train_tasks

if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("keras_disent").setLevel(logging.INFO)
    typer.run(train_tasks)
