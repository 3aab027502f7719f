import contextlib

import pytest

from tests.hub_server import serve_hub


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("KERAS_DISENT_CACHE", str(directory))
    return directory


@pytest.fixture
def hub(tmp_path_factory):
    with serve_hub(tmp_path_factory.mktemp("hub")) as hub:
        yield hub


@pytest.fixture
def short_timeout():
    """A context manager in which downloads time out quickly and retry without a delay."""

    @contextlib.contextmanager
    def shorten_timeout():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("keras_disent.data.storage.downloads.TIMEOUT_SECONDS", 0.05)
            patch.setattr("time.sleep", lambda seconds: None)
            yield

    return shorten_timeout
