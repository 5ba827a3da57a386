"""Plausibility checks of normals: for each location, and over all locations, which detects a wrong unit.

Normals have the shape (locations, 3, 12), in °C and mm per month. Checks that do not read PET also take 2 variables.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from icoterra.climate.data.units import format_units_option, negate_unit, parse_conversion
from icoterra.errors import InputError

# Wider than any monthly normal on record, and narrower than the common fill values.
VALID_RANGES = {"tmp": (-80.0, 50.0), "pre": (0.0, 5000.0), "pet": (0.0, 800.0)}
# For round-off, and for PET also condensation, in mm per month. The fill values −9 and −9.9 exceed it.
NEGATIVE_TOLERANCES = {"pre": 0.5, "pet": 8.0}
MIN_LARGE_SAMPLE_SIZE = 20  # locations

# Where any month is warmer than this many °C, PET reaches `_MIN_SUMMER_PET` mm in some month.
_WARM_MONTH_TEMPERATURE = 8
_MIN_SUMMER_PET = 20
LOW_PET_MESSAGE = f"PET stays under {_MIN_SUMMER_PET} mm a month although the summer is warm"

_DRY_THRESHOLD = 120  # mm per year; most of any continent falls below it if daily means are read as monthly totals
# The west, east, south and north bounds of each region where land or sea can be drier than that.
_DESERT_BOUNDS = (
    (-40, 115, 10, 52),
    (40, 55, 0, 10),
    (-135, -108, 18, 42),
    (-130, -64, -52, 2),
    (-25, 22, -34, 0),
    (-180, 180, 62, 90),
    (-180, 180, -90, -60),
)
# Where the map has over `_MIN_MAPPED_PRECIPITATION` mm per year, a location may be drier by at most this factor.
_MAX_MAP_RATIO = 8
_MIN_MAPPED_PRECIPITATION = 100
# Precipitation in a desert is seasonal. Inches or daily means give totals under `_MAX_UNIFORM_PRECIPITATION` mm per
# year in which no month is below `_MIN_UNIFORM_FRACTION` of the mean.
_MAX_UNIFORM_PRECIPITATION = 60
_MIN_UNIFORM_FRACTION = 0.25


class InputUnit(NamedTuple):
    """The unit that `pre` or `pet` was read in, which determines the units that an error suggests."""

    text: str = "mm/month"
    is_monthly: bool = True

    def suggest_larger_units(self, variable: str) -> str:
        """Return the suggestion for values that are far too low."""
        conversion = parse_conversion(variable, self.text)
        if conversion.interval == "day" or not np.isclose(conversion.scale, 1):
            candidates = ["UNIT"]
        else:
            candidates = ["mm/day", "in"] if self.is_monthly else ["in"]
        options = " or ".join(format_units_option(variable, unit) for unit in candidates)
        return f"It was read as {self.text}. Give the true unit, as in {options}"


def clip_negative_round_off(variable: str, values: np.ndarray) -> None:
    """Set precipitation or PET that is negative within `NEGATIVE_TOLERANCES` to zero, in place."""
    if variable in NEGATIVE_TOLERANCES:
        values[(values < 0) & (values >= -NEGATIVE_TOLERANCES[variable])] = 0


def find_out_of_range(normals: np.ndarray) -> np.ndarray:
    """Return the mask of the values that lie outside `VALID_RANGES`. It is false for NaN."""
    lower, upper = np.transpose(list(VALID_RANGES.values()))[:, : normals.shape[-2], None]
    return (normals < lower) | (normals > upper)


def find_low_pet(normals: np.ndarray) -> np.ndarray:
    """Return the mask of the locations whose PET is too low for their warmest month."""
    return (normals[:, 0].max(axis=1) > _WARM_MONTH_TEMPERATURE) & (normals[:, 2].max(axis=1) < _MIN_SUMMER_PET)


def find_valid_locations(normals: np.ndarray) -> np.ndarray:
    """Return the mask of the locations with twelve valid months of tmp and pre, and no invalid PET."""
    is_complete = ~np.isnan(normals[:, :2]).any(axis=(1, 2))
    return is_complete & ~find_out_of_range(normals).any(axis=(1, 2)) & ~find_low_pet(normals)


def find_dry(normals: np.ndarray) -> np.ndarray:
    """Return the mask of the locations with as little precipitation as only deserts have."""
    return normals[:, 1].sum(axis=1) < _DRY_THRESHOLD


def find_false_deserts(
    normals: np.ndarray, coordinates: np.ndarray, mapped_precipitation: np.ndarray, is_frozen: np.ndarray
) -> np.ndarray:
    """Return the mask of the locations that are too dry for their coordinates or, off the map, too uniformly dry.

    Args:
        normals: Of the locations.
        coordinates: (locations, 2) lon and lat in degrees, or NaN.
        mapped_precipitation: The mm per year that a reference map has there, or NaN.
        is_frozen: The mask of the locations where no month thaws. Polar deserts are not seasonal.
    """
    precipitation = normals[:, 1]
    total = precipitation.sum(axis=1)
    is_below_map = (mapped_precipitation > _MIN_MAPPED_PRECIPITATION) & (total < mapped_precipitation / _MAX_MAP_RATIO)
    is_uniform = precipitation.min(axis=1) > _MIN_UNIFORM_FRACTION * precipitation.mean(axis=1)
    is_uniformly_dry = is_uniform & (total < _MAX_UNIFORM_PRECIPITATION)
    is_unlike_deserts = is_uniformly_dry & ~is_frozen & ~_find_desert_temperatures(normals)
    is_dry_outside_deserts = find_dry(normals) & _find_outside_deserts(*coordinates.T)
    return is_dry_outside_deserts | np.where(np.isnan(mapped_precipitation), is_unlike_deserts, is_below_map)


def _find_desert_temperatures(normals: np.ndarray) -> np.ndarray:
    """Return the mask of the locations that are as warm and as seasonal as the subtropical deserts."""
    return (normals[:, 0].mean(axis=1) > 15) & (np.ptp(normals[:, 0], axis=1) > 8)


def _find_outside_deserts(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the mask of the coordinates that are not NaN and lie outside `_DESERT_BOUNDS`."""
    lon = (lon + 180) % 360 - 180
    is_inside = [
        (lon >= west) & (lon <= east) & (lat >= south) & (lat <= north) for west, east, south, north in _DESERT_BOUNDS
    ]
    return ~np.isnan(lon + lat) & ~np.any(is_inside, axis=0)


class UnitCheck:
    """Counts the locations that show each symptom of a wrong unit, over one or more batches.

    A wrong unit affects most locations, so a few outliers neither hide nor imitate it. Without this check, the
    locations whose values happen to stay in range would get a wrong result.

    Args:
        confirmed_unit_variables: The variables whose unit the user gave.
        units: The units that `pre` and `pet` were read in.
    """

    def __init__(
        self, confirmed_unit_variables: Collection[str] = (), units: Mapping[str, InputUnit] | None = None
    ) -> None:
        self._confirmed_unit_variables = confirmed_unit_variables
        self._units = {"pre": InputUnit(), "pet": InputUnit(), **(units or {})}
        self._eligible_counts = Counter[str]()
        self._suspect_counts = Counter[str]()

    def add(self, normals: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> None:
        """Count `normals` at these coordinates, which are in degrees and may be NaN."""
        tmp, pre, pet = np.moveaxis(normals, 1, 0)
        is_seasonal = np.ptp(normals, axis=2) > 0  # a fill value is the same in every month
        # A wrong scale cannot make precipitation or PET negative.
        is_out_of_range = find_out_of_range(normals) & (normals > [[-np.inf], [0], [0]])
        for index, variable in enumerate(VALID_RANGES):
            self._count_symptom(variable, is_seasonal[:, index], is_out_of_range[:, index].sum(axis=1) >= 2)
        has_warm_month = tmp.max(axis=1) > _WARM_MONTH_TEMPERATURE
        self._count_symptom("low_pet", has_warm_month & ~np.isnan(pet).any(axis=1), find_low_pet(normals))
        self.add_pet(pet)
        has_precipitation = (pre >= 0).all(axis=1)
        is_dry = find_dry(normals)
        is_outside_deserts = _find_outside_deserts(lon, lat)
        self._count_symptom("dry_at_coordinates", has_precipitation, is_dry & is_outside_deserts)
        cannot_be_desert = np.where(np.isnan(lon + lat), ~_find_desert_temperatures(normals), is_outside_deserts)
        self._count_symptom("dry", has_precipitation & cannot_be_desert, is_dry)

    def add_pet(self, pet: np.ndarray) -> None:
        """Count only the sign of (locations, 12) `pet` in mm per month. Months that are NaN are ignored."""
        min_pet = np.fmin.reduce(pet, axis=1)
        is_seasonal = np.fmax.reduce(pet, axis=1) > min_pet
        is_negative = (np.nansum(pet, axis=1) < -NEGATIVE_TOLERANCES["pet"]) & (min_pet > -VALID_RANGES["pet"][1])
        is_rarely_positive = 2 * (pet > 0).sum(axis=1) < (~np.isnan(pet)).sum(axis=1)
        self._count_symptom("negative_pet", is_seasonal, is_negative & is_rarely_positive)

    def check(self) -> None:
        """Raise `InputError` if the counts show that a unit is wrong."""
        if self._is_majority("negative_pet"):
            raise InputError(
                "pet has a negative sign, as in models that count an upward flux as negative. "
                f"Reverse it with {format_units_option('pet', negate_unit(self._units['pet'].text))}"
            )
        for variable, (lower, upper) in VALID_RANGES.items():
            count = self._suspect_counts[variable]
            is_widespread = count >= MIN_LARGE_SAMPLE_SIZE and count > self._eligible_counts[variable] / 10
            if is_widespread or self._is_majority(variable):
                problem = (
                    f"{variable} lies outside {lower:g} to {upper:g} {'°C' if variable == 'tmp' else 'mm a month'}"
                )
                raise self._build_error(variable, problem, f"Give the true unit, as in --units {variable}=UNIT")
        if self._is_majority("low_pet"):
            raise self._build_error("low_pet", LOW_PET_MESSAGE, self._units["pet"].suggest_larger_units("pet"))
        # In a small sample, only the locations with coordinates are evidence.
        is_widespread = self._suspect_counts["dry"] >= MIN_LARGE_SAMPLE_SIZE and self._is_majority("dry")
        if (is_widespread or self._is_majority("dry_at_coordinates")) and "pre" not in self._confirmed_unit_variables:
            unit = self._units["pre"]
            problem = f"outside the known deserts, pre adds up to under {_DRY_THRESHOLD} mm a year"
            hint = f"{unit.suggest_larger_units('pre')}, or confirm it with {format_units_option('pre', unit.text)}"
            raise self._build_error("dry", problem, hint)

    def _count_symptom(self, symptom: str, is_eligible: np.ndarray, is_suspect: np.ndarray) -> None:
        self._eligible_counts[symptom] += int(is_eligible.sum())
        self._suspect_counts[symptom] += int((is_eligible & is_suspect).sum())

    def _is_majority(self, symptom: str) -> bool:
        return self._suspect_counts[symptom] > self._eligible_counts[symptom] / 2

    def _build_error(self, symptom: str, problem: str, hint: str) -> InputError:
        counts = f"{self._suspect_counts[symptom]:,} of {self._eligible_counts[symptom]:,}"
        return InputError(f"{problem}, at {counts} locations. {hint}")
