"""Reading stations from a NetCDF file or Dataset in one of CF's time-series layouts."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from icoterra.climate.data.locations import format_coordinates
from icoterra.climate.data.units import resolve_declared_unit
from icoterra.climate.data.variables import Overrides, find_variables, get_unique_field_name
from icoterra.errors import InputError, format_truncated_list
from icoterra.io.axes import find_point_axes
from icoterra.io.blocks import FieldReader, decode_values, report_out_of_range
from icoterra.io.tables import MAX_CELLS
from icoterra.io.times import count_steps_per_day, find_time_axis, read_time_steps

_STATION_NAME_VARIABLES = ("station_name", "station", "name", "station_id")


def read_dataset_readings(dataset: xr.Dataset, overrides: Overrides) -> pd.DataFrame:
    """Return one row for each value, with the columns that `layouts` describes and `value` instead of `text`."""
    point_axes = find_point_axes(dataset)
    assert point_axes is not None
    lon, lat = (dataset[name].to_numpy() for name in point_axes)
    (station_dim,) = dataset[point_axes[0]].dims
    station_names = _read_station_names(dataset, station_dim)
    if station_names is None:
        station_names = np.array(format_coordinates(np.column_stack([lon, lat])))
    station_index = _build_station_index(dataset, station_dim)
    dataset = dataset.set_coords([name for name in dataset.data_vars if str(name).lower() == "time"])
    fields = {str(name): field for name, field in dataset.items() if set(station_index.dims) <= set(field.dims)}
    parts = []
    for variable, field_names in find_variables(fields, overrides).items():
        field = decode_values(fields[get_unique_field_name(variable, field_names)])
        readings = _read_field(dataset, field, variable, station_index, overrides)
        indices = readings["station"].to_numpy()
        parts.append(readings.assign(station=station_names[indices], lon=lon[indices], lat=lat[indices]))
    if not parts:
        raise InputError(
            f"the dataset has no tmp or pre, only {format_truncated_list(fields, 12)}. "
            "Name them as in --variable tmp=NAME"
        )
    return pd.concat(parts, ignore_index=True).assign(is_noaa=False)


def _read_field(
    dataset: xr.Dataset, field: xr.DataArray, variable: str, station_index: xr.Variable, overrides: Overrides
) -> pd.DataFrame:
    """Return the readings of `field`, whose `station` is an index."""
    time_name = find_time_axis(field)
    if time_name is None:
        raise InputError(f"{field.name} must have an axis of dates or months; got the axes {field.dims}")
    time_dims = dataset[time_name].dims
    dims = list(dict.fromkeys([*station_index.dims, *time_dims]))
    if extra_dims := [dim for dim in field.dims if dim not in dims and field.sizes[dim] > 1]:
        raise InputError(f"{field.name} has the axis {extra_dims[0]} beside stations and time; select one value of it")
    if field.size > MAX_CELLS:
        raise InputError(f"{field.name} has {field.size:,} values, over the limit of {MAX_CELLS:,} for stations")
    reader = FieldReader(field.squeeze([dim for dim in field.dims if dim not in dims]))
    values = reader.read({}, dims).ravel()
    report_out_of_range([reader])
    sizes = {dim: field.sizes[dim] for dim in dims}
    steps = read_time_steps(dataset, time_name)
    step_index = xr.Variable(time_dims, np.arange(len(steps.year))).set_dims(sizes).to_numpy().ravel()
    steps_per_day = count_steps_per_day(steps.year, steps.month, steps.day)
    columns = {
        "station": station_index.set_dims(sizes).to_numpy().ravel(),
        "variable": variable,
        "unit": overrides.get_unit(variable) or resolve_declared_unit(variable, field, dataset.attrs, steps_per_day),
        "year": steps.year[step_index],
        "month": steps.month[step_index],
        "day": steps.day[step_index] + 1,
        "value": values.astype(float),
    }
    return pd.DataFrame(columns)


def _build_station_index(dataset: xr.Dataset, station_dim: Hashable) -> xr.Variable:
    """Return the station of each entry along `station_dim` or, in a ragged array, along the sample dimension."""
    stations = np.arange(dataset.sizes[station_dim])
    for variable in dataset.variables.values():
        if "sample_dimension" in variable.attrs:
            return xr.Variable(variable.attrs["sample_dimension"], stations.repeat(variable.to_numpy().astype(int)))
        if variable.attrs.get("instance_dimension") == station_dim:
            return xr.Variable(variable.dims, variable.to_numpy().astype(int))
    return xr.Variable([station_dim], stations)


def _read_station_names(dataset: xr.Dataset, station_dim: Hashable) -> np.ndarray | None:
    identifiers = [name for name, variable in dataset.variables.items() if "cf_role" in variable.attrs]
    for name in (*identifiers, *_STATION_NAME_VARIABLES, station_dim):
        if name in dataset.variables and dataset[name].dims == (station_dim,):
            values = dataset[name].to_numpy()
            names = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)
            return np.char.strip(names)
    return None
