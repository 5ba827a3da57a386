"""Validation of a field's cells against a grid, and reordering of HEALPix cells according to their metadata."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from icoterra.errors import InputError
from icoterra.fields.regridder import format_coverage_name
from icoterra.fields.ugrid import GLOBAL_ATTRIBUTE_NAMES, MESH_VARIABLES, has_mesh, read_ugrid
from icoterra.grid import Grid
from icoterra.grid.conventions import CELL_IDS
from icoterra.grid.sphere import to_vectors
from icoterra.io.blocks import decode_values

_ORDER_KEYS = ("indexing_scheme", "healpix_order", "ordering")  # CF and xdggs; ICON output; FITS headers
_IS_NESTED_KEYS = ("healpix_nest", "nest")
_CELL_DIMS = ("cell", "cells", "ncells", "healpix_index", "pixel", "pix", "npix", "value", "values")
_LEVEL_KEYS = ("level", "refinement_level", "healpix_level")  # xdggs; CF; some ICON output
_SIDE_KEYS = ("healpix_nside", "nside")
_CENTRE_TOLERANCE = 2e-6  # per component of a unit vector; allows single-precision coordinates


def find_cell_fields(dataset: xr.Dataset) -> list[tuple[xr.DataArray, Grid]]:
    """Return each variable that lies on a grid which `dataset` describes, with that grid.

    The description is a HEALPix order, or the mesh that `icoterra regrid` writes.
    """
    stored_grid = read_ugrid(dataset)[0] if has_mesh(dataset) else None
    located = dataset.set_coords([name for name in ("lon", "lat", CELL_IDS) if name in dataset.data_vars])
    excluded = {*MESH_VARIABLES, *_list_mappings(dataset)}
    fields = [field for name, field in located.items() if name not in excluded and find_cell_dim(field)]
    grids = [stored_grid or find_healpix_grid(field, dataset) for field in fields]
    return [(decode_values(field), grid) for field, grid in zip(fields, grids, strict=True) if grid is not None]


def find_healpix_grid(field: xr.DataArray, dataset: xr.Dataset | None = None) -> Grid | None:
    """Return the HEALPix grid of `field` if its metadata declares an order; otherwise None."""
    dim = find_cell_dim(field)
    if dim is None:
        return None
    if not _find_healpix_order(field, dataset):
        if _get_mapping_name(field) and not {"lon", "lat"} <= set(field.coords):
            _check_grid_mapping(field, dataset)
        return None
    cell_count = field.sizes[dim]
    level = round(math.log(max(cell_count / 12, 1), 4))
    if cell_count != 12 * 4**level:
        raise InputError(
            f"{field.name} must cover the whole sphere, with 12 × 4^level HEALPix cells; got {cell_count:,} cells."
        )
    return Grid("healpix", level)


def find_source_cells(field: xr.DataArray, grid: Grid, dataset: xr.Dataset | None = None) -> np.ndarray:
    """Return the (cells,) index in `field` of each cell of `grid`. The arguments are those of `align_cells`."""
    dim = find_cell_dim(field)
    coords = {name: values.variable for name, values in field.coords.items() if set(values.dims) <= {dim}}
    attributes = _select_order_attributes(field.attrs) | {"grid_mapping": _get_mapping_name(field)}
    indices = xr.DataArray(np.arange(field.sizes[dim]), coords, [dim], field.name, attributes)
    return align_cells(indices, grid, dataset).to_numpy()


def extract_cell_description(field: xr.DataArray, dataset: xr.Dataset) -> xr.Dataset:
    """Return the coordinates, grid mapping, mesh and global attributes of `dataset` that locate `field`, in memory."""
    dim = find_cell_dim(field)
    names = [name for name, values in field.coords.items() if values.dims == (dim,)] + _list_mappings(dataset)
    description = xr.Dataset(coords={name: dataset[name].variable for name in names})
    description.attrs = _select_order_attributes(dataset.attrs)
    if has_mesh(dataset):
        description = description.assign({name: dataset[name].variable for name in MESH_VARIABLES if name in dataset})
        description.attrs |= {name: dataset.attrs[name] for name in GLOBAL_ATTRIBUTE_NAMES if name in dataset.attrs}
    return description.compute()


def extract_grid_fields(data: xr.DataArray | xr.Dataset, grid: Grid) -> dict[str, xr.DataArray]:
    """Return the variables of `data` on `cell`, in the order of `grid`, without coverages and mesh variables."""
    if isinstance(data, xr.DataArray):
        return {str(data.name): align_cells(data, grid)}
    dataset = rename_cell_axis(data)
    excluded = {*MESH_VARIABLES, *map(format_coverage_name, dataset.data_vars)}
    names = [name for name, field in dataset.items() if "cell" in field.dims and name not in excluded]
    if not names:
        raise InputError(f"The Dataset has no variable on an axis `cell`; its axes are {dict(dataset.sizes)}.")
    return {str(name): align_cells(dataset[name], grid, dataset) for name in names}


def drop_cells(dataset: xr.Dataset) -> xr.Dataset:
    """Return `dataset` without its variables on `cell`, its mesh variables and its HEALPix metadata."""
    dataset = drop_healpix_metadata(rename_cell_axis(dataset))
    return dataset.drop_vars(MESH_VARIABLES, errors="ignore").drop_dims("cell")


def align_cells(field: xr.DataArray, grid: Grid, dataset: xr.Dataset | None = None) -> xr.DataArray:
    """Return `field` on the axis `cell` in the order of `grid`. Raise `InputError` if it lies on other cells.

    A HEALPix order may be declared on `field`, its coordinates, its grid mapping, or the `dataset` that contains it.
    """
    field = decode_values(rename_cell_axis(field))
    if field.sizes.get("cell") != len(grid):
        raise InputError(f"{field.name} needs an axis `cell` of length {len(grid):,}, but has {dict(field.sizes)}.")
    has_centres = all(axis in field.coords and field[axis].dims == ("cell",) for axis in ("lat", "lon"))
    order = _find_healpix_order(field, dataset)
    if order:
        _check_declared_level(field, grid, dataset)
        field = _reorder_healpix(field, grid, order)
    elif grid.name == "healpix" and not has_centres:
        _check_grid_mapping(field, dataset)
    is_aligned = all(
        name not in field.coords or np.array_equal(field[name], np.arange(len(grid))) for name in ("cell", CELL_IDS)
    )
    if has_centres:
        centres = to_vectors(field["lon"].to_numpy().astype(float), field["lat"].to_numpy().astype(float))
        is_aligned = is_aligned and np.allclose(centres, grid.centre_vectors, rtol=0, atol=_CENTRE_TOLERANCE)
    if not is_aligned:
        raise InputError(
            f"The cells of {field.name} are not those of {grid.name} at level {grid.level}: "
            "they belong to another grid or orientation, or are in another order."
        )
    return field


def _get_mapping_name(field: xr.DataArray) -> str | None:
    return (field.encoding | field.attrs).get("grid_mapping")


def _check_grid_mapping(field: xr.DataArray, dataset: xr.Dataset | None) -> None:
    mapping_name = _get_mapping_name(field)
    if mapping_name and mapping_name not in {*field.coords, *(dataset or ())}:
        raise InputError(
            f"{field.name} names the grid mapping {mapping_name}, which holds its HEALPix order, but does not include "
            "it. Pass the Dataset, or open the file with decode_coords='all'."
        )


def _list_index_coordinates(data: xr.DataArray | xr.Dataset) -> list[Hashable]:
    """Return the coordinates that xdggs and the CF conventions define for HEALPix indices, that of xdggs first."""
    names = [
        name
        for name, values in data.coords.items()
        if values.ndim == 1
        and values.size > 1  # not a grid mapping
        and (
            name == CELL_IDS or values.attrs.get("standard_name") == "healpix_index" or any(_iter_orders(values.attrs))
        )
    ]
    return sorted(names, key=lambda name: name != CELL_IDS)


def find_cell_dim(data: xr.DataArray | xr.Dataset) -> Hashable | None:
    """Return the dimension of the HEALPix indices of `data`, or else one with a conventional name, or None."""
    if "cell" not in data.dims and (names := _list_index_coordinates(data)):
        return data[names[0]].dims[0]
    return next((dim for dim in _CELL_DIMS if dim in data.dims), None)


def rename_cell_axis(data: Any) -> Any:
    """Return the DataArray or Dataset with the dimension that `find_cell_dim` gives named `cell`."""
    dim = find_cell_dim(data)
    return data if dim in (None, "cell") else data.rename({dim: "cell"})


def _list_mappings(data: xr.DataArray | xr.Dataset) -> list[Hashable]:
    """Return the names of the grid mappings that declare a HEALPix order. ICON's have a dimension of length 1."""
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords
    return [name for name, values in variables.items() if values.size == 1 and any(_iter_orders(values.attrs))]


def _select_order_attributes(attributes: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    keys = (*_ORDER_KEYS, *_IS_NESTED_KEYS, *_SIDE_KEYS)
    return {key: value for key, value in attributes.items() if str(key).lower() in keys}


def drop_healpix_metadata(data: Any) -> Any:
    """Return the DataArray or Dataset without the attributes and grid mapping that declare a HEALPix order."""
    order_attributes = _select_order_attributes(data.attrs)
    attributes = {key: value for key, value in data.attrs.items() if key not in order_attributes}
    return data.drop_vars(_list_mappings(data)).drop_attrs(deep=False).assign_attrs(attributes)


def _iter_orders(attributes: Mapping[Hashable, Any]) -> Iterator[str]:
    for key, value in attributes.items():
        name = str(key).lower()
        text = str(value).strip().lower()
        if name in _ORDER_KEYS and (name != "ordering" or text in ("ring", "nested")):
            yield "nested" if text == "nest" else text
        elif name in _IS_NESTED_KEYS and text in ("true", "1", "false", "0"):
            yield "nested" if text in ("true", "1") else "ring"


def _list_descriptions(field: xr.DataArray, dataset: xr.Dataset | None) -> list[Mapping[Hashable, Any]]:
    """Return the sets of attributes that declare a HEALPix order for `field`."""
    sources: list[Any] = [field, *field.coords.values()]
    if dataset is not None:
        sources += [dataset, *(dataset.variables[name] for name in _list_mappings(dataset))]
    return [source.attrs for source in sources if any(_iter_orders(source.attrs))]


def _check_declared_level(field: xr.DataArray, grid: Grid, dataset: xr.Dataset | None) -> None:
    """Raise `InputError` if `field` declares another level: three faces have as many cells as a coarser sphere."""
    expected_values = dict.fromkeys(_LEVEL_KEYS, grid.level) | dict.fromkeys(_SIDE_KEYS, 2**grid.level)
    for attributes in _list_descriptions(field, dataset):
        for key, value in attributes.items():
            expected = expected_values.get(str(key).lower())
            is_ambiguous = key == "level" and "grid_name" not in attributes  # it may be a vertical level
            if grid.name == "healpix" and expected is not None and not is_ambiguous and int(value) != expected:
                raise InputError(
                    f"{field.name} must cover the whole sphere. Its {len(grid):,} cells need {key}={expected}; "
                    f"got {value}."
                )


def _find_healpix_order(field: xr.DataArray, dataset: xr.Dataset | None) -> str | None:
    orders = sorted({order for attributes in _list_descriptions(field, dataset) for order in _iter_orders(attributes)})
    if orders and orders not in (["nested"], ["ring"]):
        raise InputError(f"The HEALPix order of {field.name} must be nested or ring; got {' and '.join(orders)}.")
    return orders[0] if orders else None


def _reorder_healpix(field: xr.DataArray, grid: Grid, order: str) -> xr.DataArray:
    if grid.name != "healpix":
        raise InputError(f"{field.name} declares the HEALPix order {order}, so grid must be healpix; got {grid.name}.")
    index_names = [*_list_index_coordinates(field), "cell"]
    coordinate = index_names[0]
    pixels = field[coordinate].to_numpy()
    if not np.array_equal(np.sort(pixels), np.arange(len(grid))):
        raise InputError(
            f"The coordinate {coordinate} of {field.name} must be a permutation of 0 to {len(grid) - 1:,}; "
            f"got {len(np.unique(pixels)):,} distinct values."
        )
    cells = grid.ring_order[pixels.astype(int)] if order == "ring" else pixels
    field = drop_healpix_metadata(field.drop_vars(index_names, errors="ignore"))
    return field.isel(cell=np.argsort(cells)) if (np.diff(cells) < 0).any() else field
