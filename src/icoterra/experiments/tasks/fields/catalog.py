"""The variables in the sources of a series, and their channels: one for each level."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import xarray as xr

from icoterra.errors import InputError, format_truncated_list, prefix_errors, print_warning
from icoterra.experiments.tasks.fields.layouts import CellPart
from icoterra.fields.cell_order import find_cell_fields
from icoterra.fields.lattice import Axis
from icoterra.fields.regridder import format_coverage_name
from icoterra.fields.vectors import find_direction_period
from icoterra.io.axes import find_bounds_name, find_lattice_fields
from icoterra.io.blocks import decode_values
from icoterra.io.levels import Level, is_pressure, normalize_level, read_levels
from icoterra.io.meshes import is_mesh_data
from icoterra.io.time_series import NamedDataset, SeriesPart, VariablePart
from icoterra.io.times import find_time_axis, has_dates


class Channel(NamedTuple):
    """One level of a variable. `level` is in hPa if it is a pressure; it and `level_dim` are None without levels."""

    variable: str
    level_dim: Hashable | None
    level: Level | None


class ChannelSource(NamedTuple):
    """Where one source stores a channel."""

    part: VariablePart
    coordinate: xr.DataArray | None  # of all levels of `part`; scalar if it has one level
    level_index: int  # in `coordinate`


class StoredChannel(NamedTuple):
    channel: Channel
    sources: list[ChannelSource]


class _Entry(NamedTuple):
    """A variable in one source. Its part is built on demand, because that rejects a variable that cannot be used."""

    source_name: str
    field: xr.DataArray
    is_spatial: bool
    build_part: Callable[[], VariablePart]


class Catalog:
    """The variables of the open `datasets`: those on a lattice or on a grid's cells, and those with only time."""

    def __init__(self, datasets: Sequence[NamedDataset]) -> None:
        self._entries: dict[str, list[_Entry]] = {}
        self._parts: dict[str, list[VariablePart]] = {}
        for source_name, dataset in datasets:
            with prefix_errors(source_name):
                for entry in _iter_entries(source_name, dataset):
                    self._entries.setdefault(str(entry.field.name), []).append(entry)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def get_parts(self, variable: str) -> list[VariablePart]:
        if variable not in self._entries:
            available = format_truncated_list(self._entries, 12) or "none"
            raise InputError(f"the series has no variable {variable}. It has {available}")
        if variable not in self._parts:
            parts = []
            for entry in self._entries[variable]:
                with prefix_errors(entry.source_name):
                    parts.append(entry.build_part())
            self._parts[variable] = parts
        return self._parts[variable]

    def find_spatial_part(self) -> VariablePart:
        """Return the first part that lies on a lattice or on cells."""
        for entries in self._entries.values():
            if entries[0].is_spatial:
                return entries[0].build_part()
        raise InputError("the series has no variable on a latitude–longitude lattice or on HEALPix")

    def list_default_variables(self) -> list[str]:
        """Return the variables that vary in space and time. Those that cannot be used are skipped with a warning."""
        coverage_names = set(map(format_coverage_name, self._entries))
        fields_by_name = {
            name: [entry.field for entry in entries if entry.is_spatial and find_time_axis(entry.field) is not None]
            for name, entries in self._entries.items()
            if name not in coverage_names
        }
        # A static variable inherits a scalar time coordinate, so those count only if no variable has a time dimension.
        names = [name for name, fields in fields_by_name.items() if any(map(_has_time_dim, fields))]
        names = names or [name for name, fields in fields_by_name.items() if fields]
        reasons = {name: self._find_defect(name, fields_by_name[name][0]) for name in names}
        usable_names = [name for name in names if not reasons[name]]
        if not usable_names:
            available = format_truncated_list(self._entries, 12) or "none"
            reason = reasons[names[0]] if names else f"It has {available}"
            raise InputError(f"the series has no variable with a time dimension that can be used. {reason}")
        for name, reason in reasons.items():
            if reason:
                print_warning(f"Skipped a variable: {reason}." if name in reason else f"Skipped {name}: {reason}.")
        step_counts = {name: sum(part.step_count for part in self.get_parts(name)) for name in usable_names}
        return [name for name in usable_names if step_counts[name] > 1] or usable_names

    def _find_defect(self, name: str, field: xr.DataArray) -> str:
        """Return why the variable `name`, whose first field is `field`, cannot be a default; or an empty string."""
        if field.dtype.kind not in "biuf":
            return f"{name} does not hold numbers; got dtype {field.dtype}"
        if find_direction_period(field):
            return f"{name} is a direction, whose errors and means wrap around"
        parts = [part for part in self.get_parts(name) if part.time_name is not None]
        if not any(has_dates(part.dataset[part.time_name]) for part in parts):
            return f"the axis {parts[0].time_name} of {name} holds no dates"
        return next(filter(None, map(_describe_excess_dims, parts)), "")

    def select_channels(self, names: Sequence[str], levels: Sequence[Level] | None) -> dict[str, StoredChannel]:
        """Return the channels of the variables or channels `names`, by name. `levels` restricts the variables."""
        all_channels = {name: self._list_channels(name) for name in names if name in self}
        # With pressure levels at hand, `levels` does not apply to soil layers and the like.
        has_pressure = {name: any(map(_is_on_pressure, channels.values())) for name, channels in all_channels.items()}
        selected = {}
        for name in names:
            if name not in self:
                selected[name] = self.find_channel(name)
            elif levels and (has_pressure[name] or not any(has_pressure.values())):
                selected |= _select_levels(all_channels[name], levels)
            else:
                selected |= all_channels[name]
        return selected

    def find_channel(self, name: str) -> StoredChannel:
        """Return the channel `name`, which is a variable's name and a level, such as `geopotential_500`."""
        variable = max(
            (variable for variable in self._entries if name.startswith(f"{variable}_")), key=len, default=name
        )
        channels = self._list_channels(variable) if variable in self else {}
        if name in channels:
            return channels[name]
        if variable in channels and name in _list_aliases(channels[variable]):
            return channels[variable]
        has_levels = channels and variable not in channels
        available = format_truncated_list(channels if has_levels else self._entries, 12) or "none"
        raise InputError(f"the series has no variable {name}. It has {available}")

    def _list_channels(self, variable: str) -> dict[str, StoredChannel]:
        parts = [part for part in self.get_parts(variable) if part.time_name is not None]
        if not parts:
            raise InputError(f"{variable} must have an axis of dates; without one it can be only a static input")
        sources_by_level: dict[Level | None, list[ChannelSource]] = {}
        for part in parts:
            coordinate = _find_level_coordinate(part)
            part_levels: Sequence[Level | None] = [None] if coordinate is None else read_levels(coordinate)
            for index, level in enumerate(part_levels):
                sources_by_level.setdefault(level, []).append(ChannelSource(part, coordinate, index))
        unlevelled = sources_by_level.pop(None, [])
        levelled = [source for sources in sources_by_level.values() for source in sources]
        has_level_dim = any(_get_level_name(source) in source.part.source_field.dims for source in levelled)
        if len(sources_by_level) <= 1 and not has_level_dim:
            return {variable: StoredChannel(Channel(variable, None, None), unlevelled + levelled)}
        # ERA5 names both its invariant orography and its geopotential on levels `z`.
        if len(unlevelled) > 1 or any(source.part.step_count > 1 for source in unlevelled):
            raise InputError(
                f"{variable} has levels in {levelled[0].part.source_name}, but none in {unlevelled[0].part.source_name}"
            )
        level_dim = _get_level_name(levelled[0])
        channels = {
            f"{variable}_{level}": StoredChannel(Channel(variable, level_dim, level), sources)
            for level, sources in sources_by_level.items()
        }
        if clashes := [name for name in channels if name in self]:
            raise InputError(f"{clashes[0]} names both a variable and a level of {variable}; rename that variable")
        return channels


def _iter_entries(source_name: str, dataset: xr.Dataset) -> Iterator[_Entry]:
    bounds_names = {find_bounds_name(dataset, name) for name in dataset.coords}
    variables = {name: field for name, field in dataset.items() if name not in bounds_names}
    time_only = {name: field for name, field in variables.items() if _has_only_time(field)}
    cell_fields = find_cell_fields(dataset)
    for field, grid in cell_fields:
        yield _Entry(source_name, field, True, partial(CellPart, source_name, dataset, field, grid))
    needs_lattice = not time_only or any(field.ndim > 1 for name, field in variables.items() if name not in time_only)
    if needs_lattice and not cell_fields:
        if is_mesh_data(dataset):
            raise InputError("it lies on an unstructured mesh. Regrid it first, with `icoterra regrid` or `to_grid`")
        for name, field in find_lattice_fields(dataset).items():
            if name not in time_only:
                build_part = partial(SeriesPart, source_name, dataset, field, Axis.from_centres, allow_static=True)
                yield _Entry(source_name, field, True, build_part)
    for field in map(decode_values, time_only.values()):
        yield _Entry(source_name, field, False, partial(VariablePart, source_name, dataset, field, {}))


def _has_only_time(field: xr.DataArray) -> bool:
    if not field.ndim or field.dtype.kind not in "biuf" or math.prod(field.shape) > max(field.shape):
        return False
    time_name = find_time_axis(field)
    return time_name is not None and has_dates(field[time_name]) and field[time_name].size == field.size


def _has_time_dim(field: xr.DataArray) -> bool:
    return find_time_axis(field) in field.dims


def _describe_excess_dims(part: VariablePart) -> str:
    if len(part.extra_coords) <= 1:
        return ""
    return (
        f"{part.field.name} in {part.source_name} may have one axis besides time and space; "
        f"got {format_truncated_list(part.extra_coords)}. Select one value of the others"
    )


def _find_level_coordinate(part: VariablePart) -> xr.DataArray | None:
    """Return the extra axis of `part`, or else its only pressure level, or None."""
    if message := _describe_excess_dims(part):
        raise InputError(message)
    return next(iter([*part.extra_coords.values(), *filter(is_pressure, part.scalar_coords.values())]), None)


def _get_level_name(source: ChannelSource) -> Hashable | None:
    return None if source.coordinate is None else source.coordinate.name


def _is_on_pressure(stored: StoredChannel) -> bool:
    coordinate = stored.sources[0].coordinate
    return coordinate is not None and is_pressure(coordinate)


def _list_aliases(stored: StoredChannel) -> list[str]:
    """Return the channel names of a variable that has at most one level, such as `z_500` for `z` at a scalar level."""
    coordinates = stored.sources[-1].part.scalar_coords.values()
    return [f"{stored.channel.variable}_{read_levels(coordinate)[0]}" for coordinate in coordinates]


def _select_levels(channels: dict[str, StoredChannel], levels: Sequence[Level]) -> dict[str, StoredChannel]:
    """Return those `channels` of one variable that lie at `levels`, given in hPa or else in the source's unit."""
    names_by_level = {}
    names_by_stored_level = {}
    for name, stored in channels.items():
        _, coordinate, index = stored.sources[0]
        if coordinate is None:
            return channels
        names_by_level[read_levels(coordinate)[index]] = name
        names_by_stored_level[normalize_level(coordinate.to_numpy().ravel()[index])] = name
    requested_levels = [normalize_level(level) for level in levels]
    for names in (names_by_level, names_by_stored_level):
        if set(requested_levels) <= set(names):
            return {names[level]: channels[names[level]] for level in requested_levels}
    variable = next(iter(channels.values())).channel.variable
    raise InputError(
        f"levels must be among those of {variable}, {format_truncated_list(names_by_level, 40)}; "
        f"got {format_truncated_list(requested_levels, 40)}"
    )
