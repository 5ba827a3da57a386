"""The core count, and thread-parallel maps for NumPy and SciPy code, which releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

from icoterra.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_THREADS = 8  # more threads mostly wait for the GIL


class UnlockedCachedProperty(cached_property[Result]):
    """A `cached_property` without Python 3.11's lock, which all instances share and which serialises threads."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def count_cores() -> int:
    """Return ICOTERRA_CORES if it is set, or else the cores that CPU affinity and container quotas allow."""
    setting = os.environ.get("ICOTERRA_CORES")
    if setting is None:
        from joblib import cpu_count  # a slow import, which most commands do not need

        return cpu_count()
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"ICOTERRA_CORES must be a positive whole number; got {setting!r}.")
    return int(setting)


def _count_threads(max_threads: int) -> int:
    """Return the thread pool's size. In a pipeline worker, OMP_NUM_THREADS is the cores allotted to that worker."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    max_threads = min(max_threads, int(setting)) if setting.isdecimal() else max_threads
    return 1 if max_threads <= 1 else min(max_threads, count_cores())


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], max_threads: int = _MAX_THREADS
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order. The calling thread consumes `items`; few results are buffered."""
    thread_count = _count_threads(max_threads)
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_slices(function: Callable[[slice], Result], length: int, size: int) -> Iterable[Result]:
    """Apply `function` to consecutive slices of `size` indices in `range(length)`, in threads if there are several."""
    slices = [slice(start, min(start + size, length)) for start in range(0, length, size)]
    return map_in_threads(function, slices) if len(slices) > 1 else map(function, slices)


def map_with_serial_blas(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """As `map_in_threads`, for a `function` with matrix products: BLAS gets one thread, as `items` fill the cores."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        return list(map_in_threads(function, items))
