"""The stage server, with a shell in the role of DVC and a small command in the role of `icoterra stage`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stage server runs only on Linux")

# Its argument is Python code, which it runs after the delegation. `library` stands for the slow imports.
COMMAND = """
import json, os, signal, sys, time
from importlib import import_module
from pathlib import Path

from icoterra.pipeline.stage_server import Preloader, delegate_to_server

delegate_to_server(Preloader(lambda arguments: import_module("library"), iter(())))
import library

def report():
    print(json.dumps([library.IMPORTER_PID, os.getpid(), library.state, os.environ.get("DVC_STAGE")]))

def wait_for_signal():
    Path("pids.part").write_text(json.dumps([library.IMPORTER_PID, os.getpid()]))
    Path("pids.part").rename("pids")
    time.sleep(60)

exec(sys.argv[1])
"""
LIBRARY = "import os\nIMPORTER_PID = os.getpid()\nstate = 'initial'\n"
INTERRUPTIBLE_CODE = """
try:
    wait_for_signal()
except KeyboardInterrupt:
    time.sleep(0.3)
    print("cleaned up")
    sys.exit(7)
"""


@pytest.fixture
def start_shell(tmp_path):
    """A function that starts a script in which `stage NAME CODE` runs the command."""
    (tmp_path / "command.py").write_text(COMMAND)
    (tmp_path / "library.py").write_text(LIBRARY)
    environment = os.environ | {"PYTHON": sys.executable, "PYTHONDONTWRITEBYTECODE": "1"}
    environment.pop("ICOTERRA_STAGE_SERVER", None)

    def start(script):
        prelude = 'stage() { DVC_STAGE=$1 "$PYTHON" command.py "$2"; }'
        return subprocess.Popen(
            ["bash", "-c", f"{prelude}\n{script}\ntrue"],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        )

    return start


def read_reports(shell):
    return [json.loads(line) for line in shell.communicate(timeout=60)[0].splitlines()]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_stage(shell, directory):
    """Return the PIDs of the client, the server and the stage."""
    wait_until((directory / "pids").exists)
    (client,) = psutil.Process(shell.pid).children()
    return client.pid, *json.loads((directory / "pids").read_text())


def test_stages_share_imports_but_no_state_and_the_server_exits_with_its_owner(start_shell):
    change = "library.state = 'changed'; os.chdir('/'); report()"
    first, second = read_reports(start_shell(f'stage one "{change}"; stage two "report()"'))
    server_pid = first[0]
    assert second[0] == server_pid
    assert len({server_pid, first[1], second[1]}) == 3
    assert (first[2:], second[2:]) == (["changed", "one"], ["initial", "two"])
    wait_until(partial(has_exited, server_pid))


def test_an_edited_module_is_imported_again(start_shell):
    script = "stage a 'report()'; sed -i s/initial/changed/ library.py; sleep 0.05; stage a 'report()'"
    before, after = read_reports(start_shell(script))
    assert (before[2], after[2]) == ("initial", "changed")
    assert after[0] not in (before[0], after[1])  # a new server


@pytest.mark.parametrize(
    "change", ["export OMP_NUM_THREADS=5", "mkdir other; cp *.py other; cd other", "touch new.py", "ulimit -n 500"]
)
def test_another_context_has_another_server(start_shell, change):
    before, after = read_reports(start_shell(f"stage a 'report()'; {change}; stage a 'report()'"))
    assert after[0] not in (before[0], after[1])


def test_a_stage_runs_in_its_own_process_without_a_server(start_shell):
    script = "ICOTERRA_STAGE_SERVER=0 stage a 'report()'; \"$PYTHON\" command.py 'report()'"
    assert [importer_pid == pid for importer_pid, pid, *_ in read_reports(start_shell(script))] == [True, True]


def test_a_failed_import_is_reported_by_the_command(start_shell, tmp_path):
    (tmp_path / "library.py").write_text("raise ImportError('broken')")
    output = start_shell("stage a pass 2>&1; echo $?").communicate(timeout=60)[0]
    assert output.endswith("ImportError: broken\n1\n")


def test_exit_codes_and_standard_streams_reach_the_caller(start_shell):
    script = """
    stage a 'sys.exit(3)'; echo $?
    stage a 'os.kill(os.getpid(), signal.SIGTERM)' 2>/dev/null; echo $?
    echo text > input; stage a 'print(input().upper(), file=sys.stderr)' < input 2> errors; cat errors
    """
    assert start_shell(script).communicate(timeout=60)[0].split() == ["3", str(128 + signal.SIGTERM), "TEXT"]


@pytest.mark.parametrize("is_sent_to_group", [True, False])
def test_ctrl_c_interrupts_the_stage_once(start_shell, tmp_path, is_sent_to_group):
    shell = start_shell(f"stage a '{INTERRUPTIBLE_CODE}'; echo $?")
    client_pid, *_ = wait_for_stage(shell, tmp_path)
    os.kill(-shell.pid if is_sent_to_group else client_pid, signal.SIGINT)
    assert shell.communicate(timeout=60)[0] == "cleaned up\n7\n"


@pytest.mark.parametrize("killed_process", ["client", "server"])
def test_no_stage_outlives_its_client_or_server(start_shell, tmp_path, killed_process):
    shell = start_shell("stage a 'wait_for_signal()' 2>/dev/null; echo $?")
    client_pid, server_pid, stage_pid = wait_for_stage(shell, tmp_path)
    os.kill(client_pid if killed_process == "client" else server_pid, signal.SIGKILL)
    assert int(shell.communicate(timeout=30)[0]) != 0
    wait_until(partial(has_exited, stage_pid))


def test_a_process_of_another_job_is_refused(start_shell, tmp_path):
    shell = start_shell("stage a 'report()' > report.part; mv report.part report; sleep 60")
    try:
        wait_until((tmp_path / "report").exists)
        server = psutil.Process(json.loads((tmp_path / "report").read_text())[0])
        (address,) = {entry.laddr for entry in server.net_connections("unix") if entry.laddr}
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.settimeout(30)
            connection.connect(address.replace("@", "\0", 1))
            assert connection.recv(1) == b""  # a trusted client's request would be awaited
        assert not has_exited(server.pid)
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
        shell.communicate()
