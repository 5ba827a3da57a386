"""Normals of stations, from tables or datasets of normals or of monthly, daily or sub-daily series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from icoterra.climate.data.layouts import read_readings
from icoterra.climate.data.periods import YearSpan, check_climatology_span, format_span, parse_span
from icoterra.climate.data.station_datasets import read_dataset_readings
from icoterra.climate.data.station_series import compute_station_normals, count_readings_per_day
from icoterra.climate.data.station_units import add_conversions, find_implausible_stations
from icoterra.climate.data.variables import EXTREMES, KEY_COLUMNS, NO_OVERRIDES, TEMPERATURES, VARIABLES, Overrides
from icoterra.errors import InputError, describe_inputs, format_truncated_list, prefix_errors
from icoterra.io.month_names import MONTHS
from icoterra.io.tables import convert_frame_to_cells, describe_columns, parse_numbers, read_cells
from icoterra.io.time_series import NamedDataset

_ALL_VARIABLES = (*VARIABLES, *EXTREMES)
_TRACE_PATTERN = r"(?i)t|tr\.?|trace|-7777(?:\.0*)?"  # the last is NOAA's
_FOOTNOTE_PATTERN = r"(?<=\d) ?(?:[*#$†‡]+|\[\w+\])$"  # such as the asterisk after an estimate
_MAX_DESCRIBED_ROWS = 1000
_STEP_COLUMNS = ["variable", "year", "month", "day"]


@dataclass(frozen=True)
class Stations:
    names: list[str]
    normals: np.ndarray  # (stations, 3, 12) in °C and mm per month; PET is NaN where a station has none
    rejection_reasons: list[str]  # why each station cannot be classified; empty if it can
    coordinates: np.ndarray  # (stations, 2) lon and lat in degrees, or NaN
    period: str
    description: str  # of the inputs

    @property
    def is_valid(self) -> np.ndarray:
        return np.array(self.rejection_reasons) == ""


def read_table_cells(tables: Sequence[Path | pd.DataFrame]) -> list[tuple[Path, pd.DataFrame]]:
    """Return the name of each of `tables`, and its cells as text."""
    return [
        (table, read_cells(table))
        if isinstance(table, Path)
        else (Path(f"DataFrame {number}"), convert_frame_to_cells(table))
        for number, table in enumerate(tables, 1)
    ]


def read_stations(
    tables: Sequence[tuple[Path, pd.DataFrame]], years: YearSpan | None = None, overrides: Overrides = NO_OVERRIDES
) -> Stations:
    """Return the stations in `tables`, which are joined by station name.

    Args:
        tables: As `read_table_cells` returns them. A value with no unit is in °C, or in mm over its step.
        years: The span to average, if the tables hold series.
        overrides: The names and units that the user gave.
    """
    parts = []
    declared_spans = set()
    for path, cells in tables:
        readings = read_readings(path, cells, overrides)
        if readings.empty:
            raise InputError(
                f"{path} has no row of tmp or pre. {_describe_table(cells)}. Name others as in --variable tmp=NAME."
            )
        preamble = cells.loc[cells.index < readings.index.min()]
        declared_spans.add(parse_span(" | ".join(preamble.to_numpy().ravel())))
        parts.append(_parse_values(path, readings))
    declared_span = declared_spans.pop() if len(declared_spans) == 1 else None
    paths = [path for path, _ in tables]
    return _build_stations(parts, paths, declared_span, years, overrides, lambda: _describe_table(tables[0][1]))


def read_station_datasets(
    datasets: Sequence[NamedDataset], years: YearSpan | None = None, overrides: Overrides = NO_OVERRIDES
) -> Stations:
    """As `read_stations`, for CF time series."""

    def describe_contents() -> str:
        return f"Its variables are {format_truncated_list(datasets[0][1].data_vars, 12)}"

    parts = []
    for source_name, dataset in datasets:
        with prefix_errors(source_name):
            parts.append(read_dataset_readings(dataset, overrides).assign(line=0, is_unreadable=False))
    paths = [Path(source_name) for source_name, _ in datasets]
    return _build_stations(parts, paths, None, years, overrides, describe_contents)


def _build_stations(
    parts: list[pd.DataFrame],
    paths: list[Path],
    declared_span: YearSpan | None,
    years: YearSpan | None,
    overrides: Overrides,
    describe_contents: Callable[[], str],
) -> Stations:
    """Return the stations in `parts`, the readings of `paths`. `describe_contents` is called only for an error."""
    description = describe_inputs(list(map(str, paths)))
    with prefix_errors(description):
        readings = _merge_readings(parts, paths)
        _check_variables(readings, overrides, describe_contents)
        station_indices, names = pd.factorize(readings["station"])
        variable_indices = pd.Index(_ALL_VARIABLES).get_indexer(readings["variable"])
        readings = readings.assign(station=station_indices, variable_index=variable_indices)
        readings = add_conversions(readings.assign(steps_per_day=count_readings_per_day(readings)), overrides)
        if not readings["year"].any():
            check_climatology_span(years, declared_span)
        normals, errors, averaged_span = compute_station_normals(readings, (len(names), len(_ALL_VARIABLES), 12), years)
        _record_missing_months(normals, errors)
        normals, reasons = _substitute_extremes(normals, errors)
        coordinates = readings.groupby("station")[["lon", "lat"]].first().to_numpy()
        implausible = find_implausible_stations(normals, coordinates, readings, overrides)
        reasons = [reason or implausible.get(index, "") for index, reason in enumerate(reasons)]
        if all(reasons):
            summary = f" None of the {len(names):,} stations can be classified" if len(names) > 1 else ""
            raise InputError(f"station {names[0]}: {reasons[0]}.{summary}")
    period = format_span(averaged_span or declared_span)
    return Stations(names.tolist(), normals, reasons, coordinates, period, description)


def _describe_table(cells: pd.DataFrame) -> str:
    """List the table's columns, and the labels of its rows if it has a row for each variable."""
    is_wide = (cells.head(_MAX_DESCRIBED_ROWS) != "").sum(axis=1) > len(MONTHS)
    labels = cells.head(_MAX_DESCRIBED_ROWS)[is_wide].iloc[1:, 0]
    row_names = format_truncated_list(labels[labels.str.match(r"[^\W\d]")].unique(), 12)
    description = f"Its columns are {describe_columns(cells)}"
    return f"{description}, and its rows start with {row_names}" if row_names else description


def _parse_values(path: Path, readings: pd.DataFrame) -> pd.DataFrame:
    """Return `readings` with numbers for `value`, `lon` and `lat`, and with `line` and `is_unreadable`."""
    readings = readings.sort_index(kind="stable").reset_index(names="line")
    text = readings["text"]
    has_second_value = text.str.endswith(")")  # in another unit, as in "4.2 (39.6)"
    text = text.mask(has_second_value, text[has_second_value].str.replace(r"(\w)\s*\(.*\)$", r"\1", regex=True))
    has_footnote = text.str.endswith(tuple("*#$†‡]"))
    text = text.mask(has_footnote, text[has_footnote].str.replace(_FOOTNOTE_PATTERN, "", regex=True))
    is_depth = ~readings["variable"].isin(TEMPERATURES)
    text = text.mask(is_depth & text.str.fullmatch(_TRACE_PATTERN), "0")
    values, is_unreadable = parse_numbers(path, readings[["lon", "lat"]].assign(text=text))
    return readings.assign(lon=values[:, 0], lat=values[:, 1], value=values[:, 2], is_unreadable=is_unreadable[:, 2])


def _merge_readings(parts: list[pd.DataFrame], paths: list[Path]) -> pd.DataFrame:
    """Return all readings with their `source_index`, and with a unique name for each station."""
    named_parts = []
    for index, (part, default_name) in enumerate(zip(parts, _choose_default_names(parts, paths), strict=True)):
        is_line_number = part["station"].str.fullmatch(r"line \d+") & (len(parts) > 1)
        names = part["station"].mask(is_line_number, f"{default_name}, " + part["station"]).replace("", default_name)
        named_parts.append(part.assign(station=names, source_index=index))
    readings = _unify_name_case(pd.concat(named_parts, ignore_index=True))
    return _disambiguate_names(_substitute_rain(readings))


def _choose_default_names(parts: list[pd.DataFrame], paths: list[Path]) -> list[str]:
    """Return the station name for each table that has none. Tables that lack a variable form one station together."""
    variable_sets = [set(part["variable"].unique()) for part in parts]
    is_complete = [bool(variables & {"pre", "rain"} and variables & set(TEMPERATURES)) for variables in variable_sets]
    stems = [path.stem for path in paths]
    names = []
    for index, path in enumerate(paths):
        if is_complete[index]:
            names.append(path.stem if stems.count(path.stem) == 1 else str(path))
        else:
            names.append(stems[is_complete.index(False)])
    return names


def _unify_name_case(readings: pd.DataFrame) -> pd.DataFrame:
    """Merge stations such as PARIS and Paris, unless that would create duplicate readings."""
    normalized_names = readings["station"].str.normalize("NFKC").str.casefold()
    unified = readings.assign(station=readings["station"].groupby(normalized_names).transform("first"))
    return readings if unified.duplicated(["station", *_STEP_COLUMNS]).any() else unified


def _substitute_rain(readings: pd.DataFrame) -> pd.DataFrame:
    """Rename `rain` to `pre` at the stations that have no value of `pre`, and drop it at the others."""
    is_pre_value = (readings["variable"] == "pre") & readings["value"].notna()
    has_pre = is_pre_value.groupby(readings["station"]).transform("any")
    return readings[(readings["variable"] != "rain") | ~has_pre].replace({"variable": {"rain": "pre"}})


def _disambiguate_names(readings: pd.DataFrame) -> pd.DataFrame:
    """Append the coordinates to a station name that has duplicate readings at several locations."""
    is_duplicate = readings.duplicated(["station", *_STEP_COLUMNS])
    ambiguous = readings[is_duplicate.groupby(readings["station"]).transform("any")].dropna(subset=["lon", "lat"])
    if len(ambiguous):
        has_several_locations = ambiguous.groupby("station")[["lon", "lat"]].transform("nunique").max(axis=1) > 1
        names = ambiguous["station"] + " (" + ambiguous["lon"].astype(str) + ", " + ambiguous["lat"].astype(str) + ")"
        readings.loc[ambiguous.index[has_several_locations], "station"] = names
    return readings


def _check_variables(readings: pd.DataFrame, overrides: Overrides, describe_contents: Callable[[], str]) -> None:
    available = set(readings["variable"].unique())
    for variable, name in overrides.names.items():
        if variable not in available and variable not in KEY_COLUMNS:
            raise InputError(f"the input has no column or row named {name}. {describe_contents()}")
    if set(EXTREMES) <= available:
        available.add("tmp")
    if missing := [variable for variable in ("tmp", "pre") if variable not in available]:
        raise InputError(
            f"the input has no {' and no '.join(missing)}. {describe_contents()}. "
            f"Name it with --variable {missing[0]}=NAME"
        )


def _record_missing_months(normals: np.ndarray, errors: np.ndarray) -> None:
    """Add a message to `errors` for each incomplete variable. Only `tmp` and `pre` may not be absent altogether."""
    is_missing = np.isnan(normals)
    for station, variable_index in np.argwhere(is_missing.any(axis=2) & (errors == "")):
        variable = _ALL_VARIABLES[variable_index]
        is_month_missing = is_missing[station, variable_index]
        if not is_month_missing.all():
            months = format_truncated_list(np.array(MONTHS)[is_month_missing])
            errors[station, variable_index] = f"it has no {variable} for {months}"
        elif variable in ("tmp", "pre"):
            errors[station, variable_index] = f"it has no {variable}"


def _substitute_extremes(normals: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return (stations, 3, 12) normals and each station's first error, from those of `_ALL_VARIABLES`.

    Where `tmp` is incomplete, the mean of the two extremes replaces it, if they are valid.
    """
    extremes = slice(len(VARIABLES), None)
    is_missing = np.isnan(normals)
    has_extreme_error = (errors[:, extremes] != "").any(axis=1)
    uses_extremes = is_missing[:, 0].any(axis=1) & ~is_missing[:, extremes].any(axis=(1, 2)) & ~has_extreme_error
    normals[uses_extremes, 0] = normals[uses_extremes, extremes].mean(axis=1)
    errors[uses_extremes, 0] = ""
    has_only_invalid_extremes = is_missing[:, 0].all(axis=1) & has_extreme_error
    errors[has_only_invalid_extremes, 0] = errors[has_only_invalid_extremes, extremes].max(axis=1)
    first_errors = [next(filter(None, messages), "") for messages in errors[:, : len(VARIABLES)]]
    return normals[:, : len(VARIABLES)].astype(np.float32), first_errors
