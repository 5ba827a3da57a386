"""Single converted layers against independent answers."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from icoterra import Grid
from icoterra.grid.topology import MISSING
from icoterra.nn import SphereConv, ToCells, ToFaces, convert_to_spherical

MARGIN = 4  # cells around each face for the oracle: a multiple of every stride, and beyond every kernel


class Function(nn.Module):
    def __init__(self, function, *shapes):
        super().__init__()
        self.function = function
        self.weights = nn.ParameterList(torch.randn(shape) for shape in shapes)

    def forward(self, x):
        return self.function(x, *self.weights)


def apply_to_each_face(layer, grid, x, empty_value=0.0):
    """The oracle: the flat layer, with its own padding, on each face and a wide margin that is then cut off."""
    first, second = (torch.tensor(cells, dtype=torch.long) for cells in grid.halo(MARGIN))
    images = torch.where(second == MISSING, x[..., first], (x[..., first] + x[..., second]) / 2)
    images = images.masked_fill(first == MISSING, empty_value)
    faces = torch.stack([layer(image) for image in images.unbind(2)], dim=2)
    scale = faces.shape[-1] / images.shape[-1]
    border = round(MARGIN * scale)
    raster = grid.at_level(grid.level + round(np.log2(scale))).raster
    return faces[..., border:-border, border:-border].flatten(2)[..., np.argsort(raster, axis=None)]


CONVOLUTIONS = {
    "3x3": lambda: nn.Conv2d(4, 6, 3, padding=1),
    "strided 7x7": lambda: nn.Conv2d(4, 6, 7, stride=2, padding=3, bias=False),
    "strided 1x1": lambda: nn.Conv2d(4, 6, 1, stride=2),
    "strided 3x3 without padding": lambda: nn.Conv2d(4, 6, 3, stride=4),
    "patches": lambda: nn.Conv2d(4, 6, 4, stride=4),
    "even": lambda: nn.Conv2d(4, 6, 4, stride=2, padding=1),
    "grouped and dilated": lambda: nn.Conv2d(4, 6, 3, padding="same", dilation=3, groups=2),
    "rectangular": lambda: nn.Conv2d(4, 6, (1, 5), padding=(0, 2)),
    "reflecting": lambda: nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
    "asymmetric padding": lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 1, 0)), nn.Conv2d(4, 6, 3, stride=2)),
    "padded twice": lambda: nn.Sequential(
        nn.CircularPad2d((2, 2, 0, 0)), nn.ZeroPad2d((0, 0, 1, 1)), nn.Conv2d(4, 6, 5, padding=(1, 0))
    ),
    "functional": lambda: Function(
        lambda x, weight: functional.conv2d(input=x, weight=weight - weight.mean(), padding=1), (6, 4, 3, 3)
    ),
    "transposed 2x2": lambda: nn.ConvTranspose2d(4, 6, 2, stride=2),
    "transposed 4x4": lambda: nn.ConvTranspose2d(4, 6, 4, stride=2, padding=1, groups=2),
    "transposed 3x3": lambda: nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1),
    "transposed and dilated": lambda: nn.ConvTranspose2d(4, 6, 3, padding=2, dilation=2),
    "pixel shuffle": lambda: nn.PixelShuffle(2),
    "pixel unshuffle": lambda: nn.PixelUnshuffle(2),
}
MAX_POOLINGS = {
    "max 2x2": lambda: nn.MaxPool2d(2),
    "max 3x3": lambda: nn.MaxPool2d(3, stride=2, padding=1),
    "max with ceil_mode": lambda: nn.MaxPool2d(3, stride=2, ceil_mode=True),
    "max functional": lambda: Function(lambda x: functional.max_pool2d(x, 5, stride=1, padding=2)),
    "max adaptive": lambda: Function(lambda x: functional.adaptive_max_pool2d(x, [size // 2 for size in x.shape[2:]])),
}
AVERAGES = {
    "average 4x4": lambda: nn.AvgPool2d(4),
    "average 3x3": lambda: nn.AvgPool2d(3, stride=1, padding=1),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "bilinear": lambda: nn.Upsample(scale_factor=4, mode="bilinear"),
    "bicubic": lambda: nn.Upsample(scale_factor=2, mode="bicubic"),
    "bilinear to a size": lambda: Function(
        lambda x: functional.interpolate(x, (x.shape[2] // 2, x.shape[3] // 2), mode="bilinear")
    ),
}
LAYERS = CONVOLUTIONS | MAX_POOLINGS | AVERAGES


# Three faces meet at some corners of healpix, and five at the poles of fuller.
@pytest.mark.parametrize("grid", [Grid("healpix", 3), Grid("fuller", 2)], ids=lambda grid: grid.name)
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_equal_the_oracle_across_seams(name, grid):
    layer = LAYERS[name]().double()
    x = torch.randn(2, 4, len(grid), dtype=torch.double, requires_grad=True)
    expected = apply_to_each_face(layer, grid, x, -torch.inf if name in MAX_POOLINGS else 0)
    if name in AVERAGES:
        expected = expected / apply_to_each_face(layer, grid, torch.ones_like(x))
    network = convert_to_spherical(layer, grid, 4)
    output = network(x)
    torch.testing.assert_close(output, expected)
    gradient = torch.randn_like(output)
    torch.testing.assert_close(
        torch.autograd.grad(output, [x, *network.parameters()], gradient),
        torch.autograd.grad(expected, [x, *layer.parameters()], gradient),
    )


def test_latlon_is_periodic_and_continues_over_the_poles():
    grid = Grid("latlon", 3)
    layer = nn.Conv2d(2, 3, 5, stride=2, padding=2)
    image = torch.randn(1, 2, 18, 36)
    far_side = image.flip(2).roll(18, 3)
    padded = torch.cat([far_side[:, :, -2:], image, far_side[:, :, :2]], dim=2)
    expected = functional.conv2d(functional.pad(padded, (2, 2, 0, 0), "circular"), layer.weight, layer.bias, stride=2)
    torch.testing.assert_close(convert_to_spherical(layer, grid, 2)(image.flatten(2)), expected.flatten(2))


@pytest.mark.parametrize("name", ["cubed-sphere", "hexagons"])
def test_normalisation_counts_each_cell_of_a_sample_once(name):
    grid = Grid(name, 2)
    x = torch.randn(3, 4, len(grid)) + torch.linspace(0, 5, len(grid))
    pairs = [
        (nn.BatchNorm2d(4), nn.BatchNorm1d(4)),
        (nn.InstanceNorm2d(4, track_running_stats=True), nn.InstanceNorm1d(4, track_running_stats=True)),
        (nn.GroupNorm(2, 4), nn.GroupNorm(2, 4)),
        (Function(lambda x: functional.layer_norm(x, x.shape[1:])),) * 2,
        (Function(lambda x: x.view(len(x), 2, -1).softmax(dim=2).view(x.shape)),) * 2,
    ]
    for layer, on_cells in pairs:
        network = convert_to_spherical(layer, grid, 4, reinitialize=True)
        torch.testing.assert_close(network(x), on_cells(x))
        torch.testing.assert_close(network.model.state_dict(), on_cells.state_dict())


@pytest.mark.parametrize("name", ["isea", "hexagons"])
def test_global_pooling_covers_the_sphere(name):
    grid = Grid(name, 2)
    x = torch.randn(2, 4, len(grid))
    for layer, expected in [
        (nn.AdaptiveAvgPool2d(1), x.mean(2)),
        (nn.AdaptiveMaxPool2d((1, 1)), x.amax(2)),
        (Function(lambda x: x.mean((2, 3))), x.mean(2)),
        (Function(lambda x: x.flatten(2).max(2).values), x.amax(2)),
        (Function(lambda x: functional.avg_pool2d(x, x.shape[2]).flatten(1)), x.mean(2)),
        (
            Function(lambda x: functional.interpolate(x.mean((2, 3), keepdim=True), x.shape[2:]) - x),
            x.mean(2, keepdim=True) - x,
        ),
    ]:
        torch.testing.assert_close(convert_to_spherical(layer, grid, 4, reinitialize=True)(x), expected)


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        tokens = x.flatten(2).mT
        return self.attention(tokens, tokens, tokens, need_weights=False)[0].mT.reshape(x.shape)


def test_attention_among_all_cells_is_kept():
    grid = Grid("healpix", 1)
    layer = SelfAttention()
    x = torch.randn(2, 4, len(grid))
    torch.testing.assert_close(convert_to_spherical(layer, grid, 4)(x), layer(x))


@pytest.mark.parametrize(("name", "weight_count"), [("hexagons", 7), ("triangles", 13)])
def test_ring_kernels_are_those_of_sphere_conv(name, weight_count):
    grid = Grid(name, 2)
    network = convert_to_spherical(nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), grid, 4, reinitialize=True)
    assert network.model.weight.shape == (6, 2, 1, weight_count)
    layer = SphereConv(grid, 4, 6, stride=2, groups=2)
    layer.load_state_dict(network.model.state_dict())
    x = torch.randn(2, 4, len(grid))
    torch.testing.assert_close(network(x), ToCells(grid.at_level(1))(layer(ToFaces(grid)(x))))


@pytest.mark.parametrize("name", ["hexagons", "qtm"])
def test_pooling_of_stride_one_covers_each_cell_and_its_neighbours(name):
    grid = Grid(name, 1)
    x = torch.randn(1, 2, len(grid))
    windows = [x[..., [cell, *row[row != MISSING].tolist()]] for cell, row in enumerate(grid.neighbours)]
    for layer, reduce in [(nn.MaxPool2d(3, 1, 1), torch.amax), (nn.AvgPool2d(3, 1, 1), torch.mean)]:
        expected = torch.stack([reduce(window, 2) for window in windows], dim=2)
        torch.testing.assert_close(convert_to_spherical(layer, grid, 2, reinitialize=True)(x), expected)


@pytest.mark.parametrize("name", ["hexagons", "triangles"])
@pytest.mark.parametrize("layer_name", ["strided 7x7", "patches", "asymmetric padding", "transposed 4x4", "bilinear"])
def test_a_constant_field_stays_constant_on_rings(layer_name, name):
    grid = Grid(name, 2)
    network = convert_to_spherical(LAYERS[layer_name](), grid, 4, reinitialize=True)
    output = network(torch.ones(1, 4, len(grid)))
    assert output.shape[2] == len(grid.at_level(network.output_level))
    torch.testing.assert_close(output, output[..., :1].expand_as(output))
