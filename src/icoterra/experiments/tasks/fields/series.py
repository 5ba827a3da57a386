"""The time series that the task `fields` reads, and the interval between its steps."""

import math
import weakref
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from icoterra.errors import InputError, describe_inputs, format_truncated_list, prefix_errors
from icoterra.experiments.tasks.fields.assembly import build_dataset
from icoterra.experiments.tasks.fields.catalog import Catalog, StoredChannel
from icoterra.experiments.tasks.fields.layouts import CellLayout, LatticeLayout, create_layout
from icoterra.fields.lattice import Axis
from icoterra.fields.quantities import is_non_negative
from icoterra.fields.vectors import detect_vector_pairs
from icoterra.grid import Grid
from icoterra.io.conventions import is_same_unit
from icoterra.io.fill_values import describe_fill_value, find_fill_value
from icoterra.io.levels import Level, format_scalar_coordinates
from icoterra.io.time_series import (
    DATE_TOLERANCE,
    DatedSeries,
    Source,
    VariablePart,
    describe_mismatch,
    open_sources,
)

_STATIC_TOLERANCE = 1e-3  # between copies of a static field, as a fraction of its range; files are packed separately
_MIN_MONTH_LENGTH = timedelta(days=27)
SECONDS_PER_DAY = 86_400
_HOURS_PER_MONTH = 730.5


class TimeStep(NamedTuple):
    """An interval in calendar months or in seconds; the other field is zero. Dates are pandas' or cftime's."""

    months: int
    seconds: float

    @classmethod
    def from_dates(cls, dates: np.ndarray) -> "TimeStep":
        """Return the median interval between the sorted `dates`."""
        month_differences = np.diff([12 * date.year + date.month for date in dates])
        seconds = float(np.median([interval.total_seconds() for interval in np.diff(dates)]))
        if month_differences.all() and seconds > _MIN_MONTH_LENGTH.total_seconds():
            return cls(int(np.median(month_differences)), 0)
        return cls(0, seconds)

    @property
    def hours(self) -> float:
        """The length; a month counts as a twelfth of a Julian year."""
        return self.months * _HOURS_PER_MONTH + self.seconds / 3600

    def advance(self, date: Any, count: int) -> Any:
        """Return the date `count` steps after `date`. The last day of a month maps to the last day of a month."""
        if not self.months:
            return date + timedelta(seconds=count * self.seconds)
        year, month_index = divmod(12 * date.year + date.month - 1 + count * self.months, 12)
        first_day = date.replace(year=year, month=month_index + 1, day=1)
        is_month_end = date.day == date.daysinmonth
        return first_day.replace(day=first_day.daysinmonth if is_month_end else min(date.day, first_day.daysinmonth))

    def is_consecutive(self, earlier: Any, later: Any) -> bool:
        """Return whether `later` is one step after `earlier`."""
        expected = self.advance(earlier, 1)
        if self.months:
            return self.get_key(expected) == self.get_key(later) and not self.is_closer_than_step(earlier, later)
        return abs(later - expected) < DATE_TOLERANCE

    def is_closer_than_step(self, earlier: Any, later: Any) -> bool:
        if self.months:
            return later - earlier < self.months * _MIN_MONTH_LENGTH
        return later - earlier < timedelta(seconds=self.seconds) - DATE_TOLERANCE

    def get_key(self, date: Any) -> Any:
        """Return a value that is equal for two dates of one step."""
        return (date.year, date.month) if self.months else (date + DATE_TOLERANCE / 4).strftime("%Y-%m-%d %H:%M")

    def __str__(self) -> str:
        return f"{self.months} month(s)" if self.months else f"{self.seconds / 3600:g} hours"


class FieldSeries:
    """Channels with common dates on one lattice or grid, read on demand. A channel is one level of a variable.

    Args:
        sources: Files, Zarr stores, directories of them, and Datasets. Files stay open until the series is deleted.
        names: Variables, or channels such as `geopotential_500`; by default, all variables that vary in space and time.
        levels: The levels to read of the variables in `names`, in hPa or in the source's unit; by default, all.

    Attributes:
        names: The name of each channel. `channels`, `units` and `fields` have the same order.
        fields: Each channel in its first source, still lazy, under the name of its variable.
        dates: The middle of each step.
        timestamps: The value of the time coordinate at each step.
        cell_grid: The grid of data that lies on cells, or None for a lattice.
    """

    def __init__(
        self, sources: Sequence[Source], names: Sequence[str] = (), levels: Sequence[Level] | None = None
    ) -> None:
        self.description = describe_inputs(
            ["Dataset" if isinstance(source, xr.Dataset) else str(source) for source in sources]
        )
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        self._catalog = Catalog(stack.enter_context(open_sources(sources)))
        self._levels = None if levels is None else list(levels)
        with prefix_errors(self.description):
            self._requested_names = list(names or self._catalog.list_default_variables())
            self._stored = self._catalog.select_channels(self._requested_names, self._levels)
            self.names = list(self._stored)
            parts_by_group, self._indices_by_group = _group_channels(self._stored)
            spatial_parts = [part for parts in parts_by_group.values() for part in parts if part.source_indices]
            self._first_part = spatial_parts[0] if spatial_parts else self._catalog.find_spatial_part()
            self._layout = create_layout(self._first_part)
            for parts in parts_by_group.values():
                if any(part.source_indices for part in parts):
                    self._check_layout(parts)
            time_only_groups = [name for name, parts in parts_by_group.items() if not parts[0].source_indices]
            self._series = DatedSeries(parts_by_group, time_only_groups)
        self.channels = [stored.channel for stored in self._stored.values()]
        self._channel_parts = [
            _select_part(stored.sources[0].part, [stored.sources[0].level_index]) for stored in self._stored.values()
        ]
        self.fields = [part.field for part in self._channel_parts]
        self.units = [part.unit for part in self._channel_parts]
        self.dates = self._series.dates
        self.timestamps = self._series.timestamps
        self.time_name = next(iter(parts_by_group.values()))[0].time_name
        self.source_dims = self._first_part.source_field.dims
        self.cell_grid = self._layout.grid if isinstance(self._layout, CellLayout) else None

    def _check_layout(self, parts: Sequence[VariablePart]) -> None:
        for part in parts:
            if not self._layout.is_layout_of(part):
                subject = "lattice" if isinstance(self._layout, LatticeLayout) else "grid"
                raise InputError(describe_mismatch(subject, part, self._first_part))

    @property
    def boxes(self) -> tuple[Axis, Axis] | Grid:
        """The latitudes and longitudes of a lattice, or the grid of data on cells."""
        layout = self._layout
        return layout.grid if isinstance(layout, CellLayout) else (layout.lat, layout.lon)

    @property
    def box_count(self) -> int:
        return math.prod(self._layout.sizes.values())

    @property
    def centres(self) -> np.ndarray:
        """(boxes, 2): the longitude and latitude of each box or cell, in degrees."""
        return self._layout.centres

    @property
    def areas(self) -> np.ndarray:
        """(boxes,): the fraction of the total area in each box or cell."""
        return self._layout.areas / self._layout.areas.sum()

    @property
    def scalar_levels(self) -> list[str | None]:
        """Each channel's level, if a scalar coordinate gives it. Such a level is not part of its name."""
        return [format_scalar_coordinates(part.scalar_coords).get("level") for part in self._channel_parts]

    def expand_names(self, names: Sequence[str]) -> list[str]:
        """Return the channels of this series that the variables or channels `names` denote, each once."""
        expanded = []
        for name in names:
            matches = [key for key, stored in self._stored.items() if name in (key, stored.channel.variable)]
            if name in self._requested_names and name not in self._stored:
                # Other levels of this variable may have been requested as channels.
                variables = [other for other in self._requested_names if other in self._catalog]
                selected = self._catalog.select_channels(variables, self._levels)
                matches = [key for key, stored in selected.items() if stored.channel.variable == name]
            if not matches:
                available = format_truncated_list(self.names, 12)
                raise InputError(f"{self.description} has no variable {name}. It has {available}.")
            expanded += matches
        return list(dict.fromkeys(expanded))

    def find_vector_pairs(self) -> list[tuple[str, str]]:
        """Return the (eastward, northward) channels that are components of one vector at one level."""
        fields_by_level: dict[Hashable, dict[str, xr.DataArray]] = {}
        for name, channel, part in zip(self.names, self.channels, self._channel_parts, strict=True):
            if part.source_indices:
                level = format_scalar_coordinates(part.scalar_coords).get("level", channel.level)
                # The components may be split over files differently, so only their metadata is compared.
                metadata = xr.DataArray(name=channel.variable, attrs=part.field.attrs)
                fields_by_level.setdefault(level, {})[name] = metadata
        units = dict(zip(self.names, self.units, strict=True))
        pairs = [pair for fields in fields_by_level.values() for pair in detect_vector_pairs(fields)]
        for east, north in pairs:
            if units[east] and units[north] and not is_same_unit(units[east], units[north]):
                raise InputError(
                    f"{self.description}: {east} and {north} are one vector, but are in {units[east]} and "
                    f"{units[north]}. Convert one of them."
                )
        return pairs

    def find_non_negative(self) -> list[str]:
        """Return the channels whose metadata denotes a quantity that cannot be negative, such as precipitation."""
        return [name for name, field in zip(self.names, self.fields, strict=True) if is_non_negative(field)]

    def read(self, steps: np.ndarray) -> np.ndarray:
        """Return (steps, channels, boxes) float32 values, in the order of `centres`. Missing values are NaN.

        A repeated step is read once. A fill value that the file does not mark raises `InputError`.
        """
        unique_steps, inverse = np.unique(steps, return_inverse=True)
        values = np.empty((len(unique_steps), len(self.names), self.box_count), np.float32)
        if not len(steps):
            return values
        for group, indices in self._indices_by_group.items():
            values[:, indices] = self._series.read(group, unique_steps).reshape(len(unique_steps), len(indices), -1)
        if fill := find_fill_value(values):
            (row, index), fill_value = fill
            step = unique_steps[row]
            group = next(group for group, indices in self._indices_by_group.items() if index in indices)
            message = describe_fill_value(self.names[index], fill_value)
            raise InputError(f"{self._series.get_source_name(group, step)}, {self.dates[step]}: {message}.")
        return values if np.array_equal(steps, unique_steps) else values[inverse]

    def read_static(self, names: Sequence[str]) -> np.ndarray:
        """Return (names, boxes) float32 values of variables that have no time axis, or one of length 1."""
        values = np.empty((len(names), self.box_count), np.float32)
        with prefix_errors(self.description):
            for index, name in enumerate(names):
                values[index] = self._read_static_variable(name)
        return values

    def _read_static_variable(self, name: str) -> np.ndarray:
        all_parts = self._catalog.get_parts(name)
        parts = [part for part in all_parts if part.step_count == 1 and part.source_indices and not part.extra_coords]
        if not parts:
            raise InputError(
                f"the static variable {name} must be one map, with no levels and at most one step; "
                f"got the axes {dict(all_parts[0].source_field.sizes)}"
            )
        self._check_layout(parts)
        values = parts[0].read(slice(None), {}).ravel()
        if fill := find_fill_value(values[None]):
            raise InputError(f"{parts[0].source_name}: {describe_fill_value(name, fill[1])}")
        tolerance = _STATIC_TOLERANCE * np.ptp(np.nan_to_num(values))
        for part in parts[1:]:
            if not np.allclose(part.read(slice(None), {}).ravel(), values, atol=tolerance, equal_nan=True):
                raise InputError(f"{name} is not static: {describe_mismatch('map', part, parts[0])}")
        return values

    def to_dataset(
        self, values: np.ndarray, channel_names: Sequence[str], leading_dims: Sequence[Hashable]
    ) -> xr.Dataset:
        """Return (*leading, channels, boxes) `values` in the layout of the sources. It is the inverse of `read`.

        Args:
            values: The values, in the order of `centres`.
            channel_names: The name of each channel. One that the sources lack becomes a variable without attributes.
            leading_dims: The names of the leading dimensions, which get no coordinates.

        Returns:
            The sources' variables, attributes and coordinates. A variable is NaN at levels that only others have.
        """
        channels = {name: self._stored.get(name) or self._find_unread_channel(name) for name in channel_names}
        return build_dataset(values, channels, tuple(leading_dims), self._layout, self.source_dims)

    def _find_unread_channel(self, name: str) -> StoredChannel | None:
        with suppress(InputError):
            return self._catalog.select_channels([name], None).get(name)
        return None


def _group_channels(channels: dict[str, StoredChannel]) -> tuple[dict[str, list[VariablePart]], dict[str, list[int]]]:
    """Group the channels that have the same parts, so that a chunk with several levels is read once.

    Returns:
        The parts of each group, restricted to its levels, and the indices of its channels. A group has the name of its
        first channel, and those that vary only in time come last.
    """
    names = list(channels)
    stored = list(channels.values())
    indices_by_key: dict[Hashable, list[int]] = {}
    for index in sorted(range(len(names)), key=lambda index: not stored[index].sources[0].part.source_indices):
        parts = tuple(source.part for source in stored[index].sources)
        # Without an axis of levels, `z` and `z_500` can be two names of one channel.
        indices_by_key.setdefault(parts if parts[0].extra_coords else index, []).append(index)
    parts_by_group = {}
    indices_by_group = {}
    for indices in indices_by_key.values():
        indices.sort(key=lambda index: stored[index].sources[0].level_index)
        group = names[indices[0]]
        indices_by_group[group] = indices
        parts_by_group[group] = [
            _select_part(sources[0].part, [source.level_index for source in sources])
            for sources in zip(*(stored[index].sources for index in indices), strict=True)
        ]
    return parts_by_group, indices_by_group


def _select_part(part: VariablePart, level_indices: Sequence[int]) -> VariablePart:
    return part.select_levels(level_indices) if part.extra_coords else part
