"""Whole flat networks, written as their authors publish them but narrower."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from icoterra import Grid
from icoterra.experiments.bundle import load_bundle, save_bundle
from icoterra.experiments.tasks.waves import Waves
from icoterra.nn import check_one_grid, convert_to_spherical


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_double_convolution(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.encoders = nn.ModuleList(
            build_double_convolution(*sizes) for sizes in [(3, width), (width, 2 * width), (2 * width, 2 * width)]
        )
        self.decoders = nn.ModuleList(
            build_double_convolution(*sizes) for sizes in [(4 * width, 2 * width), (2 * width, width)]
        )
        self.pool = nn.MaxPool2d(2)
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, x):
        fine = self.encoders[0](x)
        middle = self.encoders[1](self.pool(fine))
        x = self.encoders[2](functional.avg_pool2d(middle, 2))
        x = functional.interpolate(x, size=middle.shape[-2:], mode="bilinear", align_corners=False)
        x = self.up(self.decoders[0](torch.cat([middle, x], dim=1)))
        x = functional.pad(x, [0, fine.size(3) - x.size(3), 0, fine.size(2) - x.size(2)])
        return self.head(self.decoders[1](torch.cat([fine, x], dim=1)))


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        residual = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        residual += self.downsample(x)
        return self.relu(residual)


class ResNet18(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layers = nn.Sequential(BasicBlock(width, width, 1), BasicBlock(width, width, 1))
        for inputs in (width, 2 * width, 4 * width):
            self.layers.extend([BasicBlock(inputs, 2 * inputs, 2), BasicBlock(2 * inputs, 2 * inputs, 1)])
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(8 * width, 5)

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu_())
        return self.fc(torch.flatten(self.avgpool(self.layers(x)), 1))


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        centred = x - x.mean(1, keepdim=True)
        x = centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + self.eps)
        return self.weight[:, None, None] * x + self.bias[:, None, None]


class ConvNeXtBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.dwconv = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x):
        residual = (self.gamma * self.mlp(self.norm(self.dwconv(x).permute(0, 2, 3, 1)))).permute(0, 3, 1, 2)
        if self.training:  # stochastic depth
            residual = residual * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.9).div_(0.9)
        return x + residual


class ConvNeXt(nn.Module):
    def __init__(self, width=4, depths=(1, 1, 2, 1)):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, width, 4, stride=4), ChannelNorm(width))
        for stage, depth in enumerate(depths):
            if stage:
                self.layers.extend([ChannelNorm(width), nn.Conv2d(width, 2 * width, 2, stride=2)])
                width *= 2
            self.layers.extend(ConvNeXtBlock(width) for _ in range(depth))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 5))

    def forward(self, x):
        return self.head(self.layers(x).mean([-2, -1]))


def pad_over_the_poles(image, width):
    far_side = image.flip(2).roll(image.shape[3] // 2, 3)
    rows = torch.cat([far_side[:, :, -width:], image, far_side[:, :, :width]], dim=2)
    return functional.pad(rows, (width, width, 0, 0), "circular")


def rewrite_for_latlon(model):
    """The oracle: the same network on one global image, with each layer's padding taken from the globe."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d) and (width := int(np.max(layer.padding))):
            layer.padding = (0, 0)
            layer.register_forward_pre_hook(lambda _, inputs, width=width: pad_over_the_poles(inputs[0], width))
    return model


@pytest.mark.parametrize("build", [ResNet18, ConvNeXt])
def test_a_classifier_keeps_its_weights_and_equals_the_oracle_on_latlon(build):
    model = build().train(build is ResNet18)  # with the statistics of the batch, and without stochastic depth
    network = convert_to_spherical(model, Grid("latlon", 7), 3)
    torch.testing.assert_close(network.model.state_dict(), model.state_dict(), rtol=0, atol=0)
    image = torch.randn(1, 3, 288, 576)
    with torch.no_grad():
        torch.testing.assert_close(network(image.flatten(2)), rewrite_for_latlon(model)(image), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("build", "level"), [(ResNet18, 5), (ConvNeXt, 7)])
def test_a_classifier_names_its_lowest_level_and_runs_there(build, level):
    with pytest.raises(ValueError, match=f"layer 'layers.*lowest level that fits this network is {level}"):
        convert_to_spherical(build(), Grid("cubed-sphere", level - 1), 3)
    grid = Grid("cubed-sphere", level)
    assert convert_to_spherical(build(), grid, 3)(torch.randn(1, 3, len(grid))).shape == (1, 5)


def test_a_unet_equals_the_flat_one_far_from_any_seam():
    grid = Grid("cubed-sphere", 6)
    model = UNet().double().eval()
    x = torch.randn(1, 3, len(grid), dtype=torch.double)
    faces = torch.tensor(grid.raster, dtype=torch.long)
    output = convert_to_spherical(model, grid, 3)(x)[0][:, faces].transpose(0, 1)
    expected = model(x[0][:, faces].transpose(0, 1))
    torch.testing.assert_close(output[..., 26:-26, 26:-26], expected[..., 26:-26, 26:-26])
    assert not torch.allclose(output[..., 0], expected[..., 0])


@pytest.mark.parametrize(("name", "angle"), [("healpix", 90), ("fuller", 72), ("hexagons", 72), ("triangles", 72)])
def test_a_unet_has_the_symmetry_of_its_grid(name, angle):
    grid = Grid(name, 3)
    lon, lat = grid.centres.T
    turned = torch.tensor(grid.locate(lon + angle, lat), dtype=torch.long)
    network = convert_to_spherical(UNet().double(), grid, 3, reinitialize=True)
    check_one_grid(network, grid)
    x = torch.randn(2, 3, len(grid), dtype=torch.double)
    torch.testing.assert_close(network(x[..., turned]), network(x)[..., turned])


@pytest.mark.parametrize("name", ["healpix", "hexagons", "triangles"])
@pytest.mark.slow
def test_a_unet_trains_and_is_stored_copied_and_moved(name, tmp_path):
    grid = Grid(name, 2)
    network = convert_to_spherical(UNet(), grid, 3, reinitialize=True)
    x = torch.randn(4, 3, len(grid))
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    losses = []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(functional.mse_loss(network(x), x[:, :2]))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.8 * losses[0]
    assert all(parameter.grad is not None for parameter in network.parameters())
    expected = network.eval()(x)

    save_file(network.state_dict(), tmp_path / "unet.safetensors")
    reloaded = convert_to_spherical(UNet(), grid, 3, reinitialize=True).eval()
    reloaded.load_state_dict(load_file(tmp_path / "unet.safetensors"))
    for other in (reloaded, copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert torch.equal(other(x), expected)
    torch.testing.assert_close(copy.deepcopy(network).double()(x.double()).float(), expected)

    output = network.train().to("meta")(x.to("meta"))
    output.sum().backward()
    assert output.shape == expected.shape


def test_the_flat_model_and_the_random_state_are_left_alone():
    model = UNet()
    model.encoders[0][1].eval()
    state = copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    grid = Grid("isea", 2)
    network = convert_to_spherical(model, grid, 3)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [layer.training for layer in network.model.modules()] == [layer.training for layer in model.modules()]
    network(torch.ones(2, 3, len(grid))).sum().backward()
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_reinitialize_draws_new_weights_on_four_sided_cells_too():
    model = UNet()
    model(torch.rand(2, 3, 8, 8))
    model.up.requires_grad_(False)
    network = convert_to_spherical(model, Grid("isea", 2), 3, reinitialize=True)
    assert not torch.equal(network.model.head.weight, model.head.weight)
    assert not network.model.encoders[0][1].running_mean.any()
    assert torch.equal(network.model.up.weight, model.up.weight)


def test_one_layer_runs_on_several_levels():
    shared = nn.Conv2d(3, 3, 3, padding=1)
    grid = Grid("isea", 2)
    pooled = convert_to_spherical(nn.Sequential(shared, nn.MaxPool2d(2)), grid, 3)
    x = torch.randn(1, 3, len(grid))
    expected = convert_to_spherical(shared, grid.at_level(1), 3)(pooled(x))
    assert torch.equal(convert_to_spherical(nn.Sequential(shared, nn.MaxPool2d(2), shared), grid, 3)(x), expected)


@pytest.mark.parametrize("name", ["healpix", "hexagons"])
@pytest.mark.slow
def test_a_converted_network_compiles_as_one_graph(name):
    if name == "hexagons" and torch.__version__ < "2.13":
        pytest.skip("earlier versions cannot trace the copy of a ring convolution")
    """It has each kind of kernel, because one that the compiler did not redirect would stay flat without an error."""
    grid = Grid(name, 2)
    model = nn.Sequential(
        *(nn.ZeroPad2d((0, 1, 1, 0)), nn.Conv2d(3, 4, 3, stride=2), nn.BatchNorm2d(4)),
        *(nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, 2, 1)),
        *(nn.ConvTranspose2d(4, 2, 4, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")),
    )
    network = convert_to_spherical(model, grid, 3, reinitialize=True)
    x = torch.randn(2, 3, len(grid))
    torch.testing.assert_close(torch.compile(network, fullgraph=True, backend="eager")(x), network(x))


@pytest.mark.parametrize("name", ["healpix", "hexagons"])
def test_a_converted_network_is_saved_and_loaded_as_a_users_network(name, tmp_path):
    def build(grid, in_channels, out_channels):
        model = nn.Sequential(build_double_convolution(in_channels, 4), nn.Conv2d(4, out_channels, 1))
        return convert_to_spherical(model, grid, in_channels, reinitialize=True)

    task = Waves(Grid(name, 2))
    network = build(task.grid, task.in_channels, task.out_channels).eval()
    save_bundle(tmp_path / "model.safetensors", network, task, "model.py:build", {})
    x = torch.randn(2, task.in_channels, len(task.grid))
    assert torch.equal(load_bundle(tmp_path / "model.safetensors", build).network(x), network(x))


def test_the_manuals_example_prints_its_comment(capsys):
    page = (Path(__file__).parents[2] / "docs/converting.md").read_text("utf-8")
    (example,) = re.findall(r"(?s)```python\n(.*?)```", page)
    exec(example, {})
    assert example.endswith(f"# {capsys.readouterr().out}")
