"""`keras-disent demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_disent.cli.train import format_failures

TASK, SWAP_IMAGE = "mnist_digits", "swap.png"


def demo(
    out: Annotated[Path | None, Option(help="The run directory. Default: a new one under runs/.")] = None,
    steps: Annotated[int | None, Option(help="The number of training steps. Default: the recipe's.")] = None,
    seed: Annotated[int, Option(help="The seed of the initial weights and all randomness in training.")] = 0,
) -> None:
    """Adapt a sample of MNIST to scikit-learn's handwritten digits, offline, and draw a style swap."""
    import keras_disent as kd
    from keras_disent.files import write_atomically
    from keras_disent.run_files import REPORT

    print("Source: 3,000 labelled MNIST digits. Target: scikit-learn's 8×8 digits, without their labels.")
    run = kd.runs.train(TASK, out=out, steps=steps, seed=seed)
    for line in format_failures(run.metrics):
        print(line)
    print(f"Target accuracy before adaptation: {run.metrics['source_only']['target_accuracy']:.1%}")
    print(f"Target accuracy after adaptation:  {run.metrics['target_accuracy']:.1%}")
    model = kd.zoo.load(run.directory)
    if kd.evaluation.can_swap(model):  # the source-only fallback has no trained decoder
        content, style = kd.data.load("mnist_sample", "test"), kd.data.load("sklearn_digits", "test")
        with write_atomically(run.directory / SWAP_IMAGE) as temporary_path:
            kd.evaluation.swap_grid(model, content, style, content_domain="source").save(temporary_path)
        print(f"MNIST digits (rows) in the target's styles (columns): {run.directory / SWAP_IMAGE}")
    print(f"The full report: {run.directory / REPORT}")
