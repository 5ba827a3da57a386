"""`icoterra regrid` against CDO, which must be on the path."""

import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from results import Metrics, format_table
from timing import measure_median_seconds

from icoterra import Grid
from icoterra.io.axes import AXIS_ATTRIBUTES

_ROUND_COUNT = 3


def write_fields(path: Path, resolution: float, day_count: int | None = None) -> None:
    """Write global uniform noise: one field, or one for each of `day_count` days."""
    axes = {
        "lat": np.arange(-90 + resolution / 2, 90, resolution),
        "lon": np.arange(-180 + resolution / 2, 180, resolution),
    }
    coords = {name: (name, axis, AXIS_ATTRIBUTES[name]) for name, axis in axes.items()}
    if day_count:
        coords = {"time": ("time", np.arange(day_count, dtype=float), {"units": "days since 2000-01-01"})} | coords
    values = np.random.default_rng(0).random([len(axis) for _, axis, _ in coords.values()], np.float32)
    xr.Dataset({"noise": (list(coords), values)}, coords).to_netcdf(path)


def write_cdo_grid(path: Path, grid: Grid) -> None:
    coords = {}
    bounds = {}
    for index, axis in enumerate(("lon", "lat")):
        coords[axis] = ("cell", grid.centres[:, index], AXIS_ATTRIBUTES[axis] | {"bounds": f"{axis}_bnds"})
        bounds[f"{axis}_bnds"] = (("cell", "corner"), grid.corners[..., index])
    dataset = xr.Dataset({"area": ("cell", grid.areas), **bounds}, coords)
    dataset.to_netcdf(path, encoding={name: {"_FillValue": None} for name in dataset.variables})


def _run_command(command: Sequence[Any], directory: Path) -> None:
    subprocess.run(list(map(str, command)), cwd=directory, check=True, capture_output=True)


def run_benchmark() -> tuple[Metrics, str]:
    commands: dict[str, list[Any]] = {
        "ours": ["icoterra", "regrid", "in.nc", "--grid", "healpix", "--level", 7, "--out", "ours.nc"],
        "cdo": ["cdo", "-s", "-P", 2, "remapcon,grid.nc", "in.nc", "cdo.nc"],
    }
    metrics = {}
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_cdo_grid(directory / "grid.nc", Grid("healpix", 7))
        calls = {name: partial(_run_command, command, directory) for name, command in commands.items()}
        for key, label, day_count in (("regrid", "One field", None), ("regrid_year", "365 fields", 365)):
            write_fields(directory / "in.nc", 0.5, day_count)
            seconds = measure_median_seconds(calls, _ROUND_COUNT)
            actual, expected = (xr.load_dataset(directory / f"{name}.nc")["noise"].values for name in commands)
            assert np.std(actual - expected) < 1e-3  # CDO's cell edges are great circles
            ratio = seconds["cdo"] / seconds["ours"]
            metrics[f"{key}_speed_of_peer"] = ratio
            rows.append([label, f"{seconds['ours']:.2f} s", f"{seconds['cdo']:.2f} s", f"{ratio:.2f}×"])
    text = """
`icoterra regrid` and `cdo -P 2 remapcon`, from 0.5° to HEALPix level 7, as whole processes on two cores: the median of
three interleaved runs. The goal is 2×.
"""
    return metrics, f"{text}\n{format_table(['Input', 'Ours', 'CDO', 'Our speed'], rows)}"
