"""Where the cells lie in a tensor, and how an operation moves them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

REDUCED = -1  # the operation treats all indices of this dimension alike, and removes it
POSITIONAL = -2  # the operation depends on the index along this dimension
DimMap = Sequence[int]  # for each dimension of an operand: its dimension in the output, REDUCED or POSITIONAL


class CellAxis(NamedTuple):
    """The cells of one level in the row-major order of a tensor's elements, which no reshape changes."""

    cell_count: int
    step: int  # between consecutive cells, in that order


class PositionError(Exception):
    """An operation depends on where cells lie among the stacked faces."""


def find_dims(axis: CellAxis, shape: Sequence[int]) -> list[int]:
    """Return the dimensions longer than 1 that `axis` lies in: usually rows and columns, or one flattened dimension."""
    steps = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    extent = axis.step * axis.cell_count
    dims = [dim for dim, step in enumerate(steps) if shape[dim] > 1 and step < extent and axis.step < step * shape[dim]]
    if not dims or axis.step % steps[dims[-1]] or steps[dims[0]] * shape[dims[0]] % extent:
        raise PositionError("acts on a reshaped tensor that splits the cells unevenly")
    return dims


def get_step_within_dim(axis: CellAxis, shape: Sequence[int]) -> int:
    """Return the step of `axis` in units of the last dimension that it lies in."""
    return axis.step // math.prod(shape[find_dims(axis, shape)[-1] + 1 :])


def move_axis(axis: CellAxis, shape: Sequence[int], dim_map: DimMap, output_shape: Sequence[int]) -> CellAxis | None:
    """Return `axis` in the output of an operation, or None if the operation reduces over all its cells."""
    dims = find_dims(axis, shape)
    targets = [dim_map[dim] for dim in dims]
    if all(target == REDUCED for target in targets):
        return None
    if POSITIONAL in targets:
        raise PositionError("depends on the position of cells along rows or columns")
    if REDUCED in targets:
        raise PositionError("reduces over rows or columns alone, and not over all cells at once")
    sizes = [shape[dim] for dim in dims]
    if sizes != [output_shape[target] for target in targets]:
        raise PositionError("crops, pads, repeats or joins rows or columns")
    if targets != sorted(targets) or math.prod(output_shape[targets[0] : targets[-1] + 1]) != math.prod(sizes):
        raise PositionError("reorders rows and columns")
    step = get_step_within_dim(axis, shape) * math.prod(output_shape[targets[-1] + 1 :])
    return CellAxis(axis.cell_count, step)


def is_constant_along(x: Tensor, dim_map: DimMap, output_dims: Sequence[int]) -> bool:
    """Return whether the operand `x` is broadcast along `output_dims` of the output."""
    return all(x.shape[dim] == 1 or x.stride(dim) == 0 for dim, target in enumerate(dim_map) if target in output_dims)
