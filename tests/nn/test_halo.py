import numpy as np
import pytest
import torch
from torch import nn

from icoterra import Grid, InputError
from icoterra.nn import SphereConv, ToCells, ToFaces
from icoterra.nn.halo import SphereHalo
from icoterra.nn.networks.windows import ActiveCells, Windows

GRID_NAMES = ["fuller", "healpix", "cubed-sphere"]


@pytest.mark.parametrize("name", GRID_NAMES)
def test_wide_halo_refines_the_narrow_halo_of_a_coarser_level(name):
    fine = Grid(name, 3)
    coarse = Grid(name, 1)
    for wide, narrow in zip(fine.halo(4), coarse.halo(1), strict=True):
        assert (np.where(wide < 0, -1, wide // 16) == narrow.repeat(4, 1).repeat(4, 2)).all()


@pytest.mark.parametrize("name", GRID_NAMES)
def test_adjacent_halo_cells_are_neighbours_on_the_sphere(name):
    grid = Grid(name, 3)
    cells, second = grid.halo(3)
    cells = np.where(second < 0, cells, -1)  # five faces do not lie flat
    for one, other in ((cells[:, 1:], cells[:, :-1]), (cells[:, :, 1:], cells[:, :, :-1])):
        both = (one >= 0) & (other >= 0)
        assert (grid.neighbours[one[both]][:, [1, 3, 4, 6]] == other[both, None]).any(axis=1).all()


def test_polar_corner_is_the_mean_of_two_faces_and_other_corners_are_zero():
    grid = Grid("isea", 2)
    faces = torch.randn(10, 1, 4, 4)
    padded = SphereHalo(grid, 2)(faces.view(1, 1, 40, 4))[0, 0]
    torch.testing.assert_close(padded[:2, -2:], (faces[2] + faces[3])[0, :2, -2:].flip(0, 1) / 2)
    assert (padded[-2:, :2] == 0).all()


@pytest.mark.parametrize("name", GRID_NAMES)
@pytest.mark.parametrize("width", [2, 4])
def test_halo_gradient_matches_finite_differences(name, width):
    grid = Grid(name, 2)
    x = torch.randn(2, 2, 4 * grid.faces, 4, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(SphereHalo(grid, width), x, fast_mode=True)


def test_dilated_kernel_matches_wide_kernel_with_zeros():
    grid = Grid("healpix", 3)
    dilated = SphereConv(grid, 2, 3, dilation=3, bias=False)
    wide = SphereConv(grid, 2, 3, 7, bias=False)
    nn.init.zeros_(wide.weight).data[..., ::3, ::3] = dilated.weight
    x = torch.randn(1, 2, 96, 8)
    torch.testing.assert_close(dilated(x), wide(x))
    with pytest.raises(InputError, match="1 to 8 cells"):
        SphereConv(grid, 2, 3, dilation=9)


@pytest.mark.parametrize("name", GRID_NAMES)
@pytest.mark.parametrize(("size", "downsample"), [(3, False), (3, True), (5, False)])
def test_windows_over_active_cells_match_the_dense_convolution(name, size, downsample):
    torch.manual_seed(0)
    grid = Grid(name, 2)
    convolution = SphereConv(grid, 2, 3, bias=False, kernel_size=size)
    x = torch.randn(3, 2, len(grid))
    mask = torch.rand(3, len(grid)) < 0.7
    dense = ToCells(grid)(convolution(ToFaces(grid)(x * mask[:, None])))[..., :: 4 if downsample else 1]
    windows = Windows(grid, size, downsample)
    rotations = torch.zeros(3, grid.faces).long()
    outputs = windows.compute_output_mask(mask, rotations)
    gather = windows(*(ActiveCells.from_mask(active, int(active.sum())) for active in (mask, outputs)), rotations)
    rows = gather(x.mT[mask]).flatten(1) @ convolution.weight.permute(0, 2, 3, 1).flatten(1).T
    torch.testing.assert_close(rows, dense.mT[outputs])
