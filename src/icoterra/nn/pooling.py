"""Resampling from one level to another. Each layer takes the grid of its input.

Where a coarse cell is a block of the raster, flat operators do the work. Other grids use a sparse matrix.
"""

import math
from typing import Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.interpolation import Taps, compute_cell_taps
from icoterra.nn.faces import (
    GridLayer,
    compute_cell_positions,
    from_rows,
    get_coarser_grid,
    is_block_coarsening,
    is_traced,
    join_faces,
    to_rows,
)
from icoterra.nn.geometry import Tables
from icoterra.nn.halo import SphereHalo
from icoterra.nn.sparse import MatrixEntries, SparseMatrix, to_cell_major


def _compute_overlap_fractions(fine: Grid, coarse: Grid) -> sparse.csr_array:
    """Return the (coarse cells, fine cells) fraction of each fine cell in each coarse one, one level at a time."""
    parent = fine.at_level(fine.level - 1)
    fractions = fine.shape.compute_parent_fractions(parent.shape)
    if parent.level == coarse.level:
        return fractions
    return _compute_overlap_fractions(parent, coarse) @ fractions


def _compute_mean_entries(source: Grid, target: Grid, weights: sparse.sparray) -> MatrixEntries:
    """Normalise the rows of (target cells, source cells) `weights`, and reorder both axes to the grids' layouts."""
    cells, tap_weights = (table[target.layout.ravel()] for table in Taps.from_matrix(weights))
    tap_weights /= tap_weights.sum(axis=1, keepdims=True)
    is_used = tap_weights != 0
    rows = np.arange(len(target), dtype=np.int32).repeat(is_used.sum(axis=1))
    columns = compute_cell_positions(source)[cells[is_used]]
    return MatrixEntries(rows, columns, tap_weights[is_used], (len(target), len(source)))


def _resample_activations(x: Tensor, matrix: SparseMatrix, output_columns: int) -> Tensor:
    rows = matrix(to_cell_major(x)[None]).view(matrix.row_count, *x.shape[:2])
    return from_rows(rows.transpose(0, 1), output_columns)


def _select_maxima(windows: Tensor) -> Tensor:
    """Reduce (..., window cells, channels) as `max_pool2d` does, whose backward pass torch.compile makes a scatter."""
    if not windows.requires_grad:
        return windows.amax(dim=-2)
    # Among equal maxima, the first takes the whole gradient.
    is_maximum = torch.arange(windows.shape[-2], device=windows.device)[:, None] == windows.argmax(dim=-2, keepdim=True)
    return torch.where(is_maximum, windows, 0).sum(dim=-2, dtype=windows.dtype)


class SphereMaxPool(GridLayer):
    """Gives each coarse cell the maximum of the cells that lie in it, wholly or in part.

    Args:
        grid: The grid of the input.
        kernel_size: A power of two. 2 makes the output one level coarser, and 4 two levels.

    Example:
        >>> SphereMaxPool(grid)
    """

    def __init__(self, grid: Grid, kernel_size: int = 2) -> None:
        super().__init__(grid)
        coarse = get_coarser_grid(grid, kernel_size, min_factor=2, parameter="kernel_size")
        self.kernel_size = kernel_size
        self.output_shape = coarse.layout.shape
        has_blocks = is_block_coarsening(grid, coarse)
        self.windows = None if has_blocks else SparseMatrix(_compute_window_entries, grid, kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        return self._pool_blocks(x) if self.windows is None else self._pool_windows(self.windows(to_rows(x)))

    def _pool_blocks(self, x: Tensor) -> Tensor:
        size = self.kernel_size
        if is_traced():
            row_count, column_count = self.output_shape
            blocks = x.permute(0, 2, 3, 1).unflatten(2, (column_count, size)).unflatten(1, (row_count, size))
            return _select_maxima(blocks.transpose(2, 3).flatten(3, 4)).permute(0, 3, 1, 2)
        if x.requires_grad or size > 2:
            return functional.max_pool2d(x, size)
        # max_pool2d always records the index of each maximum, which takes longer than finding its value.
        rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])

    def _pool_windows(self, rows: Tensor) -> Tensor:
        """Reduce (batch, coarse cells × window cells, channels)."""
        row_count, column_count = self.output_shape
        window_size = rows.shape[1] // (row_count * column_count)
        if is_traced() or not rows.requires_grad:
            maxima = _select_maxima(rows.unflatten(1, (row_count * column_count, window_size)))
        else:
            maxima = to_rows(functional.max_pool2d(from_rows(rows, window_size), (1, window_size)))
        return from_rows(maxima, column_count)


def _compute_window_entries(grid: Grid, kernel_size: int) -> MatrixEntries:
    coarse = get_coarser_grid(grid, kernel_size)
    cells = Taps.from_matrix(_compute_overlap_fractions(grid, coarse)).sources[coarse.layout.ravel()]
    return MatrixEntries.from_indices(compute_cell_positions(grid)[cells], len(grid))


class SphereAvgPool(GridLayer):
    """Gives each coarse cell the mean of the cells that lie in it, each weighted by the fraction that does.

    Args:
        grid: The grid of the input.
        kernel_size: A power of two. 2 makes the output one level coarser, and 4 two levels.
        by_area: Whether each cell is also weighted by its area.

    Example:
        >>> SphereAvgPool(grid, by_area=True)
    """

    area_weights: Tensor  # in the grid's layout, with a mean of 1 in each block

    def __init__(self, grid: Grid, kernel_size: int = 2, by_area: bool = False) -> None:
        super().__init__(grid)
        coarse = get_coarser_grid(grid, kernel_size, min_factor=2, parameter="kernel_size")
        self.kernel_size = kernel_size
        self.by_area = by_area
        self.output_columns = coarse.layout.shape[1]
        self.matrix = None
        if not is_block_coarsening(grid, coarse):
            self.matrix = SparseMatrix(_compute_pooling_entries, grid, kernel_size, by_area)
        elif by_area:
            self.register_shared_geometry(_compute_block_weights, grid, kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        if self.matrix is not None:
            return _resample_activations(x, self.matrix, self.output_columns)
        weighted = x * self.area_weights.to(x.dtype) if self.by_area else x
        return functional.avg_pool2d(weighted, self.kernel_size)


def _compute_pooling_entries(grid: Grid, kernel_size: int, by_area: bool) -> MatrixEntries:
    coarse = get_coarser_grid(grid, kernel_size)
    fractions = _compute_overlap_fractions(grid, coarse)
    return _compute_mean_entries(grid, coarse, fractions * grid.areas if by_area else fractions)


def _compute_block_weights(grid: Grid, kernel_size: int) -> Tables:
    areas = grid.areas[grid.layout].reshape(-1, kernel_size, grid.side // kernel_size, kernel_size)
    return {"area_weights": (areas / areas.mean(axis=(1, 3), keepdims=True)).reshape(grid.layout.shape)}


class GlobalMeanPool(GridLayer):
    """Maps activations to (batch, channels): their mean over the sphere.

    Args:
        grid: The grid of the input.
        by_area: Whether each cell is weighted by its area.

    Example:
        >>> GlobalMeanPool(grid, by_area=True)
    """

    area_weights: Tensor  # in the grid's layout, with a mean of 1

    def __init__(self, grid: Grid, by_area: bool = False) -> None:
        super().__init__(grid)
        self.by_area = by_area
        self.block_count = math.gcd(self.layout_shape[0], grid.faces)
        if by_area:
            self.register_shared_geometry(_compute_global_weights, grid)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        weighted = x * self.area_weights.to(x.dtype) if self.by_area else x
        blocks = weighted.unflatten(2, (self.block_count, self.layout_shape[0] // self.block_count))
        return blocks.transpose(1, 2).mean(dim=(3, 4)).mean(dim=1)


def _compute_global_weights(grid: Grid) -> Tables:
    return {"area_weights": (grid.areas / grid.areas.mean())[grid.layout]}


class SphereUpsample(GridLayer):
    """Resamples activations to a finer level.

    Args:
        grid: The grid of the input.
        scale_factor: A power of two. 2 makes the output one level finer, and 4 two levels.
        mode: "nearest" copies each coarse cell to the cells in it, and a cell that lies in two takes their mean.
            "bilinear" is smooth, also across seams.

    Example:
        >>> SphereUpsample(grid, mode="bilinear")
    """

    coverage: Tensor  # the interpolation of ones; below 1 beside the halo's empty corners

    def __init__(self, grid: Grid, scale_factor: int = 2, mode: Literal["nearest", "bilinear"] = "nearest") -> None:
        super().__init__(grid)
        if mode not in ("nearest", "bilinear"):
            raise InputError(f"mode must be 'nearest' or 'bilinear'; got {mode!r}.")
        if scale_factor < 2 or int(scale_factor).bit_count() != 1:
            raise InputError(f"scale_factor must be a power of two, at least 2; got {scale_factor}.")
        self.scale_factor = int(scale_factor)
        # An optimised grid has no finer level of its own, and Fuller's has the same topology.
        coarse = Grid("fuller", grid.level) if grid.mesh else grid
        fine = coarse.at_level(grid.level + self.scale_factor.bit_length() - 1)
        self.output_columns = fine.layout.shape[1]
        self.matrix = None
        self.halo = None
        if not is_block_coarsening(fine, coarse):
            self.matrix = SparseMatrix(_compute_upsampling_entries, grid, fine.level, mode)
        elif mode == "bilinear":
            self.halo = SphereHalo(grid)
            self.register_shared_geometry(_compute_coverage, grid, self.scale_factor)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        if self.matrix is not None:
            return _resample_activations(x, self.matrix, self.output_columns)
        if self.halo is None:
            return _repeat_pixels(x, self.scale_factor)
        return _interpolate_faces(self.halo(x), self.scale_factor, self.faces) / self.coverage.to(x.dtype)


def _compute_upsampling_entries(grid: Grid, fine_level: int, mode: str) -> MatrixEntries:
    fine = grid.at_level(fine_level)
    if mode == "nearest":
        return _compute_mean_entries(grid, fine, _compute_overlap_fractions(fine, grid).T)
    return _compute_mean_entries(grid, fine, compute_cell_taps(grid, *fine.centres.T).to_matrix(len(grid)))


def _compute_coverage(grid: Grid, scale_factor: int) -> Tables:
    padded = SphereHalo(grid)(torch.ones(1, 1, *grid.layout.shape))
    return {"coverage": _interpolate_faces(padded, scale_factor, grid.faces)[0, 0]}


def _repeat_pixels(x: Tensor, scale_factor: int) -> Tensor:
    if not is_traced():
        return functional.interpolate(x, scale_factor=scale_factor)
    # torch.compile decomposes `interpolate` into indexing, whose backward pass scatters.
    blocks = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, scale_factor, -1, scale_factor, -1)
    return blocks.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _interpolate_faces(padded: Tensor, scale_factor: int, faces: int) -> Tensor:
    """Upsample faces with a halo of width 1 bilinearly, and return them as activations."""
    if padded.is_cpu and not is_traced():
        interior = slice(scale_factor, -scale_factor)
        enlarged = functional.interpolate(padded, scale_factor=scale_factor, mode="bilinear")
        return join_faces(enlarged[:, :, interior, interior], faces)
    # On a GPU and under torch.compile, the backward pass of `interpolate` scatters.
    images = padded.permute(0, 2, 3, 1)
    for dim in (1, 2):
        before, centre, after = (images.narrow(dim, start, images.shape[dim] - 2) for start in range(3))
        offsets = [(phase + 0.5) / scale_factor - 0.5 for phase in range(scale_factor)]
        phases = [(1 - abs(offset)) * centre + abs(offset) * (before if offset < 0 else after) for offset in offsets]
        images = torch.stack(phases, dim=dim + 1).flatten(dim, dim + 1)
    return join_faces(images.permute(0, 3, 1, 2), faces)
