"""Independent tasks, in local processes or on a Dask cluster. Where they run is not a parameter of any stage.

Tasks take values and return values. Unless they are `local`, only the caller accesses the project's files.
"""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from operator import call
from queue import SimpleQueue
from typing import Any, TypeVar

from icoterra.memory import configure_malloc
from icoterra.pipeline.workers import SubmitFunction, open_worker_pool
from icoterra.progress import show_progress
from icoterra.threads import count_cores
from icoterra.training.config import Device

Job = TypeVar("Job")
Result = TypeVar("Result")


def get_scheduler_address() -> str | None:
    """Return the address of the Dask scheduler in ICOTERRA_SCHEDULER, or None."""
    return os.environ.get("ICOTERRA_SCHEDULER") or None


def count_local_workers(job_count: int, device: Device) -> int:
    """Return how many of `job_count` jobs `run_tasks` runs at once on this machine."""
    return len(_assign_gpus(job_count, device))


def run_tasks(
    work: Callable[[Job], Result],
    jobs: Sequence[Job],
    on_result: Callable[[int, Result], Job | None] = lambda index, result: None,
    device: Device = "cpu",
    local: bool = False,
) -> list[Result]:
    """Return `work(job)` for each of `jobs`, in their order.

    Args:
        work: It is sent to each worker once, so it may hold large data.
        jobs: Picklable arguments of `work`.
        on_result: Called in this process with each job's index and result. It may return a continuation job, whose
            result then replaces this one.
        device: If it resolves to a GPU, there is one local worker for each visible GPU. On a cluster, any value but
            "cpu" restricts the tasks to workers with a GPU, if there are any.
        local: Whether to ignore ICOTERRA_SCHEDULER.
    """
    if not jobs:
        return []
    results: dict[int, Result] = {}
    with _open_workers(work, len(jobs), device, local) as submit:
        pending = list(enumerate(jobs))[::-1]
        # Not concurrent.futures.wait: Ctrl-C inside it leaves a lock held, and the pool then never shuts down.
        completed: SimpleQueue[tuple[int, Future[Result]]] = SimpleQueue()
        running_count = 0
        while pending or running_count:
            while pending and completed.empty():
                index, job = pending.pop()
                submit(job).add_done_callback(partial(_enqueue_future, completed, index))
                running_count += 1
            index, future = completed.get()
            running_count -= 1
            results[index] = future.result()
            continuation = on_result(index, results[index])
            if continuation is not None:
                pending.append((index, continuation))
    return [results[index] for index in range(len(jobs))]


def run_with_progress(
    title: str, tasks: Sequence[Callable[[], Result]], device: Device = "cpu", local: bool = False
) -> list[Result]:
    """Call each of `tasks` through `run_tasks`, with a progress bar named `title`."""
    with show_progress() as report_progress:
        counter = itertools.count(1)
        return run_tasks(call, tasks, lambda *_: report_progress(title, next(counter), len(tasks)), device, local)


def _enqueue_future(completed: SimpleQueue[tuple[int, Future[Any]]], index: int, future: Future[Any]) -> None:
    completed.put((index, future))


def _open_workers(
    work: Callable[[Any], Any], job_count: int, device: Device, local: bool
) -> AbstractContextManager[SubmitFunction]:
    address = get_scheduler_address()
    if address and not local:
        from icoterra.pipeline.cluster import connect_to_cluster

        return connect_to_cluster(address, work, prefer_gpu=device != "cpu")
    worker_gpus = _assign_gpus(job_count, device)
    return open_worker_pool(work, worker_gpus) if len(worker_gpus) > 1 else _open_current_process(work)


def _assign_gpus(job_count: int, device: Device) -> Sequence[str | None]:
    """Return one entry for each local worker: its CUDA_VISIBLE_DEVICES, or None if it does not use CUDA."""
    max_workers = min(job_count, count_cores())
    if device == "cpu":
        return [None] * max_workers
    from icoterra.training import hardware  # it imports torch, which most stages do not need

    device_type = hardware.resolve_device(device).type
    if device_type == "cuda":
        gpus = hardware.list_visible_gpus()[:max_workers]
        hardware.log_device(device, len(gpus))
        return gpus
    hardware.log_device(device)
    return [None] * (1 if device_type == "mps" else max_workers)


@contextmanager
def _open_current_process(work: Callable[[Any], Any]) -> Iterator[SubmitFunction]:
    def submit(job: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(work(job))
        return future

    configure_malloc()
    yield submit
