"""Scratch projects, and the time and memory of commands."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from results import ROOT
from ruamel.yaml import YAML

from icoterra.pipeline.presets import apply_preset
from icoterra.pipeline.project import init_project

# Relative to `get_data_directory()`.
NORMALS = "climate/normals_chelsa-terraclimate_1981-2010.nc"
CRU_NORMALS = "climate/normals_cru-cl1.0_1961-1990.nc"
LAND_COVER = "landcover/fractions_2019.nc"
UC_MERCED = "ucmerced/ucmerced_128.zip"
# Scripts that are timed as whole processes, so each imports only what it needs.
PROGRAM_DIRECTORY = ROOT / "benchmarks/programs"
PREVIOUS_VERSION = "0.2.0"
_PREVIOUS_COMMIT = "c6d39ee"


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of the sum over the process group


def get_data_directory() -> Path:
    if "ICOTERRA_TEST_DATA" not in os.environ:
        raise SystemExit("ICOTERRA_TEST_DATA must name the directory that docs/real-data.md describes; it is not set.")
    return Path(os.environ["ICOTERRA_TEST_DATA"]).resolve()


def create_project(directory: Path, preset: str = "demo", overrides: Mapping[str, Any] | None = None) -> None:
    """The project runs a copy of src/, so that edits in the checkout do not affect it."""
    shutil.copytree(ROOT / "src", directory / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "LICENSE"):  # for the wheel that is logged with each model
        shutil.copy(ROOT / name, directory)
    init_project(directory)
    apply_preset(preset, directory / "params.yaml")
    update_params(directory, overrides or {})


def create_previous_project(directory: Path) -> None:
    """Create the demo of the previous release, with its own code, from the Git history."""
    with tempfile.TemporaryDirectory() as checkout:
        archive = Path(checkout, "release.zip")
        subprocess.run(["git", "archive", "--output", archive, _PREVIOUS_COMMIT], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, checkout)
        shutil.copytree(Path(checkout, "src"), directory / "src")
        measure_command(["icoterra", "init", directory], Path(checkout))


def update_params(directory: Path, overrides: Mapping[str, Any]) -> None:
    """Each key of `overrides` is `name` or `section.name`."""
    params = YAML().load(directory / "params.yaml")
    for dotted_key, value in overrides.items():
        section_name, _, key = dotted_key.rpartition(".")
        section = params[section_name] if section_name else params
        section[key] = value
    YAML().dump(params, directory / "params.yaml")


def measure_command(command: Sequence[Any], directory: Path = ROOT, quiet: bool = True) -> Cost:
    """Run `command` in `directory`. It imports icoterra from there, if `directory` has a copy."""
    environment = os.environ | {"PYTHONPATH": str((directory / "src").resolve()), "PYTHONUNBUFFERED": "1"}
    peak_bytes = 0
    exited = threading.Event()
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL if quiet else None,
        process_group=0,  # the stage server is in the group, but is not a descendant
    )

    def poll_memory() -> None:
        nonlocal peak_bytes
        while not exited.wait(min(3, 0.02 + (time.perf_counter() - start) / 30)):
            with suppress(psutil.Error, ProcessLookupError):
                members = [psutil.Process(pid) for pid in psutil.pids() if os.getpgid(pid) == process.pid]
                usages = [member.memory_full_info() for member in members if member.status() != psutil.STATUS_ZOMBIE]
                # Forked workers share pages, which the proportional set size counts once.
                peak_bytes = max(peak_bytes, sum(getattr(usage, "pss", usage.rss) for usage in usages))

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        exit_code = process.wait()
    except KeyboardInterrupt:
        os.killpg(process.pid, signal.SIGINT)
        raise
    exited.set()
    if exit_code:
        raise SystemExit(f"{command} exited with code {exit_code} in {directory}.")
    return Cost(time.perf_counter() - start, peak_bytes / 1e9)
