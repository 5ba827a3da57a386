"""Kernel windows over the active cells, which are those with a value. Activations are (active cells, channels)."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from icoterra.grid import Grid
from icoterra.grid.topology import MISSING
from icoterra.nn.faces import get_coarser_grid
from icoterra.nn.geometry import GeometryModule, Tables


class ActiveCells(NamedTuple):
    """The cells of one level that have a value."""

    mask: Tensor  # (batch, cells)
    samples: Tensor  # (rows,) the batch index of each
    cells: Tensor  # (rows,)

    @classmethod
    def from_mask(cls, mask: Tensor, count: int) -> "ActiveCells":
        """Given the `count` of true entries, this needs no host synchronisation."""
        return cls(mask, *torch.nonzero_static(mask, size=count).T)


class WindowGather(NamedTuple):
    """The windows of one batch. `taps` indexes the rows, then a row of zeros, then the mean of each of `pairs`."""

    taps: Tensor  # (output rows, kernel taps)
    pairs: Tensor  # (2, halo positions that two cells share)

    def __call__(self, rows: Tensor) -> Tensor:
        """Map (rows, channels) to (output rows, kernel taps, channels)."""
        zeros = rows.new_zeros(1, rows.shape[1])
        pair_values = rows[self.pairs.clamp(max=len(rows) - 1)] * (self.pairs < len(rows))[..., None]
        extended = torch.cat([rows, zeros, (pair_values[0] + pair_values[1]) / 2])
        return extended.index_select(0, self.taps.ravel()).view(*self.taps.shape, -1)

    def select_centres(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.taps[:, self.taps.shape[1] // 2])


class Windows(GeometryModule):
    """The same windows as `SphereConv` has, with zeros for inactive cells.

    With `downsample`, they are centred on each parent's first child, as those of a flat convolution of stride 2 are.
    With `rotatable`, each image can have each face's windows rotated, as if the face's raster were.
    """

    table: Tensor  # (rotations, output cells, kernel taps); it indexes the cells, then a zero, then `pairs`
    pairs: Tensor

    def __init__(self, grid: Grid, kernel_size: int, downsample: bool = False, rotatable: bool = False) -> None:
        super().__init__()
        stride = 2 if downsample else 1
        self.register_shared_geometry(_compute_window_tables, grid, kernel_size, stride, 4 if rotatable else 1)

    def compute_output_mask(self, mask: Tensor, rotations: Tensor) -> Tensor:
        """Return the (batch, output cells) mask, from a (batch, cells) one and (batch, faces) quarter turns."""
        centres = self.table.flatten(0, 1)[:, self.table.shape[2] // 2]
        return mask.gather(1, centres[self._select_table_rows(rotations)].long())

    def _select_table_rows(self, rotations: Tensor) -> Tensor:
        """Return the (batch, output cells) rows of the flattened table."""
        cell_count = self.table.shape[1]
        cell_rotations = rotations[..., None].expand(-1, -1, cell_count // rotations.shape[1]).flatten(1)
        return cell_rotations * cell_count + torch.arange(cell_count, device=rotations.device)

    def forward(self, inputs: ActiveCells, outputs: ActiveCells, rotations: Tensor) -> WindowGather:
        mask = inputs.mask
        batch_size = len(mask)
        zero_row = len(inputs.samples)
        cell_rows = torch.where(mask, mask.ravel().cumsum(0, dtype=torch.int32).view_as(mask) - 1, zero_row)
        pair_count = self.pairs.shape[1]
        pair_rows = zero_row + 1 + torch.arange(batch_size * pair_count, dtype=cell_rows.dtype, device=mask.device)
        zero_rows = cell_rows.new_full((batch_size, 1), zero_row)
        extended = torch.cat([cell_rows, zero_rows, pair_rows.view(batch_size, pair_count)], dim=1)
        table_rows = self._select_table_rows(rotations)[outputs.samples, outputs.cells]
        windows = self.table.flatten(0, 1).index_select(0, table_rows)
        taps = extended.take(windows + outputs.samples[:, None] * extended.shape[1])
        return WindowGather(taps.long(), cell_rows[:, self.pairs].transpose(0, 1).flatten(1))


def _compute_window_tables(grid: Grid, kernel_size: int, stride: int, rotation_count: int) -> Tables:
    cells, second_cells = grid.halo(kernel_size // 2)
    is_shared = second_cells != MISSING
    pairs = np.stack([cells[is_shared], second_cells[is_shared]])
    cells[cells == MISSING] = len(grid)
    cells[is_shared] = len(grid) + 1 + np.arange(is_shared.sum())
    output_cells = get_coarser_grid(grid, stride).raster
    table = np.empty((rotation_count, output_cells.size, kernel_size, kernel_size), np.int32)
    for rotation in range(rotation_count):
        windows = sliding_window_view(np.rot90(cells, -rotation, (1, 2)), (kernel_size, kernel_size), axis=(1, 2))
        table[rotation, np.rot90(output_cells, -rotation, (1, 2))] = windows[:, ::stride, ::stride]
    return {"table": table.reshape(rotation_count, output_cells.size, -1), "pairs": pairs}
