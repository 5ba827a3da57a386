"""Transformers with shifted windows: a classifier, and a dense network with an output in every cell."""

from collections.abc import Sequence

from torch import Tensor, nn

from icoterra.grid import Grid
from icoterra.nn.attention import SphereSwinBlock
from icoterra.nn.convolution import SphereConv, build_conv_norm_activation
from icoterra.nn.faces import ToCells, ToFaces
from icoterra.nn.networks.base import GridNetwork, check_stage_blocks
from icoterra.nn.pooling import GlobalMeanPool
from icoterra.nn.shape_aware import SphereShapeConv, check_stencil_size

_HEAD_CHANNELS = 16


def _build_blocks(grid: Grid, channels: int, block_count: int, window: int) -> list[nn.Module]:
    heads = channels // _HEAD_CHANNELS if channels % _HEAD_CHANNELS == 0 else 1
    return [
        SphereSwinBlock(grid, channels, heads, window, shifted=index % 2 == 1, expansion=2)
        for index in range(block_count)
    ]


class SphereSwin(GridNetwork):
    """Maps (batch, in_channels, cells) to (batch, out_channels) logits, by a Swin transformer.

    Args:
        grid: The grid of the input.
        in_channels: The channels of the input.
        out_channels: The number of classes.
        width: The channels of the first stage, which is one level coarser than `grid`. Each later stage is another
            level coarser, with twice the channels.
        blocks: The number of blocks in each stage. Every second block has shifted windows.
        window: The side of a window, in cells.

    Example:
        >>> SphereSwin(grid, 3, 21)(torch.rand(4, 3, len(grid)))
    """

    kind = "spherical Swin"

    def __init__(
        self,
        grid: Grid,
        in_channels: int,
        out_channels: int,
        width: int = 32,
        blocks: Sequence[int] = (2, 2),
        window: int = 4,
    ) -> None:
        super().__init__(
            grid, in_channels=in_channels, out_channels=out_channels, width=width, blocks=list(blocks), window=window
        )
        check_stage_blocks(blocks, grid, min_block_count=0)
        self.layers = nn.Sequential(ToFaces(grid), *build_conv_norm_activation(grid, in_channels, width))
        stage_grid = grid
        channels = width
        for stage, block_count in enumerate(blocks):
            stage_channels = width * 2**stage
            patch_merging = SphereConv(stage_grid, channels, stage_channels, 2, stride=2)
            stage_grid = grid.at_level(stage_grid.level - 1)
            channels = stage_channels
            self.layers.extend([patch_merging, nn.BatchNorm2d(channels)])
            self.layers.extend(_build_blocks(stage_grid, channels, block_count, window))
        self.layers.extend(
            [GlobalMeanPool(stage_grid, by_area=True), nn.LayerNorm(channels), nn.Linear(channels, out_channels)]
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class SphereDenseSwin(GridNetwork):
    """Maps (batch, in_channels, cells) to (batch, out_channels, cells), by attention between two shape-aware layers.

    Args:
        grid: The grid of the input and the output.
        in_channels: The channels of the input, like `out_channels` of the output.
        width: The hidden channels.
        depth: The number of blocks. Every second block has shifted windows.
        window: The side of a window, in cells.

    Example:
        >>> SphereDenseSwin(grid, 2, 1)(torch.rand(4, 2, len(grid)))
    """

    kind = "spherical dense Swin"

    def __init__(
        self, grid: Grid, in_channels: int, out_channels: int, width: int = 32, depth: int = 4, window: int = 4
    ) -> None:
        super().__init__(
            grid, in_channels=in_channels, out_channels=out_channels, width=width, depth=depth, window=window
        )
        check_stencil_size(grid)
        self.layers = nn.Sequential(
            ToFaces(grid),
            SphereShapeConv(grid, in_channels, width),
            *_build_blocks(grid, width, depth, window),
            SphereShapeConv(grid, width, out_channels),
            ToCells(grid),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
