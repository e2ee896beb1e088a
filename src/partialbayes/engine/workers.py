"""The threads that share a job."""

import collections
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

# The C library returns freed memory to the system until it has once freed a block this large.
# Taking the pages back for every temporary array would double the cost of diagnostics.
np.empty(2**24, np.uint8)

_LIMITING = threading.Lock()
_LIMITS: list[Any] = []  # one for each job under way; the first remembers the user's setting


@dataclass(frozen=True)
class Workers:
    """Threads to spread calls over, and whom to tell of iterations to come and done."""

    count: int = 1
    map: Callable[..., Iterable[Any]] = map
    report: Callable[[int], Any] = lambda iterations: None
    expect: Callable[[int], Any] = lambda iterations: None


ALONE = Workers()


@contextmanager
def threads(cores: int, bar: Any = None) -> Iterator[Workers]:
    """Yield workers whose ``map`` keeps order, runs little ahead, and stops soon on Ctrl-C."""
    stopping = threading.Event()

    def checkpoint(iterations: int) -> None:
        if stopping.is_set():
            raise CancelledError
        if bar is not None:
            bar.update(iterations)

    def expect(iterations: int) -> None:
        if bar is not None:
            bar.total += iterations

    def in_order(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        if cores == 1:
            yield from map(function, items)
            return
        if isinstance(items, list) and len(items) <= cores:  # waking a thread is slow: take a share
            others = [pool.submit(function, item) for item in items[1:]]
            yield from map(function, items[:1])
            yield from (other.result() for other in others)
            return
        pending: collections.deque[Future[Any]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    with _serial_blas():
        pool = ThreadPoolExecutor(cores)
        try:
            yield Workers(cores, in_order, checkpoint, expect)
        except BaseException:
            stopping.set()
            pool.shutdown(cancel_futures=True)
            raise
        pool.shutdown(wait=False)  # its threads are idle, and slow to wake


def fill(joined: dict[Any, Any], count: int, rows: slice, arrays: Mapping[Any, Any]) -> None:
    """Put one chunk's arrays among ``count`` rows of each, so that no chunk need be kept."""
    for name, values in arrays.items():
        if name not in joined:
            joined[name] = np.empty((count, *values.shape[1:]), values.dtype)
        joined[name][rows] = values


@contextmanager
def _serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Its others spin after each product, on cores that chains need."""
    with _LIMITING:
        _LIMITS.append(None if _LIMITS else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _LIMITING:
            if limit := _LIMITS.pop():
                limit.restore_original_limits()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
