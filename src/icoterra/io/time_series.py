"""Lazy reading of time series that are split over files, Zarr stores and in-memory Datasets.

`VariablePart` is one variable in one source, `VariableSeries` joins the parts of one variable, and `DatedSeries`
aligns several variables by date. The caller supplies the order of the horizontal axes.
"""

import copy
import math
import os
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from icoterra.errors import InputError, prefix_errors
from icoterra.files import expand_pattern
from icoterra.io.axes import standardize_axes
from icoterra.io.blocks import FieldReader, Selection, get_stored_dtype, report_out_of_range
from icoterra.io.conventions import is_same_unit
from icoterra.io.datasets import CHUNK_CACHE_BYTES, SUFFIXES, expand_data_paths, open_dataset
from icoterra.io.levels import find_scalar_coordinates, format_scalar_coordinates
from icoterra.io.times import find_time_axis, read_dates, read_timestamps

DATE_TOLERANCE = timedelta(minutes=2)  # dates that are closer denote the same step
_GREGORIAN_DATE_TYPES = (cftime.DatetimeGregorian, cftime.DatetimeProlepticGregorian)
_GREGORIAN_REFORM_YEAR = 1582
_MAX_SPAN_VALUES = 2**25  # of a read that includes unrequested steps
_VERSION_DIM = "expver"  # in old ERA5 files; the final and the provisional version fill each other's gaps


class SortedAxis(Protocol):
    @property
    def source_indices(self) -> np.ndarray:
        """The index in the source of each entry of the sorted axis."""


AxisT = TypeVar("AxisT", bound=SortedAxis)
AxisSorter: TypeAlias = Callable[[xr.DataArray, bool], AxisT]  # takes a coordinate, and whether it is a longitude
LatticeComparison: TypeAlias = Callable[[tuple[AxisT, AxisT], tuple[AxisT, AxisT]], bool]  # of (lat, lon) pairs
Source: TypeAlias = Path | xr.Dataset
NamedDataset: TypeAlias = tuple[str, xr.Dataset]  # the name identifies the source in messages


def resolve_sources(data: "str | os.PathLike[str] | xr.Dataset | Sequence[Any]") -> list[Source]:
    """Return the sources in `data`: a file, Zarr store, directory, glob pattern or Dataset, or a list of them.

    A pattern gives its matches in sorted order, and raises `InputError` if it has none.
    """
    if isinstance(data, xr.Dataset):
        return [data]
    if isinstance(data, str | os.PathLike):
        return [*expand_pattern(data)]
    if not isinstance(data, list | tuple) or not data:
        actual = "an empty list" if isinstance(data, list | tuple) else type(data).__name__
        raise InputError(f"data must be a path, a glob pattern, an xarray Dataset, or a list of them; got {actual}.")
    return [source for item in data for source in resolve_sources(item)]


@contextmanager
def open_sources(
    sources: Sequence[Source], scratch_directory: Path | None = None, include: Callable[[Path], bool] | None = None
) -> Iterator[list[NamedDataset]]:
    """Yield the Datasets among `sources`, then the files, which stay open and unread until the context ends.

    Args:
        sources: Files, Zarr stores, directories of them, and Datasets.
        scratch_directory: Where gzipped files are decompressed.
        include: Selects the files to open; by default, all.
    """
    datasets = [(f"Dataset {number}", item) for number, item in enumerate(sources, 1) if isinstance(item, xr.Dataset)]
    paths = expand_data_paths([item for item in sources if not isinstance(item, xr.Dataset)], SUFFIXES)
    with ExitStack() as stack:
        for path in filter(include, paths):
            with prefix_errors(path):
                datasets.append((str(path), stack.enter_context(open_dataset(path, scratch_directory))))
        yield datasets


class VariablePart:
    """One variable in one source. Dimensions of length 1 are dropped, apart from time and the horizontal ones.

    Args:
        source_name: Identifies `dataset` in messages.
        dataset: The open source.
        field: A variable of `dataset`.
        source_indices: For each horizontal dimension, the indices in `field` in the order in which they are returned.

    Attributes:
        time_name: The coordinate with the dates or months; None for a static field.
        extra_coords: The coordinate of each dimension other than time and the horizontal ones.
        scalar_coords: The coordinates with one value that identify the quantity, such as its only level.
    """

    def __init__(
        self, source_name: str, dataset: xr.Dataset, field: xr.DataArray, source_indices: Mapping[Hashable, np.ndarray]
    ) -> None:
        self.source_name = source_name
        self.dataset = dataset
        self.source_field = field
        self.source_indices = source_indices
        self.time_name = find_time_axis(field)
        is_time_vector = self.time_name is not None and dataset[self.time_name].ndim
        self.time_dim = dataset[self.time_name].dims[0] if is_time_vector else self.time_name
        self._set_field(field)

    def _set_field(self, field: xr.DataArray) -> None:
        core_dims = (self.time_dim, *self.source_indices)
        field = field.squeeze([dim for dim in field.dims if dim not in core_dims and field.sizes[dim] == 1])
        self.extra_coords = {dim: field[dim] for dim in field.dims if dim not in (*core_dims, _VERSION_DIM)}
        self.scalar_coords = find_scalar_coordinates(field)
        self.scalar_coords.pop(self.time_name, None)
        self.reader = FieldReader(field)

    @property
    def field(self) -> xr.DataArray:
        return self.reader.field

    @property
    def unit(self) -> str:
        return str(self.field.attrs.get("units", ""))

    @property
    def step_count(self) -> int:
        return self.field.sizes.get(self.time_dim, 1)

    def keep_steps(self, steps: np.ndarray) -> None:
        """Drop all but the indices `steps`. Do so before the part joins a `VariableSeries`."""
        self.reader = FieldReader(self.field.isel({self.time_dim: steps}, missing_dims="ignore"))

    def select_levels(self, indices: Sequence[int]) -> Self:
        """Return a copy with only `indices` of its one extra dimension, which becomes the unlabelled `level`."""
        (dim,) = self.extra_coords
        field = self.field.isel({dim: _convert_to_slice(np.array(indices))})
        part = copy.copy(self)
        if len(indices) > 1:
            field = field.drop_vars([dim, "level"], errors="ignore").rename({dim: "level"} if dim != "level" else {})
        part._set_field(field)
        return part

    def read(self, steps: slice | np.ndarray, selection: Mapping[Hashable, slice | np.ndarray]) -> np.ndarray:
        """Return (steps, *extra dims, *horizontal dims) floats, with NaN for missing values.

        Args:
            steps: Indices in this part. An array must be increasing.
            selection: Indices along the sorted horizontal dimensions, and along extra dimensions. Its extra dimensions
                come first in the result, in its order, with length 1 if the field lacks them. Others are read in full.
        """
        indices = {dim: order[selection.get(dim, slice(None))] for dim, order in self.source_indices.items()}
        # One contiguous read is much faster than indexing the file.
        window: Selection = {dim: slice(index.min(), index.max() + 1) for dim, index in indices.items()}
        extra_dims = [dim for dim in dict.fromkeys([*selection, *self.extra_coords]) if dim not in window]
        dims = [_VERSION_DIM, self.time_dim, *extra_dims, *window]
        with prefix_errors(self.source_name):
            values, *other_versions = self._read_steps(steps, {**selection, **window}, dims)
        for version in other_versions:
            values = np.where(np.isnan(values), version, values)
        for axis, index in enumerate(indices.values(), -len(indices)):
            values = values.take(index - index.min(), axis)
        return values

    def _read_steps(
        self, steps: slice | np.ndarray, selection: Mapping[Hashable, Any], dims: Sequence[Hashable]
    ) -> np.ndarray:
        """Return values on `dims`, of which time is the second."""
        # Zarr and Dask read each chunk once for all steps. The netCDF library reads each step of an array separately.
        if isinstance(steps, slice) or "source" not in self.field.encoding or self.field.chunks:
            return self.reader.read({**selection, self.time_dim: steps}, dims)
        blocks = []
        for run in self._split_steps(steps):
            block = self.reader.read({**selection, self.time_dim: slice(run[0], run[-1] + 1)}, dims)
            blocks.append(block if block.shape[1] == len(run) else block[:, run - run[0]])
        return np.concatenate(blocks, axis=1)

    def _split_steps(self, steps: np.ndarray) -> list[np.ndarray]:
        """Split `steps` into those of one read each: consecutive ones, or those of chunks that overflow the cache."""
        is_boundary = np.diff(steps) > 1
        encoding = self.field.encoding
        chunk_length = encoding.get("preferred_chunks", {}).get(self.time_dim, 1)
        step_size = math.prod(encoding.get("original_shape", self.field.shape)) // self.step_count
        if chunk_length * step_size * get_stored_dtype(self.field).itemsize > CHUNK_CACHE_BYTES:
            span_length = min(chunk_length, max(1, _MAX_SPAN_VALUES * self.step_count // self.field.size))
            is_boundary &= np.diff(steps // span_length) > 0
        return np.split(steps, np.flatnonzero(is_boundary) + 1)


def _convert_to_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Return `indices` as a slice if they are consecutive, which every backend reads faster."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


class SeriesPart(VariablePart, Generic[AxisT]):
    """A `VariablePart` on a lattice, with the horizontal dimensions `lat` and `lon`.

    Args:
        source_name: Identifies `dataset` in messages.
        dataset: The open source.
        field: One of the values of `find_lattice_fields(dataset)`.
        sort_axis: Builds `lat` and `lon`, which define the order in which values are returned.
        allow_static: Whether `field` may lack a time axis.
    """

    def __init__(
        self,
        source_name: str,
        dataset: xr.Dataset,
        field: xr.DataArray,
        sort_axis: AxisSorter[AxisT],
        allow_static: bool = False,
    ) -> None:
        standardized = standardize_axes(field)
        self.lat = sort_axis(standardized["lat"], False)
        self.lon = sort_axis(standardized["lon"], True)
        source_indices: dict[Hashable, np.ndarray] = {"lat": self.lat.source_indices, "lon": self.lon.source_indices}
        super().__init__(source_name, dataset, standardized, source_indices)
        self.source_field = field
        if self.time_name is None and not allow_static:
            raise InputError(f"{field.name} must have an axis of dates or months; got the axes {standardized.dims}")


PartT = TypeVar("PartT", bound=VariablePart)


def check_same_coordinates(parts: Sequence[SeriesPart[AxisT]], is_same_lattice: LatticeComparison[AxisT]) -> None:
    """Raise `InputError` unless all `parts` have one lattice, and equal coordinates for each shared extra dimension."""
    first = parts[0]
    first_part_by_dim: dict[Hashable, SeriesPart[AxisT]] = {}
    for part in parts:
        if not is_same_lattice((first.lat, first.lon), (part.lat, part.lon)):
            raise InputError(describe_mismatch("lattice", part, first))
        for dim, coordinate in part.extra_coords.items():
            reference = first_part_by_dim.setdefault(dim, part)
            if reference is not part and not np.array_equal(coordinate, reference.extra_coords[dim]):
                raise InputError(describe_mismatch(f"axis {dim}", part, reference))


def describe_mismatch(subject: str, part: VariablePart, reference: VariablePart) -> str:
    return (
        f"the {subject} of {part.field.name} in {part.source_name} differs from that of {reference.field.name} in "
        f"{reference.source_name}"
    )


def _check_same_scalar_coordinates(parts: Sequence[VariablePart]) -> None:
    first_by_name: dict[Hashable, tuple[str, VariablePart]] = {}
    for part in parts:
        for name, label in format_scalar_coordinates(part.scalar_coords).items():
            expected, reference = first_by_name.setdefault(name, (label, part))
            if label != expected:
                raise InputError(
                    f"{describe_mismatch(f'coordinate {name}', part, reference)}: {label}, not {expected}. "
                    "If they are one series, drop that coordinate"
                )


class VariableSeries(Generic[PartT]):
    """The parts of one variable. Its steps are numbered in storage order, from the first part to the last."""

    def __init__(self, name: str, parts: Sequence[PartT]) -> None:
        self.name = name
        self.parts = list(parts)
        self.extra_coords = parts[0].extra_coords
        for part in parts:
            if set(part.extra_coords) != set(self.extra_coords):
                raise InputError(describe_mismatch("set of axes", part, parts[0]))
        _check_same_scalar_coordinates(parts)
        step_counts = [part.step_count for part in parts]
        self.part_indices = np.repeat(np.arange(len(parts)), step_counts)  # of each step
        self._first_steps = np.cumsum([0, *step_counts])

    def get_part(self, step: int) -> PartT:
        return self.parts[self.part_indices[step]]

    def sort_steps(
        self, times: np.ndarray, tolerance: Any, format_step: Callable[[int], str], hint: str = ""
    ) -> np.ndarray:
        """Return the steps in chronological order. Raise `InputError` if two are closer than `tolerance`.

        Args:
            times: A date or number for each step.
            tolerance: A difference of `times`.
            format_step: Returns the time of a step as text.
            hint: The likely cause of a duplicate within one part, which is added to the message.
        """
        order = np.argsort(times, kind="stable")
        duplicates = np.flatnonzero(np.diff(times[order]) < tolerance)
        if not len(duplicates):
            return order
        first, second = order[duplicates[0] : duplicates[0] + 2]
        message = f"{self.name} has {format_step(second)} twice, in {self.get_part(first).source_name}"
        if self.get_part(first) is not self.get_part(second):
            raise InputError(f"{message} and {self.get_part(second).source_name}")
        raise InputError(f"{message}: {hint}" if hint else message)

    def read(self, steps: np.ndarray, selection: Mapping[Hashable, slice | np.ndarray]) -> np.ndarray:
        """Return at least one of `steps`, in any order, as `VariablePart.read` does. A repeated step is read once."""
        # Parts may store their extra dimensions in different orders.
        selection = {**selection, **{dim: slice(None) for dim in self.extra_coords if dim not in selection}}
        unique_steps, inverse = np.unique(steps, return_inverse=True)
        part_indices = self.part_indices[unique_steps]
        blocks = [
            self.parts[index].read(unique_steps[part_indices == index] - self._first_steps[index], selection)
            for index in np.unique(part_indices)
        ]
        values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return values if np.array_equal(steps, unique_steps) else values[inverse]

    def iter_blocks(
        self, is_selected: np.ndarray, selection: Mapping[Hashable, slice], max_steps: int
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the selected steps in storage order, as slices of up to `max_steps` in one part, with their values."""
        for index, part in enumerate(self.parts):
            offset, end = self._first_steps[index : index + 2]
            for steps in _split_into_slices(np.flatnonzero(is_selected[offset:end]), max_steps):
                yield slice(offset + steps.start, offset + steps.stop), part.read(steps, selection)

    def report_out_of_range(self) -> None:
        """Warn about the values read so far that lie outside the valid range that their source declares."""
        report_out_of_range([part.reader for part in self.parts])


def _split_into_slices(indices: np.ndarray, max_length: int) -> list[slice]:
    """Return slices that cover exactly the increasing `indices`."""
    runs = [run for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1) if len(run)]
    return [slice(start, min(start + max_length, run[-1] + 1)) for run in runs for start in run[::max_length]]


class DatedSeries:
    """Variables with common dates. Its steps are numbered in chronological order.

    Args:
        parts_by_name: The parts of each variable. Their sources must stay open while the series is read.
        longer_names: The variables that may have more dates than the others. The first variable is never one.

    Attributes:
        variables: The `VariableSeries` of each name. Each has one unit, and may have extra dimensions.
        dates: The middle of each step.
        timestamps: The value of the time coordinate at each step.
    """

    def __init__(self, parts_by_name: Mapping[str, Sequence[VariablePart]], longer_names: Collection[str] = ()) -> None:
        self.variables = {name: VariableSeries(name, parts) for name, parts in parts_by_name.items()}
        for variable in self.variables.values():
            _check_same_unit(variable.parts)
        all_parts = [part for parts in parts_by_name.values() for part in parts]
        dates_by_axis = _read_common_calendar_dates(all_parts, read_dates)
        first_name, first_variable = next(iter(self.variables.items()))
        self.dates, first_steps = _sort_dates(first_variable, dates_by_axis)
        # Variables usually share their time axes, which are then compared only once.
        steps_by_axes = {tuple(map(_get_axis_key, first_variable.parts)): first_steps}
        self._storage_steps: dict[str, np.ndarray] = {}
        for name, variable in self.variables.items():
            axes = tuple(map(_get_axis_key, variable.parts))
            if axes in steps_by_axes:
                self._storage_steps[name] = steps_by_axes[axes]
                continue
            dates, steps = _sort_dates(variable, dates_by_axis)
            matches = np.searchsorted(dates, self.dates - DATE_TOLERANCE).clip(max=len(dates) - 1)
            has_extra_dates = len(dates) != len(self.dates) and name not in longer_names
            if has_extra_dates or np.abs(dates[matches] - self.dates).max() > DATE_TOLERANCE:
                raise InputError(
                    f"{name} and {first_name} have different dates: {_describe_dates(dates)}, and "
                    f"{_describe_dates(self.dates)}"
                )
            self._storage_steps[name] = steps[matches]
            if len(dates) == len(self.dates):
                steps_by_axes[axes] = steps[matches]
        timestamps_by_axis = _read_common_calendar_dates(all_parts, read_timestamps)
        timestamps = np.concatenate([timestamps_by_axis[_get_axis_key(part)] for part in first_variable.parts])
        self.timestamps = timestamps[first_steps]

    def read(
        self, name: str, steps: np.ndarray, selection: Mapping[Hashable, slice | np.ndarray] | None = None
    ) -> np.ndarray:
        """Return (steps, *extra dims, *horizontal dims) values of `name`. See `VariablePart.read` for `selection`."""
        return self.variables[name].read(self._storage_steps[name][steps], selection or {})

    def get_source_name(self, name: str, step: int) -> str:
        return self.variables[name].get_part(self._storage_steps[name][step]).source_name


def _get_axis_key(part: VariablePart) -> Hashable:
    """Return a value that identifies the time axis of `part`."""
    return id(part.dataset), part.time_name


def _read_common_calendar_dates(
    parts: Sequence[VariablePart], read: Callable[[xr.Dataset, Hashable], np.ndarray]
) -> dict[Hashable, np.ndarray]:
    """Return the dates that `read` gives for each time axis, all of one type. Other calendars raise `InputError`."""
    part_by_axis: dict[Hashable, VariablePart] = {}
    dates_by_axis = {}
    for part in parts:
        if part_by_axis.setdefault(_get_axis_key(part), part) is part:
            with prefix_errors(part.source_name):
                dates_by_axis[_get_axis_key(part)] = read(part.dataset, part.time_name)
    # A decoded Dataset has pandas' dates, which cannot be compared with the cftime dates of a file.
    cftime_axes = [axis for axis, dates in dates_by_axis.items() if isinstance(dates[0], cftime.datetime)]
    reference_axis = next(iter(cftime_axes or dates_by_axis))
    date_type = type(dates_by_axis[reference_axis][0])
    for axis, dates in dates_by_axis.items():
        if type(dates[0]) is date_type:
            continue
        if date_type not in _GREGORIAN_DATE_TYPES or not _is_gregorian(dates):
            raise InputError(describe_mismatch("calendar", part_by_axis[axis], part_by_axis[reference_axis]))
        dates_by_axis[axis] = np.array([date_type(*date.timetuple()[:6], date.microsecond) for date in dates])
    return dates_by_axis


def _is_gregorian(dates: np.ndarray) -> bool:
    """Return whether `dates` mean the same in the standard and the proleptic Gregorian calendar."""
    if isinstance(dates[0], pd.Timestamp):
        return True
    return isinstance(dates[0], _GREGORIAN_DATE_TYPES) and dates.min().year > _GREGORIAN_REFORM_YEAR


def _sort_dates(
    variable: VariableSeries[Any], dates_by_axis: Mapping[Hashable, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted dates of `variable`, and the step in storage order of each."""
    dates = np.concatenate([dates_by_axis[_get_axis_key(part)] for part in variable.parts])
    order = variable.sort_steps(dates, DATE_TOLERANCE, lambda step: str(dates[step]))
    return dates[order], order


def _check_same_unit(parts: Sequence[VariablePart]) -> None:
    for part in parts:
        if not is_same_unit(part.unit, parts[0].unit):
            raise InputError(f"{describe_mismatch('unit', part, parts[0])}: {part.unit!r}, not {parts[0].unit!r}")


def _describe_dates(dates: np.ndarray) -> str:
    return f"{len(dates):,} from {dates[0]} to {dates[-1]}"
