"""Error handling and timeouts for downloads."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_disent.errors import UserError

TIMEOUT_SECONDS = 20
"""The longest wait for a host's next bytes. A whole download may take longer."""


@contextlib.contextmanager
def handle_download_errors(description: str) -> Iterator[None]:
    """Turn a failure or a timeout into one UserError that includes `description`."""
    try:
        with set_hub_timeout():
            yield
    except UserError:
        raise
    except Exception as error:  # the clients propagate the exceptions of their HTTP, archive and checksum libraries
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(f"Could not download {description} ({type(error).__name__}: {cause}).") from error


def remove_cached_files(files: Iterable[Path]) -> None:
    """Delete corrupt files from the Hub's cache, both the symbolic links and their blobs."""
    for file in files:
        file.resolve().unlink(missing_ok=True)
        file.unlink(missing_ok=True)


@contextlib.contextmanager
def set_hub_timeout(seconds: float | None = None, all_threads: bool = False) -> Iterator[None]:
    """Limit Hub requests that have no timeout, in this thread or `all_threads`, to `seconds` or TIMEOUT_SECONDS."""
    import huggingface_hub

    thread_id, default_timeout = threading.get_ident(), seconds or TIMEOUT_SECONDS

    def set_timeout(request: Any) -> None:
        if all_threads or threading.get_ident() == thread_id:
            timeouts = request.extensions["timeout"]
            request.extensions["timeout"] = {stage: timeout or default_timeout for stage, timeout in timeouts.items()}

    hooks = huggingface_hub.get_session().event_hooks["request"]
    hooks.append(set_timeout)
    try:
        yield
    finally:
        hooks.remove(set_timeout)
