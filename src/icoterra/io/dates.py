"""Parsing the date and time formats that occur in tables."""

import re

import numpy as np
import pandas as pd

from icoterra.errors import InputError
from icoterra.io.month_names import MONTHS, parse_months

_MONTHLY_FORMATS = ["%Y %m", "%Y%m", "%m %Y", "%b %Y", "%Y %b", "%b %y", "%y %b", "%m %y", "%y %m"]
_DAILY_FORMATS = ["%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"]
_DAILY_FORMATS += ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y"]
CLOCK_PATTERN = (
    r"(?i:(?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d(?:\.\d+)?)? ?(?P<meridiem>[ap]m)? ?"
    r"(?:z|utc|gmt)? ?(?:(?P<offset>[+-]\d\d):?\d\d)?(?:[a-z]{3,4})?)"
)
_WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
# Punctuation, the M of 1991M01, East Asian units, or the boundary between digits and letters, as in 01Jan1991.
_SEPARATOR = re.compile(r"[-/.,'’\s年月日]+|(?<=\d)M(?=\d)|(?<=\d)(?=[^\W\d])|(?<=[^\W\d])(?=\d)")
_EXCEL_EPOCH = "1899-12-30"
# A series of Excel serial dates must end between 1927 and 2100; smaller numbers may be years.
_EXCEL_END_DAY_RANGE = 10_000, 73_415


def parse_dates(text: pd.Series) -> dict[str, np.ndarray]:
    """Return the `year`, `month` and `day` of each of `text`, which is indexed by line number.

    `day` counts from 1 and has the time of day as its fraction. It is 0 if the format has no day. One format must fit
    all texts. Where day and month could be swapped, the order that gives more distinct months is used.
    """
    codes, unique_texts = pd.factorize(text)
    timestamps = pd.Series(unique_texts, dtype=str)
    dates = _parse_excel_days(timestamps)
    if dates is None:
        timestamps = timestamps.str.replace(r"^(\d{8})T?(\d\d):?(\d\d)?$", _split_compact_timestamp, regex=True)
        parts = timestamps.str.extract(rf"^(?P<date>.*?)(?:[T ,]+{CLOCK_PATTERN})?$")
        dates, has_day = _parse_calendar_dates(parts["date"].fillna(""))
        day_fraction = _compute_day_fraction(parts)
    else:
        has_day = True
        day_fraction = ((dates - dates.normalize()) / pd.Timedelta(days=1)).to_numpy()
    if dates.hasnans:
        row = np.argmax(dates.isna()[codes])
        raise InputError(f"line {text.index[row]}: {text.iloc[row]!r} is not a month or a date")
    day = (dates.day.to_numpy() + day_fraction) * has_day
    return {"year": dates.year.to_numpy()[codes], "month": dates.month.to_numpy()[codes], "day": day[codes]}


def parse_day_fractions(text: pd.Series) -> np.ndarray:
    """Return the fraction of a day for times such as `6`, `06:30`, `0630` or `6:30 PM`; NaN for any other text."""
    clocks = text.str.replace(r"^(\d\d?)(\d\d)$", r"\1:\2", regex=True)
    clocks = clocks.str.replace(r"^(\d\d?)(?:\.0)?$", r"\1:00", regex=True)
    parts = clocks.str.extract(f"^{CLOCK_PATTERN}$")
    return np.where(parts["hour"].isna(), np.nan, _compute_day_fraction(parts))


def expand_two_digit_years(years: np.ndarray, months: np.ndarray) -> np.ndarray:
    """Return four-digit years for `years` from 0 to 99: the latest contiguous series that is not in the future."""
    unique_years = np.unique(years)
    last_two_digits = unique_years[np.diff(unique_years, append=unique_years[0] + 100).argmax()]
    today = pd.Timestamp.now()
    last_year = today.year - (today.year - last_two_digits) % 100
    if (last_year, months[years == last_two_digits].max()) > (today.year, today.month):
        last_year -= 100
    return last_year - (last_two_digits - years) % 100


def _split_compact_timestamp(match: re.Match[str]) -> str:
    return f"{match[1]} {match[2]}:{match[3] or '00'}"


def _compute_day_fraction(parts: pd.DataFrame) -> np.ndarray:
    """Return the time of day from the groups of `CLOCK_PATTERN`. Daylight saving is undone, so no hour repeats."""
    hour, minute, offset = (parts[name].astype(float).fillna(0) for name in ("hour", "minute", "offset"))
    meridiem = parts["meridiem"].fillna("").astype(str).str.lower()
    hour = hour.mask(meridiem != "", hour % 12 + 12 * (meridiem == "pm"))
    return ((hour + minute / 60 - (offset - offset.min())) / 24).to_numpy()


def _parse_excel_days(timestamps: pd.Series) -> pd.DatetimeIndex | None:
    """Parse `timestamps` as Excel serial dates. Return None if they are not."""
    is_number = timestamps.str.fullmatch(r"\d{1,5}(?:[.,]\d+)?")
    days = timestamps.where(is_number).str.replace(",", ".").astype(float)
    if is_number.mean() <= 0.5 or not _EXCEL_END_DAY_RANGE[0] <= days.max() <= _EXCEL_END_DAY_RANGE[1]:
        return None
    return pd.DatetimeIndex(pd.to_datetime(days, unit="D", origin=_EXCEL_EPOCH)).round("min")


def _parse_calendar_dates(texts: pd.Series) -> tuple[pd.DatetimeIndex, bool]:
    """Return the dates, NaT where the best format does not fit, and whether that format has a day."""
    codes, unique_texts = pd.factorize(texts)
    normalized = unique_texts.str.replace(_WEEKDAY, "", regex=True).str.replace(_SEPARATOR, " ", regex=True)
    normalized = normalized.str.split().str.join(" ")
    normalized = _translate_month_names(normalized)
    max_length = normalized.str.len().max()
    # A format without separators needs texts of exactly its length, in which %Y has four digits.
    formats = [
        pattern for pattern in (*_MONTHLY_FORMATS, *_DAILY_FORMATS) if " " in pattern or max_length == len(pattern) + 2
    ]
    candidates = [
        pattern for pattern in formats if pd.notna(pd.to_datetime(normalized[0], format=pattern, errors="coerce"))
    ]
    dates_by_format = {
        pattern: pd.to_datetime(normalized, format=pattern, errors="coerce") for pattern in candidates or formats[:1]
    }
    best_format, *other_formats = sorted(dates_by_format, key=lambda pattern: _score_dates(dates_by_format[pattern]))
    dates = dates_by_format[best_format]
    if dates.hasnans:
        return dates[codes], False
    for other_format in other_formats:
        other_dates = dates_by_format[other_format]
        if _score_dates(other_dates) == _score_dates(dates) and not other_dates.equals(dates):
            example = unique_texts[other_dates != dates][0]
            raise InputError(f"in {example}, the day could come first or the month. Write dates as 1991-01-31")
    if "%y" in best_format and best_format in _MONTHLY_FORMATS and _is_day_of_month(dates.year % 100, dates.month):
        raise InputError(f"{unique_texts[0]} seems to be a day with no year. Give its month and day in two columns")
    if "%y" in best_format:
        years = expand_two_digit_years(dates.year.to_numpy() % 100, dates.month.to_numpy())
        fields = pd.DataFrame({"year": years, "month": dates.month, "day": dates.day})
        dates = pd.DatetimeIndex(pd.to_datetime(fields, errors="coerce"))
    return dates[codes], best_format in _DAILY_FORMATS


def _score_dates(dates: pd.DatetimeIndex) -> tuple[int, int]:
    """Return a sort key for a format's result: fewest unparsed dates first, then most distinct months."""
    return dates.isna().sum(), -dates.month.nunique()


def _is_day_of_month(numbers: pd.Index, months: pd.Index) -> bool:
    """Return whether `numbers`, parsed as two-digit years, cover 1 to 31 but are below 30 in February."""
    return set(numbers) == set(range(1, 32)) and numbers[months == 2].max() < 30


def _translate_month_names(texts: pd.Index) -> pd.Index:
    """Replace month names by the English abbreviations that pandas parses."""
    words = texts.to_series().str.findall(r"[^\W\d_]+").explode().dropna().unique()
    abbreviations = {word: MONTHS[month - 1][:3] for word, month in parse_months(words).items() if month}
    if not abbreviations:
        return texts
    return texts.str.replace(r"[^\W\d_]+", lambda match: abbreviations.get(match[0], match[0]), regex=True)
