"""The networks that our forecaster is compared with. Each maps (batch, channels, boxes or cells) to the same."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra import Grid


class LatticeAdapter(nn.Module):
    """Applies a network for (batch, channels, rows, columns) to (batch, channels, points)."""

    def __init__(self, network: nn.Module, row_count: int) -> None:
        super().__init__()
        self.network = network
        self.row_count = row_count

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.unflatten(2, (self.row_count, -1))).flatten(2)


def zero_output_layer(network: nn.Module) -> None:
    """Start from persistence, as our network does."""
    output_layer = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)][-1]
    for parameter in output_layer.parameters():
        nn.init.zeros_(parameter)


class _GatedPeriodicConv(nn.Conv2d):
    """A gated 3 × 3 convolution that is periodic in longitude."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, 2 * out_channels, 3, padding=(1, 0))

    def forward(self, x: Tensor) -> Tensor:
        padded = torch.cat([x[..., -1:], x, x[..., :1]], dim=3).contiguous(memory_format=torch.channels_last)
        values, gates = super().forward(padded).chunk(2, dim=1)
        return values * gates.sigmoid()


class FlatNetwork(nn.Module):
    """A residual CNN. With `coarse_depth`, it is a U-Net that has as many layers at half the resolution."""

    def __init__(self, in_channels: int, out_channels: int, width: int, depth: int, coarse_depth: int) -> None:
        super().__init__()
        self.input = _GatedPeriodicConv(in_channels, width)
        self.coarse_layers = nn.ModuleList(_GatedPeriodicConv(width, width) for _ in range(coarse_depth))
        self.layers = nn.ModuleList(_GatedPeriodicConv(width, width) for _ in range(depth - 1))
        self.output = nn.Conv2d(width, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.input(x)
        if self.coarse_layers:
            coarse = pooled = functional.avg_pool2d(x, 2)
            for layer in self.coarse_layers:
                coarse = coarse + layer(coarse)
            x = x + functional.interpolate(coarse - pooled, scale_factor=2, mode="bilinear")
        for layer in self.layers:
            x = x + layer(x)
        return self.output(x)


def build_flat_network(shape: tuple[int, int], in_channels: int, out_channels: int, **options: Any) -> nn.Module:
    network = FlatNetwork(in_channels, out_channels, **options)
    zero_output_layer(network)
    return LatticeAdapter(network.to(memory_format=torch.channels_last), shape[0])


def build_sfno(
    shape: tuple[int, int], in_channels: int, out_channels: int, scale_factor: int, **options: Any
) -> nn.Module:
    """torch-harmonics has no lattice of box centres. Its Gaussian rows are within a quarter of a row of them."""
    from torch_harmonics import as_grid
    from torch_harmonics.examples.models import SphericalFourierNeuralOperator

    grid, internal_grid = (
        as_grid("legendre-gauss", nlat=shape[0] // factor, nlon=shape[1] // factor) for factor in (1, scale_factor)
    )
    network = SphericalFourierNeuralOperator(grid, internal_grid, in_channels, out_channels, **options)
    zero_output_layer(network)
    return LatticeAdapter(network, shape[0])


class HealpixUNet(nn.Module):
    """The U-Net of DLWP-HEALPix from nvidia-physicsnemo, with its ConvNeXt blocks and capped GELU."""

    def __init__(self, grid: Grid, in_channels: int, out_channels: int, widths: list[int], expansion: int) -> None:
        import healpy
        from omegaconf import OmegaConf
        from physicsnemo.models.dlwp_healpix import HEALPixUNet

        super().__init__()
        layers = "physicsnemo.models.dlwp_healpix.layers"
        activation = {"_target_": "physicsnemo.nn.CappedGELU", "cap_value": 10}
        block = {"_target_": f"{layers}.ConvNeXtBlock", "activation": activation, "upscale_factor": expansion}
        shared = {"_recursive_": False, "conv_block": block, "n_layers": [1] * len(widths)}
        encoder = shared | {
            "_target_": f"{layers}.UNetEncoder",
            "down_sampling_block": {"_target_": "physicsnemo.nn.module.hpx.HEALPixAvgPool", "pooling": 2},
            "n_channels": widths,
        }
        decoder = shared | {
            "_target_": f"{layers}.UNetDecoder",
            "up_sampling_block": {"_target_": f"{layers}.TransposedConvUpsample", "activation": activation},
            "output_layer": {"_target_": f"{layers}.BasicConvBlock", "kernel_size": 1},
            "n_channels": widths[::-1],
        }
        # The task adds the increment and supplies all channels, so the model has no constants of its own.
        model = HEALPixUNet(OmegaConf.create(encoder), OmegaConf.create(decoder), in_channels, out_channels, 0, 0, 1, 1)
        self.encoder = model.encoder
        self.decoder = model.decoder
        zero_output_layer(self.decoder)
        # Its faces have their northern corner first, and their eastern corner at the end of the first row.
        self.side = 2**grid.level
        face, row, column = np.indices((12, self.side, self.side)).reshape(3, -1)
        pixels = healpy.xyf2pix(self.side, self.side - 1 - row, self.side - 1 - column, face, nest=True)
        self.cells = torch.tensor(grid.locate(*healpy.pix2ang(self.side, pixels, nest=True, lonlat=True)))
        self.positions = self.cells.argsort()

    def forward(self, x: Tensor) -> Tensor:
        faces = x.index_select(2, self.cells).unflatten(2, (12, self.side, self.side)).transpose(1, 2).flatten(0, 1)
        outputs = self.decoder(self.encoder(faces))
        return outputs.unflatten(0, (-1, 12)).transpose(1, 2).flatten(2).index_select(2, self.positions)
