"""Timing functions against each other."""

import time
from collections.abc import Callable, Mapping
from statistics import median


def measure_median_seconds(functions: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Return each function's median seconds, after one warm-up round. Calls are interleaved, so noise affects all."""
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds + 1):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(durations[1:]) for name, durations in seconds.items()}
