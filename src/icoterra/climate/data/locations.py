"""Locations that have coordinates but no climate data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from icoterra.arrays import to_float_array
from icoterra.climate.data.labels import MEASUREMENT_ROLES, read_label
from icoterra.climate.data.layouts import MAX_HEADER_LINE, has_all_months
from icoterra.climate.data.variables import MONTH_KEYS, NO_OVERRIDES, TEMPERATURES
from icoterra.climate.gazetteer import find_town
from icoterra.errors import InputError, describe_inputs
from icoterra.io.month_names import MONTHS, parse_month
from icoterra.io.tables import apply_header, parse_numbers

LonLat: TypeAlias = tuple[ArrayLike, ArrayLike]  # in degrees, of one location or several
MAX_ABSOLUTE_COORDINATES = 360, 90  # lon and lat
INVALID_COORDINATES_REASON = "its lon and lat are not degrees on Earth"
_CLIMATE_ROLES = {*MEASUREMENT_ROLES, *MONTH_KEYS, "variable", "value"}
_ELEVATION_LIMITS = -500, 9000  # m
_MISSING_ELEVATIONS = -999, -999.9, -9999, -32768
_METRES_PER_UNIT = dict.fromkeys(["", "m", "metres", "meters"], 1.0) | {"km": 1000, "ft": 0.3048, "feet": 0.3048}
_UNIT_PATTERN = rf"(?:in )?({'|'.join(_METRES_PER_UNIT)}) ?(?:a ?m? ?s ?l|above sea level)?"
_ELEVATION_HEADER_PATTERN = rf"(?:station |site )?(?:elevation|elev|altitude|alt) ?{_UNIT_PATTERN}"


@dataclass(frozen=True)
class Locations:
    names: list[str]
    coordinates: np.ndarray  # (locations, 2) lon and lat in degrees
    description: str  # of the inputs
    elevation: np.ndarray  # (locations,) in m; NaN where it is not given, and infinite where it is not a number
    elevation_source: Literal["argument", "column", "gazetteer"] = "argument"

    @property
    def rejection_reasons(self) -> list[str]:
        """For each location, why it cannot be looked up; empty if it can."""
        lower, upper = _ELEVATION_LIMITS
        is_valid = (np.abs(self.coordinates) <= MAX_ABSOLUTE_COORDINATES).all(axis=1)
        conditions = [~is_valid, (self.elevation < lower) | (self.elevation > upper)]
        reasons = [
            f"{INVALID_COORDINATES_REASON}; lon comes first",
            f"its elevation is not a number from {lower} to {upper} m",
        ]
        return np.select(conditions, reasons, "").tolist()


def parse_locations(
    at: LonLat | None, place: str | Sequence[str] | None = None, elevation: ArrayLike | None = None
) -> Locations:
    """Return the locations `at`, or the towns that `place` names. `elevation` (m) replaces the gazetteer's."""
    if place is None and at is not None:
        locations = _parse_coordinates(at)
    elif at is None and place is not None:
        locations = _find_towns(place)
    else:
        raise InputError(f"Give either --at or --place; got {'neither' if at is None else 'both'}.")
    if elevation is None:
        return locations
    try:
        elevations = np.broadcast_to(to_float_array(elevation).ravel(), len(locations.names))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"`elevation` must be one number in m, or one for each of the {len(locations.names)} locations ({error})."
        ) from error
    return replace(locations, elevation=elevations, elevation_source="argument")


def _parse_coordinates(at: LonLat) -> Locations:
    try:
        lon, lat = at
        coordinates = np.column_stack([to_float_array(lon).ravel(), to_float_array(lat).ravel()])
    except (TypeError, ValueError) as error:
        raise InputError(f"`at` must be (lon, lat): two numbers, or two arrays of one length ({error}).") from error
    return Locations(format_coordinates(coordinates), coordinates, "--at", np.full(len(coordinates), np.nan))


def _find_towns(place: str | Sequence[str]) -> Locations:
    queries = list(np.atleast_1d(np.asarray(place, object)))
    if not queries or not all(isinstance(query, str) for query in queries):
        raise InputError(f"`place` must be the name of a town, or a list of names; got {place!r}.")
    town_by_query = {query: find_town(query) for query in dict.fromkeys(queries)}
    towns = [town_by_query[query] for query in queries]
    coordinates = np.array([(town.lon, town.lat) for town in towns])
    elevation = np.array([town.elevation for town in towns])
    return Locations([town.label for town in towns], coordinates, "--place", elevation, "gazetteer")


def format_coordinates(coordinates: np.ndarray) -> list[str]:
    """Return the default name of each of (locations, 2) lon and lat."""
    return [f"{lon:g}, {lat:g}" for lon, lat in coordinates.tolist()]


def read_locations(tables: Sequence[tuple[Path, pd.DataFrame]]) -> Locations | None:
    """Return the locations in the cells of `tables`; None if one lacks `lon` and `lat`, or may have climate data."""
    names = []
    coordinate_parts = []
    elevation_parts = []
    for path, cells in tables:
        if (header_line := _find_header_line(cells)) is None:
            return None
        body = apply_header(path, cells, header_line)
        roles = np.array([read_label(name, NO_OVERRIDES).role for name in body.columns])
        for axis in ("lon", "lat"):
            if (roles == axis).sum() > 1:
                raise InputError(
                    f"{path} must have one {axis} column; got {' and '.join(body.columns[roles == axis])}."
                )
        coordinate_text = pd.concat([body.loc[:, roles == axis] for axis in ("lon", "lat")], axis=1)
        coordinates, _ = parse_numbers(path, coordinate_text)
        given_names = [" ".join(row).strip() for row in body.loc[:, roles == "station"].to_numpy().tolist()]
        names += [name or default for name, default in zip(given_names, format_coordinates(coordinates), strict=True)]
        coordinate_parts.append(coordinates)
        elevation_parts.append(_read_elevations(path, body, coordinate_text))
    description = describe_inputs([str(path) for path, _ in tables])
    return Locations(names, np.concatenate(coordinate_parts), description, np.concatenate(elevation_parts), "column")


def _read_elevations(path: Path, body: pd.DataFrame, coordinate_text: pd.DataFrame) -> np.ndarray:
    """Return `Locations.elevation` from the first elevation column of `body`.

    A unit may follow the column's name or a value, or stand in a row of units.
    """
    for name, column in body.items():
        if header_match := re.fullmatch(_ELEVATION_HEADER_PATTERN, re.sub(r"[\W_]+", " ", str(name).lower()).strip()):
            parts = column.str.lower().str.extract(rf"(?s)^(.*?) ?{_UNIT_PATTERN}$")
            # The coordinates show whether the comma in 1,234 is a decimal mark.
            values, is_invalid = parse_numbers(path, pd.concat([coordinate_text, parts[0]], axis=1))
            has_unit_row = parts[0].iloc[0] == "" and not re.search(r"\d", coordinate_text.iloc[0, 0])
            column_unit = header_match[1] or (parts[1].iloc[0] if has_unit_row else "")
            metres_per_unit = parts[1].replace("", column_unit).map(_METRES_PER_UNIT).to_numpy(float)
            elevation = np.where(np.isin(values[:, -1], _MISSING_ELEVATIONS), np.nan, values[:, -1] * metres_per_unit)
            return np.where(is_invalid[:, -1], np.inf, elevation)
    return np.full(len(body), np.nan)


def _find_header_line(cells: pd.DataFrame) -> int | None:
    """Return the line of the header with `lon` and `lat`; None without one, or if the table may have climate data."""
    for line, row in cells.head(MAX_HEADER_LINE).iterrows():
        roles = {read_label(cell, NO_OVERRIDES).role for cell in row}
        is_sentence = re.search(r"(?i)\blat\w*:? [-−]?\d", " ".join(row))  # such as "Lat 51.7 Lon -2.0"
        if {"lon", "lat"} <= roles and not is_sentence:
            body = cells.loc[cells.index > line].head(MAX_HEADER_LINE)
            return None if roles & _CLIMATE_ROLES or _may_have_climate_data(row, body) else line
    return None


def _may_have_climate_data(header: pd.Series, body: pd.DataFrame) -> bool:
    """A station's coordinates may precede its normals, and the names of its months may be unrecognised."""
    body_roles = {read_label(cell, NO_OVERRIDES).role for cell in body.to_numpy().ravel() if len(cell) > 2}
    has_dates = not body_roles.isdisjoint(MONTH_KEYS) or any(map(parse_month, header)) or has_all_months(header)
    has_measurements = not body_roles.isdisjoint(("pre", "rain")) and not body_roles.isdisjoint(TEMPERATURES)
    numeric_column_count = sum(column.str.fullmatch(r"[-+−\d.,]+").any() for _, column in body.items())
    return bool(has_dates or has_measurements or numeric_column_count >= 2 + len(MONTHS))
