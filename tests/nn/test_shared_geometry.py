"""Layers on one grid hold one copy of its geometry, and large grids are cheap to build or are rejected at once."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from icoterra import Grid, InputError
from icoterra.grid import stencils
from icoterra.grid.grid import NAMES
from icoterra.nn import (
    SphereConv,
    SphereDenseNet,
    SphereDenseSwin,
    SphereShapeConv,
    SphereSwinBlock,
    SphereUNet,
    ToCells,
    ToFaces,
)
from icoterra.nn.faces import compute_cell_positions
from icoterra.nn.sparse import WindowSums, compute_window_tables


def count_buffer_bytes(*modules):
    storages = [buffer.untyped_storage() for module in modules for buffer in module.buffers()]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def get_geometry_ids(module):
    saved_names = module.state_dict().keys()
    return {id(buffer) for name, buffer in module.named_buffers() if name not in saved_names}


def test_eight_shape_aware_layers_at_level_7_hold_under_100_megabytes_until_they_are_deleted():
    layers = nn.Sequential(*(SphereShapeConv(Grid("healpix", 7), 2, 2) for _ in range(8)))
    assert count_buffer_bytes(layers, copy.deepcopy(layers)) == count_buffer_bytes(layers[0]) < 100e6
    weights = weakref.ref(layers[0].derivatives.weights)
    del layers
    gc.collect()
    assert weights() is None


@pytest.mark.parametrize("name", ["gnomonic", "hexagons", "qtm"])
@pytest.mark.parametrize(
    "convert",
    [copy.deepcopy, nn.Module.double, nn.Module.bfloat16, lambda network: network.to("meta"), SphereUNet.frozen],
    ids=["deepcopy", "double", "bfloat16", "meta", "frozen"],
)
def test_geometry_stays_shared_between_networks(name, convert):
    networks = [SphereUNet(Grid(name, 2), 2, 2, (4, 4), dilations=(1, 2)) for _ in range(2)]
    table_count = len(get_geometry_ids(networks[0]))
    first, second = map(convert, networks)
    assert get_geometry_ids(first) == get_geometry_ids(second)
    assert len(get_geometry_ids(first)) == table_count
    assert {buffer.device for buffer in first.buffers()} == {first.output.weight.device}
    assert {buffer.dtype for buffer in first.buffers() if buffer.is_floating_point()} == {first.output.weight.dtype}


def test_casting_one_network_leaves_the_geometry_of_another_unchanged():
    grid = Grid("fuller", 2)
    network = SphereDenseNet(grid, 2, 1)
    x = torch.randn(1, 2, len(grid))
    expected = network(x)
    other = copy.deepcopy(network).half()
    assert network(x).equal(expected)
    assert other.float().layers[0][0].derivatives.weights is network.layers[0][0].derivatives.weights


def test_grids_that_differ_in_orientation_have_different_geometry():
    upright, tilted = (SphereShapeConv(grid, 1, 1) for grid in (Grid("isea", 2), Grid("isea", 2, (10, 60, 0))))
    assert not upright.derivatives.weights.allclose(tilted.derivatives.weights)


def test_network_built_on_the_meta_device_gets_its_geometry_from_to_empty():
    grid = Grid("isea", 2, (1, 90, 0))
    with torch.device("meta"):
        network = SphereUNet(grid, 2, 2, (4, 4))
    assert all(buffer.is_meta for buffer in network.buffers())
    original = SphereUNet(grid, 2, 2, (4, 4))
    network.to_empty(device="cpu").load_state_dict(original.state_dict())
    x = torch.randn(2, 2, len(grid))
    assert network(x).equal(original(x))


def test_geometry_first_built_in_inference_mode_can_be_used_for_training():
    grid = Grid("gnomonic", 2, (2, 90, 0))
    with torch.inference_mode():
        inference_network = SphereUNet(grid, 2, 2, (4, 4)).double()
    network = SphereUNet(grid, 2, 2, (4, 4)).double()
    assert get_geometry_ids(network) == get_geometry_ids(inference_network)
    network(torch.randn(2, 2, len(grid), dtype=torch.double)).sum().backward()


def test_pickled_network_can_be_cast_and_gives_the_same_outputs():
    grid = Grid("hexagons", 2)
    network = SphereUNet(grid, 2, 2, (4, 4), dilations=(1,))
    restored = pickle.loads(pickle.dumps(network))
    x = torch.randn(2, 2, len(grid), dtype=torch.double)
    assert restored.double()(x).equal(network.double()(x))


@pytest.mark.parametrize("orientation", [(0, 90, 0), (20, -90, 10), (10, 60, 0)])
@pytest.mark.parametrize("name", NAMES)
def test_fit_of_large_grids_matches_the_svd_of_every_cell(name, orientation, monkeypatch):
    grid = Grid(name, 1 if name == "disdyakis" else 2, orientation)
    _, expected = stencils.compute_derivative_stencils(grid, np.float64)
    monkeypatch.setattr(stencils, "_MAX_CELLS_FOR_SVD", 0)
    _, weights = stencils.compute_derivative_stencils(grid, np.float64)
    np.testing.assert_allclose(weights, expected, atol=1e-11)


def test_qr_fit_falls_back_to_the_svd_for_a_rank_deficient_matrix():
    matrices = np.random.default_rng(0).normal(size=(5, 8, 3))
    matrices[4, :, 1] = matrices[0, :, 1] - matrices[2, :, 1]
    np.testing.assert_allclose(stencils._invert_by_qr(matrices), np.linalg.pinv(matrices.T, rcond=1e-6), atol=1e-11)


def test_sparse_sums_and_their_gradient_match_indexing():
    grid = Grid("hexagons", 1)
    rng = np.random.default_rng(0)
    windows = rng.integers(len(grid), size=(7, 4))
    weights = rng.integers(-2, 3, size=(7, 2, 4))
    x = torch.randn(2, 3, len(grid), requires_grad=True)
    layer = WindowSums(grid)
    positions = compute_cell_positions(grid)[windows]
    layer.register_geometry_buffers(**compute_window_tables(positions, weights.astype(float), len(grid)))
    result = layer(ToFaces(grid)(x))
    expected = torch.einsum("bcwt,wst->bwsc", x[..., windows], torch.tensor(weights).float())
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), x) for output in (result, expected)))


@pytest.mark.parametrize("layer_type", [SphereShapeConv, SphereUNet, SphereDenseNet, SphereDenseSwin])
def test_grid_above_the_cell_limit_is_rejected_before_any_table_is_built(layer_type):
    grid = Grid("disdyakis", 9)
    with pytest.raises(InputError, match="at most 8,388,608 cells for shape-aware layers; got 31,457,280"):
        layer_type(grid, 2, 2)
    assert "raster" not in vars(grid.shape)


def test_attention_window_above_the_limit_is_rejected():
    with pytest.raises(InputError, match="window must be a power of two from 2 to 64; got 128"):
        SphereSwinBlock(Grid("healpix", 7), 4, 1, window=128)


@pytest.mark.parametrize("name", ["fuller", "hexagons"])
def test_empty_batch_gives_an_empty_output(name):
    grid = Grid(name, 1)
    layers = nn.Sequential(ToFaces(grid), SphereConv(grid, 2, 3), ToCells(grid))
    assert layers(torch.zeros(0, 2, len(grid))).shape == (0, 3, len(grid))
