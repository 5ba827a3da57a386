import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from icoterra import Grid
from icoterra.errors import InputError
from icoterra.nn import SphereConv, convert_to_spherical

GRID = Grid("healpix", 3)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def apply_blur(x):
    return functional.avg_pool2d(x, 3, 1, 1)


def pad_on_different_sides(x):
    first, second = (functional.max_pool2d(functional.pad(x, pad), 2, 1) for pad in [(0, 1, 0, 1), (1, 0, 1, 0)])
    return first + second


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (nn.Conv2d(4, 4, 3), "padding must make"),
        (nn.Conv2d(4, 4, 1, padding=1), "padding must make"),
        (nn.Conv2d(5, 4, 1), "takes 5 channels; got 4"),
        (nn.ConvTranspose2d(4, 4, 3, stride=2), "padding must make"),
        (nn.MaxPool2d(3), "stride must be one power of two"),
        (nn.MaxPool2d((2, 1)), "stride must be one power of two"),
        (nn.MaxPool2d(2, return_indices=True), "no spherical counterpart"),
        (nn.AvgPool2d(2, divisor_override=1), "divisor_override"),
        (nn.AdaptiveAvgPool2d(7), "output_size must be 1"),
        (nn.AdaptiveAvgPool2d((None, 1)), "output_size must be 1"),
        (nn.Upsample(scale_factor=3), "power of two"),
        (nn.Upsample(size=64), "power of two"),
        (nn.UpsamplingBilinear2d(scale_factor=2), "Set align_corners=False"),
        (nn.Unfold(3), "no spherical counterpart"),
        (nn.Linear(8, 8), "pool over all cells"),
        (nn.LayerNorm(8), "position of cells"),
        (nn.Softmax(dim=3), "rows or columns alone"),
        (Function(lambda x: x.mean(2)), "rows or columns alone"),
        (Function(lambda x: x.flip(3)), "position of cells"),
        (Function(lambda x: x.roll(1, 2)), "position of cells"),
        (Function(lambda x: x.mT), "reorders"),
        (Function(lambda x: x[:, :, 1:-1]), "crops"),
        (Function(lambda x: torch.cat([x, x], dim=3)), "joins"),
        (Function(lambda x: x.unflatten(3, (2, 4)).transpose(2, 3)), "reorders"),
        (Function(lambda x: x + torch.linspace(0, 1, x.shape[3])), "position embedding"),
        (Function(lambda x: torch.cat([x, torch.arange(x.numel()).view(x.shape)], dim=1)), "position embedding"),
        (Function(lambda x: x + x.flatten(2).max(2).indices[..., None, None]), "position of an extreme"),
        (Function(lambda x: torch.fft.rfft2(x)), "no spherical counterpart"),
        (Function(lambda x: functional.pad(x, (1, 1, 1, 1)).relu()), "explicitly padded"),
        (Function(lambda x: functional.pad(x, (1, -1))), "position of cells"),
        (Function(lambda x: functional.conv1d(x.flatten(2), torch.ones(4, 4, 3), padding=1)), "position of cells"),
        (Function(lambda x: x if x.sum() > 0 else -x), "branches on the values"),
        (Function(pad_on_different_sides), "padded on other sides"),
        (Function(lambda x: functional.interpolate(functional.pad(x, (1, 1)), x.shape[2:])), "Explicit padding"),
        (Function(lambda x: checkpoint(apply_blur, x, use_reentrant=False)), "checkpoint"),
        (Function(lambda x: checkpoint(apply_blur, x.requires_grad_(), use_reentrant=True)), "checkpoint"),
        (nn.LazyConv2d(4, 1), "no weights yet"),
        (SphereConv(GRID, 4, 4), "already spherical"),
    ],
)
def test_an_unconvertible_layer_is_refused_by_name(layer, reason):
    model = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.Sequential(layer))
    with pytest.raises(InputError, match=rf"layer '1\.0' \({type(layer).__name__}\).*{reason}"):
        convert_to_spherical(model, GRID, 4)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (nn.Conv2d(4, 4, (1, 3), padding=(0, 1)), "must be square"),
        (nn.PixelShuffle(2), "needs four-sided cells; got hexagons"),
        (Function(lambda x: functional.conv2d(x, torch.ones(4, 4, 3, 3), padding=1)), "fixed or computed"),
        (nn.Conv2d(4, 4, 3, padding=1).requires_grad_(False), "fixed or computed"),
        (Function(lambda x: x - x.mean(2, keepdim=True)), "rows or columns alone"),
    ],
)
def test_a_layer_without_a_counterpart_on_hexagons_is_refused(layer, reason):
    with pytest.raises(InputError, match=rf"layer '0'.* to hexagons.*{reason}"):
        convert_to_spherical(nn.Sequential(layer), Grid("hexagons", 2), 4, reinitialize=True)


@pytest.mark.parametrize("name", ["hexagons", "triangles"])
def test_new_weights_must_be_requested(name):
    with pytest.raises(InputError, match="reinitialize=True"):
        convert_to_spherical(nn.Conv2d(4, 4, 3, padding=1), Grid(name, 2), 4)


@pytest.mark.parametrize(("name", "lowest_level"), [("healpix", 4), ("latlon", 4), ("hexagons", 4)])
def test_the_lowest_level_that_fits_is_named(name, lowest_level):
    model = nn.Sequential(nn.MaxPool2d(2), nn.MaxPool2d(2), nn.Conv2d(1, 1, 7, padding=3))
    with pytest.raises(InputError, match=rf"layer '1'.*lowest level that fits this network is {lowest_level}"):
        convert_to_spherical(model, Grid(name, 1), 1, reinitialize=True)
    with pytest.raises(InputError, match=f"lowest level that fits this network is {lowest_level}"):
        convert_to_spherical(model, Grid(name, lowest_level - 1), 1, reinitialize=True)
    grid = Grid(name, lowest_level)
    assert convert_to_spherical(model, grid, 1, reinitialize=True)(torch.rand(1, 1, len(grid))).isfinite().all()


@pytest.mark.parametrize("model", [nn.Flatten(), Function(lambda x: (x, x)), nn.ZeroPad2d(1)])
def test_an_output_that_is_neither_cells_nor_pooled_is_refused(model):
    with pytest.raises(InputError, match=r"must return|explicitly padded"):
        convert_to_spherical(model, GRID, 4)


def test_a_change_after_the_conversion_is_refused_at_run_time():
    network = convert_to_spherical(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), Function(apply_blur)), GRID, 4)
    x = torch.rand(1, 4, len(GRID))
    with pytest.raises(InputError, match=r"\(batch, 4, 768\); got \(1, 3, 768\)"):
        network(x[:, :3])
    network.model[1].function = lambda x: checkpoint(apply_blur, x, use_reentrant=False)
    with pytest.raises(InputError, match="checkpoint"):
        network(x)
    network.model[1] = nn.MaxPool2d(3, 1, 1)
    with pytest.raises(InputError, match="convert it again"):
        network(x)
