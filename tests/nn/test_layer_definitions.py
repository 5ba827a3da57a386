"""Shape-aware, spectral and attention layers, each against a slow definition."""

import healpy
import numpy as np
import pytest
import torch
from scipy.special import sph_harm_y

from icoterra import Grid
from icoterra.grid.sphere import view_frames
from icoterra.nn import SphereShapeConv, SphereSpectralConv, SphereSwinBlock, ToCells, ToFaces

GRID_NAMES = ["isea", "healpix", "cubed-sphere"]


@torch.no_grad()
def apply_on_cells(layer, x):
    return ToCells(layer.grid)(layer(ToFaces(layer.grid)(torch.as_tensor(x)))).numpy()


@pytest.mark.parametrize("name", GRID_NAMES)
def test_shape_aware_kernel_computes_true_derivatives_in_every_cell(name):
    """The field is a harmonic of degree 2, whose gradient and Laplacian are known."""
    grid = Grid(name, 5, (10, 60, 20))
    layer = SphereShapeConv(grid, 1, 6, bias=False, dtype=torch.double)
    width = np.sqrt(4 * np.pi / len(grid))
    torch.nn.init.eye_(layer.mix.weight)
    x, y, _ = grid.centre_vectors.T
    value, east, north, laplacian, *_ = apply_on_cells(layer, (x * y)[None, None])[0]
    gradient = np.einsum("cak,kc->ac", view_frames(*grid.centres.T)[:, :2], [y, x, 0 * x])
    np.testing.assert_allclose(value, x * y, atol=1e-6)
    np.testing.assert_allclose(np.array([east, north]) / width, gradient, atol=0.005)
    np.testing.assert_allclose(laplacian / width**2, -6 * x * y, atol=0.1)


def test_shape_aware_convolution_matches_a_least_squares_fit_in_each_cell():
    grid = Grid("fuller", 2)
    rng = np.random.default_rng(0)
    layer = SphereShapeConv(grid, 2, 3, dtype=torch.double)
    x = rng.normal(size=(2, 2, len(grid)))
    result = apply_on_cells(layer, x)
    for cell, neighbours in enumerate(grid.neighbours):
        neighbours = neighbours[neighbours >= 0]
        east, north, up = view_frames(*grid.centres[cell]) @ grid.centre_vectors[neighbours].T
        distance = np.arccos(up) / np.sqrt(4 * np.pi / len(grid))
        azimuth = np.arctan2(north, east)
        terms = [np.cos(azimuth) / distance, np.sin(azimuth) / distance, 0.25 + 0 * azimuth]
        terms += [np.cos(2 * azimuth) / 4, np.sin(2 * azimuth) / 4]
        differences = (x[..., neighbours] - x[..., [cell]]).reshape(4, -1) / distance**2
        fit = np.linalg.lstsq(np.transpose(terms), differences.T)[0].T.reshape(2, 2, 5)
        features = torch.tensor(np.dstack([x[..., [cell]], fit]).mT.reshape(2, -1))
        np.testing.assert_allclose(result[..., cell], layer.mix(features).detach(), atol=1e-5)


@pytest.mark.parametrize("name", GRID_NAMES)
def test_spectral_convolution_mixes_each_degree_by_its_own_matrix(name):
    grid = Grid(name, 3)
    rng = np.random.default_rng(0)
    layer = SphereSpectralConv(grid, 2, 3, 6, dtype=torch.double)
    (lon, lat) = np.radians(grid.centres.T)
    x = 0
    expected = 0
    for degree, order in ((0, 0), (3, 2), (6, -5), (6, 0)):
        part = (rng.normal(size=(2, 1)) * sph_harm_y(degree, order, np.pi / 2 - lat, lon) * (1 + 1j)).real
        x, expected = x + part, expected + layer.weight[degree].detach().numpy().T @ part
    np.testing.assert_allclose(apply_on_cells(layer, x[None])[0], expected, atol=1e-9)


def test_spectral_convolution_matches_healpy_smoothing():
    grid = Grid("healpix", 4)
    x = np.random.default_rng(0).normal(size=3072)
    layer = SphereSpectralConv(grid, 1, 1, 10, dtype=torch.double)
    layer.weight.data = torch.tensor(healpy.gauss_beam(0.3, 10))[:, None, None]
    np.testing.assert_array_equal(grid.ring_order, healpy.ring2nest(16, np.arange(3072)))
    expected = healpy.smoothing(x[grid.ring_order], 0.3, lmax=10, iter=10)
    np.testing.assert_allclose(apply_on_cells(layer, x[None, None])[0, 0, grid.ring_order], expected, atol=1e-6)


@pytest.mark.parametrize("name", GRID_NAMES)
@pytest.mark.parametrize("shifted", [False, True])
def test_attention_matches_explicit_attention_over_each_window(name, shifted):
    torch.manual_seed(0)
    grid = Grid(name, 3)
    shift = 2 * shifted
    block = SphereSwinBlock(grid, 6, 2, 4, shifted, dtype=torch.double).requires_grad_(False)
    torch.nn.init.normal_(block.position_bias)
    x = torch.randn(len(grid), 6, dtype=torch.double)
    result = apply_on_cells(block, x.T[None])[0].T
    normed = block.norm(x)
    face_counts = set()
    cells, second = grid.halo(2) if shifted else (grid.raster, np.full_like(grid.raster, -1))
    for cell in range(0, len(grid), 3):
        face, i, j = grid.indices[cell] + [0, shift, shift]
        positions = [
            (a, b)
            for a in range(i // 4 * 4, i // 4 * 4 + 4)
            for b in range(j // 4 * 4, j // 4 * 4 + 4)
            if cells[face, a, b] >= 0
        ]
        source_cells = [
            [k for k in (cells[face, *position], second[face, *position]) if k >= 0] for position in positions
        ]
        face_counts.add(len({k // 64 for pair in source_cells for k in pair}))
        _, keys, values = (
            block.queries_keys_values(torch.stack([normed[k].mean(dim=0) for k in source_cells]))
            .view(-1, 3, 2, 3)
            .unbind(1)
        )
        query = block.queries_keys_values(normed[cell])[:6].view(2, 3)
        bias = torch.stack([block.position_bias.view(2, 7, 7)[:, i - a + 3, j - b + 3] for a, b in positions])
        attention_weights = ((keys * query).sum(dim=2) / 3**0.5 + bias).softmax(dim=0)
        attended = x[cell] + block.projection((attention_weights[..., None] * values).sum(dim=0).ravel())
        np.testing.assert_allclose(result[cell], attended + block.each_cell(attended), atol=1e-9)
    assert face_counts >= ({1, 2, 3} if shifted else {1})
