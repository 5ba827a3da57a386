"""Finding the fields that `to_grid` regrids: on a lattice, on a described grid, or on a model's mesh."""

import os
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import xarray as xr

from icoterra.errors import InputError, format_truncated_list, prefix_errors, print_warning
from icoterra.fields.cell_order import drop_cells, extract_grid_fields, find_cell_fields, find_healpix_grid
from icoterra.fields.cell_overlap import CellSource
from icoterra.fields.regridder import get_lattice_sizes
from icoterra.fields.ugrid import has_mesh, read_ugrid
from icoterra.grid import Grid
from icoterra.io.axes import EDGE_COORDINATES, find_axis, find_bounds_name, find_lattice_fields
from icoterra.io.blocks import decode_values
from icoterra.io.datasets import open_dataset
from icoterra.io.meshes import check_same_mesh, is_mesh_data, read_mesh, split_mesh_data

MeshOption: TypeAlias = xr.Dataset | str | os.PathLike[str] | None


class SourceFields(NamedTuple):
    """The input of a regridding."""

    fields: dict[str, xr.DataArray]  # on a lattice, or on the dimension `cell` in the order of `cells`
    cells: CellSource | None  # None for a lattice
    remainder: xr.Dataset  # the variables, coordinates and global attributes that do not depend on location


def find_source_fields(data: xr.DataArray | xr.Dataset, mesh: MeshOption = None) -> SourceFields:
    """Return the fields of `data`. `mesh` is the grid file of ICON or MPAS, if `data` does not include it."""
    if mesh is None and (grid := find_described_grid(data)) is not None:
        fields = extract_grid_fields(data, grid)
        if isinstance(data, xr.DataArray):
            return SourceFields(fields, grid, select_coordinates(fields[str(data.name)], ["cell"]))
        return SourceFields(fields, grid, drop_cells(read_ugrid(data)[1] if has_mesh(data) else data))
    dataset = data if isinstance(data, xr.Dataset) else _wrap_field(data)
    if mesh is not None or is_mesh_data(dataset):
        return _find_mesh_fields(dataset, mesh)
    if isinstance(data, xr.DataArray):
        return SourceFields(
            {str(data.name): decode_values(data)}, None, select_coordinates(data, get_lattice_sizes(data))
        )
    fields = find_lattice_fields(data)
    return SourceFields(fields, None, _drop_lattice(data, fields.values()))


def find_described_grid(data: xr.DataArray | xr.Dataset) -> Grid | None:
    """Return the grid that a HEALPix order, or the mesh that `icoterra regrid` writes, describes; otherwise None."""
    if isinstance(data, xr.DataArray):
        return find_healpix_grid(data)
    return next((grid for _, grid in find_cell_fields(data)), None)


def _wrap_field(field: xr.DataArray) -> xr.Dataset:
    """A field that was computed from a coordinate, such as `lat`, keeps its name."""
    name = str(field.name)
    return xr.Dataset({name: field.variable}, field.drop_vars(name, errors="ignore").coords)


def _find_mesh_fields(dataset: xr.Dataset, mesh: MeshOption) -> SourceFields:
    if isinstance(mesh, str | os.PathLike):
        with prefix_errors(mesh), open_dataset(Path(mesh)) as mesh_dataset:
            cells = read_mesh(mesh_dataset)
    elif isinstance(mesh, xr.Dataset | None):
        mesh_dataset = dataset if mesh is None else mesh
        cells = read_mesh(mesh_dataset)
    else:
        raise InputError(f"mesh must be a path or an xarray Dataset; got {type(mesh).__name__}.")
    if mesh is not None:
        check_same_mesh(dataset, mesh_dataset, cells)
    fields, remainder, dropped_names = split_mesh_data(dataset, cells)
    if dropped_names:
        print_warning(f"Dropped variables on edges or vertices: {format_truncated_list(dropped_names)}")
    return SourceFields({name: decode_values(field) for name, field in fields.items()}, cells, remainder)


def select_coordinates(field: xr.DataArray, excluded_dims: Collection[Hashable]) -> xr.Dataset:
    """Return the coordinates of `field` that use none of `excluded_dims`."""
    excluded = set(excluded_dims)
    return xr.Dataset(
        coords={name: values.variable for name, values in field.coords.items() if excluded.isdisjoint(values.dims)}
    )


def _drop_lattice(dataset: xr.Dataset, fields: Collection[xr.DataArray]) -> xr.Dataset:
    """Return `dataset` without the lattice dimensions of `fields`. Global attributes and time bounds remain."""
    lattice_dims = {dim for field in fields for dim in get_lattice_sizes(field)}
    axis_names = {find_axis(field, axis) for field in fields for axis in EDGE_COORDINATES}
    handled_names = {
        *axis_names,
        *(find_bounds_name(dataset, axis) for axis in axis_names),
        *(field.name for field in fields),
    }
    dropped_names = [
        str(name) for name, values in dataset.items() if lattice_dims & set(values.dims) and name not in handled_names
    ]
    if dropped_names:
        print_warning(f"Dropped variables that have only one of latitude and longitude: {', '.join(dropped_names)}")
    return dataset.drop_dims(lattice_dims, errors="ignore")
