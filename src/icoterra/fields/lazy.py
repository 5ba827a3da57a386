"""Lazy regridding of Dask-backed fields, with one task per chunk of their leading dimensions."""

from collections.abc import Callable, Collection, Hashable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from icoterra.fields.block_regridder import RegridRule
from icoterra.fields.cell_overlap import CellSource
from icoterra.fields.regridder import (
    build_result_attributes,
    find_common_dims,
    format_coverage_name,
    get_cell_weights,
    get_lattice_sizes,
    regrid_to_grid,
    regrid_to_lattice,
)
from icoterra.grid import Grid
from icoterra.io.blocks import Selection
from icoterra.io.output import MemoryOutput


def regrid_to_grid_lazily(
    field: xr.DataArray, grid: Grid, rule: RegridRule, extra_attributes: dict[str, str], cells: CellSource | None
) -> dict[str, xr.Variable]:
    """Return the variables of `regrid_to_grid`, Dask-backed and on (..., cell), by name."""
    spatial_dims = list(get_lattice_sizes(field)) if cells is None else ["cell"]
    if cells is not None:
        get_cell_weights(grid, cells, rule.method)  # fills the cache, which concurrent tasks would each do
    regrid_chunk = partial(_regrid_chunk_to_grid, grid, cells, rule._replace(other_component=None))
    stacked = _map_chunks(regrid_chunk, field, rule.other_component, None, spatial_dims, (2, len(grid)))
    dims = [*(dim for dim in field.dims if dim not in spatial_dims), "cell"]
    attributes = build_result_attributes(field, rule.kind) | extra_attributes
    return {
        str(field.name): xr.Variable(dims, stacked[..., 0, :], attributes),
        format_coverage_name(field.name): xr.Variable(dims, stacked[..., 1, :], {"units": "1"} | extra_attributes),
    }


def regrid_to_lattice_lazily(
    field: xr.DataArray, grid: Grid, like: xr.DataArray, rule: RegridRule
) -> dict[str, xr.Variable]:
    """Return `field` as a Dask-backed variable on the lattice of `like`, by name."""
    lattice_sizes = get_lattice_sizes(like)
    regrid_chunk = partial(_regrid_chunk_to_lattice, grid, rule._replace(other_component=None))
    values = _map_chunks(regrid_chunk, field, rule.other_component, like, ["cell"], tuple(lattice_sizes.values()))
    dims = [*(dim for dim in field.dims if dim != "cell"), *lattice_sizes]
    return {str(field.name): xr.Variable(dims, values, build_result_attributes(field, rule.kind))}


def _regrid_chunk_to_grid(
    grid: Grid,
    cells: CellSource | None,
    rule: RegridRule,
    field: xr.DataArray,
    other_component: xr.DataArray | None,
    _like: None,
) -> np.ndarray:
    """Return the values and their coverage, stacked as (..., 2, cells)."""
    output = MemoryOutput()
    regrid_to_grid(field, grid, rule._replace(other_component=other_component), output, {}, cells)
    values = output.variables[str(field.name)].to_numpy()
    coverage = np.broadcast_to(output.variables.get(format_coverage_name(field.name), 1), values.shape)
    return np.stack([values, coverage], axis=-2, dtype=values.dtype)


def _regrid_chunk_to_lattice(
    grid: Grid, rule: RegridRule, field: xr.DataArray, other_component: xr.DataArray | None, like: xr.DataArray
) -> np.ndarray:
    output = MemoryOutput()
    regrid_to_lattice(field, grid, like, rule._replace(other_component=other_component), output)
    return output.variables[str(field.name)].to_numpy()


def _map_chunks(
    regrid_chunk: Callable[..., np.ndarray],
    field: xr.DataArray,
    other_component: xr.DataArray | None,
    like: xr.DataArray | None,
    spatial_dims: Collection[Hashable],
    output_shape: tuple[int, ...],
) -> Any:
    """Return the Dask array of `regrid_chunk(field, other_component, like)`, applied to each chunk of `field`.

    Its axes are the dimensions of `field` outside `spatial_dims`, with their chunks, followed by `output_shape`.
    """
    import dask
    import dask.array

    leading_dims = [dim for dim in field.dims if dim not in spatial_dims]
    common_dims = [] if like is None else find_common_dims(field, like, leading_dims)

    def build_array(selection: Selection) -> Any:
        axis = len(selection)
        if axis < len(leading_dims):
            dim = leading_dims[axis]
            boundaries = np.cumsum([0, *field.chunksizes[dim]]).tolist()
            arrays = [build_array(selection | {dim: slice(start, stop)}) for start, stop in pairwise(boundaries)]
            return dask.array.concatenate(arrays, axis)
        other_chunk = None if other_component is None else other_component.isel(selection)
        like_chunk = None if like is None else like.isel({dim: selection[dim] for dim in common_dims})
        task = dask.delayed(regrid_chunk)(field.isel(selection), other_chunk, like_chunk)
        leading_shape = [span.stop - span.start for span in selection.values()]
        return dask.array.from_delayed(task, (*leading_shape, *output_shape), np.result_type(field.dtype, np.float32))

    return build_array({})
