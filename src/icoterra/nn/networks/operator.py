"""A neural operator: a dense network whose receptive field is the whole sphere."""

from torch import Tensor, nn
from torch.nn import functional

from icoterra.grid import Grid
from icoterra.nn.faces import ToCells, ToFaces
from icoterra.nn.networks.base import GridNetwork
from icoterra.nn.shape_aware import SphereShapeConv
from icoterra.nn.spectral import SphereSpectralConv, check_degree, get_max_degree

_DEFAULT_DEGREE = 16


class _SpectralBlock(nn.Module):
    """Gated products of fields and their derivatives, as in the equations of a fluid, then a filter on each degree."""

    def __init__(self, grid: Grid, width: int, degree: int) -> None:
        super().__init__()
        self.local = SphereShapeConv(grid, width, 2 * width)
        self.spectral = SphereSpectralConv(grid, width, width, degree)

    def forward(self, x: Tensor) -> Tensor:
        values, gates = self.local(x).chunk(2, dim=1)
        return x + self.spectral(values * functional.silu(gates))


class SphereSpectralNet(GridNetwork):
    """Maps (batch, in_channels, cells) to (batch, out_channels, cells), by alternating shape-aware and spectral layers.

    Args:
        grid: The grid of the input and the output.
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        width: The number of hidden channels.
        depth: The number of residual blocks, each with one shape-aware and one spectral layer.
        degree: The maximum degree of the spherical harmonics, with the limits of `SphereSpectralConv`. The default
            is 16, or the grid's limit if that is lower.

    Example:
        >>> SphereSpectralNet(grid, 4, 3, degree=15)(torch.rand(2, 4, len(grid)))
    """

    kind = "spherical spectral network"

    def __init__(
        self,
        grid: Grid,
        in_channels: int,
        out_channels: int,
        width: int = 16,
        depth: int = 3,
        degree: int | None = None,
    ) -> None:
        if degree is None:
            degree = min(_DEFAULT_DEGREE, get_max_degree(grid))
        check_degree(grid, degree)
        super().__init__(
            grid, in_channels=in_channels, out_channels=out_channels, width=width, depth=depth, degree=degree
        )
        self.to_faces = ToFaces(grid)
        self.to_cells = ToCells(grid)
        # `near` and `far` are state-dict keys: the pointwise and the spectral input layer.
        self.near = nn.Conv2d(in_channels, width, 1)
        self.far = SphereSpectralConv(grid, in_channels, width, degree)
        self.blocks = nn.Sequential(*(_SpectralBlock(grid, width, degree) for _ in range(depth)))
        self.output = nn.Conv2d(width, out_channels, 1)
        # Random filters differ from one degree to the next, which training would first have to undo.
        for layer in self.modules():
            if isinstance(layer, SphereSpectralConv):
                nn.init.zeros_(layer.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = self.to_faces(x)
        return self.to_cells(self.output(self.blocks(self.near(x) + self.far(x))))
