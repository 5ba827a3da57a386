"""Finding stations whose climate is implausible in the assumed units, and plausible in others.

The prior is the shipped classifier's training domain and its map, whichever model classifies the stations.
"""

from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from icoterra.climate.data import plausibility
from icoterra.climate.data.units import format_units_option, parse_conversion
from icoterra.climate.land_cells import NO_CELL
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.types.indices import to_annual_precipitation
from icoterra.climate.types.metadata import FORMAT, KIND, SHIPPED_CLASSIFIER
from icoterra.io.tensors import load_tensors
from icoterra.io.times import MEAN_DAYS_IN_MONTH

if TYPE_CHECKING:  # at run time it is imported on first use, because it loads scipy.spatial, which is slow
    from icoterra.climate.types.domain import TrainingDomain

_TEMPERATURE_UNITS = ("degF", "degC")
_DEPTH_UNITS = ("in", "mm")
_MAX_SUGGESTIONS = 3
# The fraction of a group's stations that other units must make plausible, for the whole group to be rejected.
_MIN_EXPLAINED_FRACTION_SMALL = 1 / 3
_MIN_EXPLAINED_FRACTION_LARGE = 1 / 10

_UnitPair = tuple[str, str]  # of tmp and pre


class UnitOptions(NamedTuple):
    unit: str  # that the values were read in
    alternatives: tuple[str, ...]  # other units that are compatible with their file and time step


class StationGroup(NamedTuple):
    """Stations with the same files and units, which are therefore evidence for each other."""

    indices: np.ndarray
    temperature: UnitOptions
    precipitation: UnitOptions


def list_alternative_units(variable: str, unit: str, is_explicit: bool, is_monthly: bool) -> tuple[str, ...]:
    """Return the other units that a value read as `unit` could be in. `is_explicit` means its file declares `unit`."""
    if variable == "tmp":
        return () if is_explicit else tuple(other for other in _TEMPERATURE_UNITS if other != unit)
    depths = () if is_explicit else tuple(other for other in _DEPTH_UNITS if other != unit)
    may_be_daily_mean = is_monthly and parse_conversion(variable, unit).interval == "step"
    return (*depths, f"{unit}/day") if may_be_daily_mean else depths


def find_unit_errors(normals: np.ndarray, coordinates: np.ndarray, groups: Iterable[StationGroup]) -> dict[int, str]:
    """Return a rejection reason for each station that seems to be in other units, by its index.

    Args:
        normals: (stations, 3, 12) in °C and mm per month.
        coordinates: (stations, 2) lon and lat in degrees, or NaN.
        groups: The stations whose normals are complete.
    """
    reasons: dict[int, str] = {}
    for indices, temperature, precipitation in groups:
        errors = _find_group_errors(normals[indices], coordinates[indices], temperature, precipitation)
        reasons |= {int(indices[position]): reason for position, reason in errors.items()}
    return reasons


def _list_candidate_units(temperature: UnitOptions, precipitation: UnitOptions) -> list[_UnitPair]:
    """Return the possible pairs of units other than the assumed one."""
    _, *candidates = product(
        (temperature.unit, *temperature.alternatives), (precipitation.unit, *precipitation.alternatives)
    )
    if "in" in precipitation.alternatives and np.isclose(parse_conversion("tmp", temperature.unit).scale, 0.1):
        candidates.append((temperature.unit, "0.1 mm"))  # files that store tenths do so for both variables
    return candidates


def _find_group_errors(
    normals: np.ndarray, coordinates: np.ndarray, temperature: UnitOptions, precipitation: UnitOptions
) -> dict[int, str]:
    from icoterra.climate.types.domain import is_always_frozen

    assumed_units = temperature.unit, precipitation.unit
    candidates = _list_candidate_units(temperature, precipitation)
    if not candidates:
        return {}
    mapped_precipitation = _look_up_precipitation(coordinates)

    def find_implausible(units: _UnitPair) -> np.ndarray:
        converted = _convert_normals(normals, assumed_units, units)
        _, is_novel = _load_shipped_domain().clamp_temperature(converted)
        is_implausible = is_novel | plausibility.find_out_of_range(converted).any(axis=(1, 2))
        if not precipitation.alternatives:
            return is_implausible
        is_fahrenheit = parse_conversion("tmp", units[0]) == parse_conversion("tmp", "degF")
        if is_fahrenheit and units[1] == "mm" and "in" in precipitation.alternatives:
            return is_implausible | plausibility.find_dry(converted)  # with °F, inches are more likely than a desert
        is_frozen = is_always_frozen(converted)
        return is_implausible | plausibility.find_false_deserts(converted, coordinates, mapped_precipitation, is_frozen)

    is_implausible = find_implausible(assumed_units)
    if not is_implausible.any():
        return {}
    implausible_by_units = {units: find_implausible(units) for units in candidates}
    min_count = min(mask.sum() for mask in implausible_by_units.values())
    is_large = len(normals) >= plausibility.MIN_LARGE_SAMPLE_SIZE
    min_fraction = _MIN_EXPLAINED_FRACTION_LARGE if is_large else _MIN_EXPLAINED_FRACTION_SMALL
    if is_implausible.sum() - min_count >= len(normals) * min_fraction:
        best_units = [units for units in candidates if implausible_by_units[units].sum() == min_count]
        return dict.fromkeys(range(len(normals)), _describe_error(assumed_units, best_units))
    if is_large:  # the other stations confirm the units
        return {}
    reasons = {}
    for position in np.flatnonzero(is_implausible).tolist():
        if plausible_units := [units for units in candidates if not implausible_by_units[units][position]]:
            reasons[position] = _describe_error(assumed_units, plausible_units)
    return reasons


def _look_up_precipitation(coordinates: np.ndarray) -> np.ndarray:
    """Return the shipped map's mm per year at (stations, 2) `coordinates`; NaN where they are NaN or off the map."""
    totals = np.full(len(coordinates), np.nan)
    if (has_coordinates := ~np.isnan(coordinates).any(axis=1)).any():
        shipped_map = _load_shipped_map()
        cells = shipped_map.find_nearest_cells(*coordinates[has_coordinates].T)
        totals[has_coordinates] = np.where(
            cells == NO_CELL, np.nan, to_annual_precipitation(shipped_map.indices[cells])
        )
    return totals


def _convert_normals(normals: np.ndarray, assumed_units: _UnitPair, actual_units: _UnitPair) -> np.ndarray:
    """Return (stations, 2, 12) tmp and pre as they are if the values read in `assumed_units` were in `actual_units`."""
    converted = []
    for index, variable in enumerate(("tmp", "pre")):
        assumed = parse_conversion(variable, assumed_units[index])
        actual = parse_conversion(variable, actual_units[index])
        raw_values = (normals[:, index] - assumed.offset) / assumed.scale
        days = MEAN_DAYS_IN_MONTH if actual.interval != assumed.interval else 1
        converted.append(raw_values * actual.scale * days + actual.offset)
    return np.stack(converted, axis=1)


def _describe_error(assumed_units: _UnitPair, candidates: list[_UnitPair]) -> str:
    def format_options(units: _UnitPair) -> str:
        return f"{format_units_option('tmp', units[0])} {format_units_option('pre', units[1])}"

    suggestions = ", or ".join(map(format_options, candidates[:_MAX_SUGGESTIONS]))
    return (
        f"its climate is implausible in {assumed_units[0]} and {assumed_units[1]}, and plausible in other units. "
        f"Give the true ones, such as {suggestions}. If the values are as they were read, confirm it with "
        f"{format_options(assumed_units)}"
    )


@cache
def _load_shipped_domain() -> "TrainingDomain":
    from icoterra.climate.types.domain import TrainingDomain

    arrays, _ = load_tensors(SHIPPED_CLASSIFIER, KIND, FORMAT, "np")
    return TrainingDomain(**{name: arrays[f"domain.{name}"] for name in TrainingDomain.__dataclass_fields__})


_load_shipped_map = cache(PrecomputedMap.load)
