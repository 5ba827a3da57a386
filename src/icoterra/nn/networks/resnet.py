"""SCNN-IDG: a residual network on a grid."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.convolution import SphereConv, build_conv_norm_activation
from icoterra.nn.faces import ToFaces, require_min_value
from icoterra.nn.networks.base import GridNetwork, check_stage_blocks
from icoterra.nn.pooling import GlobalMeanPool, SphereMaxPool


class BasicBlock(nn.Module):
    """Two convolutions and a shortcut. With `downsample`, both paths pool after their first convolution."""

    def __init__(self, grid: Grid, in_channels: int, out_channels: int, downsample: bool) -> None:
        super().__init__()
        first_layers = build_conv_norm_activation(grid, in_channels, out_channels)
        self.shortcut = nn.Sequential()
        if downsample:
            first_layers.insert(1, SphereMaxPool(grid))
            self.shortcut.extend(
                [nn.Conv2d(in_channels, out_channels, 1, bias=False), SphereMaxPool(grid), nn.BatchNorm2d(out_channels)]
            )
        last_norm = nn.BatchNorm2d(out_channels)
        nn.init.zeros_(last_norm.weight)
        output_grid = grid.at_level(grid.level - 1) if downsample else grid
        second_convolution = SphereConv(output_grid, out_channels, out_channels, bias=False)
        self.residual = nn.Sequential(*first_layers, second_convolution, last_norm)

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(self.residual(x).add_(self.shortcut(x)), inplace=True)


class SphereResNet(GridNetwork):
    """Maps (batch, in_channels, cells) to (batch, classes) logits. The default is the grid study's ResNet-18, SCNN-IDG.

    Args:
        grid: The grid of the input.
        classes: The number of classes.
        width: The channels of the first stage, which is one level coarser than `grid`. Each later stage is another
            level coarser, with twice the channels.
        blocks: The number of blocks in each stage.
        in_channels: The channels of the input.

    Example:
        >>> SphereResNet(grid, classes=21, width=16)(torch.rand(2, 3, len(grid)))
    """

    kind = "spherical network"

    def __init__(
        self, grid: Grid, classes: int, width: int = 64, blocks: Sequence[int] = (2, 2, 2, 2), in_channels: int = 3
    ) -> None:
        super().__init__(grid, classes=classes, width=width, blocks=list(blocks), in_channels=in_channels)
        check_stage_blocks(blocks, grid)
        require_min_value("width", width, 2)
        self.to_faces = ToFaces(grid)
        self.stem = nn.Sequential(
            *build_conv_norm_activation(grid, in_channels, width // 2),
            *build_conv_norm_activation(grid, width // 2, width // 2),
            *build_conv_norm_activation(grid, width // 2, width),
            SphereMaxPool(grid),
        )
        self.stages = nn.Sequential()
        level = grid.level - 1
        channels = width
        for stage, block_count in enumerate(blocks):
            for index in range(block_count):
                downsample = stage > 0 and index == 0
                self.stages.append(BasicBlock(grid.at_level(level), channels, width * 2**stage, downsample))
                channels = width * 2**stage
                if downsample:
                    level -= 1
        self.pool = GlobalMeanPool(grid.at_level(level))
        self.classifier = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.pool(self.stages(self.stem(self.to_faces(x)))))


def build(
    grid: Grid,
    in_channels: int,
    out_channels: int,
    width: int = 16,
    blocks: Sequence[int] = (1, 1),
    unfold: bool = False,
) -> SphereResNet:
    """Build the registry's network `scnn`."""
    if unfold:
        raise InputError("train.unfold needs train.network: lifted.")
    return SphereResNet(grid, out_channels, width, blocks, in_channels)
