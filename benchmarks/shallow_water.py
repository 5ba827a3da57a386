"""Shallow water from the solver of torch-harmonics: our network against its SFNO and its DISCO U-Net.

python benchmarks/shallow_water.py FOLDER     (requires torch-harmonics 1.0; an existing FOLDER is resumed)
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from equal_time import Hyperparameters, RunResult, format_hyperparameters, run_seeds, train_for_seconds, tune_networks
from forecast_peers import LatticeAdapter, zero_output_layer
from matplotlib.colors import LogNorm
from results import ROOT, format_table, record_section
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch_harmonics import as_grid
from torch_harmonics.examples.models import SphericalFourierNeuralOperator, SphericalUNet
from water import HOURS_PER_DAY, build_gauss_lattice, load_states, write_states

from icoterra import Grid
from icoterra.grid.sphere import to_vectors
from icoterra.nn import SphereSpectralNet
from icoterra.pipeline.executor import run_with_progress
from icoterra.report.items import apply_figure_style, create_panels, save_figure
from icoterra.report.maps import MapView
from icoterra.training.config import TrainingConfig
from icoterra.training.loop import BatchLoss, TrainingModule, draw_batches

TRAINING_SECONDS = 60
TUNING_SECONDS = 15
BATCH_SIZE = 1
ROLLOUT_STEPS = 6
# Trajectories of a day each
TRAINING = slice(0, 24)
VALIDATION = slice(24, 26)
TEST = slice(26, 30)
SCALES = (1, 2)  # the resolution, as a multiple of the lowest
# Each network gets four trials on validation data, at the lower resolution: two sizes by two learning rates.
CANDIDATE_OPTIONS: dict[str, list[dict[str, Any]]] = {
    "icoterra": [{"width": 16, "depth": 1}, {"width": 24, "depth": 1}],
    "SFNO": [
        {"embed_dim": 32, "num_layers": 4, "scale_factor": 1},
        {"embed_dim": 48, "num_layers": 3, "scale_factor": 2},
    ],
    "DISCO U-Net": [
        {"embed_dims": [16, 32], "depths": [1, 1], "scale_factor": 2},
        {"embed_dims": [16, 16], "depths": [1, 1], "scale_factor": 1},
    ],
}
LEARNING_RATES = (0.01, 0.03)

Results = Mapping[tuple[str, int], list[RunResult]]  # by network and scale, for each seed


class NetworkSpec(NamedTuple):
    factory: Callable[[], nn.Module]
    points: np.ndarray  # (points, 3) unit vectors
    areas: np.ndarray  # fractions of the sphere


def create_network_spec(name: str, scale: int, options: dict[str, Any]) -> NetworkSpec:
    if name == "icoterra":
        grid = Grid("fuller", 3 + scale)
        factory = partial(SphereSpectralNet, grid, 4, 3, degree=16 * scale - 1, **options)
        return NetworkSpec(factory, grid.centre_vectors, grid.areas / grid.areas.sum())
    row_count = 36 * scale
    options = dict(options)
    scale_factor = options.pop("scale_factor")

    def build_peer() -> nn.Module:
        def get_lattice(factor: int) -> Any:
            return as_grid("legendre-gauss", nlat=row_count // factor, nlon=2 * row_count // factor)

        if name == "SFNO":
            network = SphericalFourierNeuralOperator(get_lattice(1), get_lattice(scale_factor), 4, 3, **options)
        else:
            lattices = [get_lattice(scale_factor**depth) for depth in range(1, 1 + len(options["depths"]))]
            no_dropout = {"drop_conv_rate": 0, "drop_path_rate": 0, "drop_dense_rate": 0}
            network = SphericalUNet(get_lattice(1), lattices, 4, 3, activation_function="gelu", **no_dropout, **options)
        zero_output_layer(network)
        return LatticeAdapter(network, row_count)

    return NetworkSpec(build_peer, *build_gauss_lattice(row_count))


class ForecastModule(TrainingModule):
    """A network gets the three fields and the sine of latitude at its own points, and predicts the fields' change."""

    def __init__(self, spec: NetworkSpec, states_file: Path, learning_rate: float) -> None:
        self.config = TrainingConfig(
            epochs=1,
            batch_size=BATCH_SIZE,
            learning_rate=learning_rate,
            optimizer="soap",
            schedule="linear",
            gradient_clip_norm=1,
            device="cpu",
        )
        self.trajectories = load_states(spec.points, states_file)
        # The geopotential grows beyond its initial spread, by which the states are standardised.
        self._scales = self.trajectories[TRAINING].square().mean(dim=(0, 1, 3)).sqrt()[:, None]
        self._factory = spec.factory
        self._areas = torch.tensor(spec.areas).float()
        self._sin_latitude = torch.tensor(spec.points[:, 2]).float()

    def create_network(self) -> nn.Module:
        return self._factory()

    def predict_hours(self, network: nn.Module, states: Tensor, hour_count: int) -> Tensor:
        """Map (batch, 3, points) to (batch, hours, 3, points)."""
        forecasts = []
        for _ in range(hour_count):
            inputs = torch.cat([states / self._scales, self._sin_latitude.expand(len(states), 1, -1)], dim=1)
            states = states + self._scales * network(inputs)
            forecasts.append(states)
        return torch.stack(forecasts, dim=1)

    def iter_losses(self, network: nn.Module, rng: np.random.Generator, device: torch.device) -> Iterator[BatchLoss]:
        """As in the task `fields`: single steps, and then rollouts in which step n has the weight 1 / n."""
        for rows in draw_batches(TRAINING.stop, self.config, rng):
            hour_count = ROLLOUT_STEPS if self.progress else 1
            start = rng.integers(HOURS_PER_DAY - hour_count + 1)
            window = self.trajectories[rows, start : start + hour_count + 1]
            errors = (self.predict_hours(network, window[:, 0], hour_count) - window[:, 1:]) / self._scales
            yield BatchLoss(((errors.square() @ self._areas) / torch.arange(1, hour_count + 1)[:, None]).mean())

    def compute_relative_errors(self, predicted: Tensor, targets: Tensor) -> tuple[float, list[float]]:
        """Return the area-weighted RMSE and the RMSE at each point, relative to the RMS of `targets`."""
        squares = (predicted - targets).square().mean(dim=(0, 1)) / (targets.square() @ self._areas).mean()
        return float((squares @ self._areas).sqrt()), squares.sqrt().tolist()


def get_states_file(directory: Path, scale: int) -> Path:
    return directory / f"states{scale}.npz"


def run_network(
    directory: Path, scale: int, name: str, options: dict[str, Any], learning_rate: float, seconds: float, seed: int
) -> RunResult:
    module = ForecastModule(create_network_spec(name, scale, options), get_states_file(directory, scale), learning_rate)
    network, step_count = train_for_seconds(module, seconds, seed, ROLLOUT_STEPS)
    validation = module.trajectories[VALIDATION]
    test = module.trajectories[TEST]
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        predicted = module.predict_hours(network, validation[:, 0], ROLLOUT_STEPS)[:, -1]
        validation_error, _ = module.compute_relative_errors(predicted, validation[:, ROLLOUT_STEPS])
        predicted = module.predict_hours(network, test[:, :-1:3].flatten(0, 1), 1)[:, 0]
        hour_error, point_errors = module.compute_relative_errors(predicted, test[:, 1::3].flatten(0, 1))
        predicted = module.predict_hours(network, test[:, 0], HOURS_PER_DAY)[:, -1]
    day_error, _ = module.compute_relative_errors(predicted, test[:, -1])
    return {
        "validation": validation_error,
        "hour": hour_error,
        "day": day_error,
        "steps": step_count,
        "map": point_errors,
    }


def plot_error_maps(hyperparameters: Mapping[str, Hyperparameters], results: Results) -> None:
    view = MapView(500)
    with apply_figure_style():
        figure, axes = create_panels(len(hyperparameters), 3, 2)
        maps = {name: 100 * np.mean([run["map"] for run in results[name, 1]], axis=0) for name in hyperparameters}
        norm = LogNorm(min(map(np.min, maps.values())), max(map(np.max, maps.values())))
        for ax, (name, (options, _)) in zip(axes, hyperparameters.items(), strict=True):
            points = create_network_spec(name, 1, options).points
            _, nearest_indices = KDTree(points).query(to_vectors(*view.places[1:]))
            image = view.draw(ax, maps[name][nearest_indices], [], cmap="magma_r", norm=norm)
            ax.set_title(name)
        colorbar = figure.colorbar(image, ax=axes, label="error (%)", shrink=0.7, format="%g", ticks=[1, 2, 5, 10, 20])
        colorbar.minorticks_off()
        save_figure(figure, [ROOT / "docs/shallow-water-errors.png"], "")


def _format_error_range(runs: list[RunResult], key: str) -> str:
    percentages = [100 * run[key] for run in runs]
    if not np.max(percentages) < 1000:  # true for NaN too
        return "it blows up"
    return f"{np.mean(percentages):.2f} ({min(percentages):.2f} to {max(percentages):.2f})"


def record_comparison(hyperparameters: Mapping[str, Hyperparameters], results: Results) -> None:
    rows = [
        [
            name,
            f"{16 * scale - 1}",
            f"{np.mean([run['steps'] for run in runs]):,.0f}",
            _format_error_range(runs, "hour"),
            _format_error_range(runs, "day"),
        ]
        for (name, scale), runs in results.items()
    ]
    errors = {key: np.mean([run["hour"] for run in runs]) for key, runs in results.items()}
    peers = [name for name in CANDIDATE_OPTIONS if name != "icoterra"]
    ratios = {scale: errors["icoterra", scale] / min(errors[name, scale] for name in peers) for scale in SCALES}
    metrics = {
        "shallow_water_error_over_sfno": errors["icoterra", 1] / errors["SFNO", 1],
        "shallow_water_error_over_best": ratios[1],
        "shallow_water_finer_error_over_best": ratios[2],
        "shallow_water_day_error": np.mean([run["day"] for run in results["icoterra", 1]]),
    }
    text = f"""
Shallow water from random states at Mach 0.2, simulated by torch-harmonics 1.0. The error is the root mean square by area over the truth's, in percent: the mean of three seeds, with their range.
The day is 24 repeated steps from four test states.

{format_table(["Network", "Degree", "Steps", "After an hour", "After a day"], rows)}

After an hour, ours has {ratios[1]:.2f} times the error of the better peer at degree 15, and {ratios[2]:.2f} times at degree 31.

![The error in each point after an hour, at degree 15](shallow-water-errors.png)

Our `spectral` network runs on Fuller's 2,560 cells, and the peers on 36 × 72 points; at degree 31, each has four times as many. Each trains for {TRAINING_SECONDS} processor seconds on one core, on {TRAINING.stop} trajectories of a day:
with SOAP, on single steps of an hour and then on {ROLLOUT_STEPS}. Each had four trials of {TUNING_SECONDS} seconds at degree 15, and none at 31. Ours was designed with this task in view, and theirs were not changed.
The trials chose {format_hyperparameters(hyperparameters)}.
"""
    command = "python benchmarks/shallow_water.py FOLDER"
    record_section("Forecasts: shallow water beside torch-harmonics", command, metrics, text)


def main(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    files = {scale: get_states_file(directory, scale) for scale in SCALES}
    solver_tasks = [
        partial(write_states, scale, path, TEST.stop, HOURS_PER_DAY)
        for scale, path in files.items()
        if not path.exists()
    ]
    run_with_progress("solving", solver_tasks, local=True)
    hyperparameters = tune_networks(
        directory / "1", partial(run_network, directory, 1), CANDIDATE_OPTIONS, LEARNING_RATES, TUNING_SECONDS
    )
    results = {}
    for scale in SCALES:
        run_function = partial(run_network, directory, scale)
        for name, runs in run_seeds(directory / str(scale), run_function, hyperparameters, TRAINING_SECONDS).items():
            results[name, scale] = runs
    plot_error_maps(hyperparameters, results)
    record_comparison(hyperparameters, results)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
