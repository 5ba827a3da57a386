"""Convolution over each cell and its neighbours, computed as a flat convolution on each padded face."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.shapes.hexagons import Hexagons
from icoterra.grid.shapes.triangles import Triangles
from icoterra.nn import winograd
from icoterra.nn.faces import (
    GridLayer,
    compute_cell_positions,
    from_rows,
    get_coarser_grid,
    is_block_coarsening,
    is_traced,
    move_layer,
    to_rows,
)
from icoterra.nn.halo import HaloPadding
from icoterra.nn.sparse import MatrixEntries, SparseMatrix

Size = int | tuple[int, int]
_FACES_PER_POLE = 5


class SphereConv(GridLayer, nn.Conv2d):
    """A convolution over each cell and its neighbours, across seams.

    On quadrilateral cells, its weights are those of `nn.Conv2d`. On hexagons and triangles, a kernel holds the cells
    within `kernel_size // 2` rings, so 3 gives 7 and 13 weights. Their shape is (out, in / groups, 1, kernel cells).

    Args:
        grid: The grid of the input.
        in_channels: As for `nn.Conv2d`, like `out_channels`, `dilation`, `groups`, `bias`, `device` and `dtype`.
        kernel_size: An odd kernel is centred on a cell. An even one needs an even stride, and is centred on the block.
            Where coarse cells are not blocks, it is rounded up to the next odd size.
        stride: A power of two. Each doubling makes the output one level coarser.
        padding: It comes from the adjacent faces, so only one width is valid. Omit it, or give that width.

    Example:
        >>> SphereConv(grid, 16, 32, 5, stride=2, groups=4)
    """

    transformed: Tensor | None  # the weights in Winograd's form, once they are frozen

    def __init__(
        self,
        grid: Grid,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size | str = "same",
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        kernel_size = _parse_size(kernel_size, "kernel_size")
        stride = _parse_size(stride, "stride")
        dilation = _parse_size(dilation, "dilation")
        output_grid = get_coarser_grid(grid, stride)
        halo_width = _compute_halo_width(kernel_size, stride, dilation)
        if padding not in ("same", halo_width, (halo_width, halo_width)):
            raise InputError(f"padding must be 'same' or {halo_width} for kernel_size={kernel_size}; got {padding!r}.")
        has_blocks = is_block_coarsening(grid, output_grid)
        if not has_blocks:
            halo_width = dilation * (kernel_size // 2)
            kernel_size |= 1
        kernel_shape = (kernel_size, kernel_size)
        kernel_matrix = None
        if isinstance(grid.shape, Hexagons | Triangles):
            kernel_matrix = SparseMatrix(_compute_kernel_entries, type(grid.shape), kernel_size // 2)
            kernel_shape = (1, kernel_matrix.column_count)
        flat_stride = stride if has_blocks else 1
        nn.Conv2d.__init__(self, in_channels, out_channels, kernel_shape, flat_stride, 0, dilation, groups, bias)
        self.set_grid(grid)
        self.cells_per_site = grid.shape.cells_per_site
        self.output_columns = output_grid.layout.shape[1]
        self.flat_kernel_size = kernel_size
        self.kernel_matrix = kernel_matrix
        self.halo = HaloPadding(grid, halo_width) if halo_width else None
        # The two poles of the hexagons lie on no face.
        has_poles = halo_width > 0 and isinstance(grid.shape, Hexagons)
        self.polar_windows = SparseMatrix(_compute_polar_entries, grid, halo_width) if has_poles else None
        needs_subsampling = stride > 1 and not has_blocks
        self.subsampling = SparseMatrix(_compute_stride_entries, grid, stride) if needs_subsampling else None
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last)
        self.tile_size = 0
        if (kernel_size, flat_stride, dilation, groups) == (3, 1, 1, 1):
            flat_channels = self.cells_per_site * in_channels, self.cells_per_site * out_channels
            self.tile_size = winograd.choose_tile_size(*flat_channels, grid.side)
        self.register_buffer("transformed", None)
        move_layer(self, device, dtype)

    def freeze(self) -> None:
        """Prepare for inference. Later changes to the weights may have no effect."""
        self.requires_grad_(False)
        if self.tile_size:
            self.transformed = winograd.transform_kernel(self._get_flat_weight(), self.tile_size)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        # Without a halo, no window crosses from one face to the next.
        result = nn.Conv2d.forward(self, x) if self.halo is None else self._convolve_across_seams(x, self.halo)
        if self.subsampling is not None:
            result = from_rows(self.subsampling(to_rows(result)), self.output_columns)
        return result

    def _convolve_across_seams(self, x: Tensor, halo: HaloPadding) -> Tensor:
        batch_size, in_channels = x.shape[:2]
        images = self._convolve_faces(halo(x))
        cell_count = self.faces * images.shape[2] * images.shape[3] * self.cells_per_site
        rows = images.permute(0, 2, 3, 1).reshape(batch_size, cell_count, self.out_channels)
        if self.polar_windows is not None:
            span = 2 * halo.width + 1
            windows = self.polar_windows(to_rows(x)).view(batch_size, 2, _FACES_PER_POLE, span, span, in_channels)
            poles = self._convolve_directly(windows.mean(dim=2).flatten(0, 1).permute(0, 3, 1, 2))
            rows = torch.cat([rows, poles.reshape(batch_size, 2, self.out_channels)], dim=1)
        return from_rows(rows, self.layout_shape[1] // self.stride[0])

    def _convolve_faces(self, padded: Tensor) -> Tensor:
        # Winograd's form needs the precision of float32.
        is_precise = padded.element_size() >= 4 and not torch.is_autocast_enabled("cpu")
        if not (self.tile_size and padded.is_cpu and is_precise) or is_traced():
            return self._convolve_directly(padded)
        kernel = self.transformed
        if kernel is None or self.weight.requires_grad:
            kernel = winograd.transform_kernel(self._get_flat_weight(), self.tile_size)
        return winograd.apply_convolution(padded, kernel, self._get_flat_bias(), self.tile_size)

    def _convolve_directly(self, padded: Tensor) -> Tensor:
        weight = self._get_flat_weight()
        bias = self._get_flat_bias()
        if self.groups == 1 or self.cells_per_site == 1:
            return functional.conv2d(padded, weight, bias, self.stride, 0, self.dilation, self.groups)
        # conv2d needs the channels of each group to be adjacent.
        weight = _interleave_blocks(_interleave_blocks(weight, 0, 2), 1, 2)
        bias = None if bias is None else _interleave_blocks(bias, 0, 2)
        result = functional.conv2d(_interleave_blocks(padded, 1, 2), weight, bias, 1, 0, self.dilation, self.groups)
        return _interleave_blocks(result, 1, self.out_channels)

    def _get_flat_weight(self) -> Tensor:
        """Return the weight for `conv2d`. The two triangles at a lattice site are two blocks of channels there."""
        if self.kernel_matrix is None:
            return self.weight
        size = self.flat_kernel_size
        taps = self.kernel_matrix(self.weight.flatten(2).flatten(0, 1).T[None])
        taps = taps.view(self.cells_per_site, size, size, self.cells_per_site, *self.weight.shape[:2])
        channels_last = taps.permute(0, 4, 1, 2, 3, 5).flatten(4).flatten(0, 1)
        return channels_last.contiguous().permute(0, 3, 1, 2)

    def _get_flat_bias(self) -> Tensor | None:
        if self.bias is None or self.cells_per_site == 1:
            return self.bias
        return self.bias.repeat(self.cells_per_site)


def _compute_kernel_entries(shape_type: type[Hexagons | Triangles], radius: int) -> MatrixEntries:
    """Return the matrix from a layer's weights to the taps of its flat kernel."""
    indices = shape_type.build_kernel_indices(radius)
    return MatrixEntries.from_indices(indices, int(indices.max()) + 1)


def _compute_polar_entries(grid: Grid, radius: int) -> MatrixEntries:
    assert isinstance(grid.shape, Hexagons)
    return MatrixEntries.from_indices(compute_cell_positions(grid)[grid.shape.build_polar_windows(radius)], len(grid))


def _compute_stride_entries(grid: Grid, stride: int) -> MatrixEntries:
    """Return the matrix that selects the cell at the centre of each coarse cell."""
    coarse = get_coarser_grid(grid, stride)
    central_cells = grid.shape.find_central_cells(coarse.shape)[coarse.layout.ravel()]
    return MatrixEntries.from_indices(compute_cell_positions(grid)[central_cells], len(grid))


def _compute_halo_width(kernel_size: int, stride: int, dilation: int) -> int:
    span = dilation * (kernel_size - 1) + 1
    if span % 2:
        return span // 2
    if stride % 2 or span < stride:
        raise InputError(f"kernel_size={kernel_size} needs an even stride of at most {span}; got stride={stride}.")
    return (span - stride) // 2


def _interleave_blocks(values: Tensor, dim: int, block_count: int) -> Tensor:
    """Reorder `dim` to the first element of each block, then the second of each, and so on."""
    blocks = values.unflatten(dim, (block_count, values.shape[dim] // block_count))
    return blocks.transpose(dim, dim + 1).flatten(dim, dim + 1)


def _parse_size(size: Size, parameter: str) -> int:
    height, width = size if isinstance(size, tuple | list) else (size, size)
    if isinstance(height, bool) or isinstance(width, bool):
        raise TypeError(f"{parameter} must be an integer or a pair of integers; got {size!r}.")
    if height != width or height < 1:
        raise InputError(f"{parameter} must be a positive integer, or a pair of equal ones; got {size!r}.")
    return height


def build_conv_norm_activation(grid: Grid, in_channels: int, out_channels: int, dilation: int = 1) -> nn.Sequential:
    convolution = SphereConv(grid, in_channels, out_channels, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.SiLU(inplace=True))
