"""The executor's tasks on a Dask cluster. If a worker dies, Dask runs its task again on another."""

import hashlib
import pickle
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from icoterra.errors import InputError, print_warning, require_extra

_JOB_LOCK = threading.Lock()  # a worker's threads would share PyTorch's random generator


@contextmanager
def connect_to_cluster(
    address: str, work: Callable[[Any], Any], prefer_gpu: bool
) -> Iterator[Callable[[Any], Future[Any]]]:
    """Yield a function that submits `work(job)` to the scheduler at `address`.

    With `prefer_gpu`, jobs run only on workers with the resource "GPU", if there are any.
    """
    with require_extra("cluster"):
        from distributed import Client, KilledWorker
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the Dask scheduler in ICOTERRA_SCHEDULER, {address}: {error}") from error
    with client, warnings.catch_warnings():
        # Scattered data would avoid this warning, but be lost with the worker that held it.
        warnings.filterwarnings("ignore", "Sending large graph")
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}", flush=True)
            client.wait_for_workers(1)
        workers = client.scheduler_info(-1)["workers"].values()
        use_gpu = prefer_gpu and any("GPU" in worker["resources"] for worker in workers)
        if prefer_gpu:
            _log_device(address, use_gpu)
        remote_work = client.submit(_load_work, pickle.dumps(work), _hash_source_code(), pure=False)
        executor = client.get_executor(pure=False, resources={"GPU": 1} if use_gpu else None)
        try:
            yield lambda job: executor.submit(_run_job, remote_work, pickle.dumps(job))
        except KilledWorker as error:
            raise InputError("A task killed several Dask workers in turn, most likely for lack of memory.") from error


@cache
def _log_device(address: str, use_gpu: bool) -> None:
    """Print, once, which workers of the cluster are used."""
    if use_gpu:
        print_warning(f"Device: the Dask workers at {address} that have the resource GPU.")
    else:
        print_warning(f"Device: chosen by each Dask worker at {address}, since none has the resource GPU.")


@cache
def _hash_source_code() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in paths).encode()).hexdigest()


def _load_work(pickled_work: bytes, client_code_hash: str) -> tuple[Callable[[Any], Any], str]:
    return pickle.loads(pickled_work), client_code_hash


def _run_job(loaded_work: tuple[Callable[[Any], Any], str], pickled_job: bytes) -> Any:
    work, client_code_hash = loaded_work
    if client_code_hash != _hash_source_code():
        raise InputError(
            "A Dask worker has other icoterra code than this machine. Install the same version, and restart the worker."
        )
    with _JOB_LOCK:
        return work(pickle.loads(pickled_job))
