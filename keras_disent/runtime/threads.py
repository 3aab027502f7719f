"""CPU thread pools, and a prefetching `map`."""

import collections
import functools
import itertools
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from keras_disent.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def count_cores() -> int:
    """The number of cores that this process may use, within its affinity mask and any container limit."""
    import joblib  # imported lazily, because every command imports this module

    return joblib.cpu_count()


def configure_thread_pools() -> None:
    """Limit each TensorFlow operation to half the cores, so that a step's many small operations run in parallel.

    It has no effect once TensorFlow has run an operation, or if `TF_NUM_INTRAOP_THREADS` is set.
    """
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(1, count_cores() // 2)))
    enable_onednn()


def enable_onednn() -> None:
    """Enable the oneDNN kernels, which TensorFlow disables on a CPU with only AVX2. Call it before the import."""
    if platform.machine() in ("x86_64", "AMD64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def map_prefetched(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = 2
) -> Iterator[Result]:
    """`map` with `thread_count` concurrent calls and a bounded lookahead. `Executor.map` has no such bound."""
    items = iter(items)
    yield from map(function, itertools.islice(items, 1))  # the first call compiles, in the caller's thread
    pending: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(thread_count) as executor:
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > thread_count:
                    yield pending.popleft().result()
        except UserError:  # yield the results that precede a corrupt image, so that they are cached
            yield from (future.result() for future in pending)
            raise
        yield from (future.result() for future in pending)
