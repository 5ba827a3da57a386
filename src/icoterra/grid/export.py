"""Tables with one row per cell, and their export to CSV, NetCDF and GeoJSON."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from icoterra.files import check_outputs, write_atomically
from icoterra.grid.conventions import build_healpix_coordinates, build_mapping_attributes
from icoterra.grid.features import compute_view_features
from icoterra.grid.grid import Grid

FORMAT = 1
_UNITS = {"lon": "degrees_east", "lat": "degrees_north", "dis": "km", "angle": "radian", "area": "km2"}


def build_position_table(grid: Grid) -> pd.DataFrame:
    """Return the columns cell, face, i and j, and the lon and lat of the centre."""
    names = ["cell", "face", "i", "j", "lon", "lat"]
    columns = [np.arange(len(grid), dtype=np.int32), *grid.indices.T, *grid.centres.T]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def build_cell_table(grid: Grid, include_metrics: bool = False) -> pd.DataFrame:
    """Return the position table with the corners lon0, lat0, lon1, …, and optionally `grid.metrics()`."""
    names = [f"{axis}{corner}" for corner in range(grid.walls) for axis in ("lon", "lat")]
    corners = pd.DataFrame(grid.corners.reshape(len(grid), -1), columns=names, copy=False)
    tables = [build_position_table(grid), corners]
    if include_metrics:
        tables.append(grid.metrics())
    return pd.concat(tables, axis=1)


def build_feature_table(grid: Grid, fov: float) -> pd.DataFrame:
    """Return the position table with the features for a field of view of `fov` degrees."""
    return pd.concat([build_position_table(grid), compute_view_features(grid, fov)], axis=1)


def check_suffix(path: Path) -> None:
    """Raise `InputError` unless `write_table` can write `path`."""
    check_outputs([], {path: list(_WRITERS)})


def write_table(grid: Grid, table: pd.DataFrame, path: Path) -> None:
    """Write `table` at full precision, in the format that the suffix of `path` selects."""
    check_suffix(path)
    with write_atomically(path) as temporary_path:
        _WRITERS[path.suffix.lower()](grid, table, temporary_path)


def _write_csv(_: Grid, table: pd.DataFrame, path: Path) -> None:
    import pyarrow.csv  # formats floats ten times faster than pandas

    with path.open("wb") as file:
        file.write(",".join(table.columns).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False), file, options)


def _write_netcdf(grid: Grid, table: pd.DataFrame, path: Path) -> None:
    dataset = table.set_index("cell").to_xarray().set_coords(["lon", "lat"])
    for name, variable in dataset.variables.items():
        quantity = str(name).rstrip("012345").removesuffix("_mean").removesuffix("_std")
        variable.attrs["units"] = _UNITS.get(quantity, "1")
    for variable in dataset.values():
        variable.attrs |= build_mapping_attributes(grid)
    dataset = dataset.assign_coords(build_healpix_coordinates(grid))
    orientation = json.dumps(grid.orientation._asdict())
    dataset.attrs = {"icoterra_format": FORMAT, "grid": grid.name, "level": grid.level, "orientation": orientation}
    dataset.to_netcdf(path)


def _write_geojson(grid: Grid, table: pd.DataFrame, path: Path) -> None:
    from icoterra.grid.geojson import write_geojson

    write_geojson(grid, table, path)


_WRITERS = {".csv": _write_csv, ".nc": _write_netcdf, ".geojson": _write_geojson}
