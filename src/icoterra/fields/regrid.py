"""Regridding of DataArrays and Datasets between a latitude–longitude lattice and a grid."""

from collections.abc import Collection, Hashable, Mapping
from typing import TypeVar, get_args

import numpy as np
import xarray as xr

from icoterra.errors import InputError
from icoterra.fields.block_regridder import Method, RegridRule
from icoterra.fields.cell_order import drop_cells, extract_grid_fields
from icoterra.fields.kinds import Kind, resolve_kind
from icoterra.fields.lazy import regrid_to_grid_lazily, regrid_to_lattice_lazily
from icoterra.fields.regridder import (
    build_cell_coordinates,
    format_coverage_name,
    get_lattice_sizes,
    regrid_to_grid,
    regrid_to_lattice,
)
from icoterra.fields.sources import MeshOption, find_source_fields, select_coordinates
from icoterra.fields.vectors import VectorPairs, find_direction_period, resolve_vector_pairs
from icoterra.grid import Grid
from icoterra.grid.conventions import build_mapping_attributes
from icoterra.io.axes import EDGE_COORDINATES, find_bounds_name, find_lattice_fields
from icoterra.io.blocks import decode_values
from icoterra.io.output import MemoryOutput

Data = TypeVar("Data", xr.DataArray, xr.Dataset)
KindOption = Kind | Mapping[str, Kind] | None


def to_grid(
    field: Data,
    grid: Grid,
    kind: KindOption = None,
    *,
    method: Method = "conservative",
    vectors: VectorPairs | None = None,
    mesh: MeshOption = None,
) -> Data:
    """Regrid values from a latitude–longitude lattice, HEALPix, or an ICON or MPAS mesh to the cells of a grid.

    Args:
        field: A DataArray on (..., lat, lon), or a Dataset. Only a Dataset can supply the bounds of its axes.
            It may instead lie on HEALPix cells whose order its metadata declares, or on the cells of a mesh.
        grid: The target grid.
        kind: `mean` for a quantity such as temperature; it conserves value × coverage × area. `amount` for a count
            per box; it conserves the sum. `class` for codes; a cell takes the code with the largest area. For a
            Dataset it may be a dict by variable name. By default it is inferred from the CF attributes.
        method: `conservative` weights by the areas of intersection of boxes and cells. `bilinear` is smooth, and
            better for a grid that is finer than the lattice, but does not conserve totals.
        vectors: A Dataset's pairs of eastward and northward components, such as `[("u", "v")]`. Each pair is
            regridded as one vector. By default they are detected by CF standard name, or by names such as `u10`
            and `v10`.
        mesh: The grid file of ICON or MPAS, as a path or a Dataset, if `field` lacks the corners of its cells.
            It may have up to 6 million cells.

    Returns:
        The type of `field`, on (..., cell). The fraction of each cell that has data is the coordinate `coverage` of
        a DataArray. In a Dataset it is the variable `NAME_coverage`, for each field that does not cover every cell.
        On unrotated HEALPix, the coordinates `cell_ids` and `crs` describe the grid. Dask arrays stay lazy.

    Example:
        >>> icoterra.to_grid(xr.open_dataset("normals.nc"), Grid("isea", 5))
    """
    check_xarray_types(field=field)
    fields, cells, remainder = find_source_fields(field, mesh)
    attributes = build_mapping_attributes(grid)
    output = MemoryOutput()
    for name, rule in resolve_rules(fields, kind, method, vectors).items():
        if fields[name].chunks is None:
            regrid_to_grid(fields[name], grid, rule, output, attributes, cells)
        else:
            output.variables |= regrid_to_grid_lazily(fields[name], grid, rule, attributes, cells)
    cell_coordinates = build_cell_coordinates(grid)
    remainder = remainder.drop_vars(list(cell_coordinates), errors="ignore")
    if isinstance(field, xr.Dataset):
        return remainder.assign(output.variables).assign_coords(cell_coordinates)
    full_coverage = xr.Variable("cell", np.ones(len(grid), np.float32), {"units": "1"})
    coverage = output.variables.get(format_coverage_name(field.name), full_coverage)
    coords: dict = {**remainder.coords.variables, "coverage": coverage, **cell_coordinates}
    return xr.DataArray(output.variables[str(field.name)], coords, name=field.name)


def to_latlon(
    field: Data,
    grid: Grid,
    like: xr.DataArray | xr.Dataset,
    kind: KindOption = None,
    *,
    method: Method = "conservative",
    vectors: VectorPairs | None = None,
) -> Data:
    """Regrid values from the cells of a grid to a latitude–longitude lattice.

    Args:
        field: A DataArray on (..., cell), or a Dataset of them. If it has the coordinates that `to_grid` gives,
            they must be those of `grid`. A HEALPix order declared in its metadata, nested or ring, is applied.
        grid: The grid of `field`.
        like: A DataArray or Dataset on the target lattice. The result is missing wherever `like` is, so that land
            values do not spread to the sea. In a Dataset, the variable of the same name gives the mask.
        kind: As for `to_grid`.
        method: As for `to_grid`.
        vectors: As for `to_grid`.

    Returns:
        The type of `field`, on the axes of `like`, under their original names. With the input of `to_grid` as
        `like`, the round trip preserves its mask and its total.

    Example:
        >>> icoterra.to_latlon(on_grid, grid, like=field)
    """
    check_xarray_types(field=field, like=like)
    fields = extract_grid_fields(field, grid)
    templates = select_templates(fields, like)
    output = MemoryOutput()
    for name, rule in resolve_rules(fields, kind, method, vectors).items():
        if fields[name].chunks is None:
            regrid_to_lattice(fields[name], grid, templates[name], rule, output)
        else:
            output.variables |= regrid_to_lattice_lazily(fields[name], grid, templates[name], rule)
    if isinstance(field, xr.Dataset):
        return build_lattice_dataset(field, templates.values(), like).assign(output.variables)
    name = str(field.name)
    coords = {**select_coordinates(fields[name], ["cell"]).variables, **_select_lattice_coordinates(templates[name])}
    return xr.DataArray(output.variables[name], coords, name=field.name)


def check_xarray_types(**arguments: object) -> None:
    """Raise `InputError` unless each of `arguments` is a DataArray or a Dataset."""
    for name, value in arguments.items():
        if not isinstance(value, xr.DataArray | xr.Dataset):
            raise InputError(f"{name} must be an xarray DataArray or Dataset; got {type(value).__name__}.")


def resolve_rules(
    fields: Mapping[str, xr.DataArray],
    kind: KindOption,
    method: Method = "conservative",
    vectors: VectorPairs | None = None,
) -> dict[str, RegridRule]:
    """Validate the options of `to_grid` for all `fields`, and return each field's rule. No values are read."""
    if method not in get_args(Method):
        raise InputError(f"method must be conservative or bilinear; got {method!r}.")
    kinds = kind if isinstance(kind, Mapping) else dict.fromkeys(fields, kind)
    if unknown_names := set(kinds) - set(fields):
        raise InputError(
            f"it has no field {', '.join(sorted(unknown_names))}; a kind can be given for {', '.join(fields)}"
        )
    rules = {}
    for name, field in fields.items():
        field_kind = resolve_kind(field, kinds.get(name))
        if field_kind == "amount" and method != "conservative":
            raise InputError(
                f"{name} is an amount, whose sum only the conservative method keeps; got method={method!r}"
            )
        period = find_direction_period(field) if field_kind == "mean" else None
        rules[name] = RegridRule(field_kind, method, period=period)
    for east, north in resolve_vector_pairs(fields, vectors):
        if rules[east].kind == rules[north].kind == "mean":
            rules[east] = RegridRule("mean", method, other_component=fields[north], is_eastward=True)
            rules[north] = RegridRule("mean", method, other_component=fields[east], is_eastward=False)
    return rules


def select_templates(names: Collection[str], like: xr.DataArray | xr.Dataset) -> dict[str, xr.DataArray]:
    """Return, for each of `names`, the field of `like` that gives its target lattice and its missing values.

    A name that a Dataset lacks gets the lattice of its first field, with nothing missing.
    """
    if isinstance(like, xr.DataArray):
        return dict.fromkeys(names, decode_values(like))
    fields = find_lattice_fields(like)
    first_field = next(iter(fields.values()))
    lattice_dims = get_lattice_sizes(first_field)
    lattice = first_field.isel({dim: 0 for dim in first_field.dims if dim not in lattice_dims}, drop=True)
    unmasked = xr.DataArray(np.broadcast_to(np.float32(0), lattice.shape), lattice.coords, lattice.dims)
    return {name: fields.get(name, unmasked) for name in names}


def build_lattice_dataset(
    dataset: xr.Dataset, templates: Collection[xr.DataArray], like: xr.DataArray | xr.Dataset
) -> xr.Dataset:
    """Return the result of `to_latlon` without its fields: `drop_cells(dataset)`, the lattice axes and their bounds."""
    result = drop_cells(dataset)
    for template in templates:
        coordinates = _select_lattice_coordinates(template)
        result = result.assign_coords(coordinates)
        if isinstance(like, xr.Dataset):
            bounds_names = (find_bounds_name(like, axis) for axis in coordinates)
            result = result.assign({name: like[name].variable for name in bounds_names if name in like.variables})
    return result


def _select_lattice_coordinates(field: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """Return the one-dimensional coordinates of `field` along its lattice, without the box edges."""
    lattice_dims = get_lattice_sizes(field)
    edge_names = {*EDGE_COORDINATES["lat"], *EDGE_COORDINATES["lon"]}
    return {
        name: coordinate.variable
        for name, coordinate in field.coords.items()
        if coordinate.ndim == 1 and coordinate.dims[0] in lattice_dims and name not in edge_names
    }
