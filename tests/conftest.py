import os

import pytest

from keras_disent.cli import main

os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")  # the tolerances are float32's, which a GPU's TF32 misses
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)  # the Hub of these tests is on loopback, and a huge value overflows
if "PYTEST_XDIST_WORKER" in os.environ:  # each has one core, and waiting threads would spin on the others
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), "1")

DIRECTORY_ORDER = ("docs", "integration", "runs", "training", "dicyr", "models", "dsr", "zoo", "evaluation")
"""The test directories whose files take longest, in the order in which they start."""


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that the xdist workers finish together on the short ones."""

    def get_rank(item):
        directory = item.path.parent.name
        return DIRECTORY_ORDER.index(directory) if directory in DIRECTORY_ORDER else len(DIRECTORY_ORDER)

    items.sort(key=get_rank)


def pytest_ignore_collect(collection_path, config):
    """In the default run, do not import a file whose tests are all slow, since it may need the dev extra."""
    if config.option.markexpr == "not slow" and collection_path.match("test_*.py"):
        return "pytestmark = pytest.mark.slow" in collection_path.read_text("utf-8").splitlines() or None
    return None


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """No test reads or fills the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_DISENT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def command(capsys):
    """A function that runs `keras-disent` in this process and returns its stdout.

    A failure raises SystemExit with its message.
    """

    def run_command(*arguments):
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run_command
