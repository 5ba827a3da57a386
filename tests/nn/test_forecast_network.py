"""The network `forecast`, against the public layers that it is equivalent to."""

import numpy as np
import pytest
import torch

from icoterra import Grid, InputError
from icoterra.nn import SphereForecastNet, SphereShapeConv, ToCells, ToFaces


@pytest.mark.parametrize("name", ["healpix", "hexagons", "qtm", "latlon"])
def test_a_layer_is_a_gated_shape_aware_convolution(name):
    grid = Grid(name, 2)
    layer = SphereForecastNet(grid, 1, 1, widths=[3], depths=[1]).layers[0]
    convolution = SphereShapeConv(grid, 3, 6)
    gains = torch.tensor([1, 2, 2, 1, 1, 1]).repeat_interleave(3)
    convolution.mix.load_state_dict({"weight": layer.mix.weight * gains, "bias": layer.mix.bias})
    x = torch.randn(2, 3, len(grid))
    values, gates = ToCells(grid)(convolution(ToFaces(grid)(x))).chunk(2, dim=1)
    torch.testing.assert_close(layer(x.mT).mT, x + values * gates.sigmoid(), atol=1e-4, rtol=1e-4)


def test_it_starts_at_zero_commutes_with_a_rotation_of_the_grid_and_reloads(tmp_path):
    grid = Grid("fuller", 3)
    torch.manual_seed(0)
    network = SphereForecastNet(grid, 2, 3, widths=[4, 5, 6], depths=[2, 1, 1])
    x = torch.randn(2, 2, len(grid))
    assert not network(x).any()
    torch.nn.init.normal_(network.output.weight)
    rotation = grid.locate(grid.centres[:, 0] + 72, grid.centres[:, 1])
    assert np.array_equal(np.sort(rotation), np.arange(len(grid)))
    torch.testing.assert_close(network(x[..., rotation]), network(x)[..., rotation], atol=1e-3, rtol=0)
    network.save(tmp_path / "network.safetensors")
    torch.testing.assert_close(SphereForecastNet.load(tmp_path / "network.safetensors")(x), network(x))


@pytest.mark.parametrize(
    ("level", "options", "message"),
    [(1, {}, "widths must be 1 to 1"), (3, {"depths": [3]}, "depths must be 2"), (9, {}, "at most 2,097,152 cells")],
)
def test_invalid_settings_are_named(level, options, message):
    with pytest.raises(InputError, match=message):
        SphereForecastNet(Grid("fuller", level), 1, 1, **options)
