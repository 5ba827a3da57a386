"""The means by calendar month of one gridded climate variable."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from icoterra.climate.data.periods import YearSpan, find_full_year_span, format_span, format_year_ranges
from icoterra.climate.data.plausibility import InputUnit, clip_negative_round_off
from icoterra.climate.data.running_totals import RunningTotalDetector, describe_running_totals
from icoterra.climate.data.units import parse_conversion, resolve_declared_unit
from icoterra.climate.data.variables import TEMPERATURES
from icoterra.errors import InputError, prefix_errors
from icoterra.fields.lattice import Axis
from icoterra.io.blocks import FieldReader, Selection
from icoterra.io.conventions import parse_unit
from icoterra.io.time_series import SeriesPart, VariableSeries
from icoterra.io.times import MEAN_DAYS_IN_MONTH, NO_YEAR, TimeSteps, compute_day_keys, count_steps_per_day

_MAX_BLOCK_VALUES = 2**23
_SAMPLE_AXIS_LENGTH = 64  # boxes along each axis of the subsample that is tested for running totals
_SAMPLE_STEP_COUNT = 96
_EMPTY_SPAN = 1, 0

PartWithSteps = tuple[SeriesPart[Axis], TimeSteps]


class ClimateSeries:
    """One climate variable whose steps are months, days or equal parts of a day.

    Args:
        variable: A key of `VARIABLE_ALIASES`.
        parts: The variable in each source, with its time steps.
        unit: The unit that the user gave, which replaces the declared ones.
    """

    def __init__(self, variable: str, parts: Sequence[PartWithSteps], unit: str | None) -> None:
        self.variable = variable
        closing_minute = None if variable in TEMPERATURES else _find_closing_minute(parts)
        if closing_minute is not None:
            unit = unit or parts[0][0].unit
            _check_running_totals(variable, parts[0][0].field.name, unit, closing_minute)
            parts = _select_daily_totals(parts)
        self.storage = VariableSeries(variable, [part for part, _ in parts])
        self._year, self._month, day, self._days_in_month = _concatenate_steps(parts)
        self.is_climatology = bool((self._year == NO_YEAR).all())
        if not self.is_climatology and (self._year == NO_YEAR).any():
            raise InputError(f"{variable} mixes precomputed normals with a series of years")
        if sorted(self._month) == list(range(1, 13)) and np.ptp(self._year):  # the years are only labels
            self.is_climatology = True
            self._year = np.zeros_like(self._year)
            self._days_in_month = MEAN_DAYS_IN_MONTH[self._month - 1]
        self._month_key = 12 * self._year + self._month - 1
        steps_per_day = count_steps_per_day(self._year, self._month, day)
        self._check_unique_steps(day, steps_per_day)

        # For each step, the number of steps that its month has and should have.
        _, inverse, counts = np.unique(self._month_key, return_inverse=True, return_counts=True)
        self._actual_step_counts = counts[inverse]
        self._expected_step_counts = self._days_in_month * steps_per_day if steps_per_day else np.ones(len(day))
        # Some daily products omit one day of a leap year.
        self._is_complete = self._actual_step_counts >= self._expected_step_counts - steps_per_day

        units = [
            unit or resolve_declared_unit(variable, part.field, part.dataset.attrs, steps_per_day) for part, _ in parts
        ]
        self._conversions = [parse_conversion(variable, part_unit) for part_unit in units]
        self.input_unit = InputUnit(units[0], is_monthly=not steps_per_day)

    def _check_unique_steps(self, day: np.ndarray, steps_per_day: int) -> None:
        step_in_month = np.floor(day * steps_per_day + 1e-3)
        keys = self._month_key * (step_in_month.max() + 1) + step_in_month
        self.storage.sort_steps(keys, 1, self._format_month, hint="the data is neither monthly nor daily")

    def _format_month(self, step: int) -> str:
        return f"month {self._month[step]}" if self.is_climatology else f"{self._year[step]}-{self._month[step]:02}"

    def find_full_year_span(self) -> YearSpan:
        """Return the years from the first complete January to the last complete December. The span may be empty."""
        if not self._is_complete.any():
            return _EMPTY_SPAN
        return find_full_year_span(self._year[self._is_complete], self._month[self._is_complete])

    def check_coverage(self, spans: Sequence[YearSpan]) -> None:
        """Raise `InputError` unless every month of `spans` is complete."""
        complete_months = set(self._month_key[self._is_complete].tolist())
        required_years = sorted({year for first, last in spans for year in range(first, last + 1)})
        missing_years = [
            year for year in required_years if not complete_months.issuperset(range(12 * year, 12 * year + 12))
        ]
        if missing_years and self.is_climatology:
            raise InputError(f"{self.variable} must have 12 complete months; got {len(complete_months)}")
        if missing_years:
            raise InputError(
                f"normals of {', '.join(map(format_span, spans))} need every month of {self.variable}, but "
                f"{format_year_ranges(missing_years)} are missing or incomplete "
                f"(the data has {format_year_ranges(np.unique(self._year).tolist())})"
            )

    def accumulate_means(self, spans: Sequence[YearSpan], tile: Selection, means: np.ndarray) -> None:
        """Add the means of `spans` to (spans, 12, *tile's axes) `means`, in °C or mm per month.

        A mean is NaN if any of its values is missing. Each step is read once for all spans.
        """
        first_years, last_years = np.transpose(spans)
        year_counts = last_years - first_years + 1
        is_in_span = (first_years <= self._year[:, None]) & (self._year[:, None] <= last_years)  # (steps, spans)
        max_steps = max(1, _MAX_BLOCK_VALUES // math.prod(means.shape[2:]))
        for steps, values in self.storage.iter_blocks(is_in_span.any(axis=1), tile, max_steps):
            month_starts = np.flatnonzero(np.diff(self._month_key[steps])) + 1
            for offset, month_values in zip([0, *month_starts], np.split(values, month_starts), strict=True):
                step = steps.start + offset
                contribution = self._compute_contribution(step, month_values)
                for span_index in np.flatnonzero(is_in_span[step]):
                    means[span_index, self._month[step] - 1] += contribution / year_counts[span_index]
        clip_negative_round_off(self.variable, means)

    def _compute_contribution(self, step: int, values: np.ndarray) -> np.ndarray:
        """Return what `values`, which start at `step` and lie in one month, add to that month's converted value."""
        conversion = self._conversions[self.storage.part_indices[step]]
        step_fraction = 1 / self._actual_step_counts[step]
        weight = step_fraction * conversion.compute_factor(self._days_in_month[step], self._expected_step_counts[step])
        return values.sum(axis=0, dtype=float) * weight + conversion.offset * step_fraction * len(values)


def _concatenate_steps(parts: Sequence[PartWithSteps]) -> list[np.ndarray]:
    """Return the year, month, day and month length of each step of `parts`."""
    fields = ("year", "month", "day", "days_in_month")
    return [np.concatenate([getattr(steps, name) for _, steps in parts]) for name in fields]


def _find_closing_minute(parts: Sequence[PartWithSteps]) -> int | None:
    """Return the minute of the day at which a running total is complete; None for any other series."""
    year, month, day, _ = _concatenate_steps(parts)
    declared_unit = parse_unit(parts[0][0].unit)
    is_rate = declared_unit is not None and any(map(declared_unit.is_convertible, ("m s-1", "kg m-2 s-1")))
    if is_rate or count_steps_per_day(year, month, day) < 2:
        return None
    detector = RunningTotalDetector()
    for values, day_keys in _iter_subsamples(parts):
        detector.add(np.abs(values), day_keys)
        if detector.has_enough_evidence:
            break
    return detector.find_closing_minute()


def _iter_subsamples(parts: Sequence[PartWithSteps]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (steps, boxes) values of a strided lattice with their (steps,) day keys, a few days at a time."""
    for part, steps in parts:
        reader = FieldReader(part.field)  # the part's reader would count out-of-range values twice
        strides: Selection = {
            axis: slice(None, None, math.ceil(part.field.sizes[axis] / _SAMPLE_AXIS_LENGTH)) for axis in ("lat", "lon")
        }
        day_keys = compute_day_keys(steps.year, steps.month, steps.day)
        dims = list(dict.fromkeys([part.time_dim, *part.field.dims]))
        for start in range(0, len(day_keys), _SAMPLE_STEP_COUNT):
            block = slice(start, start + _SAMPLE_STEP_COUNT)
            with prefix_errors(part.source_name):
                values = reader.read({**strides, part.time_dim: block}, dims)
            yield values.reshape(len(values), -1), day_keys[block]


def _check_running_totals(variable: str, field_name: object, unit: str, closing_minute: int) -> None:
    """Raise `InputError` unless the steps at 00:00 can be read as daily totals."""
    problem = describe_running_totals(field_name)
    if closing_minute:
        raise InputError(
            f"{problem}, but they are not complete at 00:00. Include the 00:00 UTC steps, or give each step's amount"
        )
    if not unit or parse_conversion(variable, unit.removesuffix("/day")).interval != "step":
        raise InputError(f"{problem}, so its unit must be a depth, as in --units {variable}=m; got {unit!r}")


def _select_daily_totals(parts: Sequence[PartWithSteps]) -> list[PartWithSteps]:
    """Reduce `parts` in place to their steps at 00:00, each dated to the preceding day. Return the non-empty ones."""
    daily_parts = []
    for part, steps in parts:
        midnights = np.flatnonzero(steps.day % 1 == 0)
        if not len(midnights):
            continue
        months = (12 * (steps.year[midnights] - 1970) + steps.month[midnights] - 1).astype("datetime64[M]")
        dates = pd.DatetimeIndex(months.astype("datetime64[D]") + (steps.day[midnights].astype(int) - 1))
        year, month, day, days_in_month = map(np.asarray, (dates.year, dates.month, dates.day - 1, dates.days_in_month))
        part.keep_steps(midnights)
        daily_parts.append((part, TimeSteps(year, month, day, days_in_month)))
    return daily_parts
