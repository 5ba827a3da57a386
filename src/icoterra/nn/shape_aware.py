"""A convolution that accounts for the shape of each cell."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.stencils import TERM_COUNT, compute_derivative_stencils
from icoterra.nn.faces import GridLayer, from_rows, move_layer
from icoterra.nn.geometry import Tables
from icoterra.nn.sparse import WindowSums, compute_window_tables

MAX_CELL_COUNT = 2**23  # 2.4 GB of geometry on quadrilateral cells


class SphereShapeConv(GridLayer):
    """A 3 × 3 convolution with the same meaning in every cell, however the cell is stretched or rotated.

    A plain kernel has nine weights, for positions in the raster. This one has six, for a cell's value and its fitted
    derivatives: eastward, northward, the Laplacian, and the two components of strain. So east and north keep their
    meaning across seams. All such layers on one grid share their geometry, of 300 to 450 bytes per cell on most grids.

    Args:
        grid: The grid of the input and the output, with at most 8,388,608 cells.
        in_channels: As for `nn.Conv2d`, like `out_channels`, `bias`, `device` and `dtype`.

    Example:
        >>> SphereShapeConv(grid, 16, 32)
    """

    def __init__(
        self,
        grid: Grid,
        in_channels: int,
        out_channels: int,
        *,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        check_stencil_size(grid)
        super().__init__(grid)
        self.derivatives = _Derivatives(grid)
        self.mix = nn.Linear(TERM_COUNT * in_channels, out_channels, bias)
        move_layer(self, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return from_rows(self.mix(self.derivatives(x).flatten(2)), self.layout_shape[1])


def check_stencil_size(grid: Grid) -> None:
    """Raise `InputError` if `grid` is too large for shape-aware layers. Nothing is allocated."""
    if len(grid) > MAX_CELL_COUNT:
        raise InputError(
            f"grid must have at most {MAX_CELL_COUNT:,} cells for shape-aware layers; "
            f"got {len(grid):,} ({grid.name} at level {grid.level})."
        )


class _Derivatives(WindowSums):
    """Maps activations to (batch, cells, value and derivatives, channels)."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self.register_shared_geometry(_compute_derivative_tables, grid)


def _compute_derivative_tables(grid: Grid) -> Tables:
    dtype = np.float64 if torch.get_default_dtype() == torch.float64 else np.float32
    return compute_window_tables(*compute_derivative_stencils(grid, dtype), len(grid))
