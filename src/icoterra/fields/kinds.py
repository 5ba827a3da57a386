"""The kind of a field (mean, amount or class), and the regridding of each kind.

The `regrid_*` functions take (targets, sources) weights and (sources, slices) values, and return (targets, slices).
"""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import xarray as xr
from scipy import sparse

from icoterra.errors import InputError
from icoterra.fields.vectors import find_direction_period
from icoterra.io.axes import find_axis
from icoterra.io.blocks import get_stored_dtype, is_packed
from icoterra.io.conventions import is_physical_unit, parse_cell_methods
from icoterra.threads import map_slices

Kind = Literal["mean", "amount", "class"]
_OVERLAPS_PER_CHUNK = 2**22  # bounds the memory of `regrid_classes`
_VALUES_PER_THREAD = 2**18


def resolve_kind(field: xr.DataArray, kind: Kind | None = None) -> Kind:
    """Return `kind`, or else infer it from the attributes of `field`. Raise `InputError` if they are ambiguous."""
    if declared := kind or field.attrs.get("icoterra_kind"):
        if declared not in get_args(Kind):
            raise InputError(f"kind must be mean, amount or class; got {declared!r}.")
        return declared
    if {"flag_values", "flag_masks", "flag_meanings"} & set(field.attrs):
        return "class"

    hint = f"Specify its kind with --mean, --amount or --class {field.name}; in Python, with `kind`"
    summed_names = {name for names, method in parse_cell_methods(field) if method.split()[0] == "sum" for name in names}
    is_summed_by_axis = [bool(summed_names & _list_axis_aliases(field, axis)) for axis in ("lat", "lon")]
    if "area" in summed_names or all(is_summed_by_axis) or field.attrs.get("standard_name") == "cell_area":
        return "amount"
    if any(is_summed_by_axis):
        raise InputError(f"{field.name} is a sum along only one axis, so neither a mean nor an amount. {hint}")

    is_integer = get_stored_dtype(field).kind in "iu" and field.dtype.kind != "b" and not is_packed(field)
    if is_integer and not is_physical_unit(str(field.attrs.get("units", ""))) and not find_direction_period(field):
        raise InputError(
            f"{field.name} holds integers with no physical unit, which may be measurements, counts or codes. {hint}"
        )
    return "mean"


def _list_axis_aliases(field: xr.DataArray, axis: str) -> set[str]:
    """Return the names by which `cell_methods` may refer to `axis`, which is "lat" or "lon"."""
    aliases = {axis, {"lat": "latitude", "lon": "longitude"}[axis]}
    if coordinate_name := find_axis(field, axis):
        aliases |= {str(name).lower() for name in (coordinate_name, *field[coordinate_name].dims)}
    return aliases - {"cell"}


def add_kind_attributes(attributes: dict, kind: Kind) -> dict:
    """Return `attributes` with the entries from which `resolve_kind` recovers `kind` for the inverse regridding."""
    cell_methods = attributes.get("cell_methods", "")
    if kind == "amount" and "area: sum" not in cell_methods:
        return attributes | {"icoterra_kind": kind, "cell_methods": f"{cell_methods} area: sum".strip()}
    if kind != "mean" or "sum" in cell_methods:
        return attributes | {"icoterra_kind": kind}
    return attributes


def _multiply_by_column(weights: sparse.sparray, values: np.ndarray) -> np.ndarray:
    """Return `weights @ values`. The columns of `values` are contiguous, and SciPy's product would copy them all."""
    result = np.empty((values.shape[1], weights.shape[0]))

    def fill_chunk(chunk: slice) -> None:
        for column in range(chunk.start, chunk.stop):
            result[column] = weights @ values[:, column]

    list(map_slices(fill_chunk, len(result), 1 + _VALUES_PER_THREAD // max(weights.shape)))
    return result.T


def regrid_means(
    weights: Sequence[sparse.sparray], components: Sequence[np.ndarray], valid_weight: np.ndarray
) -> np.ndarray:
    """Return the sum of `weights[k] @ components[k]`, divided by each target's `valid_weight`.

    A scalar has one component and a vector two. Missing values must be 0.
    """
    sums = _multiply_by_column(weights[0], components[0])
    for component_weights, component in zip(weights[1:], components[1:], strict=True):
        sums += _multiply_by_column(component_weights, component)
    sums /= np.where(valid_weight > 0, valid_weight, 1)  # faster than a masked division
    return sums


def regrid_amounts(weights: sparse.sparray, values: np.ndarray, target_mask: np.ndarray) -> np.ndarray:
    """Distribute each source among the targets in `target_mask`. `values` is overwritten, and must be 0 if missing."""
    source_weight = weights.T @ target_mask.astype(float)
    return weights @ np.divide(values, source_weight, out=values, where=source_weight > 0)


def regrid_classes(weights: sparse.csr_array, values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the class code with the largest valid area in each target."""
    target_count = weights.shape[0]
    result = np.zeros((target_count, values.shape[1]))
    chunk_size = max(1, _OVERLAPS_PER_CHUNK * target_count // max(weights.nnz, 1))
    for start in range(0, target_count, chunk_size):
        chunk = weights[start : start + chunk_size]
        for column in range(values.shape[1]):
            codes, code_indices = np.unique(values[chunk.indices, column], return_inverse=True)
            areas = chunk.data * is_valid[chunk.indices, column]
            class_areas = sparse.csr_array((areas, code_indices, chunk.indptr.copy()), (chunk.shape[0], len(codes)))
            class_areas.sum_duplicates()
            class_counts = np.diff(class_areas.indptr)
            rows = np.arange(chunk.shape[0]).repeat(class_counts)
            descending_order = np.lexsort([-class_areas.data, rows])
            nonempty_rows = np.flatnonzero(class_counts)
            largest_entries = descending_order[class_areas.indptr[nonempty_rows]]
            result[start + nonempty_rows, column] = codes[class_areas.indices[largest_entries]]
    return result
