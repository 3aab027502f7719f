"""Progress reporting for long stages: a bar on a terminal, and log lines elsewhere."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sized
from time import monotonic
from typing import TypeVar

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 10

Item = TypeVar("Item")
log = logging.getLogger(__name__)


def show_progress(
    items: Iterable[Item], description: str, total: int | None = None, unit: str = "image"
) -> Iterable[Item]:
    """Iterate over `items`. A terminal gets a bar after a second; a pipe gets a log line every LOG_INTERVAL_SECONDS."""
    if sys.stderr is not None and sys.stderr.isatty():
        return tqdm(items, description, total, unit=unit, delay=1, leave=False)
    return _log_progress(items, description, len(items) if total is None and isinstance(items, Sized) else total, unit)


def _log_progress(items: Iterable[Item], description: str, total: int | None, unit: str) -> Iterator[Item]:
    start_time = last_log_time = monotonic()
    for count, item in enumerate(items, 1):
        yield item
        now = monotonic()
        is_last_of_logged_stage = count == total and last_log_time > start_time
        if now - last_log_time >= LOG_INTERVAL_SECONDS or is_last_of_logged_stage:
            last_log_time, elapsed = now, now - start_time
            status = f"{unit} {count:,}" + (f" of {total:,}" if total else "")
            status += f", {tqdm.format_interval(elapsed)} elapsed"
            if total and count < total:
                status += f", about {tqdm.format_interval(elapsed * (total - count) / count)} remaining"
            log.info("%s: %s", description, status)
