import pytest
import torch

from icoterra import Grid
from icoterra.nn import LiftedResNet, SphereResNet, SphereUNet, SphereUpsample, ToCells, ToFaces


@pytest.mark.parametrize("name", ["isea", "healpix"])
def test_upsampling_gives_each_child_its_parents_value(name):
    grid = Grid(name, 3)
    x = torch.randn(2, 3, len(grid) // 4)
    assert ToCells(grid)(SphereUpsample(grid.at_level(2))(ToFaces(grid.at_level(2))(x))).equal(x[..., grid.parents])


@pytest.mark.parametrize(("name", "angle"), [("fuller", 72), ("healpix", 90)])
def test_unet_is_equivariant_to_grid_rotations(tmp_path, name, angle):
    torch.manual_seed(0)
    grid = Grid(name, 4)
    network = SphereUNet(grid, 2, 3, (4, 5, 6), dilations=(2, 3)).eval()
    x = torch.randn(2, 2, len(grid))
    rotated_cells = grid.locate(grid.centres[:, 0] + angle, grid.centres[:, 1])
    torch.testing.assert_close(network(x[..., rotated_cells]), network(x)[..., rotated_cells])
    network.save(tmp_path / "unet.safetensors")
    torch.testing.assert_close(SphereUNet.load(tmp_path / "unet.safetensors").frozen()(x), network(x))


def test_dilations_widen_the_receptive_field():
    grid = Grid("cubed-sphere", 4)
    receptive_field_sizes = []
    for dilations in ((), (3,)):
        x = torch.randn(1, 1, len(grid), requires_grad=True)
        SphereUNet(grid, 1, 1, (4, 4), dilations, shape_aware=False).eval()(x)[0, 0, grid.raster[0, 8, 8]].backward()
        receptive_field_sizes.append(x.grad.count_nonzero())
    assert receptive_field_sizes[0] == 10**2 < receptive_field_sizes[1]


@pytest.mark.parametrize(
    "build",
    [
        lambda grid: SphereResNet(grid, 3, width=64, blocks=(1,)),
        lambda grid: LiftedResNet(grid, 3, width=8, blocks=(1,)),
        lambda grid: SphereUNet(grid, 3, 2, widths=(4, 8), dilations=()),
    ],
)
def test_frozen_network_can_be_saved_and_loaded(tmp_path, build):
    network = build(Grid("isea", 4))
    cells = torch.rand(2, 3, 2560)
    network(cells)  # so that the norms have something to fold in
    frozen = network.frozen()
    frozen.save(tmp_path / "frozen.safetensors")
    torch.testing.assert_close(type(network).load(tmp_path / "frozen.safetensors")(cells), frozen(cells))
