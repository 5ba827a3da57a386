"""Convolution, pooling and the ResNet, against the grid study's algorithms."""

import numpy as np
import pytest
import torch
from torch import nn

from icoterra import Grid, InputError
from icoterra.nn import SphereAvgPool, SphereConv, SphereMaxPool, SphereResNet, ToCells, ToFaces
from icoterra.training.hardware import enable_determinism

from .reference import GatherConv, build_reference_network


def assert_same_function(optimised, reference, x):
    """Compare the outputs, and the gradients of the input and of every weight."""
    results = []
    for network in (optimised, reference):
        output = network(x.requires_grad_())
        upstream = torch.randn(output.shape, dtype=x.dtype, generator=torch.Generator().manual_seed(1))
        gradients = torch.autograd.grad(output, [x, *network.parameters()], upstream)
        results.append([output, *(gradient.flatten().cpu() for gradient in gradients)])
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


def randomize_batch_norm(network):
    """Blocks start as the identity, which would hide their convolutions from a test."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                nn.init.uniform_(tensor, 0.3, 1)
    return network


@pytest.mark.parametrize("level", [0, 1, 2, 4])
@pytest.mark.parametrize("channels", [1, 5])
def test_convolution_matches_algorithm_a1(level, channels):
    torch.manual_seed(level)
    grid = Grid("fuller", level)
    convolution = SphereConv(grid, channels, 4).double()
    reference = GatherConv(grid, convolution)
    assert (reference.table == len(grid)).sum() == 30
    assert len(reference.pairs) == 10
    optimised = nn.Sequential(ToFaces(grid), convolution, ToCells(grid))
    assert_same_function(optimised, reference, torch.randn(3, channels, len(grid), dtype=torch.double))


@pytest.mark.parametrize(("level", "channels"), [(1, 256), (2, 64), (4, 64)])
def test_winograd_convolution_matches_algorithm_a1(level, channels):
    torch.manual_seed(level)
    grid = Grid("fuller", level)
    convolution = SphereConv(grid, channels, channels + 3).double()
    x = torch.randn(3, channels, len(grid)).double()
    assert convolution.tile_size
    optimised = nn.Sequential(ToFaces(grid), convolution, ToCells(grid))
    reference = GatherConv(grid, convolution)
    assert_same_function(optimised, reference, x)
    exact = reference(x)
    convolution.float().freeze()
    assert (optimised(x.float()) - exact).abs().max() < 5e-5 * exact.std()


def test_default_network_matches_reference_in_float32_with_and_without_freezing():
    torch.manual_seed(0)
    grid = Grid("isea", 4)
    network = randomize_batch_norm(SphereResNet(grid, 21)).eval()
    x = torch.randn(1, 3, len(grid))
    with torch.no_grad():
        exact = build_reference_network(network).double()(x.double()).float()
        for optimised in (network, network.frozen()):
            torch.testing.assert_close(optimised(x), exact, rtol=1e-5, atol=1e-5)


def test_kernel_of_ones_sums_the_neighbourhood():
    grid = Grid("isea", 2)
    convolution = SphereConv(grid, 1, 1, bias=False)
    nn.init.ones_(convolution.weight)
    response = ToCells(grid)(convolution(ToFaces(grid)(torch.eye(len(grid))[:, None])))[:, 0].detach().numpy()
    for cell, row in enumerate(grid.neighbours):
        assert set(np.flatnonzero(response[:, cell])) == {cell, *row[row >= 0]}
        assert response[:, cell].sum() == (8 if (row >= 0).sum() == 7 else 9)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_pooling_reduces_the_four_children_of_a_parent(requires_grad):
    grid = Grid("isea", 3)
    x = torch.randn(2, 3, len(grid), requires_grad=requires_grad)
    for pool, reduce in ((SphereMaxPool(grid), torch.amax), (SphereAvgPool(grid), torch.mean)):
        pooled = ToCells(grid.at_level(2))(pool(ToFaces(grid)(x)))
        torch.testing.assert_close(pooled, reduce(x.unflatten(2, (-1, 4)), dim=-1))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", ["gnomonic", "healpix", "cubed-sphere"])
def test_network_matches_reference_network(name, training):
    torch.manual_seed(0)
    grid = Grid(name, 4)
    network = randomize_batch_norm(SphereResNet(grid, 5, width=4, blocks=(2, 1, 2))).double().train(training)
    assert_same_function(network, build_reference_network(network), torch.randn(3, 3, len(grid), dtype=torch.double))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_float32_on_gpu_matches_reference_on_cpu():
    """Wide enough for cuDNN to choose TF32."""
    grid = Grid("gnomonic", 4)
    network = randomize_batch_norm(SphereResNet(grid, 5, width=64, blocks=(2, 1, 2)))
    x = torch.randn(3, 3, len(grid))
    expected = build_reference_network(network).double()(x.double())
    with enable_determinism(torch.device("cuda")):
        assert (network.cuda()(x.cuda()).cpu() - expected).abs().max() < 1e-5 * expected.abs().max()


def test_default_network_has_the_published_flop_count():
    from torch.utils.flop_counter import FlopCounterMode

    grid = Grid("fuller", 5)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        logits = build_reference_network(SphereResNet(grid, classes=21))(torch.zeros(1, 3, len(grid)))
    assert logits.shape == (1, 21)
    assert counter.get_total_flops() / 2 == pytest.approx(2.15e9, rel=0.01)


def test_frozen_and_saved_networks_give_the_same_logits(tmp_path):
    torch.manual_seed(0)
    grid = Grid("isea", 3, (10, 50, 3))
    network = randomize_batch_norm(SphereResNet(grid, 4, width=8, blocks=(1, 1, 1), in_channels=2)).eval()
    network.save(tmp_path / "model.safetensors")
    loaded = SphereResNet.load(tmp_path / "model.safetensors")
    x = torch.randn(2, 2, len(grid))
    assert loaded.grid == grid
    torch.testing.assert_close(loaded(x), network(x))
    torch.testing.assert_close(network.frozen()(x), network(x))


def test_pickle_file_is_rejected(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"model\.pt cannot be read as safetensors"):
        SphereResNet.load(tmp_path / "model.pt")


def test_wrong_shapes_raise_input_error():
    grid = Grid("isea", 2)
    with pytest.raises(InputError, match=r"\(batch, channels, 160\)"):
        SphereResNet(grid, 3, 4, [1])(torch.zeros(1, 3, 640))
    with pytest.raises(InputError, match="ToFaces"):
        SphereConv(grid, 3, 3)(torch.zeros(1, 3, 160))
    with pytest.raises(InputError, match="4 stages"):
        SphereResNet(grid, 3)
