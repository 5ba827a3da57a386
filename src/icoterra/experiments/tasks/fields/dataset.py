"""A user's series as samples: its channels and their roles, its splits, and the statistics of its training period."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from icoterra.errors import InputError, format_truncated_list, prefix_errors
from icoterra.experiments.tasks.fields.encoding import FieldEncoding, find_rollout_obstacle, list_window_offsets
from icoterra.experiments.tasks.fields.insolation import INSOLATION
from icoterra.experiments.tasks.fields.series import FieldSeries, TimeStep
from icoterra.experiments.tasks.fields.splits import SplitOptions, split_samples
from icoterra.experiments.tasks.fields.statistics import SeriesStatistics, choose_normals, standardize_static_fields
from icoterra.experiments.tasks.fields.timeline import Clock, Timeline
from icoterra.experiments.tasks.fields.windows import WindowReader
from icoterra.fields.vectors import find_direction_period
from icoterra.io.time_series import resolve_sources

_MAX_STEPS = 2000


@dataclass(frozen=True)
class WindowOptions:
    """As the task's options."""

    history: int
    lead: int
    rollout_steps: int
    evaluation_steps: int

    def __post_init__(self) -> None:
        if self.history < 1:
            raise InputError(f"history must be 1 or more; got {self.history}.")
        if self.lead < 0:
            raise InputError(f"lead must be 0 or more; got {self.lead}.")
        if not 1 <= self.rollout_steps <= _MAX_STEPS:
            raise InputError(f"rollout_steps must be from 1 to {_MAX_STEPS}; got {self.rollout_steps}.")
        if not self.rollout_steps <= self.evaluation_steps <= _MAX_STEPS:
            raise InputError(
                f"evaluation_steps must be from rollout_steps, {self.rollout_steps}, to {_MAX_STEPS}; "
                f"got {self.evaluation_steps}."
            )


class ForecastDataset:
    """The arguments are the task's options. A sample's index is the step of its first target.

    Attributes:
        splits: The samples of training, validation and the test.
        samples_left_out: The count of those that lack their data.
    """

    def __init__(
        self,
        data: Any,
        *,
        inputs: Sequence[str],
        targets: Sequence[str],
        static: Sequence[str],
        forcings: Sequence[str],
        levels: Sequence[float] | None,
        window_options: WindowOptions,
        split_options: SplitOptions,
    ) -> None:
        split_options.check()
        self._options = options = window_options
        self.series, roles = _open_series(data, inputs, targets, forcings, levels, options.lead)
        series = self.series
        obstacle = find_rollout_obstacle(roles["sources"], roles["targets"], options.history, options.lead)
        if obstacle and options.evaluation_steps > 1:
            raise InputError(f"rollout_steps and evaluation_steps must be 1, because {obstacle}.")
        static_fields = standardize_static_fields(series.read_static(static), series.centres)
        step = TimeStep.from_dates(series.dates)
        horizon = options.history + options.lead * options.evaluation_steps
        self._timeline = Timeline.from_dates(series.dates, step, horizon)
        self.reader = WindowReader(series)

        has_data = self._find_available_fields()
        self.step_has_data = np.asarray(has_data[:, : len(series.names) - len(roles["forcings"])].any(axis=1))
        with prefix_errors(series.description):
            training_end, validation_end = split_options.find_boundaries(series.timestamps, self.step_has_data)
        self.splits, self.samples_left_out = self._split_samples(has_data, roles, training_end, validation_end)

        steps = np.flatnonzero(self.step_has_data)
        years = np.array([date.year for date in series.dates[steps]])
        clock = self._timeline.clock.select(self._timeline.positions[steps])
        is_seasonal, hours = choose_normals(clock, years, steps < training_end, step)
        statistics = SeriesStatistics(series, self.reader, self._timeline, training_end, is_seasonal, hours)
        vectors = series.find_vector_pairs()
        settings = roles | {
            "variables": series.names,
            "units": series.units,
            "scalar_levels": series.scalar_levels,
            "increments": [name for name in roles["targets"] if name in roles["sources"]],
            "differences": True,
            "insolation": INSOLATION in forcings,
            "vectors": list(map(list, vectors)),
            "non_negative": statistics.select_non_negative(series.find_non_negative()),
            "history": options.history,
            "lead": options.lead,
            "step": list(step),
            "seasonal": is_seasonal,
            "hours": hours,
            "cell_grid": series.cell_grid.settings() if series.cell_grid else None,
        }
        arrays = statistics.build_arrays(len(roles["forcings"]), options.lead, vectors) | {"static": static_fields}
        if isinstance(series.boxes, tuple):
            for name, axis in zip(("lat", "lon"), series.boxes, strict=True):
                arrays |= {name: axis.centres, f"{name}_edges": axis.edges}
        self.encoding = FieldEncoding(settings, arrays)

    def list_window_steps(self, rows: np.ndarray, step_count: int) -> np.ndarray:
        """Return the (samples, history + step_count) steps of the series, with NO_STEP for those that it lacks."""
        return self._timeline.steps[self._list_window_positions(rows, step_count)]

    def read_windows(self, rows: np.ndarray, step_count: int) -> np.ndarray:
        """Return (samples, history + step_count, channels, boxes) values."""
        return self.reader.read(self.list_window_steps(rows, step_count))

    def get_clock(self, rows: np.ndarray, step_count: int) -> Clock:
        return self._timeline.clock.select(self._list_window_positions(rows, step_count))

    def get_start_date(self, row: int) -> Any:
        return self._timeline.dates[self._timeline.positions[row] - self._options.lead]

    def _list_window_positions(self, rows: np.ndarray, step_count: int) -> np.ndarray:
        options = self._options
        starts = self._timeline.positions[rows] - options.lead
        return starts[:, None] + list_window_offsets(options.history, options.lead, step_count)

    def _find_available_fields(self) -> np.ndarray:
        """Return the (steps, channels) mask of the fields that are not wholly missing."""
        chunks = self.reader.split_into_chunks(np.arange(len(self.series.dates)))
        return np.concatenate([~np.isnan(self.reader.read(steps)).all(axis=2) for steps in chunks])

    def _split_samples(
        self, has_data: np.ndarray, roles: dict[str, list[str]], training_end: int, validation_end: int
    ) -> tuple[list[np.ndarray], int]:
        options = self._options
        timeline = self._timeline
        has_role = {role: has_data[:, np.isin(self.series.names, names)] for role, names in roles.items()}
        steps = np.arange(len(has_data))
        starts = timeline.positions - options.lead
        history_offsets = np.arange(1 - options.history, 1)
        is_candidate = timeline.find_windows(np.ones(len(steps), bool), starts, history_offsets)
        is_usable = timeline.find_windows(has_role["sources"].all(axis=1), starts, history_offsets)
        is_usable &= has_role["targets"].any(axis=1)
        is_test = steps >= validation_end
        # Persistence needs the targets' last values, and is scored on the network's samples.
        has_last_targets = timeline.find_windows(has_role["targets"].all(axis=1), starts, np.zeros(1, int))
        is_usable &= ~is_test | has_last_targets | (options.lead == 0)
        if roles["forcings"]:
            for is_period, step_count in ((~is_test, options.rollout_steps), (is_test, options.evaluation_steps)):
                offsets = options.lead * np.arange(step_count + 1)
                is_usable &= ~is_period | timeline.find_windows(has_role["forcings"].all(axis=1), starts, offsets)

        data_end = int(np.flatnonzero(self.step_has_data).max(initial=0)) + 1
        step_counts = np.array([options.rollout_steps, options.rollout_steps, options.evaluation_steps])
        boundaries = [training_end, validation_end, data_end]
        candidates = split_samples(timeline, steps[is_candidate], boundaries, options.lead * (step_counts - 1))
        splits = [rows[is_usable[rows]] for rows in candidates]
        if min(map(len, splits)) < 2:
            raise InputError(
                f"{self.series.description} has too few evenly spaced steps with data: training, validation and test "
                f"each need 2 samples or more, of {step_counts.tolist()} step(s); got {[len(rows) for rows in splits]}."
            )
        return splits, sum(map(len, candidates)) - sum(map(len, splits))


def _open_series(
    data: Any,
    inputs: Sequence[str],
    targets: Sequence[str],
    forcings: Sequence[str],
    levels: Sequence[float] | None,
    lead: int,
) -> tuple[FieldSeries, dict[str, list[str]]]:
    """Return the series with its forcings last, and the channels of `sources`, `targets` and `forcings`."""
    sources = resolve_sources(data)
    forcings = [name for name in forcings if name != INSOLATION]
    if not inputs:
        default_names = FieldSeries(sources, (), levels).names
        excluded = [*forcings, *(() if lead else targets)]
        excluded_names = FieldSeries(sources, excluded, levels).names if excluded else []
        inputs = [name for name in default_names if name not in excluded_names]
    series = FieldSeries(sources, list(dict.fromkeys([*inputs, *targets, *forcings])), levels)
    names_by_role = {"sources": inputs, "targets": targets or inputs, "forcings": forcings}
    roles = {role: series.expand_names(names) for role, names in names_by_role.items()}
    if not inputs or (not lead and set(roles["sources"]) & set(roles["targets"])):
        raise InputError(
            f"With a lead of 0, targets must be other variables than the inputs; got inputs {roles['sources']} and "
            f"targets {roles['targets']}."
        )
    if repeated := [name for name in roles["forcings"] if name in (*roles["sources"], *roles["targets"])]:
        raise InputError(f"forcings must not be among inputs or targets; got {format_truncated_list(repeated, 3)}.")
    if len(series.dates) < 3:
        raise InputError(f"{series.description} has {len(series.dates)} step(s), too few to train, validate and test.")
    if directions := [str(field.name) for field in series.fields if find_direction_period(field)]:
        raise InputError(
            f"{series.description}: {directions[0]} is a direction, whose errors and means wrap around. "
            "Give its eastward and northward components, or leave it out of inputs and targets."
        )
    return series, roles
