"""The original latitude and longitude of an input, for restoring them on a result computed on sorted axes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from icoterra.fields.lattice import Axis
from icoterra.io.axes import AXIS_ATTRIBUTES, EDGE_COORDINATES, find_axis, find_bounds_name, standardize_axes

_CENTRE_TOLERANCE = 1e-3  # degrees


def is_same_lattice(first: tuple[Axis, Axis], second: tuple[Axis, Axis]) -> bool:
    """Return whether two (lat, lon) pairs have the same boxes, up to the rounding of their coordinates."""
    return all(
        len(a.centres) == len(b.centres) and np.abs(a.centres - b.centres).max() <= _CENTRE_TOLERANCE
        for a, b in zip(first, second, strict=True)
    )


class SourceAxis(NamedTuple):
    """The latitude or longitude of an input, with its name, values, type and order."""

    dim: Hashable
    name: Hashable  # of the coordinate, which need not be that of its dimension
    coordinate: xr.Variable
    bounds: dict[Hashable, xr.Variable]
    sorted_index: np.ndarray  # for each entry, its index in the sorted `Axis`

    @classmethod
    def from_field(cls, dataset: xr.Dataset, field: xr.DataArray, axis: str) -> "SourceAxis":
        """Describe the `axis` "lat" or "lon" of `field`, one of `find_lattice_fields(dataset)`."""
        name = find_axis(field, axis)
        dim = field[name].dims[0] if field[name].dims else name  # a scalar coordinate has no dimension
        attributes = AXIS_ATTRIBUTES[axis] | {key: value for key, value in field[name].attrs.items() if key != "bounds"}
        standardized = standardize_axes(field)
        bounds: dict[Hashable, xr.Variable] = {}
        if EDGE_COORDINATES[axis][0] in standardized.coords:
            attributes["bounds"] = find_bounds_name(dataset, name) or f"{name}_bnds"
            edges = np.column_stack([standardized[edge] for edge in EDGE_COORDINATES[axis]])
            bounds[attributes["bounds"]] = xr.Variable((dim, "bnds"), edges)
        coordinate = xr.Variable([dim], np.atleast_1d(field[name].to_numpy()), attributes)
        sorted_axis = Axis.from_centres(standardized[axis], is_longitude=axis == "lon")
        return cls(dim, name, coordinate, bounds, sorted_axis.box_indices)


class SourceCoordinates(NamedTuple):
    """Both horizontal axes of an input."""

    lat: SourceAxis
    lon: SourceAxis

    @classmethod
    def from_field(cls, dataset: xr.Dataset, field: xr.DataArray) -> "SourceCoordinates":
        return cls(SourceAxis.from_field(dataset, field, "lat"), SourceAxis.from_field(dataset, field, "lon"))

    def restore(self, dataset: xr.Dataset) -> xr.Dataset:
        """Return `dataset`, which lies on the sorted axes `lat` and `lon`, on the input's coordinates."""
        for name, axis in self._asdict().items():
            dataset = dataset.drop_vars([name, f"{name}_bnds", *EDGE_COORDINATES[name]], errors="ignore")
            if name in dataset.dims:
                dataset = dataset.isel({name: axis.sorted_index})
                dataset = dataset.rename_dims({name: axis.dim} if name != axis.dim else {})
            dataset = dataset.assign_coords({axis.name: axis.coordinate}).assign(axis.bounds)
        return dataset

    def restore_rows(self, rows: slice, values: np.ndarray) -> tuple[slice | np.ndarray, np.ndarray]:
        """Return the input's indices of the sorted `rows`, and (..., rows, all columns) `values` in its order."""
        indices = np.flatnonzero((self.lat.sorted_index >= rows.start) & (self.lat.sorted_index < rows.stop))
        values = values.take(self.lat.sorted_index[indices] - rows.start, -2).take(self.lon.sorted_index, -1)
        is_contiguous = indices[-1] - indices[0] == len(indices) - 1
        return slice(indices[0], indices[-1] + 1) if is_contiguous else indices, values
