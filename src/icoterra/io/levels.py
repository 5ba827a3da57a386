"""Vertical levels, and the coordinates that have one value in a source, such as its only pressure level."""

import re
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from icoterra.io.conventions import parse_exact_unit
from icoterra.io.times import has_dates

Level: TypeAlias = int | float | str
_PRESSURE_NAMES = ("level", "lev", "plev", "pressure", "pressure_level", "isobaricinhpa")
_MAX_HECTOPASCALS = 1100
# These describe the time or the provenance of a step, so they differ between the files of one series.
_PER_STEP_NAMES = r"(?i)expver|band|year|season|month|week|day|dayofyear|hour|minute|step|.*(?:date|time).*"
_HISTORICAL = "historical"  # the CMIP experiment that each scenario continues


def is_pressure(coordinate: xr.DataArray) -> bool:
    """Return whether `coordinate` holds pressures: by its unit, or by its name if it has no unit."""
    return _find_hectopascal_factor(coordinate) is not None


def _find_hectopascal_factor(coordinate: xr.DataArray) -> float | None:
    if coordinate.dtype.kind not in "iuf":
        return None
    text = str(coordinate.attrs.get("units", "")).strip()
    if not text and str(coordinate.name).lower() in _PRESSURE_NAMES:
        return 0.01 if coordinate.max() > _MAX_HECTOPASCALS else 1
    if text.lower() in ("mb", "hpa"):  # UDUNITS reads mb as millibarn
        return 1
    unit = parse_exact_unit(text)
    return unit.convert(1.0, "hPa") if unit is not None and unit.is_convertible("hPa") else None


def normalize_level(value: Any) -> Level:
    """Return a number rounded to single precision, as an int if it is whole; and any other `value` as text."""
    if np.asarray(value).dtype.kind not in "iuf":
        return value.decode() if isinstance(value, bytes) else str(value)
    rounded = float(value) if float(value).is_integer() else float(f"{value:.6g}")
    return int(rounded) if rounded.is_integer() else rounded


def read_levels(coordinate: xr.DataArray) -> list[Level]:
    """Return the normalized values of the scalar or 1-D `coordinate`. Pressures are converted to hPa."""
    values = coordinate.to_numpy().ravel()
    factor = _find_hectopascal_factor(coordinate)
    return [normalize_level(value) for value in (values if factor is None else values.astype(float) * factor)]


def find_scalar_coordinates(field: xr.DataArray) -> dict[Hashable, xr.DataArray]:
    """Return the scalar coordinates of `field` that identify its quantity, such as a level or an ensemble member."""
    return {
        name: coordinate.reset_coords(drop=True)
        for name, coordinate in field.coords.items()
        if not coordinate.ndim and not _is_time_related(coordinate) and not _is_grid_mapping(coordinate)
    }


def _is_time_related(coordinate: xr.DataArray) -> bool:
    if re.fullmatch(_PER_STEP_NAMES, str(coordinate.name)) or coordinate.dtype.kind == "m" or has_dates(coordinate):
        return True
    unit = parse_exact_unit(str(coordinate.attrs.get("units", "")))
    return unit is not None and unit.is_convertible("s")


def _is_grid_mapping(coordinate: xr.DataArray) -> bool:
    return bool({"grid_mapping_name", "crs_wkt", "spatial_ref"} & set(coordinate.attrs))


def format_scalar_coordinates(coordinates: Mapping[Hashable, xr.DataArray]) -> dict[Hashable, str]:
    """Return the values that all sources of one variable must share. A pressure has one key, whatever its name."""
    labels: dict[Hashable, str] = {}
    for name, coordinate in coordinates.items():
        (level,) = read_levels(coordinate)
        if level != _HISTORICAL:
            labels["level" if is_pressure(coordinate) else name] = str(level)
    return labels
