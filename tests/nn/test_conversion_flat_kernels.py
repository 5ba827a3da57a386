import copy
import random
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from icoterra import Grid
from icoterra.errors import InputError
from icoterra.nn import (
    JoinFaces,
    SphereConv,
    SphereHalo,
    SphereMaxPool,
    ToCells,
    ToEquirectangular,
    ToFaces,
    convert_to_spherical,
)
from icoterra.nn.conversion.flat_kernels import check_flat_kernels
from icoterra.registry import BUILT_IN_COMPONENTS, load_component

GRID = Grid("healpix", 2)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def check_layers(*layers, grid=GRID):
    check_flat_kernels(nn.Sequential(ToFaces(grid), *layers), torch.rand(1, 4, len(grid)))


@pytest.mark.parametrize(
    ("layer", "remedy"),
    [
        (nn.Conv2d(4, 4, 3, padding=1), "SphereConv"),
        (nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"), "SphereConv"),
        (nn.Conv2d(4, 4, (1, 3), padding="same"), "SphereConv"),
        (nn.Conv2d(4, 4, 2, stride=2, dilation=2), "SphereConv"),
        (nn.ConvTranspose2d(4, 4, 4, stride=2, padding=1), "SphereConv"),
        (nn.Unfold(3), "SphereConv"),
        (nn.MaxPool2d(3, stride=2, padding=1), "SphereMaxPool"),
        (nn.MaxPool2d(3), "SphereMaxPool"),
        (nn.AdaptiveAvgPool2d(2), "GlobalMeanPool"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "SphereUpsample"),
        (Function(lambda x: functional.avg_pool2d(functional.pad(x, (1, 1, 1, 1)), 3, 1)), "SphereAvgPool"),
        (Function(lambda x: functional.conv2d(2 * x.mT, torch.ones(1, 4, 3, 3))), "SphereConv"),
    ],
)
def test_a_flat_kernel_on_stacked_faces_is_refused_by_name(layer, remedy):
    with pytest.raises(InputError, match=rf"layer '3' \({type(layer).__name__}\).*convert_to_spherical.*{remedy}"):
        check_layers(SphereConv(GRID, 4, 4), nn.ReLU(), layer)


@pytest.mark.parametrize("name", ["triangles", "latlon"])
def test_a_flat_pooling_is_refused_where_coarse_cells_are_not_blocks(name):
    with pytest.raises(InputError, match="MaxPool2d"):
        check_layers(nn.MaxPool2d(2), grid=Grid(name, 2))


def test_a_kernel_that_runs_only_in_training_is_refused():
    network = nn.Sequential(ToFaces(GRID), TrainingBlur()).eval()
    with pytest.raises(InputError, match="TrainingBlur"):
        check_flat_kernels(network, [torch.rand(2, 4, len(GRID))])


class TrainingBlur(nn.Module):
    def forward(self, x):
        return functional.avg_pool2d(x, 3, 1, 1) if self.training else x


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)],
        [SphereHalo(GRID, 2), nn.Conv2d(4, 4, 3), nn.ReLU(), nn.MaxPool2d(3, 1), JoinFaces(GRID)],
        [nn.MaxPool2d(2), nn.ConvTranspose2d(4, 4, 2, stride=2), nn.Conv2d(4, 4, 2, 2), nn.Upsample(scale_factor=2)],
        [SphereMaxPool(GRID), Function(lambda x: functional.avg_pool2d(x, x.shape[2:]))],
        [ToCells(GRID), ToEquirectangular(GRID, 8, 16), nn.Conv2d(4, 4, 3, padding=1)],
    ],
)
def test_valid_flat_kernels_are_accepted(layers):
    check_layers(*layers)


def test_a_flat_kernel_after_joining_the_faces_is_refused():
    with pytest.raises(InputError, match="layer '4'"):
        check_layers(SphereHalo(GRID), nn.Conv2d(4, 4, 3), JoinFaces(GRID), nn.Conv2d(4, 4, 3, padding=1))


@pytest.mark.parametrize("name", BUILT_IN_COMPONENTS["network"])
def test_built_in_networks_are_accepted(name):
    for grid in [Grid("healpix", 3)] if name == "lifted" else [Grid("healpix", 3), Grid("hexagons", 3)]:
        check_flat_kernels(load_component("network", name)(grid, 3, 2), torch.rand(1, 3, len(grid)))


def test_a_converted_network_is_accepted():
    network = nn.Sequential(convert_to_spherical(nn.Conv2d(4, 4, 3, padding=1), GRID, 4), nn.ReLU())
    check_flat_kernels(network, torch.rand(2, 4, len(GRID)))


def test_the_check_changes_no_state_and_no_generator():
    noise = Function(lambda x: x.add_(random.random() + np.random.rand()))  # noqa: NPY002
    noise.lock = threading.Lock()  # it cannot be copied
    network = nn.Sequential(noise, ToFaces(GRID), nn.BatchNorm2d(4), nn.Dropout()).eval()
    x = torch.ones(2, 4, len(GRID))
    state = copy.deepcopy(network.state_dict())
    generators = (random.getstate(), np.random.get_state(), torch.get_rng_state().numpy())  # noqa: NPY002
    check_flat_kernels(network, x)
    np.testing.assert_equal((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()), generators)  # noqa: NPY002
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)
    assert not any(layer.training or layer._forward_hooks for layer in network.modules())
    assert (x == 1).all()
