"""Layers on hexagons, triangles and latitude–longitude, against plain gathers."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from icoterra import Grid, InputError
from icoterra import nn as sphere
from icoterra.grid.sphere import normalise_vectors
from icoterra.nn import SphereConv, ToCells, ToFaces

GRID_NAMES = ["hexagons", "triangles", "qtm", "disdyakis", "triacontahedron", "latlon"]


def apply_on_cells(layer, x, output_grid=None):
    return ToCells(output_grid or layer.grid)(layer(ToFaces(layer.grid)(x)))


@torch.no_grad()
def measure_taps(grid, size, dilation=1):
    """Return the (taps, cells, cells) cells that each weight multiplies, from the layer's impulse responses."""
    count = SphereConv(grid, 1, 1, size).weight.numel()
    layer = SphereConv(grid, 1, count, size, dilation=dilation, bias=False, dtype=torch.double)
    layer.weight.copy_(torch.eye(count).view(layer.weight.shape))
    return apply_on_cells(layer, torch.eye(len(grid), dtype=torch.double)[:, None]).permute(1, 2, 0).numpy()


@pytest.mark.parametrize(("name", "level"), [("hexagons", 3), ("triangles", 2), ("qtm", 3), ("disdyakis", 2)])
def test_kernel_taps_are_the_cell_and_then_its_neighbours_anticlockwise(name, level):
    grid = Grid(name, level)
    taps = measure_taps(grid, 3)
    assert len(taps) == (7 if name == "hexagons" else 13)
    np.testing.assert_allclose(taps.sum(axis=2), 1)
    np.testing.assert_allclose(taps[0], np.eye(len(grid)), atol=1e-12)
    for cell, row in enumerate(grid.neighbours):
        neighbours = row[row >= 0]
        tap_cells = np.flatnonzero(taps[1:, cell].sum(axis=0))
        assert set(tap_cells) - {cell} <= set(neighbours)
        assert len(neighbours) > len(taps) - 1 or set(tap_cells) >= set(neighbours)
        if len(neighbours) == len(taps) - 1 and name != "disdyakis":
            steps = grid.centre_vectors[taps[1:, cell].argmax(axis=1)] - grid.centre_vectors[cell]
            assert (np.cross(steps, np.roll(steps, -1, axis=0)) @ grid.centre_vectors[cell] > 0).all()


def test_each_tap_has_the_same_direction_in_both_triangle_orientations():
    grid = Grid("triangles", 3)
    pair = grid.raster[0, 5, 4:6]
    directions = normalise_vectors(measure_taps(grid, 3)[1:, pair] @ grid.centre_vectors - grid.centre_vectors[pair])
    assert (directions[:, 0] * directions[:, 1]).sum(axis=1).min() > 0.97


@pytest.mark.parametrize(
    ("channels", "size", "stride", "dilation", "groups"),
    [(4, 3, 1, 1, 1), (4, 5, 2, 1, 2), (4, 3, 1, 2, 4), (4, 1, 4, 1, 1), (64, 3, 1, 1, 1)],
)
@pytest.mark.parametrize("name", ["hexagons", "triangles", "qtm"])
def test_convolution_and_gradients_match_a_dense_gather(name, channels, size, stride, dilation, groups):
    torch.manual_seed(0)
    grid = Grid(name, 2)
    output_grid = Grid(name, 3 - stride.bit_length())
    layer = SphereConv(grid, channels, 2 * channels, size, stride, "same", dilation, groups, dtype=torch.double)
    x = torch.randn(2, channels, len(grid), dtype=torch.double, requires_grad=True)
    taps = torch.tensor(measure_taps(grid, size, dilation)[:, grid.locate(*output_grid.centres.T)])
    expected = functional.conv2d(torch.einsum("tpc,bic->bipt", taps, x), layer.weight, layer.bias, groups=groups)
    result = apply_on_cells(layer, x, output_grid)
    torch.testing.assert_close(result, expected[..., 0])
    gradients = [torch.autograd.grad(output.square().sum(), [x, layer.weight]) for output in (result, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", ["hexagons", "triangles"])
def test_kernel_of_size_5_covers_second_neighbours(name):
    grid = Grid(name, 3 if name == "hexagons" else 2)
    near, far = (measure_taps(grid, size).sum(axis=0) > 0 for size in (3, 5))
    two_steps = near @ near
    assert not (far & ~two_steps).any()
    assert (far == two_steps).all(axis=1).mean() > 0.6  # near a vertex, a face's flat surroundings overlap


def test_latlon_convolution_matches_flat_convolution_wrapped_over_the_poles():
    grid = Grid("latlon", 2)
    x = torch.randn(1, 2, 9, 18)
    layer = SphereConv(grid, 2, 3, dilation=2)
    far = x.flip(2).roll(9, 3)
    padded = functional.pad(torch.cat([far[:, :, -2:], x, far[:, :, :2]], dim=2), (2, 2, 0, 0), "circular")
    expected = functional.conv2d(padded, layer.weight, layer.bias, dilation=2)
    torch.testing.assert_close(apply_on_cells(layer, x.flatten(2)), expected.flatten(2))


@pytest.mark.parametrize("factor", [2, 4])
@pytest.mark.parametrize("name", GRID_NAMES)
def test_pooling_and_upsampling_follow_the_cells_that_overlap(name, factor):
    grid = Grid(name, 3)
    coarse = Grid(name, 4 - factor.bit_length())
    x = torch.rand(1, 2, len(grid))
    smooth = torch.tensor(grid.centre_vectors.T[None]).float()
    inside = np.zeros((len(coarse), len(grid)), bool)
    inside[coarse.locate(*grid.centres.T), np.arange(len(grid))] = True
    pool = sphere.SphereMaxPool(grid, factor)
    maxima = apply_on_cells(pool, x, coarse)
    assert (maxima >= (x[:, :, None] * torch.tensor(inside)).amax(dim=3)).all()
    torch.testing.assert_close(apply_on_cells(pool, x.clone().requires_grad_(), coarse), maxima)
    if name not in ("hexagons", "latlon"):
        torch.testing.assert_close(maxima, x.view(1, 2, len(coarse), -1).amax(dim=3))
    means = apply_on_cells(sphere.SphereAvgPool(grid, factor, by_area=True), x, coarse)
    totals = [values.double() @ torch.tensor(level_grid.areas) for values, level_grid in ((x, grid), (means, coarse))]
    torch.testing.assert_close(*totals, rtol=2e-3 if name == "latlon" else 1e-5, atol=0)
    coarse_vectors = torch.tensor(coarse.centre_vectors.T[None]).float()
    nearest, bilinear = (
        (apply_on_cells(sphere.SphereUpsample(coarse, factor, mode), coarse_vectors, grid) - smooth).square().mean()
        for mode in ("nearest", "bilinear")
    )
    assert bilinear <= 1.001 * nearest < 0.1 * 4 * np.pi / len(coarse)


@pytest.mark.parametrize("name", GRID_NAMES)
def test_convnext_block_runs_unchanged_and_stock_norms_are_correct(name):
    grid = Grid(name, 2)
    coarse = Grid(name, 1)
    network = nn.Sequential(
        ToFaces(grid),
        SphereConv(grid, 3, 8, 2, 2),
        SphereConv(coarse, 8, 8, 5, groups=8),
        nn.Conv2d(8, 8, 1),
        sphere.SphereSwinBlock(coarse, 8, 2, shifted=True),
        sphere.SphereUpsample(coarse),
    )
    x = network(torch.randn(2, 3, len(grid)))
    torch.testing.assert_close(ToCells(grid)(nn.GroupNorm(2, 8)(x)), functional.group_norm(ToCells(grid)(x), 2))


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("name", ["hexagons", "triangles", "latlon"])
def test_attention_reaches_only_nearby_cells(name, shifted):
    grid = Grid(name, 3)
    layer = sphere.SphereSwinBlock(grid, 4, 1, 4, shifted)
    x = torch.randn(1, 4, len(grid), requires_grad=True)
    cell = grid.raster[0, 0, 3 * grid.shape.cells_per_site]
    (gradient,) = torch.autograd.grad(apply_on_cells(layer, x)[0, 0, cell], x)
    reached = np.flatnonzero(gradient[0].abs().sum(dim=0))
    assert len(reached) == 16 * grid.shape.cells_per_site
    assert (grid.centre_vectors[reached] @ grid.centre_vectors[cell]).min() > np.cos(0.8)
    assert shifted == (grid.indices[reached, 0] != 0).any()


@pytest.mark.parametrize("name", GRID_NAMES)
def test_shape_aware_kernel_computes_the_laplacian(name):
    grid = Grid(name, 3 if name == "disdyakis" else 4)
    layer = sphere.SphereShapeConv(grid, 1, 6, bias=False, dtype=torch.double)
    (x, y, _) = grid.centre_vectors.T
    nn.init.eye_(layer.mix.weight)
    laplacian = apply_on_cells(layer, torch.tensor(x * y)[None, None])[0, 3].detach() * len(grid) / (4 * np.pi)
    np.testing.assert_allclose(laplacian, -6 * x * y, atol=0.25)


@pytest.mark.parametrize("layer", [sphere.SphereHalo, sphere.JoinFaces, lambda grid: sphere.LiftedResNet(grid, 2)])
def test_flat_kernels_are_rejected_at_construction(layer):
    with pytest.raises(InputError, match="no meaning on hexagons"):
        layer(Grid("hexagons", 3))
