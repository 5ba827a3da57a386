"""Applying a network of the task `fields` to arrays, and to a series."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import nn

from icoterra.arrays import to_float_array
from icoterra.errors import InputError, prefix_errors
from icoterra.experiments.tasks.fields.encoding import FieldEncoding, ForecastInputs, find_rollout_obstacle
from icoterra.experiments.tasks.fields.forecaster import Forecaster
from icoterra.experiments.tasks.fields.regridding import Boxes, compute_weights
from icoterra.experiments.tasks.fields.series import FieldSeries, TimeStep
from icoterra.experiments.tasks.fields.splits import Date, find_first_step
from icoterra.experiments.tasks.fields.timeline import DAYS_PER_YEAR, NO_STEP, Clock, Timeline
from icoterra.experiments.tasks.fields.windows import read_steps
from icoterra.fields.coordinates import is_same_lattice
from icoterra.grid import Grid
from icoterra.io.conventions import is_same_unit
from icoterra.io.fill_values import describe_fill_value, find_fill_value
from icoterra.io.output import MAX_VALUES
from icoterra.io.time_series import Source

_NANOSECOND_YEARS = range(1678, 2262)  # those that datetime64[ns] can hold
_MAX_BATCH_VALUES = 2**24
_CELLS_PER_BATCH = 2**14
_MAX_LEAD_YEARS = 250  # lead times must fit timedelta64[ns]
_LEAD_DIM = "prediction_timedelta"


class FieldPredictor:
    """Forecasts with `network`, which is on `grid`, in evaluation mode and on the CPU."""

    def __init__(self, network: nn.Module, grid: Grid, encoding: FieldEncoding) -> None:
        self._network = network
        self._grid = grid
        self._encoding = encoding
        self._settings = encoding.settings
        self._forecaster = Forecaster(encoding, compute_weights(grid, encoding.boxes))

    def predict_arrays(
        self,
        values: np.ndarray,
        months: np.ndarray,
        hours: np.ndarray,
        days_of_year: np.ndarray | None = None,
        forcings: np.ndarray | None = None,
    ) -> np.ndarray:
        """Map (samples, history, inputs, lat, lon) to (samples, targets, lat, lon), each variable in its own unit.

        `months`, `hours` and, for insolation, `days_of_year` are (samples, history + 1), with the target's last.
        Any `forcings` are (samples, 2, forcings, lat, lon): at the last step and at the target's.
        """
        settings = self._settings
        if settings["insolation"] and days_of_year is None:
            raise InputError("This network reads the insolation, so it needs days_of_year.")
        if settings["forcings"] and forcings is None:
            raise InputError(f"This network needs forcings: {', '.join(settings['forcings'])}.")
        days_of_year = np.ones_like(hours) if days_of_year is None else days_of_year
        ranges = ("months", months, 1, 12), ("hours", hours, 0, 23), ("days_of_year", days_of_year, 1, 366)
        for name, numbers, low, high in ranges:
            if not ((numbers >= low) & (numbers < high + 1)).all():
                raise InputError(f"{name} must be {low} to {high}; got {np.unique(numbers)}.")
        if forcings is None:
            forcings = np.zeros((len(values), 2, 0, *values.shape[3:]))
        clock = Clock(months, hours, (days_of_year - 1 + hours / 24) / DAYS_PER_YEAR)
        sources = _flatten_boxes(values, settings["sources"])
        outputs = self._compute_forecasts(
            ForecastInputs(sources, _flatten_boxes(forcings, settings["forcings"]), clock)
        )
        return outputs.reshape(len(values), -1, *values.shape[3:])

    def predict_series(self, sources: Sequence[Source], steps: int | None, start: Date | None) -> xr.Dataset:
        """Forecast from every complete window of the series. The arguments are those of `icoterra.predict`."""
        settings = self._settings
        step = self._encoding.step
        step_count = 1 if steps is None else steps
        self._check_step_count(step_count)
        series = FieldSeries(sources, [*settings["sources"], *settings["forcings"]])
        self._check_series(series)
        timeline = Timeline.from_dates(series.dates, step, settings["history"] + settings["lead"] * step_count)
        start_steps = self._find_starts(series, timeline, start)
        shape = len(start_steps), step_count, len(settings["targets"]), series.box_count
        if np.prod(shape) > MAX_VALUES:
            raise InputError(
                f"The forecast for {series.description} may have up to {MAX_VALUES:,} values; got {np.prod(shape):,}. "
                "Give a later start, fewer steps, or a part of the series."
            )
        windows = timeline.positions[start_steps, None] + self._encoding.list_offsets(step_count)
        outputs = np.empty(shape, np.float32)
        batch_size = max(1, min(_CELLS_PER_BATCH // len(self._grid), _MAX_BATCH_VALUES // outputs[0].size))
        for first in range(0, len(windows), batch_size):
            batch = slice(first, first + batch_size)
            outputs[batch] = self._compute_forecasts(self._read_inputs(series, timeline, windows[batch]))

        valid_times = _build_valid_times(series, timeline, step, start_steps, windows[:, settings["history"] :])
        if steps is None:
            result = series.to_dataset(outputs[:, 0], settings["targets"], [series.time_name])
            result = result.assign_coords({series.time_name: valid_times[:, 0]})
            result = result.transpose(*(dim for dim in series.source_dims if dim in result.dims), ...)
        else:
            lead_seconds = np.round(3600 * step.hours * settings["lead"] * np.arange(1, step_count + 1))
            result = series.to_dataset(outputs, settings["targets"], ["time", _LEAD_DIM]).assign_coords(
                time=_convert_times(series.timestamps[start_steps]),
                prediction_timedelta=lead_seconds.astype("timedelta64[s]").astype("timedelta64[ns]"),
                valid_time=(("time", _LEAD_DIM), valid_times),
            )
        for name, unit in zip(settings["variables"], settings["units"], strict=True):
            if name in result:  # the series need not have a target
                result[name].attrs.setdefault("units", unit)
        return result

    @torch.no_grad()
    def _compute_forecasts(self, inputs: ForecastInputs) -> np.ndarray:
        """Return the (batch, steps, targets, boxes) values. They are NaN from the step at which an input is missing."""
        forecaster = self._forecaster
        target_clock = inputs.clock.select(np.s_[:, self._settings["history"] :])
        anomalies = torch.stack(list(forecaster.iter_anomalies(self._network, inputs)), dim=1)
        outputs = (anomalies + forecaster.get_normals(target_clock, forecaster.target_indices)).numpy()
        outputs[np.isnan(inputs.sources).all(axis=-1).any(axis=(1, 2))] = np.nan  # training leaves such samples out
        lacks_forcing = np.isnan(inputs.forcings).all(axis=-1).any(axis=2)
        outputs[np.logical_or.accumulate(lacks_forcing, axis=1)[:, 1:]] = np.nan
        return outputs

    def _read_inputs(self, series: FieldSeries, timeline: Timeline, windows: np.ndarray) -> ForecastInputs:
        history = self._settings["history"]
        source_count = len(self._settings["sources"])
        steps = timeline.steps[windows]
        sources = read_steps(series, steps[:, :history])[:, :, :source_count]
        forcings = np.empty((len(steps), steps.shape[1] - history + 1, 0, series.box_count), np.float32)
        if self._settings["forcings"]:
            forcings = read_steps(series, steps[:, history - 1 :])[:, :, source_count:]
        return ForecastInputs(sources, forcings, timeline.clock.select(windows))

    def _check_step_count(self, step_count: int) -> None:
        settings = self._settings
        if isinstance(step_count, bool) or not isinstance(step_count, int | np.integer) or step_count < 1:
            raise InputError(f"steps must be a whole number from 1; got {step_count!r}.")
        if step_count * settings["lead"] * self._encoding.step.hours > _MAX_LEAD_YEARS * DAYS_PER_YEAR * 24:
            raise InputError(f"steps must span at most {_MAX_LEAD_YEARS} years; got {step_count:,}.")
        obstacle = find_rollout_obstacle(*(settings[key] for key in ("sources", "targets", "history", "lead")))
        if obstacle and step_count > 1:
            raise InputError(f"steps must be 1 for this network, because {obstacle}; got {step_count}.")

    def _check_series(self, series: FieldSeries) -> None:
        settings = self._settings
        expected = self._encoding.boxes
        actual = series.boxes
        are_lattices = isinstance(expected, tuple) and isinstance(actual, tuple)
        if not (is_same_lattice(actual, expected) if are_lattices else actual == expected):  # type: ignore[arg-type]
            raise InputError(
                f"{series.description} must lie on the {'lattice' if isinstance(expected, tuple) else 'grid'} of "
                f"training, {_describe_boxes(expected)}; got {_describe_boxes(actual)}."
            )
        names = [*settings["sources"], *settings["forcings"]]
        if len(series.names) != len(names):
            raise InputError(
                f"{series.description} must have the channels {names}, as in training; got {series.names}."
            )
        levels = dict(zip(settings["variables"], settings["scalar_levels"], strict=True))
        for name, level in zip(names, series.scalar_levels, strict=True):
            if level and levels[name] and level != levels[name]:
                raise InputError(
                    f"{series.description}: {name} must be at {levels[name]}, as in training; got {level}."
                )
        units = dict(zip(settings["variables"], settings["units"], strict=True))
        for name, unit in zip(names, series.units, strict=True):
            if not is_same_unit(unit, units[name]):
                raise InputError(
                    f"{series.description}: {name} must be in {units[name] or 'no unit'}, as in training; "
                    f"got {unit or 'none'}."
                )

    def _find_starts(self, series: FieldSeries, timeline: Timeline, start: Date | None) -> np.ndarray:
        """Return the last step of each run of `history` steps that are as far apart as in training."""
        step = self._encoding.step
        history = self._settings["history"]
        pairs = list(pairwise(series.dates))
        is_start = timeline.find_windows(
            np.ones(len(series.dates), bool), timeline.positions, np.arange(1 - history, 1)
        )
        if start is not None:
            with prefix_errors(series.description):
                is_start[: find_first_step(series.timestamps, start, "start")] = False
        is_finer = any(step.is_closer_than_step(*pair) for pair in pairs)
        if is_finer or not is_start.any() or (pairs and not any(step.is_consecutive(*pair) for pair in pairs)):
            actual = f"; its steps are {TimeStep.from_dates(series.dates)} apart" if pairs else ""
            raise InputError(
                f"{series.description} needs {history} consecutive step(s), as far apart as in training, which is "
                f"{step}{actual}."
            )
        return np.flatnonzero(is_start)


def _flatten_boxes(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    boxes = to_float_array(values, np.float32).reshape(*values.shape[:3], np.prod(values.shape[3:]))
    if boxes.size and (fill := find_fill_value(boxes)):
        (sample, _, variable), value = fill
        raise InputError(f"Sample {sample}: {describe_fill_value(names[variable], value)}.")
    return boxes


def _describe_boxes(boxes: Boxes) -> str:
    if isinstance(boxes, Grid):
        return f"{boxes.name} at level {boxes.level}"
    return " by ".join(
        f"{len(axis.centres)} {name} from {axis.centres[0]:g} to {axis.centres[-1]:g}"
        for name, axis in zip(("latitudes", "longitudes"), boxes, strict=True)
    )


def _build_valid_times(
    series: FieldSeries, timeline: Timeline, step: TimeStep, start_steps: np.ndarray, target_positions: np.ndarray
) -> np.ndarray:
    """Return each forecast's (starts, steps) time stamps: the series' own where it has them, so that the two align."""
    target_steps = timeline.steps[target_positions]
    times = np.asarray(series.timestamps, object)[target_steps]
    for row, column in np.argwhere(target_steps == NO_STEP):
        start_step = start_steps[row]
        offset = target_positions[row, column] - timeline.positions[start_step]
        times[row, column] = step.advance(series.timestamps[start_step], int(offset))
    return _convert_times(times)


def _convert_times(times: Any) -> np.ndarray:
    """Return cftime dates in the type that xarray would open them with."""
    times = np.asarray(times, object)
    if getattr(times.flat[0], "calendar", "standard") not in ("standard", "proleptic_gregorian"):
        return times
    # pandas 2 does not align indexes of different resolutions, and xarray's default is nanoseconds.
    unit = "ns" if all(time.year in _NANOSECOND_YEARS for time in times.flat) else "us"
    return np.array([time.isoformat() for time in times.flat], f"datetime64[{unit}]").reshape(times.shape)
