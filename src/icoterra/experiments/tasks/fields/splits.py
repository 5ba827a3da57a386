"""Dividing a series in time into training, validation and test samples."""

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from icoterra.errors import InputError
from icoterra.experiments.tasks.fields.timeline import Timeline

Date = str | datetime.date
DEFAULT_VALIDATION = 0.1
DEFAULT_TEST = 0.2


class SplitOptions(NamedTuple):
    """As the task's options. Each period has a start or a fraction."""

    validation: float | None
    test: float | None
    validation_start: Date | None
    test_start: Date | None

    def check(self) -> None:
        periods = ("validation", self.validation, self.validation_start), ("test", self.test, self.test_start)
        for name, fraction, start in periods:
            if fraction is not None and start is not None:
                raise InputError(f"Give {name} or {name}_start, not both; got {fraction} and {start}.")
            if fraction is not None and not fraction > 0:
                raise InputError(f"{name} must be a fraction above 0; got {fraction}.")
        validation = self.validation or DEFAULT_VALIDATION
        test = self.test or DEFAULT_TEST
        if self.validation_start is None and self.test_start is None and validation + test >= 1:
            raise InputError(f"validation and test must add up to less than 1; got {validation} and {test}.")

    def find_boundaries(self, timestamps: Sequence[Any], step_has_data: np.ndarray) -> tuple[int, int]:
        """Return the first step of validation and of the test. The fractions are of the steps that have data."""
        steps = np.append(np.flatnonzero(step_has_data), len(step_has_data))
        step_count = len(steps) - 1
        test_position = step_count * (1 - (self.test or DEFAULT_TEST))
        if self.test_start is not None:
            test_position = int(np.searchsorted(steps, find_first_step(timestamps, self.test_start, "test_start")))
        validation_position = max(0, test_position - step_count * (self.validation or DEFAULT_VALIDATION))
        if self.validation_start is not None:
            first_step = find_first_step(timestamps, self.validation_start, "validation_start")
            validation_position = int(np.searchsorted(steps, first_step))
        validation_step, test_step = (int(steps[round(position)]) for position in (validation_position, test_position))
        if self.validation_start is not None and validation_step >= test_step:
            test_date = timestamps[min(test_step, len(timestamps) - 1)]
            raise InputError(f"validation_start must precede the test, from {test_date}; got {self.validation_start}.")
        return validation_step, test_step


def find_first_step(timestamps: Sequence[Any], date: Date, parameter: str) -> int:
    """Return the index of the first of `timestamps` at or after `date`. Their fields are compared, for any calendar."""
    try:
        start = pd.to_datetime(date, format="ISO8601", utc=True) if isinstance(date, str) else pd.Timestamp(date)
    except ValueError as error:
        raise InputError(f"{parameter} must be a date such as 2020-03-01 or 2020-03-01T06; got {date!r}.") from error
    start_fields = start.utctimetuple()[:6]
    for index, timestamp in enumerate(timestamps):
        if timestamp.timetuple()[:6] >= start_fields:
            return index
    raise InputError(f"{parameter} must not be later than the series' last step, {timestamps[-1]}; got {date}.")


def split_samples(
    timeline: Timeline, samples: np.ndarray, boundaries: Sequence[int], extents: Sequence[int]
) -> list[np.ndarray]:
    """Return the `samples` of each period whose whole window of targets lies in it.

    Args:
        timeline: That of the series.
        samples: The step of each sample's first target.
        boundaries: The step after each period.
        extents: For each period, the count of steps from a window's first target to its last.
    """
    periods = []
    for first_step, end_step, extent in zip([0, *boundaries], boundaries, extents, strict=False):
        candidates = samples[(samples >= first_step) & (samples < end_step)]
        last_position = timeline.positions[max(end_step - 1, 0)]
        periods.append(candidates[timeline.positions[candidates] + extent <= last_position])
    return periods
