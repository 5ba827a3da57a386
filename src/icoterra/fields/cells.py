"""Regridding onto a grid's cells from another grid or from scattered points."""

import math
from typing import Literal, get_args

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from icoterra.arrays import to_float_array
from icoterra.errors import InputError
from icoterra.fields.block_regridder import BlockRegridder, RegridRule
from icoterra.fields.cell_order import drop_cells, extract_grid_fields
from icoterra.fields.regrid import Data, check_xarray_types, resolve_rules
from icoterra.fields.regridder import build_cell_coordinates, build_result_attributes
from icoterra.fields.vectors import find_direction_period
from icoterra.grid import Grid
from icoterra.grid.conventions import build_mapping_attributes
from icoterra.grid.interpolation import compute_cell_taps
from icoterra.grid.sphere import to_lonlat
from icoterra.io.blocks import FieldReader, decode_values
from icoterra.io.fill_values import check_no_fill_value

Statistic = Literal["mean", "sum", "count", "min", "max", "median", "std"]
_MIN_COVERAGE = 0.5  # the fraction of a cell that must have data


def between_grids(field: Data, source: Grid, target: Grid) -> Data:
    """Regrid a field of means, such as a temperature, from one grid to another.

    Each target cell takes the mean of the bilinear interpolant over its area, so a finer source does not alias.
    Totals are conserved only approximately; for amounts and classes, use `to_latlon` and then `to_grid`.

    Args:
        field: A DataArray on (..., cell), or a Dataset of them, whose vectors are regridded as in `to_grid`.
        source: The grid of `field`.
        target: The grid of the result.

    Returns:
        The type of `field`, on (..., cell). A cell is NaN if less than half of it has data. Dask arrays stay lazy.

    Example:
        >>> between_grids(field, Grid("isea", 5), Grid("healpix", 4))
    """
    check_xarray_types(field=field)
    fields = extract_grid_fields(field, source)
    rules = resolve_rules(fields, None)
    for name, rule in rules.items():
        if rule.kind != "mean":
            raise InputError(f"{name} is of the kind {rule.kind}, which cannot be interpolated; only mean is accepted.")
    weights = _compute_interpolation_weights(source, target)
    results = {name: _interpolate_field(fields[name], rule, weights, source, target) for name, rule in rules.items()}
    result = drop_cells(field).assign(results) if isinstance(field, xr.Dataset) else results[str(field.name)]
    return result.assign_coords(build_cell_coordinates(target))


def _compute_interpolation_weights(source: Grid, target: Grid) -> sparse.csr_array:
    """Return the (target cells, source cells) bilinear weights, averaged over sample points in each target cell."""
    samples_per_side = max(1, math.ceil(math.sqrt(len(source) / len(target)) - 0.25))
    samples = target.samples(samples_per_side)
    sample_count = samples.shape[1]
    lon, lat = np.moveaxis(to_lonlat(samples), -1, 0)
    sample_weights = compute_cell_taps(source, lon, lat).to_matrix(len(source))
    averaging = sparse.kron(sparse.eye_array(len(target)), np.full((1, sample_count), 1 / sample_count))
    return (averaging @ sample_weights).tocsr()


def _interpolate_field(
    field: xr.DataArray, rule: RegridRule, weights: sparse.csr_array, source: Grid, target: Grid
) -> xr.DataArray:
    components = [field] if rule.other_component is None else [field, rule.other_component]
    readers = [FieldReader(component, reject_fill_values=True) for component in components]
    regridder = BlockRegridder(weights, rule, lambda: (target.centres, source.centres))  # shared by all Dask chunks

    def interpolate_block(*blocks: np.ndarray) -> np.ndarray:
        values, coverage = regridder.apply(
            [reader.mask_missing(block) for reader, block in zip(readers, blocks, strict=True)]
        )
        values = np.where(coverage >= _MIN_COVERAGE, values, np.nan)
        return values.reshape(*blocks[0].shape[:-1], -1).astype(readers[0].dtype)

    result = xr.apply_ufunc(
        interpolate_block,
        *components,
        input_core_dims=[["cell"]] * len(components),
        output_core_dims=[["cell"]],
        exclude_dims={"cell"},
        dask="parallelized",
        output_dtypes=[readers[0].dtype],
        dask_gufunc_kwargs={"output_sizes": {"cell": len(target)}, "allow_rechunk": True},
    )
    attributes = build_result_attributes(field, rule.kind) | build_mapping_attributes(target)
    return result.rename(field.name).drop_attrs(deep=False).assign_attrs(attributes)


def bin_points(
    lon: ArrayLike, lat: ArrayLike, values: ArrayLike, grid: Grid, statistic: Statistic = "mean"
) -> xr.DataArray:
    """Aggregate the values of the points in each cell.

    Args:
        lon: (points,) longitudes in degrees.
        lat: (points,) latitudes in degrees.
        values: (points,) values, or a scalar for all points. NaN and masked values are ignored.
        grid: The grid of the result.
        statistic: "mean", "sum", "count", "min", "max", "median" or "std".

    Returns:
        A DataArray on (cell,). A cell without points is 0 for "sum" and "count", and NaN otherwise.

    Example:
        >>> bin_points(stations["lon"], stations["lat"], stations["rain"], grid)
    """
    if statistic not in get_args(Statistic):
        raise InputError(f"statistic must be one of {', '.join(get_args(Statistic))}; got {statistic!r}.")
    period = find_direction_period(values) if isinstance(values, xr.DataArray) else None
    if period and statistic not in ("mean", "count"):
        raise InputError(f"values are directions, so statistic must be mean or count; got {statistic!r}.")
    if isinstance(values, xr.DataArray) and values.dtype.kind in "biuf":
        decoded = decode_values(values)
        values = FieldReader(decoded).mask_missing(decoded.to_numpy())
    lon, lat, values = _flatten_points(lon, lat, values)
    check_no_fill_value("values", values)
    is_valid = ~np.isnan(values)
    cells = grid.locate(lon[is_valid], lat[is_valid])
    if period and statistic == "mean":
        vectors = pd.Series(np.exp(2j * np.pi / period * values[is_valid])).groupby(cells).sum()
        binned = pd.Series(np.angle(vectors) * period / (2 * np.pi) % period, vectors.index)
    else:
        binned = pd.Series(values[is_valid]).groupby(cells).agg(statistic)
    is_amount = statistic in ("sum", "count")
    binned = binned.reindex(range(len(grid)), fill_value=0 if is_amount else np.nan)
    attributes = {"icoterra_kind": "amount" if is_amount else "mean"} | build_mapping_attributes(grid)
    return xr.DataArray(binned.to_numpy(), build_cell_coordinates(grid), dims="cell", name=statistic, attrs=attributes)


def _flatten_points(lon: ArrayLike, lat: ArrayLike, values: ArrayLike) -> list[np.ndarray]:
    """Return three (points,) arrays. A column of shape (points, 1) is not broadcast against shape (points,)."""
    try:
        arrays = [to_float_array(argument) for argument in (lon, lat, values)]
    except (TypeError, ValueError) as error:
        raise InputError(f"lon, lat and values must be numbers: {error}.") from error
    lon, lat, values = arrays
    squeezed = [array.squeeze() for array in arrays]
    have_one_shape = len({array.shape for array in squeezed} - {()}) <= 1
    are_lattice_axes = lon.ndim == lat.ndim and lon.shape != lat.shape  # a row and a column
    if have_one_shape and not are_lattice_axes:
        return [array.ravel() for array in np.broadcast_arrays(*squeezed)]
    try:
        lon, lat = np.broadcast_arrays(lon, lat)
        return [array.ravel() for array in (lon, lat, np.broadcast_to(values, lon.shape))]
    except ValueError as error:
        shapes = [array.shape for array in arrays]
        raise InputError(f"lon, lat and values must have matching shapes; got {shapes}.") from error
