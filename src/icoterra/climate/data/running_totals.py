"""Distinguishing running totals, such as ERA5-Land's accumulations since midnight, from amounts per step."""

import numpy as np

_MINUTES_PER_DAY = 1440
_MAX_DECREASE_FRACTION = 0.01  # of the increases; packed files have round-off
_MIN_CHANGE_COUNT = 2000
_MIN_INCREASE_TIME_COUNT = 6  # distinct times of day with increases, which identify a total that resets at any hour


def describe_running_totals(name: object) -> str:
    """Return the start of an error message about the variable `name`."""
    return f"{name} holds running totals, like ERA5-Land's daily accumulations"


class RunningTotalDetector:
    """Sums a sub-daily series' changes by time of day. A running total decreases only when it resets."""

    def __init__(self) -> None:
        self._increases = np.zeros(_MINUTES_PER_DAY)
        self._decreases = np.zeros(_MINUTES_PER_DAY)
        self._totals = np.zeros(_MINUTES_PER_DAY)
        self._step_counts = np.zeros(_MINUTES_PER_DAY)
        self._change_count = 0

    def add(self, values: np.ndarray, day_keys: np.ndarray) -> None:
        """Add (steps, locations) `values` at (steps,) `day_keys`, whose fractions are the time of day."""
        is_consecutive = (np.diff(day_keys) > 0) & (np.diff(day_keys) < 1)
        changes = np.nan_to_num(np.diff(values, axis=0)[is_consecutive])
        minutes = np.round(day_keys * _MINUTES_PER_DAY).astype(int) % _MINUTES_PER_DAY
        np.add.at(self._increases, minutes[1:][is_consecutive], changes.clip(min=0).sum(axis=1))
        np.add.at(self._decreases, minutes[1:][is_consecutive], -changes.clip(max=0).sum(axis=1))
        np.add.at(self._totals, minutes, np.nansum(values, axis=1))
        np.add.at(self._step_counts, minutes, 1)
        self._change_count += int(np.count_nonzero(changes))

    @property
    def has_enough_evidence(self) -> bool:
        return self._change_count >= _MIN_CHANGE_COUNT

    def find_closing_minute(self) -> int | None:
        """Return the minute of the day at which the running total is complete; None if it is no running total."""
        minutes = np.flatnonzero(self._step_counts)
        reset_index = self._decreases[minutes].argmax()
        other_minutes = np.delete(minutes, reset_index)
        increases = self._increases[other_minutes]
        if not increases.any() or self._decreases[other_minutes].sum() > _MAX_DECREASE_FRACTION * increases.sum():
            return None
        if not self._decreases.any():
            return _MINUTES_PER_DAY  # it never resets
        closing_minute = int(minutes[reset_index - 1])
        resets_at_midnight = reset_index == 0 or closing_minute == 0
        # Precipitation that falls only in the closing step has the same sum under both interpretations.
        is_accumulated = self._totals[other_minutes].sum() > self._totals[closing_minute]
        is_accumulated |= closing_minute == 0 and self._totals[minutes[reset_index]] > 0
        increases_all_day = np.count_nonzero(increases) >= _MIN_INCREASE_TIME_COUNT
        return closing_minute if (resets_at_midnight and is_accumulated) or increases_all_day else None
