"""The level of a tensor, from its shape. No geometry is computed here, so any level is cheap."""

from collections.abc import Sequence
from functools import lru_cache

from torch import Tensor

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.grid import MAX_LEVEL

Pair = tuple[int, int]


def get_layout_shapes(grid: Grid) -> tuple[Pair, ...]:
    """Return the (rows, columns) of activations at each level that grids of this kind have, from level 0."""
    return _compute_layout_shapes(get_topology_name(grid))


def get_topology_name(grid: Grid) -> str:
    """Return the name of a grid with the same cells and neighbours, which needs no optimisation at any level."""
    return "fuller" if grid.name == "optimised" else grid.name


@lru_cache
def _compute_layout_shapes(name: str) -> tuple[Pair, ...]:
    shapes = []
    for level in range(MAX_LEVEL + 1):
        try:
            grid = Grid(name, level)
        except InputError:  # too many cells
            break
        rows = len(grid) if grid.walls == 6 else grid.faces * grid.side
        shapes.append((rows, len(grid) // rows))
    return tuple(shapes)


def find_level(size: Sequence[int], layout_shapes: Sequence[Pair]) -> int | None:
    """Return the level whose activations have the spatial `size`, or None."""
    for level, (rows, columns) in enumerate(layout_shapes):
        if size[0] == rows and size[1] == columns:
            return level
    return None


def find_tensor_level(x: object, layout_shapes: Sequence[Pair]) -> int | None:
    """Return the level of (batch, channels, rows, columns) activations, or None for anything else."""
    return find_level(x.shape[2:], layout_shapes) if isinstance(x, Tensor) and x.ndim == 4 else None
