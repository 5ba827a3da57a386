"""Converting declared units to °C and mm per month. An ambiguous or missing unit is an error, and is never guessed."""

import re
import shlex
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr
from cf_units import Unit
from numpy.typing import ArrayLike

from icoterra.climate.data.variables import TEMPERATURES
from icoterra.errors import InputError
from icoterra.io.conventions import parse_cell_methods, parse_unit

Interval = Literal["month", "day", "step"]
_HOURS_PER_DAY = 24
_WATER_DENSITY = Unit("1000 kg m-3")
_MONTHLY_DEPTH_UNITS: dict[Interval, Unit] = {"month": Unit("mm/month")}
_OTHER_DEPTH_UNITS: dict[Interval, Unit] = {"step": Unit("mm"), "day": Unit("mm/day")}


class Conversion(NamedTuple):
    """`value × scale + offset` is in °C, or in mm per `interval`: a month, a day or a step of the series."""

    scale: float
    offset: float
    interval: Interval

    def compute_factor(self, days_in_month: ArrayLike, steps_in_month: ArrayLike) -> np.ndarray:
        """Return the factor that converts a month's mean value, before `offset` is added."""
        interval_counts = {"month": 1, "day": days_in_month, "step": steps_in_month}
        return self.scale * np.asarray(interval_counts[self.interval], float)


def _split_factor(text: str) -> tuple[float, str]:
    """Split a unit into its leading factor, which is 1 by default, and the rest."""
    match = re.fullmatch(r"\s*(?:(-?\d*\.?\d+)[ *]*(?=[^\d.]))?(.*)", text, re.DOTALL)
    assert match is not None
    return float(match[1] or 1), match[2]


def parse_conversion(variable: str, text: str) -> Conversion:
    """Return the conversion from the unit `text`, which may start with a factor: `K`, `0.1 degC` or `kg m-2 s-1`."""
    scale, name = _split_factor(text)
    has_trailing_factor = re.search(r"[*x/]\s*\d\d|\d\d\s*$", name)  # "mm × 10" may mean tenths; UDUNITS reads tens
    unit = None if has_trailing_factor else parse_unit(name.removesuffix("/step"))
    hint = f"Give the right one with --units {variable}=UNIT"
    if variable in TEMPERATURES:
        if unit is None or not unit.is_convertible("degC"):
            raise InputError(f"the unit {text!r} of {variable} is not °C, K or °F. {hint}")
        celsius_at_zero, celsius_at_one = unit.convert(np.array([0.0, 1.0]), "degC")
        return Conversion(scale * (celsius_at_one - celsius_at_zero), celsius_at_zero, "month")
    if unit is not None:
        # Months differ in length, so an amount per month must not be converted to a rate per day.
        target_units = _MONTHLY_DEPTH_UNITS if "month" in str(unit) else _OTHER_DEPTH_UNITS
        for depth_unit in (unit, unit / _WATER_DENSITY):
            for interval, target_unit in target_units.items():
                if depth_unit.is_convertible(target_unit):
                    return Conversion(scale * depth_unit.convert(1.0, target_unit), 0, interval)
    raise InputError(f"the unit {text!r} of {variable} is not a depth per month, day or second. {hint}")


def format_units_option(variable: str, unit: str) -> str:
    """Return the `--units` option as it is typed in a shell."""
    return f"--units {shlex.quote(f'{variable}={unit}')}"


def negate_unit(text: str) -> str:
    """Return the unit that reads values in `text` with the opposite sign."""
    scale, name = _split_factor(text)
    return f"{-scale:g} {name}"


def resolve_declared_unit(
    variable: str, field: xr.DataArray, global_attributes: Mapping[Any, Any], steps_per_day: int
) -> str:
    """Return the `units` of `field`, with the interval that its metadata implies. An ambiguous one is an error.

    Args:
        variable: What `field` holds, a key of `VARIABLE_ALIASES`.
        field: With its attributes.
        global_attributes: Those of its file.
        steps_per_day: 0 for monthly values.
    """
    unit = str(field.attrs.get("units", "")).strip()
    if not unit:
        raise InputError(f"{field.name} has no `units` attribute. Give its unit with --units {variable}=UNIT")
    if variable in TEMPERATURES or parse_conversion(variable, unit).interval != "step":
        return unit
    is_monthly = not steps_per_day
    time_methods = [method for dims, method in parse_cell_methods(field) if not set(dims) <= {"area", "lat", "lon"}]
    is_sum = any(method.startswith("sum") and "within days" not in method for method in time_methods)
    is_mean = any(method.startswith("mean") and "over years" not in method for method in time_methods)
    is_era5 = _is_era5(field, global_attributes)
    if is_ambiguous_metres(unit, steps_per_day):
        is_resampled = re.search(r"\b(mon|day)(sum|mean|avg)\b", str(global_attributes.get("history", "")))
        is_era5_monthly_mean = is_era5 and is_monthly and field.attrs.get("GRIB_stepType", "avgad") == "avgad"
        if is_era5_monthly_mean and not (is_sum or is_resampled):
            return "m/day"
        is_ambiguous = is_era5 or not is_sum
    else:
        is_named_daily = re.search(r"daily|per day|/day", str(field.attrs.get("long_name", "")).lower())
        is_ambiguous = is_monthly and bool(is_mean or is_named_daily) and not is_sum
    if is_ambiguous:
        raise InputError(describe_ambiguous_depth(field.name, variable, unit, steps_per_day, is_era5))
    return unit


def is_ambiguous_metres(unit: str, steps_per_day: int) -> bool:
    """Return whether `unit` is metres in a series that is not hourly. ERA5's metres are then not a total per step."""
    return steps_per_day != _HOURS_PER_DAY and parse_unit(unit) == Unit("m")


def describe_ambiguous_depth(name: object, variable: str, unit: str, steps_per_day: int, may_be_era5: bool) -> str:
    """Return the error message for a depth with no clear interval. It lists the `--units` options that fit the step."""
    if not steps_per_day:
        conditions = {"day": "each value is the month's daily mean", "month": "it is the month's total"}
    else:
        step_name = "day" if steps_per_day == 1 else "step"
        conditions = {step_name: f"each value is the total of its {step_name}"}
        if may_be_era5:
            conditions["hour"] = "it is a sample or a mean of ERA5's hourly values"
    options = ", or ".join(
        f"{format_units_option(variable, f'{unit}/{interval}')} if {condition}"
        for interval, condition in conditions.items()
    )
    return f"{name} is in {unit!r}, but its time interval is ambiguous. Specify it with {options}"


def _is_era5(field: xr.DataArray, global_attributes: Mapping[Any, Any]) -> bool:
    """New files have GRIB's keys. Old ones have only the name, the long name and the converter's history."""
    has_era5_long_name = str(field.attrs.get("long_name")).lower() == "total precipitation"
    has_old_metadata = has_era5_long_name or "grib_to_netcdf" in str(global_attributes)
    return "GRIB_stepType" in field.attrs or (str(field.name).lower() == "tp" and has_old_metadata)
