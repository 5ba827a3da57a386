"""Activations: images of shape (batch, channels, rows, columns), which hold each cell once.

For quadrilateral cells, (rows, columns) is (faces × side, side), with the faces stacked vertically. Triangles have
twice the columns, and hexagons have one column. In channels-last memory, each cell is a contiguous row of channels.
A cell's position is its index in the flattened `grid.layout`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.geometry import GeometryModule, Tables
from icoterra.nn.linear import apply_linear_map


class GridLayer(GeometryModule):
    """A layer that was built for one grid. `GeometryModule` says how it registers shared geometry."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.set_grid(grid)

    def set_grid(self, grid: Grid) -> None:
        self.grid = grid
        self.faces = grid.faces
        self.side = grid.side
        self.layout_shape = grid.layout.shape

    def check_input(self, x: Tensor) -> None:
        """Raise `InputError` unless `x` has the shape of activations on this layer's grid."""
        if x.ndim != 4 or tuple(x.shape[2:]) != self.layout_shape:
            row_count, column_count = self.layout_shape
            raise InputError(
                f"Expected the shape (batch, channels, {row_count}, {column_count}), not {tuple(x.shape)}. "
                "Pass cells through ToFaces, and give each layer the grid of its own input."
            )


def get_coarser_grid(grid: Grid, factor: int, min_factor: int = 1, parameter: str = "stride") -> Grid:
    """Return the grid whose cells are `factor` times as wide. `parameter` names the factor in errors."""
    if factor < min_factor or 2**grid.level % factor:
        raise InputError(
            f"{parameter} must be a power of two from {min_factor} to {2**grid.level} at level {grid.level}; "
            f"got {factor}."
        )
    return grid if factor == 1 else grid.at_level(grid.level + 1 - int(factor).bit_length())


def is_block_coarsening(fine: Grid, coarse: Grid) -> bool:
    """Return whether each cell of `coarse` is a square block of the raster of `fine`."""
    return fine.walls == 4 and fine.side == coarse.side * 2 ** (fine.level - coarse.level)


def require_quadrilateral_cells(grid: Grid, layer: str) -> None:
    if grid.walls != 4:
        raise InputError(
            f"{layer} is for flat kernels, which have no meaning on {grid.name}. grid must have quadrilateral cells."
        )


def require_min_value(parameter: str, value: int, minimum: int) -> None:
    if value < minimum:
        raise InputError(f"{parameter} must be at least {minimum}; got {value}.")


def check_one_grid(network: nn.Module, grid: Grid) -> None:
    """Raise `InputError` if a layer of a network was built for another grid.

    Two grids can give tensors of the same shape, so only the layers can reveal such a mismatch.

    Args:
        network: Any module.
        grid: The expected grid, at any level.

    Example:
        >>> check_one_grid(SphereConv(grid, 3, 8), grid)
    """
    for name, layer in network.named_modules():
        layer_grid = getattr(layer, "grid", None)
        if isinstance(layer_grid, Grid) and layer_grid is not grid and not layer_grid.is_level_of(grid):
            raise InputError(
                f"The layer {name or type(layer).__name__} was built for {layer_grid}, and the network for {grid}."
            )


def is_traced() -> bool:
    """Return whether torch.compile, torch.export or a torch.func transform is active. They need plain operators."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def to_rows(x: Tensor) -> Tensor:
    """Convert activations to (batch, cells, channels), in the order of the grid's layout."""
    return x.permute(0, 2, 3, 1).flatten(1, 2).contiguous()


def from_rows(rows: Tensor, columns: int) -> Tensor:
    """Convert (batch, cells, channels) to activations with `columns` columns."""
    return rows.contiguous().unflatten(1, (rows.shape[1] // columns, columns)).permute(0, 3, 1, 2)


def join_faces(images: Tensor, faces: int) -> Tensor:
    """Convert (batch × faces, channels, side, side) to activations."""
    image_count, channels, height, width = images.shape
    stacked = images.permute(0, 2, 3, 1).reshape(image_count // faces, faces * height, width, channels)
    return stacked.permute(0, 3, 1, 2)


def move_layer(layer: nn.Module, device: Any, dtype: Any) -> None:
    """Apply a constructor's `device` and `dtype` arguments."""
    if device is not None or dtype is not None:
        layer.to(device=device, dtype=dtype)


def compute_cell_positions(grid: Grid) -> np.ndarray:
    """Return the (cells,) int32 position of each cell: the inverse of `grid.layout.ravel()`."""
    positions = np.empty(len(grid), np.int32)
    positions[grid.layout.ravel()] = np.arange(len(grid), dtype=np.int32)
    return positions


def _compute_permutation_tables(grid: Grid) -> Tables:
    return {"layout_cells": grid.layout.ravel().astype(np.int32), "cell_positions": compute_cell_positions(grid)}


class _CellPermutation(GridLayer):
    layout_cells: Tensor  # (cells,) the cell at each position
    cell_positions: Tensor  # (cells,) the position of each cell

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self.register_shared_geometry(_compute_permutation_tables, grid)


class ToFaces(_CellPermutation):
    """Converts (batch, channels, cells) in the grid's order to activations, which the other layers take.

    Args:
        grid: The grid of the input and the output.

    Example:
        >>> ToFaces(grid)(torch.rand(2, 3, len(grid)))
    """

    def forward(self, x: Tensor) -> Tensor:
        cell_count = self.layout_cells.shape[0]
        if x.ndim != 3 or x.shape[2] != cell_count:
            raise InputError(f"Expected the shape (batch, channels, {cell_count}), not {tuple(x.shape)}.")
        permuted = apply_linear_map(
            x,
            lambda values: values.index_select(2, self.layout_cells),
            lambda gradient: gradient.index_select(2, self.cell_positions),
        )
        return from_rows(permuted.transpose(1, 2), self.layout_shape[1])


class ToCells(_CellPermutation):
    """Converts activations to (batch, channels, cells) in the grid's order.

    Args:
        grid: The grid of the input and the output.

    Example:
        >>> nn.Sequential(ToFaces(grid), SphereConv(grid, 3, 8), ToCells(grid))
    """

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        permuted = apply_linear_map(
            to_rows(x),
            lambda rows: rows.index_select(1, self.cell_positions),
            lambda gradient: gradient.index_select(1, self.layout_cells),
        )
        return permuted.transpose(1, 2)


class JoinFaces(GridLayer):
    """Converts (batch × faces, channels, side, side) to activations, after `SphereHalo` and a flat layer.

    Args:
        grid: The grid of the output. Its cells must be quadrilateral.

    Example:
        >>> nn.Sequential(SphereHalo(grid), nn.AvgPool2d(3, stride=1), JoinFaces(grid))
    """

    def __init__(self, grid: Grid) -> None:
        require_quadrilateral_cells(grid, "JoinFaces")
        super().__init__(grid)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or tuple(x.shape[2:]) != (self.side, self.side) or x.shape[0] % self.faces:
            raise InputError(
                f"Expected the shape (batch × {self.faces}, channels, {self.side}, {self.side}), not {tuple(x.shape)}."
            )
        return join_faces(x, self.faces)
