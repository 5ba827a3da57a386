"""The steps of a series on an evenly spaced time axis, so that a window is a range of positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from icoterra.experiments.tasks.fields.series import TimeStep

NO_STEP = -1
_DAYS_BY_CALENDAR = {"360_day": 360, "noleap": 365, "all_leap": 366}
DAYS_PER_YEAR = 365.25


class Clock(NamedTuple):
    """What a forecast needs to know of some dates. The arrays have one shape."""

    months: np.ndarray  # from 1
    hours: np.ndarray  # of the day in UTC, with any fraction
    year_fractions: np.ndarray

    @classmethod
    def from_dates(cls, dates: Sequence[Any]) -> "Clock":
        """`dates` are pandas' or cftime's."""
        hours = np.array([date.hour + date.minute / 60 for date in dates])
        days = np.array([date.timetuple().tm_yday for date in dates])
        year_length = _DAYS_BY_CALENDAR.get(getattr(dates[0], "calendar", ""), DAYS_PER_YEAR)
        return cls(np.array([date.month for date in dates]), hours, (days - 1 + hours / 24) / year_length)

    def select(self, index: Any) -> "Clock":
        return Clock(*(values[index] for values in self))


@dataclass(frozen=True)
class Timeline:
    """The dates of a series, with placeholders for those that it lacks."""

    dates: np.ndarray  # (positions,)
    steps: np.ndarray  # (positions,) the index in the series, or NO_STEP
    positions: np.ndarray  # (steps,) the inverse of `steps`
    clock: Clock

    @classmethod
    def from_dates(cls, dates: np.ndarray, step: TimeStep, horizon: int) -> "Timeline":
        """Fill each gap, and extend the end, for `horizon` steps.

        So for `horizon` positions after a step of the series, position + n is n steps later. A gap that is not a
        whole number of steps is filled for all of `horizon`, which keeps windows from crossing it.
        """
        all_dates: list[Any] = []
        positions = []
        for date, next_date in zip(dates, [*dates[1:], None], strict=True):
            positions.append(len(all_dates))
            all_dates.append(date)
            for count in range(1, max(horizon, 1) + 1):
                if next_date is not None and step.is_consecutive(all_dates[-1], next_date):
                    break
                all_dates.append(step.advance(date, count))
        steps = np.full(len(all_dates), NO_STEP)
        steps[positions] = np.arange(len(dates))
        return cls(np.array(all_dates, object), steps, np.array(positions), Clock.from_dates(all_dates))

    def find_windows(self, is_valid: ArrayLike, positions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the mask of `positions` for which the step at each of `offsets` exists and `is_valid` (steps,)."""
        is_valid_position = np.append(is_valid, False)[self.steps]
        windows = positions[:, None] + offsets
        return np.asarray(((windows >= 0) & is_valid_position[windows.clip(0)]).all(axis=1))
