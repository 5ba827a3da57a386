"""The year, month and day of each row of a station table, from whichever columns give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from icoterra.errors import InputError
from icoterra.io.dates import expand_two_digit_years, parse_dates, parse_day_fractions
from icoterra.io.month_names import parse_months

_MAX_VALUES = {"day": 31, "day_of_year": 366}


def read_row_dates(columns: Mapping[str, pd.Series], months: np.ndarray) -> dict[str, Any]:
    """Return the `year`, `month` and `day` of each row; a year or day that the table does not give is 0.

    Args:
        columns: Text columns by their key in `DATE_KEYS`, indexed by line number.
        months: The result of `parse_month_column` for the column `month`, or else for `date`.
    """
    if "day_of_year" in columns and "date" not in columns and not {"month", "day"} <= set(columns):
        dates = _convert_days_of_year(columns)
    else:
        dates = _read_calendar_columns(columns, months)
    if "hour" in columns:
        day_fraction = parse_day_fractions(columns["hour"])
        _check_cells(columns["hour"], day_fraction <= 1, "a time of day")
        dates["day"] = np.floor(dates["day"]) + day_fraction
    return dates


def parse_month_column(text: pd.Series) -> np.ndarray:
    """Return the month of each cell, or 0 for a cell that is not a month's name or number."""
    return text.map(parse_months(text.unique())).to_numpy(int)


def parse_year_column(text: pd.Series | None, months: np.ndarray | None = None) -> np.ndarray | int:
    """Return each row's year; 0 if `text` is None or holds no years, as a column of annual totals does.

    Two-digit years are accepted only in rows that each have one of `months`, where they cannot be totals.
    """
    if text is None:
        return 0
    if months is not None and text.str.fullmatch(r"\d\d?").all() and text.nunique() > 1:
        return expand_two_digit_years(text.to_numpy(int), months)
    return _parse_integers(text, "year") if text.str.fullmatch(r"\d{4}(\.0)?").any() else 0


def _read_calendar_columns(columns: Mapping[str, pd.Series], months: np.ndarray) -> dict[str, Any]:
    text = columns["month" if "month" in columns else "date"]
    if not months.any():
        return parse_dates(text)
    _check_cells(text, months > 0, "a month")
    lacks_year_or_day = not {"year", "day"} <= set(columns)
    if lacks_year_or_day and "date" in columns and columns["date"].str.contains(r"\d{4}|\d[-/.]\d+[-/.]\d").all():
        dates = parse_dates(columns["date"])
        if (dates["month"] == months).all():
            return dates
    days = _parse_integers(columns["day"], "day") if "day" in columns else np.zeros(len(months))
    return {"year": parse_year_column(columns.get("year"), months), "month": months, "day": days}


def _convert_days_of_year(columns: Mapping[str, pd.Series]) -> dict[str, Any]:
    day_of_year = _parse_integers(columns["day_of_year"], "day_of_year")
    year = parse_year_column(columns.get("year"), np.ones_like(day_of_year))
    default_year = 2000 if day_of_year.max() == _MAX_VALUES["day_of_year"] else 2001  # a leap year only if needed
    year_starts = (np.where(year > 0, year, default_year) - 1970).astype("datetime64[Y]")
    dates = pd.DatetimeIndex(year_starts.astype("datetime64[D]") + (day_of_year - 1))
    _check_cells(columns["day_of_year"], dates.day_of_year == day_of_year, "a day of its year")
    return {"year": year, "month": dates.month.to_numpy(), "day": dates.day.to_numpy()}


def _parse_integers(text: pd.Series, key: str) -> np.ndarray:
    values = text.where(text.str.fullmatch(r"\d{1,4}(\.0)?")).astype(float).to_numpy()
    _check_cells(text, values <= _MAX_VALUES.get(key, np.inf), f"a {key.replace('_', ' ')}")
    return values.astype(int)


def _check_cells(text: pd.Series, is_valid: np.ndarray, expected: str) -> None:
    if not is_valid.all():
        row = np.argmin(is_valid)
        raise InputError(f"line {text.index[row]}: {text.iloc[row]!r} is not {expected}")
