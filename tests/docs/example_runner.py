"""Runs a page's examples in order, in this process and in one Python namespace."""

import contextlib
import functools
import shutil
import socket
import warnings
from pathlib import Path

import pytest
import tensorflow as tf
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from keras_disent import resources
from keras_disent.cli import main
from keras_disent.data.catalogue.loading import BUILT_IN
from keras_disent.data.sampling import sample
from keras_disent.models.base import Disentangler
from tests.docs.examples import get_cli_arguments, parse_blocks, split_commands

STEPS = 1
MAX_DATASET_SIZES = {"mnist_sample": 200, "sklearn_digits": 200, "toy_shapes": 2000}  # a tutorial takes 2,000 shapes
SKIP_HINT = "Put <!-- not run: REASON --> above its block."


@functools.cache
def load_subset(load_split, size, split):
    return sample(load_split(split), size)


@contextlib.contextmanager
def sandbox_examples(directory):
    """Work in `directory`, with small datasets, `STEPS` steps per training run, and only loopback connections."""
    fit, fit_probe, resolve = Disentangler.fit_prepared, MLPClassifier.fit, socket.getaddrinfo

    def fit_briefly(model, *arguments, **options):
        """Commands and `fit` both train through here."""
        model.run_eagerly = True
        return fit(model, *arguments, **options | {"epochs": 1, "steps_per_epoch": STEPS})

    def fit_probe_briefly(probe, *arguments, **options):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return fit_probe(probe.set_params(max_iter=STEPS), *arguments, **options)

    def resolve_loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"An example needs {host}. {SKIP_HINT}")
        return resolve(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr(Disentangler, "fit_prepared", fit_briefly)
        patch.setattr(MLPClassifier, "fit", functools.wraps(fit_probe)(fit_probe_briefly))
        patch.setattr(socket, "getaddrinfo", resolve_loopback_only)
        patch.setenv("no_proxy", "*")
        for name, size in MAX_DATASET_SIZES.items():
            patch.setitem(BUILT_IN, name, functools.partial(load_subset, BUILT_IN[name], size))
        # Copies, since examples add a recipe and publishing rewrites the records.
        recipes = shutil.copytree(resources.RECIPES, directory / "training" / "recipes")
        patch.setattr("keras_disent.runs.task_files.RECIPES", recipes)
        patch.setattr(resources, "ZOO", shutil.copytree(resources.ZOO, directory / "zoo"))
        tf.config.run_functions_eagerly(True)  # a model is called too few times here to repay tracing it
        try:
            yield
        finally:
            tf.config.run_functions_eagerly(False)


def run_page(page, namespace):
    """Run the examples of `page`. `namespace` holds the globals of its Python blocks."""
    for block in parse_blocks(page):
        if block.file_name:
            Path(block.file_name).write_text(block.code, "utf-8")
        elif block.runnable and block.language == "python":
            exec(compile(block.code, block.location, "exec"), namespace)
        elif block.runnable and block.language == "sh":
            for words in split_commands(block):
                arguments = get_cli_arguments(words)
                assert arguments is not None, f"{block.location}: only keras-disent is run, not {words}. {SKIP_HINT}"
                try:
                    main(arguments)
                except SystemExit as system_exit:
                    pytest.fail(f"{block.location}: {' '.join(words)}: {system_exit.code}")
