import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from icoterra import Grid, InputError
from icoterra.grid.polyhedra import DIAMONDS
from icoterra.grid.sphere import view_frames
from icoterra.grid.topology import compute_unfolding_rotations
from icoterra.nn import ImageProjection, LiftedResNet
from icoterra.nn.networks.lifted import fold_stem_kernel
from icoterra.nn.networks.unfolding import Unfolding


def compute_flat_logits(weights, image, network):
    """Run the flat ResNet, with PyTorch's own strides and padding."""

    def apply_conv_norm(x, convolution, norm, stride=1, kernel=None):
        kernel = weights[f"{convolution}.weight"] if kernel is None else kernel
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        keys = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{key}"] for key in keys))

    mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
    std = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
    x = (image - mean) / std
    x = functional.max_pool2d(
        apply_conv_norm(x, "", "bn1", kernel=fold_stem_kernel(weights["conv1.weight"])).relu(), 3, 2, 1
    )
    for name, stride in (("layer1.0", 1), ("layer1.1", 1), ("layer2.0", 2)):
        strides = [1, stride, 1] if f"{name}.conv3.weight" in weights else [stride, 1]
        y = x
        for k, step in enumerate(strides, 1):
            y = apply_conv_norm(y.relu(), f"{name}.conv{k}", f"{name}.bn{k}", step)
        if f"{name}.downsample.0.weight" in weights:
            x = apply_conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + y).relu()
    return network.classifier(x.mean(dim=(2, 3)))


@pytest.mark.parametrize("bottleneck", [False, True])
def test_lifted_network_matches_flat_network_inside_one_face(tmp_path, flat_resnet, bottleneck):
    grid = Grid("fuller", 5)
    weights = flat_resnet(tmp_path / "flat.safetensors", bottleneck)
    network = LiftedResNet.pretrained(tmp_path / "flat.safetensors", grid, classes=4).eval()
    image = torch.rand(2, 3, 16, 12)
    cells = torch.full((2, 3, len(grid)), torch.nan)
    cells[..., grid.raster[3, 8:24, 4:16].copy()] = image
    expected = compute_flat_logits(weights, image, network)
    assert (expected[0] - expected[1]).abs().max() > 1e-3
    network.save(tmp_path / "lifted.safetensors")
    for variant in (network, network.frozen(), LiftedResNet.load(tmp_path / "lifted.safetensors")):
        torch.testing.assert_close(variant(cells), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["fuller", "healpix", "cubed-sphere"])
def test_unfolded_network_matches_flat_network_across_every_seam(tmp_path, flat_resnet, name):
    torch.manual_seed(0)
    grid = Grid(name, 4)
    weights = flat_resnet(tmp_path / "flat.safetensors", False)
    plain = LiftedResNet.pretrained(tmp_path / "flat.safetensors", grid, 4).eval()
    unfolded = LiftedResNet(grid, **plain.settings | {"unfold": True})
    unfolded.load_state_dict(plain.state_dict())
    unfolded.save(tmp_path / "unfolded.safetensors")
    halo = grid.halo(4).cells
    # One image for each wall of each face, with a third of it beyond the wall.
    patches = (
        np.concatenate([halo[:, :12, 8:16], halo[:, 12:, 8:16]]),
        np.concatenate([halo[:, 8:16, :12], halo[:, 8:16, 12:]]),
    )
    seam_errors = []
    for patch in map(torch.tensor, patches):
        image = torch.rand(len(patch), 3, *patch.shape[1:])
        cells = torch.full((len(patch), 3, len(grid)), torch.nan)
        cells.scatter_(2, patch.flatten(1)[:, None].expand(-1, 3, -1).long(), image.flatten(2))
        upright, rotated = (compute_flat_logits(weights, image.rot90(-k, (2, 3)), plain) for k in (0, 1))
        for variant in (unfolded.frozen(), LiftedResNet.load(tmp_path / "unfolded.safetensors")):
            torch.testing.assert_close(variant(cells), (upright + rotated) / 2, rtol=1e-4, atol=1e-4)
        seam_errors.append((plain(cells) - upright).abs().max())
    assert max(seam_errors) > 1e-2


@pytest.mark.parametrize("central_face", range(10))
def test_unfolding_leaves_one_polar_seam_opposite_the_central_face(central_face):
    ring = central_face // 5 * 5 + (central_face + np.arange(6)) % 5
    steps = np.diff(compute_unfolding_rotations(DIAMONDS)[central_face, ring]) % 4
    assert steps[0] in (1, 3)
    assert (steps == steps[0]).tolist() == [True, True, False, True, True]


def test_training_uses_all_four_rotations():
    grid = Grid("fuller", 2)
    rotations = Unfolding(grid).train()((torch.arange(len(grid)) // 16 == 7).expand(8, -1))
    assert rotations[0, :, 7].bincount().tolist() == [2, 2, 2, 2]
    assert ((rotations[0] - rotations[0, :, 7:8]) % 4 == torch.tensor(compute_unfolding_rotations(DIAMONDS)[7])).all()


def test_folded_stem_matches_upsampling_and_strided_convolution():
    torch.manual_seed(0)
    taper = torch.hann_window(9, periodic=False)[1:-1]  # as learned kernels do; the fold cuts off what lies beyond
    kernel = torch.randn(4, 3, 7, 7) * taper.outer(taper)
    image = torch.rand(1, 3, 22, 22)
    enlarged = functional.interpolate(image, (43, 43), mode="bicubic", align_corners=True)
    expected = functional.conv2d(enlarged, kernel, stride=2, padding=3)[..., 2:-2, 2:-2]
    assert (functional.conv2d(image, fold_stem_kernel(kernel)) - expected).std() < 0.05 * expected.std(dim=(2, 3)).min()


def test_masked_projection_fills_exactly_the_cells_whose_centres_are_in_view():
    grid = Grid("isea", 4)
    frames = view_frames(np.array([10.0, -70]), np.array([80.0, 3]), 30)
    cells = ImageProjection(grid, 100, masked=True)(torch.ones(2, 3, 40, 40), torch.tensor(frames))
    x, y, z = np.moveaxis(frames @ grid.centre_vectors.T, 1, 0)
    inside = np.maximum(abs(x), abs(y)) < np.tan(np.radians(50)) * z
    np.testing.assert_allclose(cells[:, 1], np.where(inside, 1, np.nan), rtol=1e-6)


def test_unsupported_weights_and_empty_images_are_rejected(tmp_path, flat_resnet):
    grid = Grid("fuller", 4)
    path = tmp_path / "flat.safetensors"
    weights = flat_resnet(path, False)
    with pytest.raises(InputError, match=r"flat\.safetensors holds no layer1\.2.*has blocks \[2, 1\]"):
        LiftedResNet.pretrained(path, grid, 3, blocks=[3])
    save_file(weights | {"layer1.0.conv2.weight": torch.zeros(4, 2, 3, 3)}, path)
    with pytest.raises(InputError, match=r"flat\.safetensors is not a plain ResNet"):
        LiftedResNet.pretrained(path, grid, 3)
    torch.save(weights, tmp_path / "flat.pth")
    with pytest.raises(InputError, match=r"flat\.pth cannot be read as safetensors"):
        LiftedResNet.pretrained(tmp_path / "flat.pth", grid, 3)
    with pytest.raises(InputError, match="covers no cell"):
        LiftedResNet(grid, 3, 4, [1])(torch.full((1, 3, len(grid)), torch.nan))
