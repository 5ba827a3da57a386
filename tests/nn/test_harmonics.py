"""The spherical harmonic transforms, against SciPy's harmonics and the identities that they must satisfy."""

import copy

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import eval_legendre, sph_harm_y
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from icoterra.errors import InputError
from icoterra.grid import Grid, Orientation
from icoterra.grid.grid import NAMES
from icoterra.nn import (
    SphereHarmonicAnalysis,
    SphereHarmonicSynthesis,
    SphereSpectralConv,
    SphereSpectralNet,
    ToCells,
    ToFaces,
    spectral,
)

METHODS = ["dense", "lattice"]
FIXED_GRID_NAMES = [name for name in NAMES if name != "optimised"]  # optimising a grid takes seconds
SMALL_GRID = Grid("healpix", 2)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def evaluate_scipy_harmonic(centres, degree, order):
    longitudes, latitudes = np.radians(centres.T)
    values = np.sqrt(4 * np.pi) * sph_harm_y(degree, abs(order), np.pi / 2 - latitudes, longitudes)
    if order == 0:
        return values.real
    return np.sqrt(2) * (values.real if order > 0 else values.imag)


def evaluate_scipy_harmonics(grid, max_degree):
    """(1, harmonics, cells)."""
    pairs = [(degree, order) for degree in range(max_degree + 1) for order in range(-degree, degree + 1)]
    return torch.tensor(np.stack([evaluate_scipy_harmonic(grid.centres, *pair) for pair in pairs]))[None]


def compute_relative_error(actual, expected):
    return float((actual.detach() - expected).norm() / expected.norm())


def apply_to_cells(layer, x):
    return ToCells(layer.grid)(layer(ToFaces(layer.grid)(x)))


def create_activations(grid, batch_size, channels, **options):
    return torch.randn(batch_size, channels, *grid.layout.shape, **options)


@pytest.mark.parametrize(("method", "tolerance"), [("dense", 1e-9), ("lattice", 0.01)])
@pytest.mark.parametrize("name", FIXED_GRID_NAMES)
def test_transforms_match_scipy(name, method, tolerance):
    grid = Grid(name, 2 if name == "disdyakis" else 4, Orientation(20, 50, 10))
    harmonics = evaluate_scipy_harmonics(grid, 5)
    identity = torch.eye(36, dtype=torch.double)[None]
    synthesis = SphereHarmonicSynthesis(grid, 5, method=method, dtype=torch.double)
    analysis = SphereHarmonicAnalysis(grid, 5, method=method, dtype=torch.double)
    assert compute_relative_error(ToCells(grid)(synthesis(identity)), harmonics) < tolerance
    assert compute_relative_error(analysis(ToFaces(grid)(harmonics)), identity) < tolerance


@pytest.mark.parametrize("degree", [0, 1, 2, 12])
def test_lattice_synthesis_matches_scipy_in_every_cell_including_the_poles(degree):
    grid = Grid("hexagons", 3)
    assert np.isclose(np.abs(grid.centres[:, 1]), 90).sum() == 2
    values = SphereHarmonicSynthesis(grid, degree, method="lattice")(torch.eye((degree + 1) ** 2)[None])
    torch.testing.assert_close(
        ToCells(grid)(values), evaluate_scipy_harmonics(grid, degree).float(), atol=0.012, rtol=0
    )


@pytest.mark.parametrize("degree", [127, 255])
def test_high_degrees_at_level_7(degree, capsys):
    grid = Grid("healpix", 7)
    synthesis = SphereHarmonicSynthesis(grid, degree)
    coefficients = torch.randn(1, 1, (degree + 1) ** 2)
    assert compute_relative_error(SphereHarmonicAnalysis(grid, degree)(synthesis(coefficients)), coefficients) < 0.004

    orders = [-degree, -40, 0, 1, degree]
    one_hot = nn.functional.one_hot(torch.tensor(orders) + degree * (degree + 1), (degree + 1) ** 2).float()
    cells = np.random.default_rng(0).choice(len(grid), 2000)
    expected = torch.tensor(np.stack([evaluate_scipy_harmonic(grid.centres[cells], degree, m) for m in orders]))
    assert compute_relative_error(ToCells(grid)(synthesis(one_hot[None]))[0, :, cells], expected) < 0.006
    assert capsys.readouterr().err == ""


def test_aliasing_prints_a_warning(capsys):
    SphereHarmonicAnalysis(Grid("qtm", 6), 127)
    assert "degree=127 alias on qtm at level 6" in capsys.readouterr().err


@pytest.mark.parametrize("method", METHODS)
def test_the_mean_does_not_leak_into_other_harmonics(method):
    grid = Grid("latlon", 3)
    analysis = SphereHarmonicAnalysis(grid, 9, method=method, dtype=torch.double)
    coefficients = analysis(torch.full((1, 1, *grid.layout.shape), 288, dtype=torch.double))
    torch.testing.assert_close(coefficients.ravel(), 288 * torch.eye(100, dtype=torch.double)[0], atol=1e-9, rtol=0)


def test_lattice_analysis_of_an_anomaly_is_the_area_weighted_adjoint_of_synthesis():
    grid = Grid("gnomonic", 3)
    area_fractions = torch.tensor(grid.areas[grid.layout] / grid.areas.sum())
    x = create_activations(grid, 2, 3, dtype=torch.double)
    x -= (x * area_fractions).sum(dim=(2, 3), keepdim=True)
    coefficients = torch.randn(2, 3, 81, dtype=torch.double)
    analyzed = SphereHarmonicAnalysis(grid, 8, method="lattice", dtype=torch.double)(x)
    synthesized = SphereHarmonicSynthesis(grid, 8, method="lattice", dtype=torch.double)(coefficients)
    expected = (x * synthesized * area_fractions).sum(dim=(2, 3))
    torch.testing.assert_close((analyzed * coefficients).sum(dim=2), expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("max_degree", [14, 15])
def test_lattice_convolution_scales_a_rotated_zonal_harmonic_by_the_matrix_of_its_degree(max_degree):
    grid = Grid("fuller", 4)
    layer = SphereSpectralConv(grid, 2, 3, max_degree, method="lattice", dtype=torch.double)
    nn.init.normal_(layer.bias)
    x = torch.zeros(2, 2, len(grid), dtype=torch.double)
    expected = layer.bias.detach()[:, None]
    for degree in (0, 3, 8, max_degree, 20):
        axis = Rotation.random(random_state=degree).apply([0, 0, 1])
        harmonic = torch.tensor(np.sqrt(2 * degree + 1) * eval_legendre(degree, grid.centre_vectors @ axis))
        term = torch.randn(2, 2, 1, dtype=torch.double) * harmonic
        x += term
        if degree <= max_degree:
            expected = expected + layer.weight[degree].detach().T @ term
    assert compute_relative_error(apply_to_cells(layer, x), expected) < 0.01


@pytest.mark.parametrize(("name", "angle"), [("hexagons", 72), ("isea", 72), ("healpix", 90), ("latlon", 180)])
def test_lattice_convolution_keeps_the_symmetry_of_the_grid(name, angle):
    grid = Grid(name, 3)
    layer = SphereSpectralConv(grid, 2, 2, 10, method="lattice", dtype=torch.double)
    x = torch.randn(1, 2, len(grid), dtype=torch.double)
    rotation = grid.locate(grid.centres[:, 0] + angle, grid.centres[:, 1])
    expected = apply_to_cells(layer, x)[..., rotation]
    torch.testing.assert_close(apply_to_cells(layer, x[..., rotation]), expected, atol=1e-9, rtol=0)


def test_both_methods_share_a_state_dict():
    grid = Grid("isea", 4)
    dense = SphereSpectralConv(grid, 2, 3, 8)
    lattice = SphereSpectralConv(grid, 2, 3, 8, method="lattice")
    assert dense.method == "dense"
    assert list(dense.state_dict()) == ["weight", "bias"]
    lattice.load_state_dict(dense.state_dict())
    x = create_activations(grid, 2, 2)
    assert compute_relative_error(lattice(x), dense(x).detach()) < 0.01


def build_layer_chain(method, **options):
    grid = SMALL_GRID
    return nn.Sequential(
        SphereSpectralConv(grid, 2, 3, 4, method=method, **options),
        SphereHarmonicAnalysis(grid, 3, method=method, **options),
        SphereHarmonicSynthesis(grid, 3, method=method, **options),
    )


@pytest.mark.parametrize("method", METHODS)
def test_derivatives_match_finite_differences(method):
    chain = build_layer_chain(method, dtype=torch.double)
    x = create_activations(SMALL_GRID, 2, 2, dtype=torch.double, requires_grad=True)

    def apply_chain(x, weight, bias):
        return torch.func.functional_call(chain, {"0.weight": weight, "0.bias": bias}, x)

    inputs = (x, *chain.parameters())
    assert torch.autograd.gradcheck(apply_chain, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(apply_chain, inputs, fast_mode=True)


def test_lattice_method_supports_per_sample_gradients():
    chain = build_layer_chain("lattice")
    x = create_activations(SMALL_GRID, 2, 2, requires_grad=True)
    gradients = torch.func.vmap(torch.func.grad(lambda sample: chain(sample[None]).square().sum()))(x)
    torch.testing.assert_close(gradients, *torch.autograd.grad(chain(x).square().sum(), x), atol=1e-4, rtol=1e-4)


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(str(operator))
        return operator(*args, **(kwargs or {}))


@pytest.fixture(params=METHODS)
def model(request, monkeypatch):
    """A network and both transforms. With no room for dense matrices, `method="auto"` selects the lattice."""
    if request.param == "lattice":
        monkeypatch.setattr(spectral, "_MAX_DENSE_ENTRIES", 0)
    network = SphereSpectralNet(SMALL_GRID, 2, 3, width=4, depth=1, degree=4)
    for layer in (network.far, network.blocks[0].spectral):  # they start at 0, which would hide most gradients
        torch.nn.init.normal_(layer.weight, std=0.5)
    assert network.far.method == request.param
    transforms = SphereHarmonicAnalysis(SMALL_GRID, 4), SphereHarmonicSynthesis(SMALL_GRID, 4)
    return nn.Sequential(network, ToFaces(SMALL_GRID), *transforms)


def compute_output_and_gradients(model, x):
    output = model(x)
    return output, torch.autograd.grad(output.square().mean(), [x, *model.parameters()])


@pytest.mark.parametrize("model", ["lattice"], indirect=True)  # test_accelerators.py compiles the dense method
@pytest.mark.slow
def test_compiled_model_matches_eager_mode_and_has_no_scatter(model):
    x = torch.randn(2, 2, len(SMALL_GRID), requires_grad=True)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    expected = compute_output_and_gradients(model, x)
    with OperatorRecorder() as recorder:
        compute_output_and_gradients(model, x)
    output = compiled(x)
    with recorder:
        gradients = torch.autograd.grad(output.square().mean(), [x, *model.parameters()])
    torch.testing.assert_close((output, gradients), expected)
    scatter_names = ("scatter", "index_add", "index_put", "embedding_bag_backward", "embedding_bag_dense_backward")
    assert any("bmm" in name for name in recorder.names)
    assert not [name for name in recorder.names if any(part in name for part in scatter_names)]


def test_model_trains_on_the_meta_device(model):
    x = torch.empty(2, 2, len(SMALL_GRID), device="meta", requires_grad=True)
    output, gradients = compute_output_and_gradients(model.to("meta"), x)
    assert output.shape == (2, 3, *SMALL_GRID.layout.shape)
    assert gradients[0].shape == x.shape


def test_model_trains_under_bfloat16_autocast(model):
    x = torch.randn(2, 2, len(SMALL_GRID), requires_grad=True)
    expected_output, expected_gradients = compute_output_and_gradients(model, x)
    with torch.autocast("cpu", torch.bfloat16):
        output = model(x)
    gradients = torch.autograd.grad(output.float().square().mean(), [x, *model.parameters()])
    for actual, expected in zip((output, *gradients), (expected_output, *expected_gradients), strict=True):
        assert compute_relative_error(actual, expected.detach()) < 0.05


def test_lattice_method_does_not_underflow_in_float16():
    grid = Grid("healpix", 7)
    layer = SphereSpectralConv(grid, 1, 1, 127)
    x = create_activations(grid, 1, 1)
    expected = layer(x).detach()
    with torch.autocast("cpu", torch.float16):
        assert compute_relative_error(layer(x.half()), expected) < 0.002
    assert compute_relative_error(layer.half()(x.half()), expected) < 0.002


@pytest.mark.parametrize("method", METHODS)
def test_layers_share_their_tables(method):
    layers = nn.ModuleList(
        [
            SphereSpectralConv(SMALL_GRID, 2, 3, 4, method=method),
            SphereHarmonicAnalysis(SMALL_GRID, 4, method=method),
            SphereHarmonicSynthesis(SMALL_GRID, 4, method=method),
        ]
    )
    layers.append(copy.deepcopy(layers[0]))
    for dtype in (torch.float32, torch.float64):
        layers.to(dtype)
        assert {table.data_ptr() for table in layers.buffers()} == {table.data_ptr() for table in layers[0].buffers()}


@pytest.mark.parametrize(
    ("method", "expected"), [("dense", [28, 57, 56, 27, 13, 6]), ("auto", [28, 57, 127, 255, 511, 511])]
)
def test_documented_degree_limits(method, expected):
    assert [spectral.get_max_degree(Grid("isea", level), method) for level in range(4, 10)] == expected


@pytest.mark.parametrize("name", FIXED_GRID_NAMES)
def test_every_grid_accepts_degree_255_at_level_7(name):
    spectral.check_degree(Grid(name, 7), 255)


@pytest.mark.parametrize(
    ("level", "options", "message"),
    [
        (7, {"degree": 256}, "from 0 to 255 on isea at level 7; got 256"),
        (7, {"degree": 28, "method": "dense"}, "from 0 to 27 on isea at level 7 for method='dense'; got 28"),
        (9, {"degree": 512}, "from 0 to 511"),
        (10, {"degree": 100}, "from 0 to 2 on isea at level 10"),
        (10, {"degree": 1, "method": "lattice"}, "at most 8,388,608 cells for method='lattice'; got 10,485,760"),
        (3, {"degree": -1}, "got -1"),
        (3, {"degree": 2.0}, "degree must be an integer"),
        (3, {"degree": 2, "method": "fft"}, "method must be 'auto', 'dense' or 'lattice'; got 'fft'"),
    ],
)
def test_invalid_arguments_are_refused(level, options, message):
    with pytest.raises(InputError, match=message):
        SphereSpectralConv(Grid("isea", level), 1, 1, **options)


def test_synthesis_refuses_coefficients_of_another_degree():
    with pytest.raises(InputError, match=r"\(batch, channels, 16\) for degree=3; got \(1, 2, 25\)"):
        SphereHarmonicSynthesis(SMALL_GRID, 3)(torch.zeros(1, 2, 25))
