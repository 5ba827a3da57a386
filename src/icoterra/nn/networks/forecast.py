"""The network for forecasts: gated shape-aware layers, whose reach comes mostly from coarser levels."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.interpolation import compute_cell_taps
from icoterra.grid.stencils import TERM_COUNT, compute_derivative_stencils
from icoterra.nn.networks.base import GridNetwork
from icoterra.nn.sparse import MatrixEntries, SparseMatrix

_MAX_CELL_COUNT = 2**21  # 2.5 GB of geometry
# Of the value, the two first and the three second derivatives. They give all terms of a weather field a similar size.
_TERM_GAINS = np.array([1, 2, 2, 1, 1, 1], np.float32)


def _compute_derivative_entries(grid: Grid) -> MatrixEntries:
    """Return the (cells × terms, cells) matrix, in the grid's own order."""
    windows, weights = compute_derivative_stencils(grid, np.float32)
    cells = grid.layout.ravel()
    positions, terms, taps = np.nonzero(weights)
    entry_weights = weights[positions, terms, taps] * _TERM_GAINS[terms]
    shape = TERM_COUNT * len(grid), len(grid)
    return MatrixEntries(cells[positions] * TERM_COUNT + terms, cells[windows[positions, taps]], entry_weights, shape)


def _compute_resampling_entries(grid: Grid, is_pooling: bool) -> MatrixEntries:
    """Return linear interpolation from the next coarser level to `grid`, or the mean by area that is its adjoint."""
    coarse = grid.at_level(grid.level - 1)
    matrix = compute_cell_taps(coarse, *grid.centres.T).to_matrix(len(coarse))
    if is_pooling:
        matrix = matrix.T * grid.areas
        matrix = sparse.diags_array(1 / matrix.sum(axis=1)) @ matrix
    return MatrixEntries.from_matrix(matrix)


class _GatedLayer(nn.Module):
    """A residual `SphereShapeConv` with a gate. On (batch, cells, channels), it needs no copies."""

    def __init__(self, grid: Grid, width: int) -> None:
        super().__init__()
        self.derivatives = SparseMatrix(_compute_derivative_entries, grid)
        self.mix = nn.Linear(TERM_COUNT * width, 2 * width)

    def forward(self, rows: Tensor) -> Tensor:
        terms = self.derivatives(rows).view(*rows.shape[:2], self.mix.in_features)
        return rows + functional.glu(self.mix(terms))


class _CoarseBranch(nn.Module):
    """Adds the output of the coarser levels to (batch, cells, widths[0])."""

    def __init__(self, grid: Grid, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            SparseMatrix(_compute_resampling_entries, grid, True),
            nn.Linear(widths[0], widths[1]),
            *_build_layers(grid.at_level(grid.level - 1), widths[1:], depths[1:]),
            nn.Linear(widths[1], widths[0]),
            SparseMatrix(_compute_resampling_entries, grid, False),
        )

    def forward(self, rows: Tensor) -> Tensor:
        return rows + self.layers(rows)


def _build_layers(grid: Grid, widths: Sequence[int], depths: Sequence[int]) -> list[nn.Module]:
    layers: list[nn.Module] = [_GatedLayer(grid, widths[0]) for _ in range(depths[0])]
    if len(widths) > 1:
        layers.insert(depths[0] // 2, _CoarseBranch(grid, widths, depths))
    return layers


class SphereForecastNet(GridNetwork):
    """Maps (batch, in_channels, cells) to (batch, out_channels, cells). Its output starts at 0, which is persistence.

    Each layer gates a mix of every channel's value and derivatives, so it can form products such as advection.

    Args:
        grid: The grid of the input and the output, with at most 2,097,152 cells.
        in_channels: The channels of the input, like `out_channels` of the output.
        widths: The hidden channels at the grid's level, and at each coarser one.
        depths: The layers at each of those levels.

    Example:
        >>> SphereForecastNet(grid, 12, 4, widths=(32, 48), depths=(4, 4))(torch.rand(2, 12, len(grid)))
    """

    kind = "spherical forecast network"

    def __init__(
        self,
        grid: Grid,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int] = (16, 16),
        depths: Sequence[int] = (2, 3),
    ) -> None:
        super().__init__(
            grid, in_channels=in_channels, out_channels=out_channels, widths=list(widths), depths=list(depths)
        )
        if not 1 <= len(widths) <= grid.level or min(widths) < 1:
            raise InputError(f"widths must be 1 to {grid.level} positive numbers at that level; got {list(widths)}.")
        if len(depths) != len(widths) or min(depths) < 1:
            raise InputError(f"depths must be {len(widths)} positive numbers, one for each width; got {list(depths)}.")
        if len(grid) > _MAX_CELL_COUNT:
            raise InputError(f"grid must have at most {_MAX_CELL_COUNT:,} cells for this network; got {len(grid):,}.")
        self.input = nn.Linear(in_channels, widths[0])
        self.layers = nn.Sequential(*_build_layers(grid, widths, depths))
        self.output = nn.Linear(widths[0], out_channels)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 3 or x.shape[2] != len(self.grid):
            raise InputError(f"Expected the shape (batch, channels, {len(self.grid)}), not {tuple(x.shape)}.")
        return self.output(self.layers(self.input(x.mT))).mT
