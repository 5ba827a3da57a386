"""The spans of years that normals are averaged over."""

import re
from collections.abc import Sequence

import numpy as np

from icoterra.errors import InputError

YearSpan = tuple[int, int]  # the first and the last year, inclusive
STANDARD_SPAN = 1991, 2020  # the WMO's current period
UNSTATED_PERIOD = "not stated"
MIXED_PERIODS_MESSAGE = "the inputs must be either precomputed normals or a series of years; got both"


def choose_default_span(first_year: int, last_year: int) -> YearSpan:
    """Return `STANDARD_SPAN` if a series with these complete years covers it, and otherwise its last 30 years."""
    if first_year <= STANDARD_SPAN[0] and last_year >= STANDARD_SPAN[1]:
        return STANDARD_SPAN
    return max(first_year, last_year - 29), last_year


def find_full_year_span(year: np.ndarray, month: np.ndarray) -> YearSpan:
    """Return the years from the first January of a series to its last December."""
    month_keys = 12 * year + month - 1
    return int(month_keys.min() + 11) // 12, int(month_keys.max() + 1) // 12 - 1


def parse_span(text: str) -> YearSpan | None:
    """Return the first span in a name or title, such as `1981-2010`, or None."""
    match = re.search(r"(?<!\d)([12]\d{3})\s?[-–_]\s?([12]\d{3})(?!\d)", text)
    return (int(match[1]), int(match[2])) if match and match[1] < match[2] else None


def check_climatology_span(requested_span: YearSpan | None, declared_span: YearSpan | None) -> None:
    """Raise `InputError` if years are requested of precomputed normals that do not declare those years."""
    if requested_span and requested_span != declared_span:
        content = f"normals of {format_span(declared_span)}" if declared_span else "precomputed normals"
        first_year, last_year = requested_span
        raise InputError(f"the input holds {content}, not a series, so --years {first_year} {last_year} cannot apply")


def format_span(span: YearSpan | None) -> str:
    return UNSTATED_PERIOD if span is None else f"{span[0]}-{span[1]}"


def format_year_ranges(years: Sequence[int]) -> str:
    """Return the increasing `years` as text such as `1981–1990, 2001`."""
    runs = np.split(np.array(years), np.flatnonzero(np.diff(years) > 1) + 1)
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def compute_midpoint_gap(first_span: YearSpan, second_span: YearSpan) -> float:
    """Return the number of years between the middles of two spans."""
    return abs(sum(first_span) - sum(second_span)) / 2
