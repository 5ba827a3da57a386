"""Assembling the channels of a series into the variables, levels and coordinates of its sources."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import xarray as xr

from icoterra.experiments.tasks.fields.catalog import StoredChannel
from icoterra.experiments.tasks.fields.layouts import CellLayout, Layout
from icoterra.fields.regridder import STALE_ATTRIBUTES
from icoterra.io.levels import Level, read_levels


def build_dataset(
    values: np.ndarray,
    channels: Mapping[str, StoredChannel | None],
    leading_dims: tuple[Hashable, ...],
    layout: Layout,
    default_dims: tuple[Hashable, ...],
) -> xr.Dataset:
    """Return the result of `FieldSeries.to_dataset`.

    Args:
        values: (*leading, channels, boxes) values.
        channels: Each channel by name; None if the sources lack it.
        leading_dims: The names of the leading dimensions.
        layout: The layout of the boxes.
        default_dims: The order of the horizontal dimensions in the first source.
    """
    leading_shape = values.shape[:-2]
    maps = np.moveaxis(values, -2, 0).reshape(len(channels), *leading_shape, *layout.sizes.values())
    stored_channels = [stored for stored in channels.values() if stored]
    level_axes = _build_level_axes(stored_channels)
    variables: dict[str, xr.Variable] = {}
    for (name, stored), channel_values in zip(channels.items(), maps, strict=True):
        if stored is None:
            variables[name] = xr.Variable((*leading_dims, *layout.sizes), channel_values)
            continue
        (variable, level_dim, level), sources = stored
        part = sources[0].part
        attributes = _select_attributes(part.source_field, layout)
        if not part.source_indices:
            variables[variable] = xr.Variable(
                leading_dims, channel_values.reshape(*leading_shape, -1)[..., 0], attributes
            )
        elif level is None:
            variables[variable] = xr.Variable((*leading_dims, *layout.sizes), channel_values, attributes)
        else:
            levels, _ = level_axes[level_dim]
            if variable not in variables:
                empty = np.full((len(levels), *channel_values.shape), np.nan, np.result_type(values, np.float32))
                variables[variable] = xr.Variable((level_dim, *leading_dims, *layout.sizes), empty, attributes)
            variables[variable][levels.index(level)] = channel_values
    coords = {dim: coordinate for dim, (_, coordinate) in level_axes.items()}
    dataset = layout.restore(xr.Dataset(variables, coords))
    source_dims = {stored.channel.variable: stored.sources[0].part.source_field.dims for stored in stored_channels}
    for name in variables:
        field = dataset[name].variable
        order = [dim for dim in source_dims.get(name, default_dims) if dim in field.dims and dim not in leading_dims]
        dataset[name] = field.transpose(*leading_dims, ..., *order)
    scalar_coords = _find_common_scalar_coordinates(stored_channels)
    taken_names = {*dataset.variables, *dataset.dims}
    return dataset.assign_coords({name: value for name, value in scalar_coords.items() if name not in taken_names})


def _select_attributes(field: xr.DataArray, layout: Layout) -> dict:
    """Return the attributes of `field` that hold for new values on `layout`."""
    attributes = {name: value for name, value in field.attrs.items() if name not in STALE_ATTRIBUTES}
    if isinstance(layout, CellLayout):
        metadata = field.encoding | field.attrs
        attributes |= {name: metadata[name] for name in ("grid_mapping", "mesh", "location") if name in metadata}
    return attributes


def _build_level_axes(channels: Iterable[StoredChannel]) -> dict[Hashable, tuple[list[Level], xr.Variable]]:
    """Return, for each dimension of levels, the levels of `channels` in the sources' order, and their coordinate."""
    labels_by_dim: dict[Hashable, dict[Level, xr.Variable]] = {}
    used_levels = set()
    for (_, dim, level), sources in channels:
        coordinate = sources[0].coordinate
        if level is not None and coordinate is not None:
            used_levels.add((dim, level))
            labels = labels_by_dim.setdefault(dim, {})
            attributes = {name: value for name, value in coordinate.attrs.items() if name != "bounds"}
            for key, value in zip(read_levels(coordinate), coordinate.to_numpy().reshape(-1, 1), strict=True):
                labels.setdefault(key, xr.Variable([dim], value, attributes))
    axes = {}
    for dim, labels in labels_by_dim.items():
        levels = [level for level in labels if (dim, level) in used_levels]
        axes[dim] = levels, xr.Variable.concat([labels[level] for level in levels], dim)
    return axes


def _find_common_scalar_coordinates(channels: Iterable[StoredChannel]) -> dict[Hashable, xr.Variable]:
    """Return the scalar coordinates, such as a height, on which all `channels` that have them agree."""
    values_by_name: dict[Hashable, list[xr.Variable]] = {}
    for stored in channels:
        part = stored.sources[0].part
        for name, coordinate in part.scalar_coords.items():
            if name not in part.source_field.dims and part.source_indices:
                values_by_name.setdefault(name, []).append(coordinate.variable.compute())
    return {name: values[0] for name, values in values_by_name.items() if all(map(values[0].equals, values))}
