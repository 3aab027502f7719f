import logging

import pytest

from keras_disent.models.base import Disentangler


@pytest.fixture
def eager_training(monkeypatch):
    """Train without tracing, which takes longer than a few steps."""
    compile_model = Disentangler.compile

    def compile_eagerly(model, *arguments, **options):
        compile_model(model, *arguments, **options | {"run_eagerly": True})

    monkeypatch.setattr(Disentangler, "compile", compile_eagerly)


@pytest.fixture
def package_log(caplog, monkeypatch):
    """`caplog` at level INFO, also after a command has given the package's logger a handler of its own."""
    logger = logging.getLogger("keras_disent")
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(logger, "handlers", [])
    caplog.set_level(logging.INFO, logger.name)
    return caplog
