"""The normals and scales of a series, from its training period alone."""

from collections.abc import Sequence

import numpy as np

from icoterra.errors import InputError
from icoterra.experiments.tasks.base import Arrays
from icoterra.experiments.tasks.fields.encoding import compute_scaling, get_normal_indices
from icoterra.experiments.tasks.fields.series import SECONDS_PER_DAY, FieldSeries, TimeStep
from icoterra.experiments.tasks.fields.timeline import Clock, Timeline
from icoterra.experiments.tasks.fields.windows import WindowReader

_MAX_NORMAL_VALUES = 2**28
_MAX_VALUES_FOR_CHANGES = 2**26  # a scale needs only a sample of the steps
_MIN_CHANGE_FRACTION = 1e-3  # of the spread
_ROUND_OFF = 1e-3  # of a variable's range: how far below 0 packing may put it


def choose_normals(clock: Clock, years: np.ndarray, is_training: np.ndarray, step: TimeStep) -> tuple[bool, list[int]]:
    """Return whether normals are by month, and their hours. The arrays are of the steps that have data."""
    # Monthly normals need each month that occurs to be in two of the training years.
    year_counts = [len(set(years[is_training & (clock.months == month)])) for month in set(clock.months)]
    hours = np.unique(clock.hours[is_training].astype(int)).tolist() if 0 < step.seconds < SECONDS_PER_DAY else [0]
    return min(year_counts) >= 2, hours


class SeriesStatistics:
    """The moments of every channel over the steps before `training_end`, by Welford's algorithm."""

    def __init__(
        self,
        series: FieldSeries,
        reader: WindowReader,
        timeline: Timeline,
        training_end: int,
        seasonal: bool,
        hours: Sequence[int],
    ) -> None:
        self._series = series
        self._reader = reader
        self._timeline = timeline
        self._training_end = training_end
        self._normal_indices = get_normal_indices(timeline.clock.select(timeline.positions), seasonal, hours)
        shape = (12 if seasonal else 1) * len(hours), len(series.names), series.box_count
        if np.prod(shape) > _MAX_NORMAL_VALUES:
            raise InputError(
                f"{series.description}: its normals may have up to {_MAX_NORMAL_VALUES:,} values; got "
                f"{np.prod(shape):,}. Coarsen or crop it, or give fewer inputs or levels."
            )
        means = np.zeros(shape)
        counts = np.zeros(shape, np.int32)
        squares = np.zeros(shape[1:])
        self._minima = np.full(len(series.names), np.inf)
        self._maxima = np.full(len(series.names), -np.inf)
        for steps in reader.split_into_chunks(np.arange(training_end)):
            chunk = reader.read(steps)
            self._minima = np.fmin(self._minima, np.fmin.reduce(chunk, axis=(0, 2)))
            self._maxima = np.fmax(self._maxima, np.fmax.reduce(chunk, axis=(0, 2)))
            for index, values in zip(self._normal_indices[steps], chunk, strict=True):
                is_known = np.isfinite(values)
                counts[index] += is_known
                departures = np.where(is_known, values - means[index], 0)
                means[index] += departures / np.maximum(counts[index], 1)
                squares += departures * np.where(is_known, values - means[index], 0)
        self._spreads = np.sqrt(squares @ series.areas / np.maximum(counts.sum(axis=0) @ series.areas, 1e-30))
        self._normals = np.where(counts > 0, means, np.nan)

    def select_non_negative(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that are not negative in training. An anomaly can keep its variable's metadata."""
        is_non_negative = self._minima >= -_ROUND_OFF * (self._maxima - self._minima)
        return [name for name in names if is_non_negative[self._series.names.index(name)]]

    def build_arrays(self, forcing_count: int, lead: int, vectors: Sequence[tuple[str, str]]) -> Arrays:
        """Return the arrays of a `FieldEncoding`. The series' last `forcing_count` channels are forcings."""
        names = self._series.names
        count = len(names) - forcing_count
        if not self._spreads[:count].all():
            raise InputError(
                f"{self._series.description}: {names[self._spreads[:count].argmin()]} never departs from its normals "
                "in training, so it cannot be standardised. Move it from inputs and targets to static or forcings."
            )
        pairs = [(names.index(east), names.index(north)) for east, north in vectors]
        deviations = np.hypot(np.nanstd(self._normals, axis=(0, 2)), self._spreads)
        means, total_scales = compute_scaling(np.nanmean(self._normals, axis=(0, 2)), deviations, pairs)
        anomaly_means = np.zeros(len(names))
        _, input_scales = compute_scaling(anomaly_means, self._spreads, pairs)
        _, change_scales = compute_scaling(anomaly_means, self._compute_change_scales(max(lead, 1)), pairs)
        arrays = {
            "normals": self._normals[:, :count],
            "spreads": self._spreads[:count],
            "input_scales": input_scales[:count],
            "change_scales": change_scales[:count],
            "forcing_means": means[count:],
            "forcing_scales": total_scales[count:],
        }
        return {name: values.astype(np.float32) for name, values in arrays.items()}

    def _compute_change_scales(self, lag: int) -> np.ndarray:
        """Return the (channels,) RMS change of the anomalies over `lag` steps."""
        timeline = self._timeline
        earlier_steps = np.arange(self._training_end)
        later_steps = timeline.steps[timeline.positions[earlier_steps] + lag]
        pairs = np.column_stack([earlier_steps, later_steps])[(later_steps >= 0) & (later_steps < self._training_end)]
        pairs = pairs[:: len(pairs) * self._reader.values_per_step // _MAX_VALUES_FOR_CHANGES + 1]
        squares = np.zeros(len(self._spreads))
        areas = np.zeros(len(self._spreads))
        for steps in self._reader.split_into_chunks(pairs):
            anomalies = self._reader.read(steps) - self._normals[self._normal_indices[steps]]
            changes = anomalies[:, 1] - anomalies[:, 0]
            squares += np.nansum(changes**2, axis=0) @ self._series.areas
            areas += np.isfinite(changes).sum(axis=0) @ self._series.areas
        scales = np.where(areas > 0, np.sqrt(squares / np.maximum(areas, 1e-30)), self._spreads)
        return np.maximum(scales, _MIN_CHANGE_FRACTION * self._spreads)


def standardize_static_fields(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give each of the (fields, boxes) `values` a mean of 0 and a scale of 1, and append the sine of latitude."""
    standardized = [(field - np.nanmean(field)) / (np.nanstd(field) or 1) for field in values]
    return np.array([*standardized, np.sin(np.radians(centres[:, 1]))], np.float32)
