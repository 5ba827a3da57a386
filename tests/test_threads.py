import os
import threading

import pytest

from icoterra import InputError
from icoterra.threads import count_cores, map_in_threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the platform has no CPU affinity")
def test_the_core_count_follows_cpu_affinity_unless_it_is_set(monkeypatch):
    monkeypatch.delenv("ICOTERRA_CORES", raising=False)
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed_cores)])
    try:
        assert count_cores() == 1
        monkeypatch.setenv("ICOTERRA_CORES", "5")
        assert count_cores() == 5
    finally:
        os.sched_setaffinity(0, allowed_cores)


@pytest.mark.parametrize("setting", ["0", "many", ""])
def test_an_invalid_core_count_is_rejected(monkeypatch, setting):
    monkeypatch.setenv("ICOTERRA_CORES", setting)
    with pytest.raises(InputError, match=f"ICOTERRA_CORES must be .*; got {setting!r}"):
        count_cores()


@pytest.mark.parametrize(("cores", "omp_threads", "uses_pool"), [("1", "4", False), ("4", "1", False), ("2", "", True)])
def test_both_variables_limit_the_threads(monkeypatch, cores, omp_threads, uses_pool):
    monkeypatch.setenv("ICOTERRA_CORES", cores)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_threads)
    items, thread_ids = zip(*map_in_threads(lambda item: (item, threading.get_ident()), range(20)), strict=True)
    assert items == tuple(range(20))
    assert (threading.get_ident() not in thread_ids) == uses_pool
