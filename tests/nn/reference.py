"""The grid study's Algorithms A.1 and A.2, written directly on (batch, channels, cells): the oracle of the tests."""

import copy

import torch
from torch import nn
from torch.nn import functional

from icoterra.nn import GlobalMeanPool, SphereConv, SphereMaxPool, ToFaces


class GatherConv(nn.Module):
    """Algorithm A.1: gather nine values per cell through the neighbour table, then convolve with a 1 × 9 kernel."""

    def __init__(self, grid, convolution):
        super().__init__()
        self.weight = nn.Parameter(convolution.weight.detach().flatten(2)[:, :, None].contiguous())
        self.bias = convolution.bias
        neighbours = torch.tensor(grid.neighbours, dtype=torch.long)
        cells = torch.arange(len(grid))
        table = torch.column_stack([neighbours[:, :4], cells, neighbours[:, 4:8]])
        # After the cells come one zero, for missing corners, and the mean of each pair across a pole.
        polar_cells = cells[neighbours[:, 8] >= 0]
        polar_taps = torch.where(polar_cells < len(grid) // 2, 2, 6)  # north (−1, +1); south (+1, −1)
        pairs = torch.column_stack([table[polar_cells, polar_taps], neighbours[polar_cells, 8]])
        table[table < 0] = len(grid)
        table[polar_cells, polar_taps] = len(grid) + 1 + torch.arange(len(polar_cells))
        self.register_buffer("pairs", pairs, persistent=False)
        self.register_buffer("table", table, persistent=False)

    def forward(self, x):
        extended = torch.cat([x, torch.zeros_like(x[..., :1]), x[..., self.pairs].mean(dim=-1)], dim=-1)
        return functional.conv2d(extended[..., self.table], self.weight, self.bias).squeeze(-1)


class _PointwiseAdapter(nn.Module):
    """Runs a pointwise 2-D layer on cells."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x[..., None]).squeeze(-1)


def _convert_layer(layer):
    if isinstance(layer, SphereConv):
        return GatherConv(layer.grid, layer)
    if isinstance(layer, SphereMaxPool):
        return nn.MaxPool1d(4)  # Algorithm A.2: in Z-order, four consecutive cells share a parent
    if isinstance(layer, GlobalMeanPool):
        return nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten())
    if isinstance(layer, ToFaces):
        return nn.Identity()
    if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
        return _PointwiseAdapter(layer)
    for name, child in list(layer.named_children()):
        setattr(layer, name, _convert_layer(child))
    return layer


def build_reference_network(network):
    """Return a copy of `network`, with the same weights in the same order, that stays in the grid's cell order."""
    return _convert_layer(copy.deepcopy(network)).train(network.training)
