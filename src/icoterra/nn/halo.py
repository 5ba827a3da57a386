"""Padding each face with cells of its neighbours, so that a flat convolution is a spherical one."""

import numpy as np
from torch import Tensor

from icoterra.grid import Grid
from icoterra.grid.topology import MISSING
from icoterra.nn.faces import GridLayer, compute_cell_positions, require_quadrilateral_cells, to_rows
from icoterra.nn.sparse import MatrixEntries, SparseMatrix


class HaloPadding(GridLayer):
    """Maps activations to (batch × faces, cells per site × channels, side + 2 × width, side + 2 × width)."""

    def __init__(self, grid: Grid, width: int = 1) -> None:
        super().__init__(grid)
        self.width = width
        self.cells_per_site = grid.shape.cells_per_site
        self.matrix = SparseMatrix(_compute_halo_entries, grid, width)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        padded = self.matrix(to_rows(x))
        padded_side = self.side + 2 * self.width
        images = padded.view(x.shape[0] * self.faces, padded_side, padded_side, self.cells_per_site * x.shape[1])
        return images.permute(0, 3, 1, 2)


class SphereHalo(HaloPadding):
    """Pads each face with cells of the adjacent faces, for any flat operation that has no padding of its own.

    The result is (batch × faces, channels, side + 2 × width, side + 2 × width), and `JoinFaces` converts back.
    A corner is zero where three faces meet, and the mean of the two opposite faces' blocks where five do.

    Args:
        grid: The grid of the input. Its cells must be quadrilateral.
        width: The width of the padding in cells, from 1 to the side of a face.

    Example:
        >>> nn.Sequential(SphereHalo(grid), nn.MaxPool2d(3, stride=1), JoinFaces(grid))
    """

    def __init__(self, grid: Grid, width: int = 1) -> None:
        require_quadrilateral_cells(grid, "SphereHalo")
        super().__init__(grid, width)


def _compute_halo_entries(grid: Grid, width: int) -> MatrixEntries:
    """Return the (padded positions, cells) matrix. A position that two cells share takes their mean."""
    cells, second_cells = grid.halo(width)
    column_width = grid.shape.cells_per_site * width
    is_interior = np.zeros(cells.shape, bool)
    is_interior[:, width:-width, column_width:-column_width] = True
    is_border = ~is_interior & (cells != MISSING)
    is_shared = second_cells != MISSING
    # This order fixes the rounding of a cell's gradient: its own face is added first, and then the borders.
    rows = np.concatenate([np.flatnonzero(mask) for mask in (is_interior, is_border, is_shared)], dtype=np.int32)
    source_cells = np.concatenate([cells[is_interior], cells[is_border], second_cells[is_shared]])
    weights = np.where(is_shared.ravel()[rows], np.float32(0.5), np.float32(1))
    return MatrixEntries(rows, compute_cell_positions(grid)[source_cells], weights, (cells.size, len(grid)))
