"""Decoding a time axis into the year, month and day of each step."""

from collections.abc import Hashable, Mapping
from datetime import timedelta
from operator import attrgetter
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from icoterra.errors import InputError
from icoterra.io.axes import find_bounds_name
from icoterra.io.month_names import parse_months

NO_YEAR = 0  # the year of a climatological step, which represents many years
MEAN_DAYS_IN_MONTH = np.array([31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_MONTH_AXIS_NAMES = ("month", "months", "mon", "time", "t", "z", "band", "month_number")


class TimeSteps(NamedTuple):
    """The calendar fields of a time axis, as (steps,) arrays."""

    year: np.ndarray
    month: np.ndarray  # 1 to 12
    day: np.ndarray  # fractional days since the start of the month
    days_in_month: np.ndarray
    year_range: tuple[int, int] | None = None  # the first and last year of a climatology, if the file states them


def count_steps_per_day(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> int:
    """Return the steps per day of a series, from the fields of `TimeSteps`; 0 if a step is longer than a day."""
    spacing = np.diff(np.unique(compute_day_keys(year, month, day)))
    return round(1 / np.median(spacing)) if len(spacing) and np.median(spacing) < 1.5 else 0


def compute_day_keys(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return sort keys that increase with time in any calendar. Within a month, their differences are in days."""
    return 40 * (12 * year + month) + day


def find_time_axis(field: xr.DataArray) -> Hashable | None:
    """Return the name of the dimension or scalar coordinate with the dates or months of `field`, or None."""
    date_coords = [name for name, values in field.coords.items() if values.ndim <= 1 and has_dates(values)]
    # In order of preference.
    candidates = [name for name in date_coords if name in field.dims]
    candidates += [dim for name in _MONTH_AXIS_NAMES for dim in field.dims if str(dim).lower() == name]
    if field.ndim == 3:
        candidates += [dim for dim in field.dims if dim not in ("lat", "lon") and field.sizes[dim] == 12]
    candidates += [name for name in (*date_coords, "month") if name in field.coords]
    return next(iter(candidates), None)


def read_time_steps(dataset: xr.Dataset, name: Hashable) -> TimeSteps:
    """Decode the time axis `name`. If it has bounds, each step is dated by their midpoint."""
    axis = dataset[name]
    if not has_dates(axis):
        return _read_month_axis(axis)
    timestamps = _decode_dates(axis, axis.attrs)
    bounds_name = find_bounds_name(dataset, name)
    is_climatology = "climatology" in axis.attrs | axis.encoding
    if bounds_name not in dataset.variables:
        steps = _split_dates(timestamps)
        if is_climatology:
            return _drop_years(steps)
        _check_timestamps(steps, name, bounds_name)
        return steps
    starts, ends = _decode_bounds(dataset[bounds_name], axis)
    if min(end - start for start, end in zip(starts, ends, strict=True)) > timedelta(days=367):
        year_range = min(starts).year, (max(ends) - timedelta(seconds=1)).year
        return _drop_years(_split_dates(starts))._replace(year_range=year_range)
    steps = _split_dates(_compute_midpoints(starts, ends))
    return _drop_years(steps) if is_climatology else steps


def read_dates(dataset: xr.Dataset, name: Hashable) -> np.ndarray:
    """Return the midpoint of each step of the time axis `name`, as pandas or cftime dates."""
    if not read_time_steps(dataset, name).year.all():
        raise InputError(f"{name} holds the months of normals, not the dates of a series")
    bounds_name = find_bounds_name(dataset, name)
    if bounds_name not in dataset.variables:
        return read_timestamps(dataset, name)
    return _compute_midpoints(*_decode_bounds(dataset[bounds_name], dataset[name]))


def read_timestamps(dataset: xr.Dataset, name: Hashable) -> np.ndarray:
    """Return the coordinate values of the time axis `name` as dates. They need not be the midpoints of its steps."""
    return _decode_dates(dataset[name], dataset[name].attrs)


def _compute_midpoints(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.array([start + (end - start) / 2 for start, end in zip(starts, ends, strict=True)], object)


def _decode_bounds(bounds: xr.DataArray, axis: xr.DataArray) -> np.ndarray:
    """Return the (2, steps) start and end dates. `bounds` without time units inherit those of `axis`."""
    attributes = axis.attrs | bounds.attrs if " since " in str(bounds.attrs.get("units")) else axis.attrs
    return _decode_dates(bounds.transpose(*axis.dims, ...), attributes).reshape(-1, 2).T


def has_dates(axis: xr.DataArray) -> bool:
    """Return whether `axis` holds dates, decoded or not."""
    units = str(axis.attrs.get("units"))
    if axis.dtype.kind in "iuf":
        is_yyyymmdd = str(axis.name).lower() in ("date", "time") and bool(((axis > 1e7) & (axis < 1e8)).all())
        return " since " in units or is_yyyymmdd
    return axis.dtype.kind == "M" or isinstance(axis.to_numpy().flat[0], cftime.datetime)


def _decode_dates(axis: xr.DataArray, attributes: Mapping[Hashable, Any]) -> np.ndarray:
    """Return a flat array of pandas or cftime dates, using the `units` and `calendar` in `attributes`."""
    values = axis.to_numpy().ravel()
    units = str(attributes.get("units"))
    if values.dtype.kind == "O":
        return values
    if values.dtype.kind == "M":
        return pd.DatetimeIndex(values).to_numpy(object)
    if " since " not in units:  # 19910115, as CDO and some ERA5 files write it
        return pd.to_datetime(values.astype(int).astype(str), format="%Y%m%d").to_numpy(object)
    unit, origin = units.split(" since ", 1)
    calendar = str(attributes.get("calendar", "standard")).lower()
    months_per_unit = {"month": 1, "year": 12}.get(unit.strip().lower().removesuffix("s"))
    if months_per_unit is None:
        return np.asarray(cftime.num2date(values, units, calendar))
    # cftime rejects months, since their length varies. Files that use them count calendar months.
    epoch = cftime.num2date([0], f"days since {origin}", "360_day" if calendar == "360" else calendar)[0]
    whole_months, month_fractions = np.divmod(values * months_per_unit + 0.01, 1)
    year_offsets, month_indices = np.divmod(epoch.month - 1 + whole_months.astype(int), 12)
    days = np.minimum(epoch.day + (28 * month_fractions).astype(int), 28)
    date_fields = zip(epoch.year + year_offsets, month_indices + 1, days, strict=True)
    return np.array([epoch.replace(year=year, month=month, day=day) for year, month, day in date_fields])


def _split_dates(dates: np.ndarray) -> TimeSteps:
    month_length_attribute = "days_in_month" if isinstance(dates[0], pd.Timestamp) else "daysinmonth"
    date_fields = map(attrgetter("year", "month", "day", "hour", "minute", month_length_attribute), dates)
    year, month, day, hour, minute, days_in_month = np.array(list(date_fields)).T
    return TimeSteps(year, month, day - 1 + hour / 24 + minute / 1440, days_in_month)


def _drop_years(steps: TimeSteps) -> TimeSteps:
    """Return `steps` as a climatology, with mean month lengths unless they are a year of a 360-day calendar."""
    is_360_day = steps.days_in_month.max() <= 30 and len(steps.days_in_month) >= 12
    days_in_month = steps.days_in_month if is_360_day else MEAN_DAYS_IN_MONTH[steps.month - 1]
    return TimeSteps(np.full(len(steps.month), NO_YEAR), steps.month, steps.day, days_in_month)


def _check_timestamps(steps: TimeSteps, name: Hashable, bounds_name: str | None) -> None:
    """Raise `InputError` if an axis without bounds may date each month by the first instant of the next.

    Some climate models do so, and only the bounds show it.
    """
    if steps.day.any():
        return
    message = f"{name} gives the first instant of each month, which may start a month or end the one before"
    if bounds_name:
        raise InputError(
            f"{message}, and its bounds, {bounds_name}, are missing. Keep {bounds_name} in the file; or, if the "
            f"timestamps start their months, delete the attribute `bounds` of {name}"
        )
    if (steps.month[0], steps.month[-1]) == (2, 1):
        raise InputError(f"{message}. It runs from February to January, as if they end them; give it bounds")


def _read_month_axis(axis: xr.DataArray) -> TimeSteps:
    values = axis.to_numpy().ravel()
    if values.dtype.kind in "iuf" and len(values) == 12 and values.min() < 1:
        values = np.floor(values) + 1
    month_by_text = parse_months(map(str, values))
    months = np.array([month_by_text[str(value)] for value in values])
    if not months.all():
        invalid_value = axis.to_numpy().ravel()[months == 0][0]
        raise InputError(f"{axis.name} holds neither dates nor the months 1 to 12; got {invalid_value}")
    return TimeSteps(np.full(len(months), NO_YEAR), months, np.zeros(len(months)), MEAN_DAYS_IN_MONTH[months - 1])
