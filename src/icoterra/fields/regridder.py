"""Blockwise regridding of one field between a lattice and a grid, into memory or a file."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar, assert_never

import numpy as np
import xarray as xr
from scipy import sparse

from icoterra.errors import InputError
from icoterra.fields.block_regridder import BlockRegridder, Method, RegridRule
from icoterra.fields.cell_overlap import CellSource, compute_cell_overlaps
from icoterra.fields.kinds import Kind, add_kind_attributes
from icoterra.fields.lattice import Axis
from icoterra.fields.overlap import compute_axis_overlaps
from icoterra.grid import Grid
from icoterra.grid.conventions import build_healpix_coordinates
from icoterra.grid.interpolation import compute_cell_taps, compute_lattice_taps
from icoterra.io.axes import AXIS_ATTRIBUTES, find_axis, standardize_axes
from icoterra.io.blocks import FieldReader, Selection, iterate_blocks, report_out_of_range
from icoterra.io.output import Output
from icoterra.threads import map_in_threads

BlockInput = TypeVar("BlockInput")
BlockResult = TypeVar("BlockResult")

MAX_BOXES = 2**25  # in a lattice; a global one at 0.05° has 26 million
_VALUES_PER_BLOCK = 2**21
_LATTICE_DIMS = ("lat", "lon")
# Attributes that regridding invalidates.
STALE_ATTRIBUTES = (
    *("actual_range", "valid_range", "valid_min", "valid_max"),
    *("grid_mapping", "cell_measures", "coordinates", "mesh", "location"),
    *("CDI_grid_type", "number_of_grid_in_reference"),
)


def build_cell_coordinates(grid: Grid) -> dict[str, tuple]:
    """Return the xarray coordinates `lon` and `lat` of the cell centres, and those that describe HEALPix."""
    centres = {axis: ("cell", grid.centres[:, k], AXIS_ATTRIBUTES[axis]) for k, axis in enumerate(("lon", "lat"))}
    return centres | build_healpix_coordinates(grid)


def format_coverage_name(field_name: Hashable) -> str:
    return f"{field_name}_coverage"


def build_result_attributes(field: xr.DataArray, kind: Kind) -> dict:
    """Return the attributes of `field` after regridding it as `kind`."""
    attributes = {name: value for name, value in field.attrs.items() if name not in STALE_ATTRIBUTES}
    return add_kind_attributes(attributes, kind)


def get_lattice_sizes(field: xr.DataArray) -> dict[Hashable, int]:
    """Return the lengths of latitude and longitude, keyed by the names of those dimensions in `field`."""
    standard_sizes = standardize_axes(field).sizes
    sizes = {}
    for axis in _LATTICE_DIMS:
        name = find_axis(field, axis)
        dim = field[name].dims[0] if field[name].dims else name  # a scalar coordinate has no dimension
        sizes[dim] = standard_sizes[axis]
    return sizes


def find_common_dims(field: xr.DataArray, like: xr.DataArray, dims: Iterable[Hashable]) -> list[Hashable]:
    """Return those of `dims` that both `field` and `like` have, with equal coordinates."""
    return [
        dim for dim in dims if dim in field.dims and dim in like.dims and like[dim].variable.equals(field[dim].variable)
    ]


def regrid_to_grid(
    field: xr.DataArray,
    grid: Grid,
    rule: RegridRule,
    output: Output,
    extra_attributes: dict[str, str],
    cells: CellSource | None = None,
) -> None:
    """Add `field` on the cells of `grid` to `output`, and its coverage unless that is 1 everywhere.

    Both variables receive `extra_attributes`. `field` lies on a lattice, or with `cells` on their dimension `cell`.
    """
    components = [field] if rule.other_component is None else [field, rule.other_component]
    if cells is None:
        components = [standardize_axes(component) for component in components]
    field = components[0]
    spatial_dims = _LATTICE_DIMS if cells is None else ("cell",)
    reader = FieldReader(field, reject_fill_values=rule.kind != "class")
    readers = [reader, *map(FieldReader, components[1:])]
    leading_sizes = {dim: size for dim, size in field.sizes.items() if dim not in spatial_dims}
    sizes = leading_sizes | {"cell": len(grid)}
    attributes = build_result_attributes(field, rule.kind) | extra_attributes
    result = output.add_variable(str(field.name), sizes, reader.dtype, attributes)
    if cells is None:
        weights, full_weight = _get_weights(grid, field, rule.method, is_to_grid=True)
    else:
        weights, full_weight = get_cell_weights(grid, cells, rule.method)
    regridder = BlockRegridder(
        weights, rule, lambda: (grid.centres, _list_box_centres(field) if cells is None else cells.centres)
    )
    coverage_writer = _CoverageWriter(
        output, format_coverage_name(field.name), sizes, {"units": "1"} | extra_attributes
    )
    dims = [*leading_sizes, *spatial_dims]

    def read_block(block: Selection) -> list[np.ndarray]:
        return [component.read(block, dims) for component in readers]

    def regrid_block(block_values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        values, valid_weight = regridder.apply(block_values)
        return values.astype(reader.dtype, copy=False), np.minimum(valid_weight / full_weight, 1, dtype=np.float32)

    for block, (values, coverage) in _map_blocks(read_block, regrid_block, leading_sizes, max(weights.shape)):
        result[*block.values(), :] = values.reshape(*_get_block_shape(block), len(grid))
        coverage_writer.write_block(block, coverage)
    coverage_writer.finish()
    report_out_of_range([reader])


def _map_blocks(
    read_block: Callable[[Selection], BlockInput],
    regrid_block: Callable[[BlockInput], BlockResult],
    leading_sizes: dict[Hashable, int],
    slice_size: int,
) -> Iterator[tuple[Selection, BlockResult]]:
    """Yield each block of `leading_sizes` and its result. `slice_size` is the number of values in one slice.

    Other threads regrid while this one reads and writes, unless one slice is too large to hold several in memory.
    """
    blocks = list(iterate_blocks(leading_sizes, _VALUES_PER_BLOCK // slice_size))
    max_threads = 2 if len(blocks) > 1 and slice_size <= _VALUES_PER_BLOCK else 1
    results = map_in_threads(regrid_block, map(read_block, blocks), max_threads)
    return zip(blocks, results, strict=True)


class _CoverageWriter:
    """Writes a field's coverage: on all dimensions if it varies between slices, else on `cell`, or not at all if 1."""

    def __init__(self, output: Output, name: str, sizes: dict[Hashable, int], attributes: dict[str, str]) -> None:
        self._output = output
        self._name = name
        self._sizes = sizes
        self._attributes = attributes
        self._first_coverage: np.ndarray | None = None
        self._deferred_blocks: list[Selection] = []  # their coverage equals `_first_coverage`
        self._variable: Any = None

    def write_block(self, block: Selection, coverage: np.ndarray) -> None:
        """Record the (slices or 1, cells) `coverage` of `block`."""
        if self._first_coverage is None:
            self._first_coverage = coverage[0]
        if self._variable is None:
            if not (coverage != self._first_coverage).any():
                self._deferred_blocks.append(block)
                return
            self._variable = self._output.add_variable(self._name, self._sizes, np.float32, self._attributes)
            for deferred_block in self._deferred_blocks:
                self._store_block(deferred_block, self._first_coverage)
        self._store_block(block, coverage)

    def _store_block(self, block: Selection, coverage: np.ndarray) -> None:
        shape = _get_block_shape(block)
        slices = np.broadcast_to(coverage, (math.prod(shape), self._sizes["cell"]))
        self._variable[*block.values(), :] = slices.reshape(*shape, -1)

    def finish(self) -> None:
        """Write a coverage that is the same in all slices, unless it is 1 everywhere."""
        coverage = self._first_coverage
        if self._variable is None and coverage is not None and (coverage < 1 - 1e-6).any():
            self._output.add_variable(self._name, {"cell": len(coverage)}, np.float32, self._attributes)[:] = coverage


def regrid_to_lattice(field: xr.DataArray, grid: Grid, like: xr.DataArray, rule: RegridRule, output: Output) -> None:
    """Add `field` to `output` on the axes of `like`, under their original names, and NaN wherever `like` is missing.

    `field` must be a result of `align_cells`.
    """
    lattice_sizes = get_lattice_sizes(like)
    like = standardize_axes(like)
    reader = FieldReader(field, reject_fill_values=rule.kind != "class")
    leading_sizes = {dim: size for dim, size in field.sizes.items() if dim != "cell"}
    attributes = build_result_attributes(field, rule.kind)
    result = output.add_variable(str(field.name), leading_sizes | lattice_sizes, reader.dtype, attributes)
    weights, _ = _get_weights(grid, like, rule.method, is_to_grid=False)
    readers = [reader]
    if rule.other_component is not None:
        readers.append(FieldReader(rule.other_component))
    regridder = BlockRegridder(weights.T, rule, lambda: (_list_box_centres(like), grid.centres))
    mask = _TemplateMask(like, field)
    lattice = _Lattice.from_field(like)
    dims = [*leading_sizes, "cell"]

    def read_block(block: Selection) -> tuple[list[np.ndarray], np.ndarray]:
        return [component.read(block, dims) for component in readers], mask.read_block(block)

    def regrid_block(values_and_mask: tuple[list[np.ndarray], np.ndarray]) -> np.ndarray:
        values, _ = regridder.apply(*values_and_mask)
        return values.astype(reader.dtype, copy=False)

    for block, values in _map_blocks(read_block, regrid_block, leading_sizes, max(weights.shape)):
        values = values.reshape(*_get_block_shape(block), *lattice_sizes.values())
        for array_axis, axis in ((-2, lattice.lat), (-1, lattice.lon)):
            if len(axis.source_indices) < len(axis.box_indices):  # fill the copy of a repeated meridian
                values = values.take(axis.source_indices[axis.box_indices], array_axis)
        result[*block.values(), ...] = values
    report_out_of_range([reader])


def _list_box_centres(field: xr.DataArray) -> np.ndarray:
    """Return the (boxes, 2) lon and lat of the lattice of `field`, row-major."""
    return np.stack(np.meshgrid(field["lon"], field["lat"]), axis=-1).reshape(-1, 2).astype(float)


def _get_block_shape(block: Selection) -> list[int]:
    return [span.stop - span.start for span in block.values()]


@dataclasses.dataclass(frozen=True)
class _Lattice:
    """A pair of axes that is hashable by value, for the caches of weights."""

    lat: Axis = dataclasses.field(compare=False)
    lon: Axis = dataclasses.field(compare=False)
    cache_key: tuple[bytes, ...]

    @classmethod
    def from_field(cls, field: xr.DataArray) -> "_Lattice":
        lat = Axis.from_centres(field["lat"])
        lon = Axis.from_centres(field["lon"], is_longitude=True)
        return cls(lat, lon, tuple(array.tobytes() for axis in (lat, lon) for array in (axis.edges, axis.box_indices)))


def get_cell_weights(grid: Grid, cells: CellSource, method: Method) -> tuple[sparse.sparray, np.ndarray]:
    """Return the (cells of `grid`, `cells`) weights, and each cell's total weight at full coverage."""
    if method != "conservative":
        raise InputError(f"data on cells is regridded by area, so method must be conservative; got {method!r}")
    return compute_cell_overlaps(grid, cells)


def _get_weights(
    grid: Grid, field: xr.DataArray, method: Method, is_to_grid: bool
) -> tuple[sparse.sparray, np.ndarray]:
    """Return the (cells, boxes) weights for the lattice of `field`, and each cell's total weight at full coverage."""
    box_count = field.sizes["lat"] * field.sizes["lon"]
    if box_count > MAX_BOXES:
        raise InputError(
            f"the lattice of {field.name} has {box_count:,} boxes, above the limit of {MAX_BOXES:,}; coarsen or crop it"
        )
    lattice = _Lattice.from_field(field)
    if method == "conservative":
        return _compute_conservative_weights(grid, lattice)
    if method == "bilinear":
        weights = (
            _compute_weights_to_grid(grid, lattice) if is_to_grid else _compute_weights_to_lattice(grid, lattice).T
        )
        return weights, np.ones(len(grid))
    assert_never(method)


@lru_cache(maxsize=4)
def _compute_conservative_weights(grid: Grid, lattice: _Lattice) -> tuple[sparse.csr_array, np.ndarray]:
    return compute_axis_overlaps(grid, lattice.lat, lattice.lon)


@lru_cache(maxsize=4)
def _compute_weights_to_grid(grid: Grid, lattice: _Lattice) -> sparse.csr_array:
    """Return the (cells, boxes) bilinear weights. A cell whose centre is outside the lattice has none."""
    lat, lon = lattice.lat, lattice.lon
    cell_lon, cell_lat = grid.centres.T
    is_global = np.diff(lat.edges).sum() > 179.99 and np.diff(lon.edges).sum() > 359.99
    taps = compute_lattice_taps(lat.centres, lon.centres, cell_lon, cell_lat, is_global)
    is_outside = (lat.locate(cell_lat) < 0) | (lon.locate(cell_lon, is_longitude=True) < 0)
    taps.weights[is_outside] = 0
    row, column = np.divmod(taps.sources, len(lon.centres))
    taps.sources[:] = lat.source_indices[row] * len(lon.box_indices) + lon.source_indices[column]
    return taps.to_matrix(len(lat.box_indices) * len(lon.box_indices))


@lru_cache(maxsize=4)
def _compute_weights_to_lattice(grid: Grid, lattice: _Lattice) -> sparse.csr_array:
    """Return the (boxes, cells) bilinear weights."""
    lon = lattice.lon.centres[lattice.lon.box_indices]
    lat = lattice.lat.centres[lattice.lat.box_indices].clip(-90, 90)
    return compute_cell_taps(grid, lon, lat[:, None]).to_matrix(len(grid))


class _TemplateMask:
    """Where `like` has data: per step along the dimensions that it shares with `field`, at any step of the others."""

    def __init__(self, like: xr.DataArray, field: xr.DataArray) -> None:
        self._reader = FieldReader(like)
        self._box_count = like.sizes["lat"] * like.sizes["lon"]
        extra_dims = [dim for dim in like.dims if dim not in _LATTICE_DIMS]
        self._common_dims = find_common_dims(field, like, extra_dims)
        self._reduced_sizes = {dim: like.sizes[dim] for dim in extra_dims if dim not in self._common_dims}
        self._cache: tuple[Selection, np.ndarray] | None = None

    def read_block(self, block: Selection) -> np.ndarray:
        """Return the (boxes, slices) mask for `block` of the field, or (boxes, 1) if it is the same for all slices."""
        selection = {dim: span for dim, span in block.items() if dim in self._common_dims}
        if self._cache is None or self._cache[0] != selection:
            self._cache = selection, self._read_selection(selection)
        _, has_data = self._cache
        if not selection:
            return has_data[:, None]
        shape = [span.stop - span.start if dim in selection else 1 for dim, span in block.items()]
        broadcast = np.broadcast_to(has_data.reshape(*shape, -1), (*_get_block_shape(block), self._box_count))
        return broadcast.reshape(-1, self._box_count).T

    def _read_selection(self, selection: Selection) -> np.ndarray:
        has_data = np.zeros((*_get_block_shape(selection), self._box_count), bool)
        dims = [*self._reduced_sizes, *selection, *_LATTICE_DIMS]
        for reduced_block in iterate_blocks(self._reduced_sizes, _VALUES_PER_BLOCK // has_data.size):
            values = self._reader.read(selection | reduced_block, dims)
            has_data |= ~np.isnan(values).reshape(-1, *has_data.shape).all(axis=0)
        return has_data
