"""Runs DVC's stage commands in forks of a process that has imported the large libraries, which saves seconds on each.

`python warm_stages.py` serves `dvc repro` requests, one JSON line each. The tests of interruptions and of remotes start
stages as users' do.
"""

import json
import os
import shlex
import sys
import traceback
from importlib import import_module
from pathlib import Path

LIBRARIES = (
    *("icoterra.pipeline", "torch._dynamo", "mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store", "optuna"),
    *(
        "great_expectations",
        "sklearn.ensemble",
        "sklearn.cluster",
        "xarray",
        "matplotlib.figure",
        "dvc.cli",
        "dvc.repo",
    ),
)


def run_in_fork(function, *arguments):
    """Return the exit status of a fork that calls `function`."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    status = 1
    try:
        status = function(*arguments) or 0
    except SystemExit as stop:
        status = int(bool(stop.code))
        print(stop.code or "", end="")
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def run_stage_command(command, environment):
    """Run `icoterra stage ...`, and list the files that it opens in `STAGE_READS`, if that is set."""
    from icoterra.cli import main

    os.environ.update(environment)
    sys.argv = shlex.split(command)
    if directory := environment.get("STAGE_READS"):
        log = Path(directory, "-".join(sys.argv[2:]).replace("-", "@", 1) + ".reads").open("a", 1, "utf-8")  # noqa: SIM115
        sys.addaudithook(lambda event, args: print(args[0], file=log) if event == "open" and not args[2] & 3 else None)
    main()


def run_dvc(request):
    import dvc.cli
    import dvc.stage.run

    def run_command(_, command, env, **__):
        if status := run_in_fork(run_stage_command, command, env):
            raise dvc.stage.run.StageCmdFailedError(command, status)

    os.chdir(request["directory"])
    os.environ.update(request["environment"])
    output = os.open(request["output"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    dvc.stage.run._run = run_command
    return dvc.cli.main(["repro", *request["arguments"]])


if __name__ == "__main__":
    for name in LIBRARIES:
        import_module(name)
    for line in sys.stdin:
        print(run_in_fork(run_dvc, json.loads(line)), flush=True)
