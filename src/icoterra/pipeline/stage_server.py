"""A process that imports libraries once for all stages of one `dvc repro`, and forks a new process for each stage.

The server runs no stage and imports no user code, so each stage starts from the state after the imports. It belongs to
one DVC process: it shares that one's process group, accepts clients only from it, and exits with it.
"""

import gc
import hashlib
import json
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import psutil

from icoterra.pipeline.loaded_code import LoadedCode

_STAGE_VARIABLE = "DVC_STAGE"  # DVC sets it for each command
_STANDARD_STREAMS = (0, 1, 2)
_MAX_MESSAGE_BYTES = 2**16
_POLL_SECONDS = 0.1
_DUPLICATE_INTERRUPT_SECONDS = 1
_CREDENTIALS = struct.Struct("iII")  # struct ucred: PID, UID and GID


class Preloader(NamedTuple):
    import_for_command: Callable[[Sequence[str]], None]  # takes the command's arguments
    upcoming_imports: Iterator[None]  # each step imports modules that a later command is expected to need


def delegate_to_server(preloader: Preloader) -> None:
    """Continue the command in `sys.argv` in a fork of the server, which is started if necessary.

    Like `os.fork`, this returns in the new process. The calling process waits for that one, and exits with its status.
    If no server is available, this returns in the calling process.
    """
    is_enabled = os.environ.get("ICOTERRA_STAGE_SERVER") != "0" and _STAGE_VARIABLE in os.environ
    if not is_enabled or sys.platform != "linux":  # on macOS, system libraries are not fork-safe
        return
    try:
        owner = _find_dvc_process()
        address = _compute_address(owner)
    except (OSError, psutil.Error):
        return
    for _ in range(2):  # a server whose code is stale exits without accepting the command
        listener = _bind_socket(address)
        if listener and os.fork() == 0:
            _serve_commands(listener, owner, preloader)
            return
        if listener:
            listener.close()
        _submit_command(address)


def _find_dvc_process() -> psutil.Process:
    """Return the closest ancestor that is not a shell running the stage's command."""
    for process in psutil.Process().parents():
        if not any("icoterra stage" in argument for argument in process.cmdline()):
            return process
    raise psutil.NoSuchProcess(os.getppid())


def _compute_address(owner: psutil.Process) -> str:
    """Return an abstract socket address. It hashes all that a fork inherits, so a different context has its own."""
    context = [
        [owner.pid, os.getuid(), os.getpgrp(), str(Path.cwd())],
        [sys.executable, sys.path, str(sys.flags)],
        sorted((name, value) for name, value in os.environ.items() if name != _STAGE_VARIABLE),
        [os.nice(0), sorted(os.sched_getaffinity(0)), Path("/proc/self/limits").read_text()],
    ]
    return f"\0icoterra-{hashlib.sha256(json.dumps(context).encode()).hexdigest()}"


def _bind_socket(address: str) -> socket.socket | None:
    """Return a listening socket, or None if `address` is in use or sockets are unavailable."""
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        return listener.dup()
    return None


def _is_trusted_peer(connection: socket.socket) -> bool:
    """An abstract socket has no file permissions, so both ends require their own user and process group."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    with suppress(ProcessLookupError):
        return uid == os.geteuid() and pid > 0 and os.getpgid(pid) == os.getpgrp()  # 0: another PID namespace
    return False


def _submit_command(address: str) -> None:
    """Run the command through the server, and exit with its status. Return only if the command has not started."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        try:
            connection.connect(address)
            if not _is_trusted_peer(connection):
                return
            request = json.dumps([sys.argv, os.environ[_STAGE_VARIABLE]]).encode()
            socket.send_fds(connection, [request], _STANDARD_STREAMS)
            stage_pid = int(connection.recv(_MAX_MESSAGE_BYTES))
        except (OSError, ValueError):
            return
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)

        def forward_signal(signal_number: int, _: FrameType | None) -> None:
            with suppress(ProcessLookupError):
                os.kill(stage_pid, signal_number)

        signal.signal(signal.SIGINT, forward_signal)
        response = connection.recv(_MAX_MESSAGE_BYTES)
    if not response:
        forward_signal(signal.SIGKILL, None)
        sys.exit("Error: the stage server was killed, most likely for lack of memory.")
    exit_code = int(response)
    if exit_code < 0:  # the stage was ended by this signal
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    sys.exit(exit_code)


def _serve_commands(listener: socket.socket, owner: psutil.Process, preloader: Preloader) -> None:
    """Serve until `owner` exits. Return in the fork for each command, but never in the server."""
    server_pid = os.getpid()
    supervisor = None

    def exit_with_owner(*_: object) -> None:
        if not (supervisor and supervisor.is_alive()) and _has_exited(owner):
            os._exit(0)

    try:
        listener.listen()  # a client sees the credentials of the process that last called this
        gc.disable()  # imports create many objects, and almost no garbage
        is_interruptible = signal.signal(signal.SIGINT, signal.SIG_IGN) != signal.SIG_IGN
        signal.signal(signal.SIGALRM, exit_with_owner)  # a timer also fires during a long import
        signal.setitimer(signal.ITIMER_REAL, _POLL_SECONDS, _POLL_SECONDS)
        loaded_code = LoadedCode()
        while True:
            connection = _accept_client(listener, preloader.upcoming_imports if supervisor else iter(()))
            request, descriptors, *_ = socket.recv_fds(connection, _MAX_MESSAGE_BYTES, len(_STANDARD_STREAMS))
            arguments, stage_name = json.loads(request)
            if supervisor:
                supervisor.join()  # a fork must not copy a running thread
            _replace_standard_streams(descriptors)
            preloader.import_for_command(arguments[1:])
            if not loaded_code.is_current():
                break
            gc.freeze()  # a collection in a fork would copy every page that holds an object
            sys.stdout.flush()
            if (stage_pid := os.fork()) == 0:
                with connection:
                    _initialize_stage_process(connection, arguments, stage_name, is_interruptible)
                return
            supervisor = threading.Thread(target=_supervise_stage, args=(connection, stage_pid))
            supervisor.start()
    finally:
        listener.close()  # before the connection closes, so that the client can bind the address
        if os.getpid() == server_pid:  # also after an error: the client then runs the command itself, and reports it
            if supervisor:
                supervisor.join()
            os._exit(0)


def _has_exited(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def _accept_client(listener: socket.socket, idle_work: Iterator[None]) -> socket.socket:
    """Return the next trusted connection. Until one arrives, advance `idle_work`."""
    # The reader of a pipe waits until every process has closed it.
    _replace_standard_streams([os.open(os.devnull, os.O_RDWR) for _ in _STANDARD_STREAMS])
    for _ in idle_work:
        if select.select([listener], [], [], 0)[0]:
            break
    while True:
        connection, _ = listener.accept()
        if _is_trusted_peer(connection):
            return connection
        connection.close()


def _replace_standard_streams(descriptors: Sequence[int]) -> None:
    for descriptor, stream in zip(descriptors, _STANDARD_STREAMS, strict=True):
        os.dup2(descriptor, stream)
        os.close(descriptor)


def _initialize_stage_process(
    connection: socket.socket, arguments: list[str], stage_name: str, is_interruptible: bool
) -> None:
    sys.argv = arguments
    os.environ[_STAGE_VARIABLE] = stage_name
    gc.enable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # as in a new interpreter; Python reseeds its own generator
    if is_interruptible:
        _install_interrupt_handler()
    try:
        connection.send(str(os.getpid()).encode())
    except OSError:  # the client has exited during the imports
        os._exit(1)


def _install_interrupt_handler() -> None:
    """Ctrl-C arrives twice, from the terminal and from the client. The second would interrupt the clean-up."""
    last_time = -float("inf")

    def raise_interrupt(*_: object) -> None:
        nonlocal last_time
        if time.monotonic() - last_time > _DUPLICATE_INTERRUPT_SECONDS:
            last_time = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, raise_interrupt)


def _supervise_stage(connection: socket.socket, stage_pid: int) -> None:
    """Send the exit code of the stage to its client. Kill the stage if the client exits first."""

    def kill_on_disconnect() -> None:
        with suppress(OSError):
            connection.recv(1)
        os.kill(stage_pid, signal.SIGKILL)

    watcher = threading.Thread(target=kill_on_disconnect)
    watcher.start()
    os.waitid(os.P_PID, stage_pid, os.WEXITED | os.WNOWAIT)  # the PID stays reserved until the watcher has ended
    connection.shutdown(socket.SHUT_RD)
    watcher.join()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(stage_pid, 0)[1])
    with connection, suppress(OSError):
        connection.send(str(exit_code).encode())
