"""Attention within windows (Swin; Liu et al. 2021), whose shifted windows cross the seams between faces."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.topology import MISSING
from icoterra.nn.faces import GridLayer, from_rows, move_layer, require_min_value, to_rows
from icoterra.nn.geometry import Tables
from icoterra.nn.halo import HaloPadding
from icoterra.nn.sparse import MatrixEntries, SparseMatrix

MAX_WINDOW = 64  # the table of relative positions grows with its fourth power


class SphereSwinBlock(GridLayer):
    """Attention among the cells of each window, then an MLP on each cell. Both have a residual connection.

    Args:
        grid: The grid of the input and the output.
        channels: A multiple of `heads`.
        heads: The number of attention heads.
        window: Rows of cells in a window: a power of two, up to 64. A smaller face is one window. On hexagons, the two
            poles have no window of their own.
        shifted: Whether windows are shifted by half their side, and so lie across seams. Alternate it between blocks.
        expansion: The hidden width of the MLP, as a multiple of `channels`.

    Example:
        >>> SphereSwinBlock(grid, 32, heads=2, shifted=True)
    """

    is_missing: Tensor  # (windows, 1, 1, window cells) the halo's empty corners

    def __init__(
        self,
        grid: Grid,
        channels: int,
        heads: int,
        window: int = 4,
        shifted: bool = False,
        expansion: int = 4,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(grid)
        require_min_value("heads", heads, 1)
        if channels % heads:
            raise InputError(f"channels must be a multiple of heads={heads}; got {channels}.")
        if window < 2 or window.bit_count() != 1 or min(window, grid.side) > MAX_WINDOW:
            raise InputError(f"window must be a power of two from 2 to {MAX_WINDOW}; got {window}.")
        self.heads = heads
        self.window = min(window, grid.side)
        self.shift = self.window // 2 if shifted else 0
        self.cells_per_site = grid.shape.cells_per_site
        # The windows must cover a whole face, also where they do not divide it.
        extent = math.ceil((grid.side + self.shift) / self.window) * self.window
        halo_width = max(self.shift, extent - grid.side - self.shift)
        self.halo = HaloPadding(grid, halo_width) if halo_width else None
        self.start = halo_width - self.shift
        self.stop = self.start + extent
        self.register_shared_geometry(_compute_missing_mask, grid, halo_width, self.window, self.start, self.stop)
        self.relative_positions = SparseMatrix(_compute_relative_positions, self.window, self.cells_per_site)
        self.position_bias = nn.Parameter(torch.zeros(heads, self.relative_positions.column_count))
        self.norm = nn.LayerNorm(channels)
        self.queries_keys_values = nn.Linear(channels, 3 * channels)
        self.projection = nn.Linear(channels, channels)
        hidden_channels = expansion * channels
        self.each_cell = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, hidden_channels),
            nn.GELU(),
            nn.Linear(hidden_channels, channels),
        )
        move_layer(self, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        rows = to_rows(x)
        rows = rows + self._apply_attention(self.norm(rows))
        return from_rows(rows + self.each_cell(rows), self.layout_shape[1])

    def _apply_attention(self, rows: Tensor) -> Tensor:
        batch_size, cell_count, channels = rows.shape
        face_cell_count = self.faces * self.cells_per_site * self.side**2
        site_channels = self.cells_per_site * channels
        if self.halo is None:
            images = rows[:, :face_cell_count].reshape(batch_size * self.faces, self.side, self.side, site_channels)
        else:
            images = self.halo(from_rows(rows, self.layout_shape[1])).permute(0, 2, 3, 1)
        windows = _partition_windows(images, self.window, self.start, self.stop)
        window_count, _, _, window_size = self.is_missing.shape
        outputs = self._attend_within_windows(windows.reshape(batch_size, window_count, window_size, channels))
        blocks = outputs.reshape(*windows.shape[:3], self.window, self.window, site_channels)
        images = blocks.transpose(2, 3).flatten(3, 4).flatten(1, 2)
        interior = slice(self.shift, self.shift + self.side)
        result = self.projection(images[:, interior, interior].reshape(batch_size, face_cell_count, channels))
        if cell_count == face_cell_count:
            return result
        return functional.pad(result, (0, 0, 0, cell_count - face_cell_count))

    def _attend_within_windows(self, tokens: Tensor) -> Tensor:
        """Map (batch, windows, window cells, channels) to (batch, windows, window cells, heads, head channels)."""
        window_size, channels = tokens.shape[2:]
        projected = self.queries_keys_values(tokens).unflatten(3, (3, self.heads, channels // self.heads))
        queries, keys, values = projected.permute(3, 0, 1, 4, 2, 5).unbind()
        pair_bias = self.relative_positions(self.position_bias[..., None]).view(self.heads, window_size, window_size)
        bias = pair_bias.masked_fill(self.is_missing, -torch.inf)
        scores = queries @ keys.mT * queries.shape[-1] ** -0.5 + bias
        return (functional.softmax(scores, dim=-1).to(values.dtype) @ values).transpose(2, 3)


def _partition_windows(images: Tensor, window: int, start: int, stop: int) -> Tensor:
    """Map (faces, rows, columns, channels) to (faces, window rows, window columns, window², channels)."""
    windows_per_side = (stop - start) // window
    blocks = images[:, start:stop, start:stop].unflatten(2, (windows_per_side, window))
    return blocks.unflatten(1, (windows_per_side, window)).transpose(2, 3).flatten(3, 4)


def _compute_missing_mask(grid: Grid, halo_width: int, window: int, start: int, stop: int) -> Tables:
    cells = grid.halo(halo_width).cells if halo_width else grid.raster
    cells_per_site = grid.shape.cells_per_site
    is_missing = torch.tensor(cells == MISSING).unflatten(2, (-1, cells_per_site))
    windows = _partition_windows(is_missing, window, start, stop)
    return {"is_missing": windows.reshape(-1, 1, 1, window**2 * cells_per_site)}


def _compute_relative_positions(window: int, cells_per_site: int) -> MatrixEntries:
    """Return the matrix that selects the position bias of each pair of cells in a window."""
    span = 2 * window - 1
    row, column, half = np.indices((window, window, cells_per_site), np.int32).reshape(3, -1)
    offsets = (row[:, None] - row + window - 1) * span + (column[:, None] - column + window - 1)
    indices = (half[:, None] * cells_per_site + half) * span**2 + offsets
    return MatrixEntries.from_indices(indices, cells_per_site**2 * span**2)
