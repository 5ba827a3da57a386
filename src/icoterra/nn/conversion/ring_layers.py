"""Kernel calls on hexagons and triangles, where a kernel holds the cells within `kernel_size // 2` rings."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from icoterra.grid import Grid
from icoterra.grid.shapes.hexagons import Hexagons
from icoterra.grid.shapes.triangles import Triangles
from icoterra.grid.topology import MISSING
from icoterra.nn.conversion.calls import KernelCall
from icoterra.nn.conversion.validation import get_output_level
from icoterra.nn.convolution import SphereConv
from icoterra.nn.faces import GridLayer, compute_cell_positions, from_rows, to_rows
from icoterra.nn.pooling import SphereAvgPool, SphereMaxPool, SphereUpsample
from icoterra.nn.sparse import MatrixEntries, SparseMatrix


def get_ring_kernel_shape(grid: Grid, call: KernelCall) -> tuple[int, int]:
    """Return the last two sizes of the weight that replaces the flat one of `call`: (1, cells of a kernel)."""
    assert isinstance(grid.shape, Hexagons | Triangles)
    return 1, int(grid.shape.build_kernel_indices(call.kernel[0] // 2).max()) + 1


class RingConvolution(GridLayer):
    """A `SphereConv` whose weights come with each call. A transposed one is a nearest upsampling and then that."""

    def __init__(self, grid: Grid, call: KernelCall) -> None:
        super().__init__(grid)
        self.is_transposed = call.kind == "transposed convolution"
        self.groups = call.groups
        step = call.stride[0]
        self.upsample = SphereUpsample(grid, step) if self.is_transposed and step > 1 else nn.Identity()
        outputs, inputs = call.channels[0], call.channels[1] * call.groups
        if self.is_transposed:
            grid = grid.at_level(get_output_level(call))
            inputs, outputs, step = outputs, inputs, 1
        size = call.kernel[0] | 1
        self.convolution = SphereConv(
            grid, inputs, outputs, size, step, dilation=call.dilation[0], groups=call.groups, bias=False
        )
        # A placeholder, not None, so that a user's loop that initialises every `nn.Conv2d` still runs.
        del self.convolution.weight
        self.convolution.register_buffer("weight", torch.zeros(1, 1, 1, 1), persistent=False)

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.is_transposed:  # (in, out / groups, …) → (out, in / groups, …)
            weight = weight.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
        # A shallow copy, because `torch.func.functional_call` would change a module that other threads may be running.
        convolution = SphereConv.__new__(SphereConv)
        convolution.__dict__.update(self.convolution.__dict__ | {"weight": weight, "bias": bias})
        return convolution.forward(self.upsample(x))


class RingPooling(GridLayer):
    """A pooling of stride 1: the maximum or mean over each cell and the rings around it."""

    def __init__(self, grid: Grid, call: KernelCall) -> None:
        super().__init__(grid)
        self.is_maximum = call.mode == "max"
        compute_entries = _compute_window_entries if self.is_maximum else _compute_mean_entries
        self.matrix = SparseMatrix(compute_entries, grid, call.kernel[0] // 2)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.matrix(to_rows(x))
        if self.is_maximum:
            rows = rows.unflatten(1, (x.shape[2] * x.shape[3], -1)).amax(dim=2)
        return from_rows(rows, self.layout_shape[1])


def _find_ring_members(grid: Grid, radius: int) -> sparse.csr_array:
    """Return a (cells, cells) matrix in layout order, nonzero where two cells are at most `radius` rings apart."""
    positions = compute_cell_positions(grid)
    cells, columns = np.nonzero(grid.neighbours != MISSING)
    pairs = (positions[cells], positions[grid.neighbours[cells, columns]])
    members = sparse.eye_array(len(grid), format="csr")
    adjacency = members + sparse.csr_array((np.ones(len(cells)), pairs))
    for _ in range(radius):
        members = members @ adjacency
    return members


def _compute_window_entries(grid: Grid, radius: int) -> MatrixEntries:
    """Return the matrix that gathers each cell's window. A window with fewer cells repeats its centre."""
    members = _find_ring_members(grid, radius)
    counts = np.diff(members.indptr)
    windows = np.arange(len(grid))[:, None].repeat(counts.max(), axis=1)
    windows[np.arange(counts.max()) < counts[:, None]] = members.indices
    return MatrixEntries.from_indices(windows, len(grid))


def _compute_mean_entries(grid: Grid, radius: int) -> MatrixEntries:
    rows, columns = _find_ring_members(grid, radius).nonzero()
    return MatrixEntries(rows, columns, 1 / np.bincount(rows)[rows], (len(grid), len(grid)))


def build_ring_resampling(grid: Grid, call: KernelCall) -> nn.Module:
    """Return the layer for a pooling or an interpolation. Each coarse cell pools the cells that lie in it."""
    level_change = get_output_level(call) - call.level
    if level_change > 0:
        return SphereUpsample(grid, 2**level_change, "bilinear" if call.mode == "bilinear" else "nearest")
    if level_change < 0:
        return (SphereMaxPool if call.mode == "max" else SphereAvgPool)(grid, 2**-level_change)
    return RingPooling(grid, call) if call.kernel != (1, 1) else nn.Identity()
