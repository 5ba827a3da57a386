"""A U-Net: a dense network with an output in every cell."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.convolution import build_conv_norm_activation
from icoterra.nn.faces import ToCells, ToFaces
from icoterra.nn.networks.base import GridNetwork
from icoterra.nn.pooling import SphereAvgPool, SphereUpsample
from icoterra.nn.shape_aware import SphereShapeConv, check_stencil_size


class DilatedBlock(nn.Module):
    """Parallel convolutions with several dilations, mixed by a 1 × 1 convolution (ASPP; Chen et al. 2017)."""

    def __init__(self, grid: Grid, channels: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            build_conv_norm_activation(grid, channels, channels, dilation) for dilation in dilations
        )
        mixing = nn.Conv2d((1 + len(dilations)) * channels, channels, 1, bias=False)
        self.mix = nn.Sequential(mixing, nn.BatchNorm2d(channels), nn.SiLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(torch.cat([x, *(branch(x) for branch in self.branches)], dim=1))


def _build_shape_aware_block(grid: Grid, in_channels: int, out_channels: int) -> nn.Sequential:
    convolution = SphereShapeConv(grid, in_channels, out_channels, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.SiLU(inplace=True))


class SphereUNet(GridNetwork):
    """Maps (batch, in_channels, cells) to (batch, out_channels, cells), after Ronneberger et al. (2015).

    Args:
        grid: The grid of the input and the output. With `shape_aware`, it has at most 8,388,608 cells.
        in_channels: The channels of the input, like `out_channels` of the output.
        widths: The channels at the grid's level, and at each coarser one.
        dilations: The dilations of parallel convolutions at the coarsest level, which widen the receptive field.
        shape_aware: If false, the kernels are those of a flat network, pooling ignores area, and upsampling copies.

    Example:
        >>> SphereUNet(grid, 12, 14, widths=(16, 32))(torch.rand(2, 12, len(grid)))
    """

    kind = "spherical U-Net"
    format_1_defaults: ClassVar[dict[str, Any]] = {"shape_aware": False}

    def __init__(
        self,
        grid: Grid,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int] = (32, 64, 128),
        dilations: Sequence[int] = (),
        shape_aware: bool = True,
    ) -> None:
        super().__init__(
            grid,
            in_channels=in_channels,
            out_channels=out_channels,
            widths=list(widths),
            dilations=list(dilations),
            shape_aware=shape_aware,
        )
        if not 1 <= len(widths) <= grid.level + 1:
            raise InputError(
                f"widths must have 1 to {grid.level + 1} entries at level {grid.level}; got {len(widths)}."
            )
        if shape_aware:
            check_stencil_size(grid)
        grids = [grid, *(grid.at_level(grid.level - depth) for depth in range(1, len(widths)))]
        self.to_faces = ToFaces(grid)
        self.to_cells = ToCells(grid)
        build_block = _build_shape_aware_block if shape_aware else build_conv_norm_activation
        mode: Literal["nearest", "bilinear"] = "bilinear" if shape_aware else "nearest"
        self.pools = nn.ModuleList(SphereAvgPool(fine, by_area=shape_aware) for fine in grids[:-1])
        self.upsamplers = nn.ModuleList(SphereUpsample(coarse, mode=mode) for coarse in grids[1:])
        self.encoder = nn.ModuleList(
            build_block(level_grid, *channels)
            for level_grid, channels in zip(grids, pairwise([in_channels, *widths]), strict=True)
        )
        self.middle = DilatedBlock(grids[-1], widths[-1], dilations) if dilations else nn.Identity()
        self.decoder = nn.ModuleList(
            build_block(level_grid, fine_width + coarse_width, fine_width)
            for level_grid, (fine_width, coarse_width) in zip(grids[:-1], pairwise(widths), strict=True)
        )
        self.output = nn.Conv2d(widths[0], out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        first_block, *coarser_blocks = self.encoder
        skips = [first_block(self.to_faces(x))]
        for pool, block in zip(self.pools, coarser_blocks, strict=True):
            skips.append(block(pool(skips[-1])))
        x = self.middle(skips.pop())
        for upsample, block in reversed(list(zip(self.upsamplers, self.decoder, strict=True))):
            x = block(torch.cat([skips.pop(), upsample(x)], dim=1))
        return self.to_cells(self.output(x))
