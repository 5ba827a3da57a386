"""The layers together with stock layers and PyTorch's transforms, and their argument checks."""

import copy
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, jvp, stack_module_state, vmap
from torch.nn import functional

from icoterra import Grid, InputError, compare_grids
from icoterra import nn as sphere
from icoterra.nn import JoinFaces, SphereConv, SphereHalo, SphereUpsample, ToCells, ToFaces
from icoterra.registry import BUILT_IN_COMPONENTS, load_component

GRID = Grid("gnomonic", 3)
COARSE = Grid("gnomonic", 2)


def apply_on_cells(layer, x, grid=GRID, output_grid=GRID):
    return ToCells(output_grid)(layer(ToFaces(grid)(x)))


def test_stock_norms_dropout_and_pooling_act_on_the_whole_sphere():
    torch.manual_seed(0)
    x = torch.randn(2, 8, len(GRID))
    torch.testing.assert_close(apply_on_cells(nn.GroupNorm(2, 8), x), functional.group_norm(x, 2))
    dropped = apply_on_cells(nn.Dropout2d(), x) == 0
    assert (dropped.all(dim=2) == dropped.any(dim=2)).all()
    assert dropped.any()
    torch.testing.assert_close(nn.AdaptiveAvgPool2d(1)(ToFaces(GRID)(x)).flatten(1), x.mean(dim=2))


@pytest.mark.parametrize(
    ("size", "stride", "groups"), [(5, 1, 2), (3, 2, 1), (1, 2, 4), (2, 2, 1), (4, 2, 1), (4, 4, 1)]
)
def test_convolution_matches_conv2d_on_each_padded_face(size, stride, groups):
    torch.manual_seed(0)
    layer = SphereConv(GRID, 4, 8, size, stride, groups=groups, dtype=torch.double)
    x = torch.randn(2, 4, len(GRID)).double()
    halo_width = size // 2 if size % 2 else (size - stride) // 2
    cells, second = GRID.halo(halo_width) if halo_width else (GRID.raster, np.full_like(GRID.raster, -1))
    values = functional.pad(x, (0, 1))  # a missing cell, −1, reads the zero
    padded = (values[..., cells.copy()] + values[..., np.where(second < 0, cells, second)]) / 2
    output_grid = GRID.at_level(3 - stride.bit_length() + 1)
    result = apply_on_cells(layer, x, output_grid=output_grid)
    for face in range(10):
        expected = functional.conv2d(padded[:, :, face], layer.weight, layer.bias, stride, groups=groups)
        torch.testing.assert_close(result[..., output_grid.raster[face].copy()], expected)


def test_sphere_halo_makes_a_flat_layer_spherical():
    x = torch.rand(1, 2, len(GRID))
    result = apply_on_cells(nn.Sequential(SphereHalo(GRID), nn.MaxPool2d(3, 1), JoinFaces(GRID)), x)
    regular_cells = np.flatnonzero((GRID.neighbours >= 0).sum(axis=1) == 8)
    torch.testing.assert_close(
        result[..., regular_cells],
        x[..., np.column_stack([regular_cells, GRID.neighbours[regular_cells, :8]])].amax(-1),
    )


@pytest.mark.parametrize("name", ["fuller", "healpix", "cubed-sphere"])
def test_bilinear_upsampling_preserves_constants_and_smooth_fields_across_seams(name):
    coarse = Grid(name, 3)
    fine = Grid(name, 4)
    x, expected = (
        torch.tensor(np.c_[grid.centre_vectors, np.ones(len(grid))].T[None]).float() for grid in (coarse, fine)
    )
    smooth, nearest = (
        apply_on_cells(SphereUpsample(coarse, mode=mode), x, coarse, fine) - expected
        for mode in ("bilinear", "nearest")
    )
    assert smooth[0, 3].abs().max() < 1e-6
    assert smooth.square().mean() < 0.05 * nearest.square().mean()
    assert smooth.abs().max() < 0.6 * nearest.abs().max()


def test_pooling_and_losses_are_weighted_by_area():
    torch.manual_seed(0)
    x = torch.randn(2, 3, len(GRID))
    targets = torch.randn(2, 3, len(GRID))
    areas = torch.tensor(GRID.areas).float()
    pooled = apply_on_cells(sphere.SphereAvgPool(GRID, by_area=True), x, output_grid=COARSE)
    mean = sphere.GlobalMeanPool(GRID, by_area=True)(ToFaces(GRID)(x))
    torch.testing.assert_close(mean, x @ areas / areas.sum())
    torch.testing.assert_close(pooled @ torch.tensor(COARSE.areas / COARSE.areas.sum()).float(), mean)
    targets[..., 100:] = torch.nan
    classes = torch.randint(3, (2, len(GRID)))
    classes[:, 100:] = -100
    for loss, loss_targets, cell_losses in (
        (sphere.SphereMSELoss, targets, (x - targets).square().mean(dim=1)),
        (sphere.SphereL1Loss, targets, (x - targets).abs().mean(dim=1)),
        (sphere.SphereCrossEntropyLoss, classes, functional.cross_entropy(x, classes, reduction="none")),
    ):
        torch.testing.assert_close(
            loss(GRID)(x, loss_targets), cell_losses[:, :100].mean(dim=0) @ areas[:100] / areas[:100].sum()
        )
    with pytest.raises(InputError, match=r"targets must have the shape \(2, 1, 640\); got \(2, 640\)"):
        sphere.SphereMSELoss(GRID)(x[:, :1], targets[:, 0])


def test_invalid_inputs_and_arguments_are_rejected():
    healpix = ToFaces(Grid("healpix", 3))(torch.zeros(5, 2, 768))
    for layer in (SphereConv(GRID, 2, 2), SphereConv(GRID, 2, 2, 1), sphere.SphereMaxPool(GRID), ToCells(GRID)):
        for x in (healpix, torch.zeros(4, 2, 40, 4)):
            with pytest.raises(InputError, match=r"Expected the shape \(batch, channels, 80, 8\)"):
                layer(x)
    for arguments, message in (
        ((0,), r"kernel_size must be a positive integer, or a pair of equal ones; got 0\.$"),
        ((4,), "even stride"),
        ((3, 3), "power of two"),
        ((5, 1, 1), "padding must be 'same' or 2 for kernel_size=5; got 1"),
    ):
        with pytest.raises(InputError, match=message):
            SphereConv(GRID, 2, 2, *arguments)
    with pytest.raises(TypeError, match="kernel_size must be an integer or a pair of integers; got True"):
        SphereConv(GRID, 2, 2, True)


def test_layer_of_another_grid_with_the_same_shape_is_rejected():
    other = Grid("isea", 3)
    network = sphere.SphereResNet(GRID, 2, 4, [1])
    network.stem[0] = SphereConv(other, 3, 2, bias=False)
    with pytest.raises(InputError, match=r"stem\.0 was built for Grid\(name='isea'"):
        network(torch.zeros(1, 3, 640))
    with pytest.raises(InputError, match="was built for"):
        compare_grids(lambda grid, a, b: nn.Sequential(ToFaces(grid), SphereConv(other, a, b), ToCells(grid)), level=3)


@pytest.fixture(params=["gnomonic", "hexagons", "qtm"])
def network(request):
    return build_network_of_all_layers(Grid(request.param, 3), Grid(request.param, 2))


def build_network_of_all_layers(grid=GRID, coarse=COARSE):
    torch.manual_seed(0)
    return nn.Sequential(
        sphere.FromEquirectangular(grid, 8, 16),
        ToFaces(grid),
        SphereConv(grid, 2, 4, 3, 2),
        sphere.SphereSwinBlock(coarse, 4, 2, 2, shifted=True),
        sphere.SphereSpectralConv(coarse, 4, 4, 3),
        sphere.SphereShapeConv(coarse, 4, 64),
        SphereConv(coarse, 64, 64),  # in Winograd's form
        SphereUpsample(coarse, mode="bilinear"),
        sphere.SphereMaxPool(grid),
        ToCells(coarse),
        sphere.ToPoints(coarse, [0, 100], [90, -20]),
    ).double()


@pytest.mark.slow
def test_function_transforms_agree_with_autograd(network):
    x = torch.randn(3, 2, 8, 16, dtype=torch.double)
    weights = dict(network.named_parameters())
    compute_gradient = grad(lambda state, sample: functional_call(network, state, sample[None]).square().sum())
    sample_gradients = vmap(compute_gradient, (None, 0))(weights, x)
    expected = torch.autograd.grad(network(x[1:2]).square().sum(), list(weights.values()))
    torch.testing.assert_close([values[1] for values in sample_gradients.values()], list(expected))
    direction = torch.randn_like(x)
    slope = (network(x + 1e-7 * direction) - network(x - 1e-7 * direction)) / 2e-7
    torch.testing.assert_close(jvp(network, (x,), (direction,))[1], slope, atol=1e-6, rtol=1e-4)
    ensemble_outputs = vmap(lambda *state: functional_call(network, state, x))(
        *stack_module_state([network, copy.deepcopy(network)])
    )
    torch.testing.assert_close(ensemble_outputs[1], network(x))


def test_double_backward(network):
    x = torch.randn(1, 2, 8, 16, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradgradcheck(network, x, fast_mode=True)


@pytest.mark.slow
def test_export_compile_and_onnx_accept_any_batch_size(network, tmp_path):
    import onnxruntime

    network, x = network.float().eval(), torch.randn(5, 2, 8, 16)
    program = torch.export.export(network, (x[:2],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.onnx.export(program, f=tmp_path / "model.onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (from_onnx,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    for result in (program.module()(x), torch.tensor(from_onnx), compiled(x)):
        torch.testing.assert_close(result, network(x), atol=1e-4, rtol=1e-4)


def build_distributed_case():
    """Return the network, and one sample for each of two ranks."""
    return build_network_of_all_layers(), torch.randn(2, 2, 8, 16, dtype=torch.double)


def compute_distributed_gradients(store_path, rank):
    network, x = build_distributed_case()
    timeout = timedelta(minutes=3)
    torch.distributed.init_process_group("gloo", store_path.as_uri(), timeout, world_size=2, rank=rank)
    try:
        # The wrapper must outlive the backward pass, or no gradient is reduced.
        parallel_network = nn.parallel.DistributedDataParallel(network)
        parallel_network(x[rank, None]).sum().backward()
        torch.distributed.barrier()
        del parallel_network  # as the group's last owner, it would destroy it with the GIL held, which can deadlock
    finally:
        torch.distributed.destroy_process_group()
    return [parameter.grad for parameter in network.parameters()]


@pytest.mark.slow
def test_distributed_data_parallel_averages_the_gradients_of_two_processes(tmp_path):
    network, x = build_distributed_case()
    expected = torch.autograd.grad(network(x).sum() / 2, list(network.parameters()))
    with subprocess.Popen([sys.executable, __file__, tmp_path / "store"]) as second_rank:
        gradients = compute_distributed_gradients(tmp_path / "store", rank=0)
    assert second_rank.returncode == 0
    torch.testing.assert_close(gradients, list(expected))


@pytest.mark.parametrize("name", sorted(set(BUILT_IN_COMPONENTS["network"]) - {"lifted"}))
@pytest.mark.parametrize(
    "grid_name", ["gnomonic", "triacontahedron", "hexagons", "triangles", "qtm", "disdyakis", "latlon"]
)
def test_each_network_saves_freezes_and_is_equivariant(name, grid_name, tmp_path):
    torch.manual_seed(0)
    grid = Grid(grid_name, 2 if grid_name == "disdyakis" else 3)
    network = load_component("network", name)(grid, 3, 2).eval()
    x = torch.randn(2, 3, len(grid))
    network.save(tmp_path / "model.safetensors")
    with torch.no_grad():
        result = network(x)
        torch.testing.assert_close(
            type(network).load(tmp_path / "model.safetensors").frozen()(x), result, atol=1e-4, rtol=1e-4
        )
        rotated_cells = grid.locate(
            grid.centres[:, 0] + {"qtm": 90, "latlon": 180}.get(grid_name, 72), grid.centres[:, 1]
        )
        torch.testing.assert_close(
            network(x[..., rotated_cells]),
            result[..., rotated_cells] if result.ndim == 3 else result,
            atol=1e-4,
            rtol=1e-4,
        )


if __name__ == "__main__":
    compute_distributed_gradients(Path(sys.argv[1]), rank=1)
