"""Local worker processes. They are forked from a process that has the stage's imports, or else spawned."""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import psutil

from icoterra.errors import InputError
from icoterra.memory import configure_malloc
from icoterra.threads import count_cores

SubmitFunction = Callable[[Any], Future[Any]]

_fork_server: socket.socket | None = None  # the connection to it, once it runs


def start_fork_server() -> None:
    """Fork the process from which all later workers are forked.

    Call this after the imports and before any computation: OpenMP's threads and CUDA do not survive a fork.
    multiprocessing's own fork server is a new interpreter, and would repeat the imports.
    """
    global _fork_server
    if sys.platform != "linux" or count_cores() == 1:  # on macOS, system libraries are not fork-safe
        return
    sys.stdout.flush()
    client_end, server_end = socket.socketpair()
    if os.fork():
        server_end.close()
        _fork_server = client_end
        return
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        client_end.close()
        _serve_forks(server_end)
    finally:
        os._exit(0)


def _serve_forks(requests: socket.socket) -> None:
    """Fork a worker for each connection that arrives through `requests`, until the stage exits."""
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with Connection(descriptors[0]) as connection:
            multiprocessing.get_context("fork").Process(target=_run_worker, args=[connection]).start()


@contextmanager
def open_worker_pool(work: Callable[[Any], Any], worker_gpus: Sequence[str | None]) -> Iterator[SubmitFunction]:
    """Yield a function that submits a job to `work`. Each of `worker_gpus` is a worker's GPU, or None."""
    worker_count = len(worker_gpus)
    idle_connections: SimpleQueue[Connection] = SimpleQueue()

    def run_job(job: Any) -> Any:
        connection = idle_connections.get()
        try:
            with _report_dead_worker(worker_count):
                _send_value(connection, job)
                response = connection.recv_bytes()
        finally:
            idle_connections.put(connection)
        result, error = pickle.loads(response)
        if error is not None:
            raise error
        return result

    with ExitStack() as stack:
        connections = [stack.enter_context(_start_worker()) for _ in worker_gpus]
        threads = stack.enter_context(ThreadPoolExecutor(worker_count))
        processes = []
        try:
            pickled_work = pickle.dumps(work)
            for connection, gpu in zip(connections, worker_gpus, strict=True):
                with _report_dead_worker(worker_count):
                    processes.append(psutil.Process(connection.recv()))
                    _send_value(connection, (sys.path, count_cores() // worker_count, gpu))
                    connection.send_bytes(pickled_work)
                idle_connections.put(connection)
            del pickled_work
            yield lambda job: threads.submit(run_job, job)
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            raise


@contextmanager
def _report_dead_worker(worker_count: int) -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError) as error:
        raise InputError(
            f"A worker was killed, most likely for lack of memory. Set ICOTERRA_CORES below {worker_count}."
        ) from error


def _start_worker() -> Connection:
    connection, worker_end = multiprocessing.Pipe()
    with worker_end:
        if _fork_server:
            socket.send_fds(_fork_server, [b"\0"], [worker_end.fileno()])
        else:
            multiprocessing.get_context("spawn").Process(target=_run_worker, args=[worker_end]).start()
    return connection


def _send_value(connection: Connection, value: Any) -> None:
    """`Connection.send` would put every tensor in shared memory."""
    connection.send_bytes(pickle.dumps(value))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_worker(connection: Connection) -> None:
    """Answer each job on `connection` with its result and its exception, one of which is None."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the stage handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):  # the pool has closed
        connection.send(os.getpid())
        _configure_worker(*connection.recv())
        pickled_work = connection.recv_bytes()
        work = None
        while True:
            pickled_job = connection.recv_bytes()
            try:
                if work is None:
                    work = pickle.loads(pickled_work)
                    pickled_work = b""
                response = pickle.dumps((work(pickle.loads(pickled_job)), None))
            except BaseException as error:
                response = _pickle_error_response(error)
            sys.stdout.flush()
            connection.send_bytes(response)


def _configure_worker(search_path: list[str], thread_count: int, gpu: str | None) -> None:
    from threadpoolctl import threadpool_limits

    sys.path[:] = search_path  # it has the directories of the user's modules
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu  # CUDA reads it at its first use, not when torch is imported
    # The variables apply to libraries that load later, and the calls to those already loaded.
    os.environ.update(OMP_NUM_THREADS=str(thread_count), OPENBLAS_NUM_THREADS=str(thread_count))
    threadpool_limits(thread_count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
    configure_malloc()


def _pickle_error_response(error: BaseException) -> bytes:
    """Pickling drops the traceback, and fails for some exceptions, so the traceback is sent as text."""
    details = "In a worker process:\n" + "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    copy.add_note(details)
    return pickle.dumps((None, copy))
