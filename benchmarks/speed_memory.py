"""Peak memory of the streaming commands, on generated files of full size. Disk space must be twice the machine's memory."""

import tempfile
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import psutil
from projects import measure_command
from results import Metrics, format_table

from icoterra.io.axes import AXIS_ATTRIBUTES


def write_climate(path: Path, resolution: float, year_count: int = 0, rows: slice = slice(None)) -> Path:
    """Write a daily series of `year_count` years, or twelve normals if that is 0. A third of the globe is land."""
    lat = np.arange(90 - resolution / 2, -90, -resolution)[rows]
    lon = np.arange(-180 + resolution / 2, 180, resolution)
    is_sea = np.broadcast_to(lon % 90 > 30, (len(lat), len(lon)))
    elapsed_years = np.arange(365 * year_count) / 365 if year_count else np.arange(12) / 12
    variables = (("tas", "degC", 30 - 0.6 * np.abs(lat), 8), ("pr", "mm/day", np.full(len(lat), 3.0), 2))
    with netCDF4.Dataset(path, "w") as file:
        file.set_fill_off()
        for name, values in (("time", np.arange(len(elapsed_years))), ("lat", lat), ("lon", lon)):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
            file[name].setncatts(AXIS_ATTRIBUTES.get(name, {}))
        if year_count:
            file["time"].setncatts({"units": "days since 1991-01-01", "calendar": "noleap"})
        for name, unit, zonal_mean, amplitude in variables:
            variable = file.createVariable(name, "f4", ("time", "lat", "lon"), fill_value=np.nan)
            variable.units = unit
            annual_mean = np.where(is_sea, np.nan, zonal_mean[:, None] + np.sin(lon)).astype("f4")
            for index, elapsed in enumerate(elapsed_years):
                variable[index] = annual_mean + np.float32(amplitude * np.cos(2 * np.pi * elapsed))
    return path


def run_benchmark() -> tuple[Metrics, str]:
    memory_bytes = psutil.virtual_memory().total
    bytes_per_year = 2 * 365 * 720 * 1440 * 4
    inputs = {
        "ten_minutes": ("10′", 1 / 6, 0),
        "fine": ("0.05°", 0.05, 0),
        "long": ("0.25°, daily", 0.25, int(memory_bytes / bytes_per_year) + 1),
    }
    metrics: Metrics = {}
    rows = []
    for key, (title, resolution, year_count) in inputs.items():
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            source = write_climate(directory / "in.nc", resolution, year_count)
            level = 6 if year_count else 8
            jobs: dict[str, list[Any]] = {
                "classify": ["classify", source, "--out", "types.nc"],
                "regrid": ["regrid", source, "--grid", "healpix", "--level", level, "--out", "grid.nc"],
                "like": ["regrid", "grid.nc", "--like", source, "--out", "back.nc"],
            }
            costs = {name: measure_command(["icoterra", *arguments], directory) for name, arguments in jobs.items()}
            label = f"{title}, {source.stat().st_size / 1e9:.1f} GB"
        metrics |= {f"memory_{key}_{name}_gigabytes": cost.gigabytes for name, cost in costs.items()}
        rows.append([label, *(f"{cost.gigabytes:.2f} GB" for cost in costs.values())])
    text = f"""
Generated global files of temperature and precipitation, a third of them land. The last is larger than the machine's
{memory_bytes / 1e9:.0f} GB of memory. `regrid` goes to HEALPix at level 8, or level 6 for the series.

{format_table(["Input", "`classify`", "`regrid`", "`regrid --like`"], rows)}
"""
    return metrics, text
