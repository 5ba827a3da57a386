"""The unit conversions of stations' readings, and the checks that detect wrong units."""

import numpy as np
import pandas as pd

from icoterra.climate.data import plausibility
from icoterra.climate.data.labels import NOAA_UNITS
from icoterra.climate.data.locations import INVALID_COORDINATES_REASON, MAX_ABSOLUTE_COORDINATES
from icoterra.climate.data.normals import UNITS
from icoterra.climate.data.plausibility import InputUnit
from icoterra.climate.data.unit_inference import StationGroup, UnitOptions, find_unit_errors, list_alternative_units
from icoterra.climate.data.units import Conversion, describe_ambiguous_depth, is_ambiguous_metres, parse_conversion
from icoterra.climate.data.variables import TEMPERATURES, VARIABLES, Overrides
from icoterra.errors import InputError
from icoterra.io.month_names import MONTHS


def add_conversions(readings: pd.DataFrame, overrides: Overrides) -> pd.DataFrame:
    """Return `readings` with the effective `unit`, the fields of its `Conversion`, and whether it `is_explicit`.

    The readings must have the `steps_per_day` of `count_readings_per_day`.
    """
    groups = readings.groupby(["variable", "unit", "is_noaa", "steps_per_day"])
    conversions = []
    for variable, declared_unit, is_noaa, steps_per_day in groups.size().index:
        given_unit = overrides.get_unit(variable)
        if not given_unit and is_ambiguous_metres(declared_unit, steps_per_day):
            raise InputError(describe_ambiguous_depth(variable, variable, declared_unit, steps_per_day, True))
        metric_unit = "degC" if variable in TEMPERATURES else "mm"
        unit = given_unit or declared_unit or (NOAA_UNITS[variable] if is_noaa else metric_unit)
        conversions.append((unit, *parse_conversion(variable, unit), bool(given_unit or declared_unit)))
    table = pd.DataFrame(conversions, columns=["unit", *Conversion._fields, "is_explicit"])
    return readings.assign(**table.take(groups.ngroup()).set_axis(readings.index))


def find_implausible_stations(
    normals: np.ndarray, coordinates: np.ndarray, readings: pd.DataFrame, overrides: Overrides
) -> dict[int, str]:
    """Return a rejection reason for each implausible station. A unit that is wrong throughout raises `InputError`.

    Args:
        normals: (stations, 3, 12) in °C and mm per month.
        coordinates: (stations, 2) lon and lat in degrees, or NaN.
        readings: As `add_conversions` returns them.
        overrides: The units that the user gave, for which no alternatives are tried.
    """
    first_readings = readings.sort_values("variable_index", kind="stable").drop_duplicates(
        ["station", "variable_index"]
    )
    has_invalid_coordinates = (np.abs(coordinates) > MAX_ABSOLUTE_COORDINATES).any(axis=1)
    coordinates = np.where(has_invalid_coordinates[:, None], np.nan, coordinates)
    units = {
        reading.variable: InputUnit(reading.unit, is_monthly=not reading.steps_per_day)
        for reading in first_readings.drop_duplicates("variable").itertuples()
    }
    is_valid = plausibility.find_valid_locations(normals)
    reasons = find_unit_errors(normals, coordinates, _group_stations(first_readings, is_valid, overrides))
    if len(reasons) < len(normals):  # otherwise, these reasons are more specific than the error of `UnitCheck`
        unit_check = plausibility.UnitCheck(overrides.units, units)
        unit_check.add(normals, *coordinates.T)
        unit_check.check()
    for station in np.flatnonzero(has_invalid_coordinates).tolist():
        reasons[station] = INVALID_COORDINATES_REASON
    for station in np.flatnonzero(_find_metric_noaa_stations(normals, first_readings)).tolist():
        reasons[station] = "it seems not to be in °F and inches; give its units with --units"
    for station in np.flatnonzero(plausibility.find_low_pet(normals)).tolist():
        reasons[station] = f"{plausibility.LOW_PET_MESSAGE}. {units['pet'].suggest_larger_units('pet')}"
    # In reverse, so that a station's first invalid value is the one reported.
    for station, variable_index, month_index in np.argwhere(plausibility.find_out_of_range(normals))[::-1].tolist():
        variable = VARIABLES[variable_index]
        lower, upper = plausibility.VALID_RANGES[variable]
        reasons[station] = (
            f"{variable}, {MONTHS[month_index]}: {normals[station, variable_index, month_index]:g} is a fill value, "
            f"or needs --units: it must be {lower:g} to {upper:g} {UNITS[variable]}"
        )
    return reasons


def _find_metric_noaa_stations(normals: np.ndarray, first_readings: pd.DataFrame) -> np.ndarray:
    """NOAA also serves °C and mm under the same headers. Read as °F and inches, they are both very cold and wet."""
    has_noaa_default = first_readings["is_noaa"] & ~first_readings["is_explicit"]
    is_noaa = has_noaa_default.groupby(first_readings["station"]).any().to_numpy()
    return is_noaa & (normals[:, 0].max(axis=1) < 5) & (normals[:, 1].sum(axis=1) > 800)


def _group_stations(first_readings: pd.DataFrame, is_valid: np.ndarray, overrides: Overrides) -> list[StationGroup]:
    """Group the valid stations by the files and units of their temperature and precipitation."""
    columns = ["station", "source_index", "unit", "is_explicit", "steps_per_day", "variable"]
    valid = first_readings.loc[is_valid[first_readings["station"]], columns]
    temperature = valid[valid["variable"].isin(TEMPERATURES)].drop_duplicates("station")
    pairs = temperature.merge(valid[valid["variable"] == "pre"], on="station", suffixes=("_tmp", "_pre"))
    groups = []
    for _, stations in pairs.groupby([name for name in pairs if name != "station"]):
        options = [_list_unit_options(variable, stations.iloc[0], overrides) for variable in ("tmp", "pre")]
        groups.append(StationGroup(stations["station"].to_numpy(), *options))
    return groups


def _list_unit_options(variable: str, pair: pd.Series, overrides: Overrides) -> UnitOptions:
    """Return the options of `tmp` or `pre`, from the columns of `pair` that have it as their suffix."""
    unit = pair[f"unit_{variable}"]
    if overrides.get_unit(pair[f"variable_{variable}"]):
        return UnitOptions(unit, ())
    is_monthly = not pair[f"steps_per_day_{variable}"]
    return UnitOptions(unit, list_alternative_units(variable, unit, pair[f"is_explicit_{variable}"], is_monthly))
