"""Averaging the readings of stations to normals, with the WMO's tolerance for gaps.

In these readings, `station` and `variable_index` are indices into the result.
"""

import numpy as np
import pandas as pd

from icoterra.climate.data.periods import (
    MIXED_PERIODS_MESSAGE,
    YearSpan,
    choose_default_span,
    find_full_year_span,
    format_span,
    format_year_ranges,
)
from icoterra.climate.data.plausibility import (
    NEGATIVE_TOLERANCES,
    VALID_RANGES,
    InputUnit,
    UnitCheck,
    clip_negative_round_off,
)
from icoterra.climate.data.running_totals import RunningTotalDetector, describe_running_totals
from icoterra.climate.data.variables import TEMPERATURES
from icoterra.errors import InputError, print_warning
from icoterra.io.month_names import MONTHS
from icoterra.io.times import MEAN_DAYS_IN_MONTH, compute_day_keys

_MIN_STEP_FRACTION = 0.89  # of a month, which may therefore lack three days
_MIN_YEAR_FRACTION = 0.8  # of the period, for each calendar month
# Slightly beyond the world records, in °C and mm.
_MIN_TEMPERATURE = -95
_MAX_TEMPERATURE = 60
_MAX_DAILY_DEPTH = 2000
_MAX_MONTHLY_DEPTH = 9500
_FILL_VALUES = (999.9, 9999, 9999.9)
_MAX_DISTINCT_FILL_VALUES = 2  # in one variable
_SERIES_COLUMNS = ["station", "variable_index"]
_MONTH_COLUMNS = [*_SERIES_COLUMNS, "year", "month"]


def compute_station_normals(
    readings: pd.DataFrame, shape: tuple[int, int, int], requested_span: YearSpan | None
) -> tuple[np.ndarray, np.ndarray, YearSpan | None]:
    """Return the normals, the (stations, variables) error messages, and the years averaged, if there are any.

    Args:
        readings: As `add_conversions` returns them.
        shape: (stations, variables, 12).
        requested_span: The years to average; by default, those of `choose_default_span`.
    """
    has_year = readings["year"] > 0
    if has_year.any() and not has_year.all():
        raise InputError(MIXED_PERIODS_MESSAGE)
    span = None
    if has_year.all():
        span = requested_span or _choose_span(readings)
        readings = _select_span(readings, span)
    _check_no_running_totals(readings[(readings["steps_per_day"] > 1) & ~readings["variable"].isin(TEMPERATURES)])
    readings = _convert_values(readings, is_series=span is not None)
    _check_pet_sign(readings[readings["variable"] == "pet"])
    errors = np.full(shape[:2], "", object)
    _record_errors(errors, readings[readings["is_unreadable"]], "{text!r} is not a number")
    _record_errors(errors, readings[readings.duplicated([*_MONTH_COLUMNS, "day"])], "it is given twice")
    if span:
        readings = _mask_impossible_values(readings)
    normals, year_counts = _average_by_calendar_month(readings, shape)
    if span:
        _reject_short_records(normals, year_counts, errors, readings, span)
    for variable_index, variable in readings.groupby("variable_index")["variable"].first().items():
        clip_negative_round_off(variable, normals[:, variable_index])
    return normals, errors, span


def count_readings_per_day(readings: pd.DataFrame) -> np.ndarray:
    """Return, for each reading, the number of steps per day in its month; 0 for monthly values."""
    # If most months of a series have one date, that date stands for its month.
    has_several_days = readings.groupby(_MONTH_COLUMNS)["day"].transform("nunique") > 1
    is_daily = has_several_days.groupby([readings[column] for column in _SERIES_COLUMNS]).transform("mean") > 0.5
    if not (readings["day"] % 1).any():
        return is_daily.to_numpy(int)
    ordered = readings.sort_values([*_MONTH_COLUMNS, "day"])
    spacing = ordered.groupby(_MONTH_COLUMNS)["day"].diff()
    month_columns = [ordered[column] for column in _MONTH_COLUMNS]
    median_spacing = spacing.where(spacing > 0).groupby(month_columns).transform("median")
    steps_per_day = (1 / median_spacing).round().fillna(1).clip(lower=1)
    return (steps_per_day.reindex(readings.index) * is_daily).to_numpy(int)


def _choose_span(readings: pd.DataFrame) -> YearSpan:
    """Return the default span within the complete years in which both temperature and precipitation have a value."""
    first_year, last_year = find_full_year_span(readings["year"].to_numpy(), readings["month"].to_numpy())
    present = readings[readings["value"].notna() & (readings["variable"] != "pet")]
    for _, years in present["year"].groupby(present["variable"].isin(TEMPERATURES)):
        first_year = max(first_year, int(years.min()))
        last_year = min(last_year, int(years.max()))
    if first_year > last_year:
        raise InputError("there is no complete year with both temperature and precipitation")
    return choose_default_span(first_year, last_year)


def _select_span(readings: pd.DataFrame, span: YearSpan) -> pd.DataFrame:
    if span[0] < readings["year"].min() or span[1] > readings["year"].max():
        available_years = format_year_ranges(np.unique(readings["year"]).tolist())
        raise InputError(f"normals of {format_span(span)} cannot come from a series of {available_years}")
    is_inside = readings["year"].between(*span)
    if not is_inside.all():
        print_warning(
            f"{(~is_inside).sum():,} values lie outside {format_span(span)}, and are left out. "
            "--years sets another period."
        )
    return readings[is_inside]


def _check_no_running_totals(sub_daily_readings: pd.DataFrame) -> None:
    for (_, variable), rows in sub_daily_readings.groupby(["station", "variable"]):
        rows = rows.sort_values(["year", "month", "day"])
        amounts = rows["value"].mask((rows["value"] < 0) | rows["value"].isin(_FILL_VALUES))
        detector = RunningTotalDetector()
        detector.add(amounts.to_numpy()[:, None], compute_day_keys(*rows[["year", "month", "day"]].to_numpy().T))
        if detector.find_closing_minute() is not None:
            raise InputError(f"{describe_running_totals(variable)}. Give the amount of each step")


def _convert_values(readings: pd.DataFrame, is_series: bool) -> pd.DataFrame:
    """Return `readings` with `value` in °C or mm per month, its `raw_value`, and the `step_count` of its month."""
    month_index = readings["month"].to_numpy() - 1
    if is_series:
        months = (12 * (readings["year"].to_numpy() - 1970) + month_index).astype("datetime64[M]")
        days_in_month = ((months + 1).astype("datetime64[D]") - months).astype(float)
    else:
        days_in_month = MEAN_DAYS_IN_MONTH[month_index]
    steps_per_day = readings["steps_per_day"].to_numpy()
    step_count = np.where(steps_per_day > 0, days_in_month * steps_per_day, 1)
    # A month with extra reports has more steps than its median spacing implies.
    reading_count = readings.groupby(_MONTH_COLUMNS)["day"].transform("size")
    step_count = np.where(steps_per_day > 1, np.maximum(step_count, reading_count), step_count)
    factor = np.select([readings["interval"] == "day", readings["interval"] == "step"], [days_in_month, step_count], 1)
    return readings.assign(
        value=readings["value"] * readings["scale"] * factor + readings["offset"],
        raw_value=readings["value"],
        day=np.where(steps_per_day > 0, readings["day"], 0),
        step_count=step_count,
    )


def _check_pet_sign(pet_readings: pd.DataFrame) -> None:
    """Reject negative PET before it is masked as impossible. Fill values, which are still present, must not count."""
    pet_readings = pet_readings[pet_readings["value"].abs() < VALID_RANGES["pet"][1]]
    if pet_readings.loc[pet_readings["value"] < 0, "raw_value"].nunique() > _MAX_DISTINCT_FILL_VALUES:
        unit_check = UnitCheck(units={"pet": InputUnit(pet_readings["unit"].iloc[0])})
        unit_check.add_pet(pet_readings.groupby(["station", "month"])["value"].median().unstack().to_numpy())
        unit_check.check()


def _record_errors(errors: np.ndarray, invalid_readings: pd.DataFrame, template: str) -> None:
    """Store a message for the first invalid reading of each station and variable. `template` may name its columns."""
    for _, reading in invalid_readings.drop_duplicates(_SERIES_COLUMNS).iterrows():
        prefix = f"{_format_line(reading)}{reading['variable']}, {MONTHS[reading['month'] - 1]}"
        errors[reading["station"], reading["variable_index"]] = f"{prefix}: {template.format(**reading)}"


def _format_line(reading: pd.Series) -> str:
    """Return the start of a message about `reading`. A reading from a Dataset has no line."""
    return f"line {reading['line']}, " if reading["line"] else ""


def _mask_impossible_values(readings: pd.DataFrame) -> pd.DataFrame:
    """Replace impossible values by NaN. A single fill value would bias a mean without putting it out of range."""
    value = readings["value"]
    max_depth = np.where(readings["step_count"] > 1, _MAX_DAILY_DEPTH, _MAX_MONTHLY_DEPTH)
    is_impossible_depth = (value < -max(NEGATIVE_TOLERANCES.values())) | (value / readings["step_count"] > max_depth)
    is_impossible_temperature = (value < _MIN_TEMPERATURE) | (value > _MAX_TEMPERATURE)
    is_impossible = np.where(readings["variable"].isin(TEMPERATURES), is_impossible_temperature, is_impossible_depth)
    is_impossible = is_impossible | readings["raw_value"].isin(_FILL_VALUES)
    if is_impossible.any():
        example = readings[is_impossible].iloc[0]
        print_warning(
            f"{is_impossible.sum():,} values are impossible, such as {example['raw_value']:g} ({_format_line(example)}"
            f"{example['variable']}), and count as missing. If their unit is wrong, give it with --units."
        )
    return readings.assign(value=value.mask(is_impossible))


def _average_by_calendar_month(readings: pd.DataFrame, shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the means over the months that have enough steps, and the number of years in each mean."""
    months = readings.groupby(_MONTH_COLUMNS).agg(
        value=("value", "mean"), value_count=("value", "count"), step_count=("step_count", "first")
    )
    months = months[months["value_count"] >= _MIN_STEP_FRACTION * months["step_count"]]
    means = months.groupby([*_SERIES_COLUMNS, "month"])["value"].agg(["mean", "count"]).reset_index()
    indices = means["station"], means["variable_index"], means["month"] - 1
    normals = np.full(shape, np.nan)
    normals[indices] = means["mean"]
    year_counts = np.zeros(shape, int)
    year_counts[indices] = means["count"]
    return normals, year_counts


def _reject_short_records(
    normals: np.ndarray, year_counts: np.ndarray, errors: np.ndarray, readings: pd.DataFrame, span: YearSpan
) -> None:
    """Set the `normals` with too few years to NaN and record their `errors`, both in place."""
    span_length = span[1] - span[0] + 1
    min_year_count = int(np.ceil(_MIN_YEAR_FRACTION * span_length - 1e-9))
    normals[year_counts < min_year_count] = np.nan
    for index, variable in readings.groupby(_SERIES_COLUMNS)["variable"].first().items():
        counts = year_counts[index]
        is_required = variable != "pet" or counts.any()
        if counts.min() < min_year_count and is_required and not errors[index]:
            errors[index] = (
                f"{variable} has {counts.min()} usable years for {MONTHS[counts.argmin()]} in {format_span(span)}, "
                f"and a normal needs {min_year_count}"
            )
    if missing_count := int((span_length - year_counts)[year_counts >= min_year_count].sum()):
        print_warning(
            f"{missing_count:,} months are missing from the series. Their normals are means of the other years."
        )
