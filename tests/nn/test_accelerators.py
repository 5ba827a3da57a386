"""What a GPU needs, tested without one: whole-graph compilation, no scatter, and no host synchronisation."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table
from torch.utils._python_dispatch import TorchDispatchMode

from icoterra import Grid
from icoterra.grid.sphere import to_vectors, view_frames
from icoterra.nn import (
    ImageProjection,
    LiftedResNet,
    SphereAvgPool,
    SphereConv,
    SphereHalo,
    SphereMaxPool,
    SphereUNet,
    SphereUpsample,
    sparse,
)
from icoterra.nn.projection import compute_max_cap_size
from icoterra.registry import BUILT_IN_COMPONENTS, load_component

NETWORK_NAMES = sorted(set(BUILT_IN_COMPONENTS["network"]) - {"lifted"})
SMALL_OPTIONS = {
    "scnn": {"width": 4, "blocks": [1]},
    "dense": {"width": 4, "depth": 1},
    "forecast": {"widths": [4, 4], "depths": [1, 1]},
    "unet": {"widths": [4, 4]},
    "swin": {"width": 4, "blocks": [2], "window": 2},
    "dense_swin": {"width": 4, "depth": 1, "window": 2},
    "spectral": {"width": 4, "depth": 1},
}
# slice_scatter and select_scatter copy into a strided view, and involve no index tensor.
SCATTER_PATTERN = re.compile(
    r"index_add|index_put|index_copy|index_reduce|(?<!slice_)(?<!select_)scatter|embedding\w*_backward|bilinear2d_backward"
)


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.names.add(str(operator))
        return operator(*arguments, **keywords or {})


def find_scatters(operator_names):
    assert operator_names
    return sorted(filter(SCATTER_PATTERN.search, operator_names))


def compute_output_and_gradients(module, x):
    output = module(x)
    upstream = torch.randn(output.shape, dtype=output.dtype, generator=torch.Generator().manual_seed(0))
    return [output, *torch.autograd.grad(output, [x, *module.parameters()], upstream)]


def assert_compiles_without_scatter(module, x):
    """Trace as the `aot_eager` backend does, but with Inductor's decompositions, which can introduce scatters."""
    operator_names = set()

    def record_backward(graph, _):
        operator_names.update(str(node.target) for node in graph.graph.nodes if node.op == "call_function")
        return graph

    backend = aot_autograd(
        fw_compiler=lambda graph, _: graph, bw_compiler=record_backward, decompositions=select_decomp_table()
    )
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend=backend)
    torch.testing.assert_close(
        compute_output_and_gradients(compiled, x), compute_output_and_gradients(module, x), rtol=1e-3, atol=1e-3
    )
    assert find_scatters(operator_names) == []


def record_backward_operators(module, x):
    loss = module(x.requires_grad_()).sum()
    with OperatorRecorder() as recorder:
        loss.backward()
    return recorder.names


def test_scatter_of_plain_indexing_is_detected():
    class Indexing(nn.Module):
        def forward(self, x):
            return x[torch.tensor([0, 0, 1])]

    assert find_scatters(record_backward_operators(Indexing(), torch.ones(2)))
    with pytest.raises(AssertionError, match="index_put"):
        assert_compiles_without_scatter(Indexing(), torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("name", NETWORK_NAMES)
@pytest.mark.slow
def test_network_compiles_to_one_graph_without_scatter(name):
    torch.manual_seed(0)
    grid = Grid("fuller", 2)
    network = load_component("network", name)(grid, 2, 3, **SMALL_OPTIONS[name])
    assert_compiles_without_scatter(network, torch.randn(2, 2, len(grid), requires_grad=True))


@pytest.mark.parametrize("name", ["healpix", "hexagons", "qtm"])
@pytest.mark.slow
def test_resampling_layers_compile_without_scatter_on_each_cell_shape(name):
    torch.manual_seed(0)
    fine = Grid(name, 2)
    coarse = Grid(name, 1)
    layers = nn.Sequential(
        SphereAvgPool(fine),
        SphereUpsample(coarse),  # its repeated values make ties for the maximum
        SphereMaxPool(fine),
        SphereUpsample(coarse, mode="bilinear"),
        SphereConv(fine, 2, 2, stride=2),
    )
    assert_compiles_without_scatter(layers, torch.randn(2, 2, *fine.layout.shape, requires_grad=True))


@pytest.mark.parametrize("grid_name", ["fuller", "hexagons", "qtm", "latlon"])
@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_network_trains_on_the_meta_device_without_scatter(name, grid_name):
    """A meta tensor has no values, so a step that reads one on the host fails."""
    grid = Grid(grid_name, 2)
    network = load_component("network", name)(grid, 2, 3, **SMALL_OPTIONS[name]).to("meta")
    assert find_scatters(record_backward_operators(network, torch.empty(2, 2, len(grid), device="meta"))) == []
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@pytest.mark.parametrize("name", ["fuller", "hexagons", "qtm", "latlon"])
def test_sparse_products_that_a_gpu_compiles_match_the_eager_ones_without_scatter(name, monkeypatch):
    torch.manual_seed(0)
    grid = Grid(name, 2)
    network = SphereUNet(grid, 2, 3, (4, 4), dilations=(2,)).double()
    x = torch.randn(2, 2, len(grid), dtype=torch.double, requires_grad=True)
    expected = compute_output_and_gradients(network, x)
    monkeypatch.setattr(sparse, "_needs_plain_operators", lambda _: True)
    torch.testing.assert_close(compute_output_and_gradients(network, x), expected)
    assert find_scatters(record_backward_operators(network.to("meta"), x.detach().to("meta"))) == []


def test_winograd_backward_has_no_scatter():
    layer = SphereConv(Grid("fuller", 2), 64, 64)
    assert layer.tile_size
    assert find_scatters(record_backward_operators(layer, torch.randn(1, 64, 40, 4))) == []


def test_lifted_network_reads_from_the_device_once_in_a_training_step(monkeypatch):
    """Its tensors' sizes depend on the input. With those supplied, the rest of the step runs without values."""
    grid = Grid("fuller", 2)
    network = LiftedResNet(grid, 3, 4, [1, 1], unfold=True).to("meta")
    cell_counts = iter([[[64, 64], [16, 16], [4, 4]]])
    monkeypatch.setattr(torch.Tensor, "tolist", lambda _: next(cell_counts))
    network(torch.empty(2, 3, len(grid), device="meta")).sum().backward()
    assert next(cell_counts, None) is None


def test_traced_halo_confines_non_finite_values_to_their_own_positions():
    grid = Grid("fuller", 1)
    halo = SphereHalo(grid)
    x = torch.diag(torch.full((len(grid),), torch.inf)).view(-1, 1, *grid.layout.shape)
    assert torch.func.vmap(halo)(x[None])[0].equal(halo(x))


@pytest.mark.parametrize("masked", [False, True])
def test_image_projection_runs_on_the_meta_device(masked):
    grid = Grid("fuller", 2)
    projection = ImageProjection(grid, masked=masked).to("meta")
    cells = projection(torch.empty(2, 3, 8, 8, device="meta"), torch.empty(2, 3, 3, device="meta"))
    assert cells.shape == (2, 3, len(grid))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", ["gnomonic", "latlon"])
def test_image_projection_is_the_same_with_the_candidate_count_of_a_gpu(name, masked, monkeypatch):
    grid = Grid(name, 3)
    projection = ImageProjection(grid, 60, masked)
    lon, lat = np.random.default_rng(0).uniform([-180, -90], [180, 90], (50, 2)).T
    images = torch.rand(50, 1, 16, 16)
    frames = torch.tensor(view_frames(lon, lat))
    expected = projection(images, frames)
    bound = compute_max_cap_size(grid, projection.radius)
    cap_sizes = (to_vectors(lon, lat) @ grid.centre_vectors.T > np.cos(projection.radius)).sum(axis=1)
    assert cap_sizes.max() <= bound < len(grid) / 2
    monkeypatch.setattr(projection, "_count_candidates", lambda _: bound)
    torch.testing.assert_close(projection(images, frames), expected, equal_nan=True)
