"""A small dense network that stays at the grid's level."""

from torch import Tensor, nn

from icoterra.grid import Grid
from icoterra.nn.convolution import SphereConv
from icoterra.nn.faces import ToCells, ToFaces, require_min_value
from icoterra.nn.networks.base import GridNetwork
from icoterra.nn.shape_aware import SphereShapeConv, check_stencil_size


class _Gate(nn.Module):
    """`nn.GLU(dim=1)`, whose gradient would be channels-first and have to be copied."""

    def forward(self, x: Tensor) -> Tensor:
        values, gates = x.chunk(2, dim=1)
        return values * gates.sigmoid()


class SphereDenseNet(GridNetwork):
    """Maps (batch, in_channels, cells) to (batch, out_channels, cells), by a few gated layers.

    Args:
        grid: The grid of the input and the output.
        in_channels: The channels of the input, like `out_channels` of the output.
        width: The hidden channels.
        depth: The number of layers. Each has a residual connection, and widens the receptive field by one cell.
        shape_aware: Whether the layers are `SphereShapeConv`, rather than `SphereConv`.

    Example:
        >>> SphereDenseNet(grid, 2, 1)(torch.rand(4, 2, len(grid)))
    """

    kind = "spherical dense network"

    def __init__(
        self, grid: Grid, in_channels: int, out_channels: int, width: int = 16, depth: int = 4, shape_aware: bool = True
    ) -> None:
        super().__init__(
            grid, in_channels=in_channels, out_channels=out_channels, width=width, depth=depth, shape_aware=shape_aware
        )
        require_min_value("width", width, 1)
        require_min_value("depth", depth, 1)
        if shape_aware:
            check_stencil_size(grid)
        self.to_faces = ToFaces(grid)
        self.to_cells = ToCells(grid)
        convolution_type = SphereShapeConv if shape_aware else SphereConv
        layer_inputs = [in_channels] + [width] * (depth - 1)
        self.layers = nn.ModuleList(
            nn.Sequential(convolution_type(grid, channels, 2 * width), _Gate()) for channels in layer_inputs
        )
        self.output = nn.Conv2d(width, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        first_layer, *residual_layers = self.layers
        x = first_layer(self.to_faces(x))
        for layer in residual_layers:
            x = x + layer(x)
        return self.to_cells(self.output(x))
