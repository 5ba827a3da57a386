"""The spherical harmonic transforms at high degree: their errors, and a training step beside torch-harmonics'.

python benchmarks/harmonics.py accuracy [--grids NAME ...] [--degrees 127 255]
python benchmarks/harmonics.py speed [--device cuda] [--batch-size 2] [--channels 32]   (needs torch-harmonics 1.0)
python benchmarks/harmonics.py scaling

Times are processor seconds of one thread on the CPU, and synchronised wall-clock seconds on a GPU.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from scipy.special import eval_legendre
from torch import Tensor, nn

from icoterra.grid import Grid
from icoterra.grid.grid import NAMES
from icoterra.nn import SphereHarmonicAnalysis, SphereHarmonicSynthesis, SphereSpectralConv

LEVEL = 7
DEGREE = 127


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def compute_filter_error(grid: Grid, degree: int) -> float:
    """The error of the spectral layer on a sum of Legendre polynomials about random axes, against SciPy's values."""
    rng = np.random.default_rng(0)
    vectors = grid.centre_vectors[grid.layout.ravel()]
    layer = SphereSpectralConv(grid, 1, 1, degree, bias=False)
    angles = np.linspace(0, np.pi, 2**15)
    field = np.zeros(len(grid))
    expected = np.zeros(len(grid))
    for term_degree in np.linspace(degree // 8, degree, 8).astype(int):
        axis = rng.normal(size=3)
        distances = np.arccos(vectors @ axis / np.linalg.norm(axis))
        term = np.sqrt(2 * term_degree + 1) * np.interp(distances, angles, eval_legendre(term_degree, np.cos(angles)))
        field += term
        expected += layer.weight[term_degree].item() * term
    actual = layer(torch.tensor(field, dtype=torch.float32).view(1, 1, *grid.layout.shape))
    return compute_relative_error(actual.ravel(), torch.tensor(expected))


@torch.no_grad()
def report_accuracy(options: argparse.Namespace) -> None:
    print(f"Level {LEVEL}. The round trip is synthesis, then analysis, of white noise. The filter is against SciPy.")
    print("| Grid | Cells | Degree | Round trip | Filter | Build, s | Tables, MB |\n|---|---|---|---|---|---|---|")
    for name in options.grids:
        grid = Grid(name, LEVEL)
        for degree in options.degrees:
            torch.manual_seed(0)
            start = time.process_time()
            analysis = SphereHarmonicAnalysis(grid, degree)
            build_seconds = time.process_time() - start
            coefficients = torch.randn(1, 4, (degree + 1) ** 2)
            round_trip = analysis(SphereHarmonicSynthesis(grid, degree)(coefficients))
            megabytes = sum(table.nbytes for table in analysis.buffers()) / 1e6
            print(
                f"| {name} | {len(grid):,} | {degree} | {compute_relative_error(round_trip, coefficients):.2%} "
                f"| {compute_filter_error(grid, degree):.2%} | {build_seconds:.1f} | {megabytes:.0f} |",
                flush=True,
            )


def build_training_step(layer: nn.Module, x: Tensor, options: argparse.Namespace) -> Callable[[], None]:
    """Forward, backward to the input and the weights, and an update by SGD."""
    layer.to(options.device)
    x = x.to(options.device).requires_grad_()
    optimizer = torch.optim.SGD(layer.parameters(), lr=1e-9)
    output_gradient = torch.randn_like(x)

    def run_step() -> None:
        x.grad = None
        optimizer.zero_grad()
        layer(x).backward(output_gradient)
        optimizer.step()

    return run_step


def build_icoterra_step(grid: Grid, degree: int, options: argparse.Namespace) -> Callable[[], None]:
    layer = SphereSpectralConv(grid, options.channels, options.channels, degree, bias=False, method="lattice")
    x = torch.randn(options.batch_size, options.channels, *grid.layout.shape)
    return build_training_step(layer, x.contiguous(memory_format=torch.channels_last), options)


def measure_median_seconds(steps: dict[str, Callable[[], None]], options: argparse.Namespace) -> dict[str, float]:
    """The steps are interleaved, so that a change in the machine's load affects all of them."""

    def read_clock() -> float:
        if options.device == "cpu":
            return time.process_time()
        torch.accelerator.synchronize()
        return time.perf_counter()

    call_count = 1 if options.device == "cpu" else 10
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + options.repeats):
        for name, run_step in steps.items():
            start = read_clock()
            for _ in range(call_count):
                run_step()
            samples[name].append((read_clock() - start) / call_count)
    return {name: statistics.median(seconds[1:]) for name, seconds in samples.items()}


def report_speed(options: argparse.Namespace) -> None:
    import torch_harmonics

    print(
        f"A training step at degree {DEGREE}, batch {options.batch_size}, {options.channels} channels, float32, on "
        f"{options.device}; torch {torch.__version__}, torch-harmonics {torch_harmonics.__version__}."
    )
    print("| Grid | Peer's grid | Points | Ours, ms | Peer, ms | Speed-up |\n|---|---|---|---|---|---|")
    equiangular = torch_harmonics.as_grid("equiangular", nlat=288, nlon=576)
    pairs = [
        ("latlon", "equiangular", equiangular),
        ("fuller", "equiangular", equiangular),
        ("healpix", "healpix", torch_harmonics.HealpixGrid(nside=2**LEVEL)),
    ]
    for name, peer_name, peer_grid in pairs:
        grid = Grid(name, LEVEL)
        # This operator type has one real matrix per degree, as our layer does.
        peer = torch_harmonics.SpectralConvS2(
            peer_grid,
            peer_grid,
            options.channels,
            options.channels,
            lmax=DEGREE + 1,
            mmax=DEGREE + 1,
            operator_type="driscoll-healy",
        )
        peer_input = torch.randn(options.batch_size, options.channels, *peer_grid.shape)
        steps = {
            "ours": build_icoterra_step(grid, DEGREE, options),
            "peer": build_training_step(peer, peer_input, options),
        }
        seconds = measure_median_seconds(steps, options)
        print(
            f"| {name} | {peer_name} | {len(grid):,} / {peer_input[0, 0].numel():,} | {1e3 * seconds['ours']:.2f} "
            f"| {1e3 * seconds['peer']:.2f} | {seconds['peer'] / seconds['ours']:.2f} |",
            flush=True,
        )


def report_scaling(options: argparse.Namespace) -> None:
    grids = [Grid("isea", level) for level in (5, 6, 7, 8)]
    steps = {f"level {grid.level}": build_icoterra_step(grid, 2**grid.level - 1, options) for grid in grids}
    seconds = measure_median_seconds(steps, options)
    print(f"A training step on isea at degree 2^level − 1, batch {options.batch_size}, {options.channels} channels:")
    for name, step_seconds in seconds.items():
        print(f"{name}: {1e3 * step_seconds:.2f} ms")
    exponent = np.polyfit(np.log([len(grid) for grid in grids]), np.log(list(seconds.values())), 1)[0]
    print(f"The time grows as cells^{exponent:.2f}.")


def main() -> None:
    reports = {"accuracy": report_accuracy, "speed": report_speed, "scaling": report_scaling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", choices=reports)
    parser.add_argument("--grids", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--degrees", nargs="+", type=int, default=[127, 255])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--channels", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    reports[options.report](options)


if __name__ == "__main__":
    main()
