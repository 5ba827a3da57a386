"""Generated files of the providers' full size and layout, through `dvc repro`. They need 20 GB of disk."""

import tempfile
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from projects import create_project, measure_command
from pyhdf.SD import SD, SDC
from results import Metrics

from icoterra.pipeline.layout import NORMALS_FILE

UNITS = {"tmp": "degrees Celsius", "pre": "mm/month", "pet": "mm/day"}
DATES = pd.date_range("1901-01", "2022-12", freq="MS") + pd.Timedelta(days=15)
PATTERN = np.random.default_rng(0).uniform(0, 5, (360, 720)).astype(np.float32)
TREND_PER_YEAR = 0.01


def write_cru(path: Path, variable: str) -> None:
    """Write `PATTERN` plus a linear trend since 1900, so that each normal is known."""
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as file:
        file.set_fill_off()
        file.createDimension("time")
        file.createDimension("lat", 360)
        file.createDimension("lon", 720)
        for name, unit in (("time", "days since 1900-1-1"), ("lat", "degrees_north"), ("lon", "degrees_east")):
            file.createVariable(name, "f4", name).units = unit
        file.createVariable(variable, "f4", ("time", "lat", "lon"), fill_value=9.96921e36).units = UNITS[variable]
        ancillaries = [file.createVariable(name, "f4", ("time", "lat", "lon")) for name in ("stn", "mae", "maea")]
        file["lat"][:] = np.arange(-89.75, 90, 0.5)
        file["lon"][:] = np.arange(-179.75, 180, 0.5)
        file["time"][:] = (DATES - pd.Timestamp("1900-01-01")).days
        for index, date in enumerate(DATES):
            file[variable][index] = PATTERN + TREND_PER_YEAR * (date.year - 1900)
        for ancillary in ancillaries:
            ancillary[len(DATES) - 1] = 0


def write_modis(path: Path) -> None:
    file = SD(str(path), SDC.WRITE | SDC.CREATE)
    layer = file.create("Land_Cover_Type_1_Percent", SDC.UINT8, (3600, 7200, 17))
    strip = (100 * np.eye(17, dtype=np.uint8))[np.random.default_rng(0).integers(17, size=(100, 7200))]
    for row in range(0, 3600, 100):
        layer[row : row + 100] = strip
    file.end()


def run_benchmark() -> tuple[Metrics, str]:
    with tempfile.TemporaryDirectory() as directory_name:
        cru_directory = Path(directory_name, "cru")
        cru_directory.mkdir()
        for variable in UNITS:
            write_cru(cru_directory / f"cru_ts4.08.1901.2022.{variable}.dat.nc", variable)
        modis_file = Path(directory_name, "MCD12C1.A2021001.061.hdf")
        write_modis(modis_file)
        project = Path(directory_name, "project")
        create_project(project, "paper", {"data.normals": str(cru_directory), "data.land_cover": str(modis_file)})
        normals_cost = measure_command(["dvc", "repro", "normals"], project)
        cover_cost = measure_command(["dvc", "repro", "land_cover"], project)
        with xr.open_dataset(project / NORMALS_FILE) as normals:
            for last_year in (2000, 2020):
                expected = PATTERN + TREND_PER_YEAR * (last_year - 1914.5)  # at the middle of the 30 years
                np.testing.assert_allclose(normals["tmp"].sel(period=last_year, month=7), expected, atol=1e-4)
        file_gigabytes = next(cru_directory.iterdir()).stat().st_size / 1e9
    text = f"""
Three generated CRU TS files of {file_gigabytes:.1f} GB each become the 21 normals in {normals_cost.seconds:.0f} s and {normals_cost.gigabytes:.2f} GB of memory,
DVC's hashing included. One generated MCD12C1 percentage layer of 3600 × 7200 × 17 takes {cover_cost.seconds:.0f} s and {cover_cost.gigabytes:.2f} GB.
"""
    return {"streaming_gigabytes": normals_cost.gigabytes, "streaming_seconds": normals_cost.seconds}, text
