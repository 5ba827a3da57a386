"""Grid geometry against PROJ, and climate training against a plain PyTorch loop."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyproj
import torch
from results import ROOT, Metrics, format_table
from threadpoolctl import threadpool_limits
from timing import measure_median_seconds
from torch import Tensor, nn
from torch.nn import functional

from icoterra import Grid
from icoterra.climate.data.planet import generate_planet_cover, generate_planet_normals
from icoterra.climate.data.samples import build_samples
from icoterra.climate.models.settings import parse_network_settings
from icoterra.climate.models.training import CoverTrainingModule
from icoterra.grid.sphere import generate_fibonacci_points
from icoterra.pipeline.yaml_io import read_yaml
from icoterra.training.checkpoints import override_checkpoint_interval
from icoterra.training.loop import Trainer

GRID_NAMES = ("isea", "fuller", "gnomonic")
LEVELS = (6, 9)


class PlainNetwork(nn.Module):
    """A direct, unoptimised implementation of Van's network."""

    def __init__(self) -> None:
        super().__init__()
        self.mu_t = nn.Parameter(torch.tensor([-18.0, 0, 10, 22]))
        self.sigma_t = nn.Parameter(torch.tensor(4.0))
        self.mu_p = nn.Parameter(torch.tensor([10.0, 40, 100]))
        self.sigma_p = nn.Parameter(torch.tensor([10.0, 20, 30]))
        self.convolution = nn.Sequential(nn.Conv2d(1, 32, 3), nn.BatchNorm2d(32), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(512, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout(), nn.Linear(256, 14))

    def forward(self, normals: Tensor) -> Tensor:
        tmp = torch.tanh((normals[:, :1] - self.mu_t[:, None]) / self.sigma_t)
        pre = torch.tanh((normals[:, 1:2] - self.mu_p[:, None]) / self.sigma_p[:, None])
        pet = torch.tanh((normals[:, 2:3] - self.mu_p[:, None]) / self.sigma_p[:, None])
        rows = torch.cat([tmp, pre, pet], dim=1)[:, [0, 4, 7, 1, 5, 8, 2, 6, 9, 3]]
        maps = self.convolution(functional.pad(rows, (1, 1), mode="circular")[:, None])
        return self.head(torch.cat([maps.amax(dim=3), maps.mean(dim=3)], dim=1).flatten(1)).softmax(dim=1)


def time_climate_epoch() -> dict[str, float]:
    normals = generate_planet_normals([2000])
    samples = build_samples(normals, generate_planet_cover(normals))
    network = PlainNetwork()
    optimizer = torch.optim.Adam(network.parameters())
    inputs = torch.tensor(samples.normals)
    targets = torch.tensor(samples.cover)

    def train_plain_epoch() -> None:
        for rows in torch.randperm(len(inputs))[: len(inputs) // 256 * 256].split(256):
            optimizer.zero_grad()
            functional.binary_cross_entropy(network(inputs[rows]), targets[rows]).backward()
            optimizer.step()

    settings = parse_network_settings(read_yaml(ROOT / "params.yaml")["climate_models"]["article"])
    trainer = Trainer(CoverTrainingModule(settings, samples), 0)
    with override_checkpoint_interval(0):  # each call trains one epoch
        return measure_median_seconds({"ours": partial(trainer.run_until_checkpoint, None), "plain": train_plain_epoch})


def compute_geometry(grid_name: str, level: int) -> tuple[np.ndarray, np.ndarray]:
    grid = Grid(grid_name, level)
    return grid.centres, grid.corners


def time_geometry(level: int) -> dict[str, float]:
    isea = pyproj.Proj("+proj=isea +R=1")
    x, y = isea(*generate_fibonacci_points(2 * 10 * 4**level).T)  # a centre and a distinct corner for each cell
    assert np.isfinite(isea(x[:999], y[:999], inverse=True)).all()
    functions: dict[str, Callable[[], object]] = {name: partial(compute_geometry, name, level) for name in GRID_NAMES}
    functions["pyproj"] = partial(isea, x, y, inverse=True)
    return measure_median_seconds(functions, 3)


def _format_row(job: str, baseline: str, seconds: float, baseline_seconds: float) -> list[str]:
    return [job, baseline, f"{seconds:.3f} s", f"{baseline_seconds:.3f} s", f"{baseline_seconds / seconds:.2f}×"]


def run_benchmark() -> tuple[Metrics, str]:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        geometry_seconds = {level: time_geometry(level) for level in LEVELS}
        epoch_seconds = time_climate_epoch()
    rows = [
        _format_row(
            f"Centres and corners, {name}, level {level}", "pyproj's inverse ISEA", seconds[name], seconds["pyproj"]
        )
        for level, seconds in geometry_seconds.items()
        for name in GRID_NAMES
    ]
    rows.append(
        _format_row("An epoch of Van's network", "a plain PyTorch loop", epoch_seconds["ours"], epoch_seconds["plain"])
    )
    finest_seconds = geometry_seconds[LEVELS[-1]]
    metrics = {
        "geometry_speedup": finest_seconds["pyproj"] / finest_seconds["isea"],
        "climate_training_speedup": epoch_seconds["plain"] / epoch_seconds["ours"],
    }
    return metrics, f"On one thread.\n\n{format_table(['Job', 'Baseline', 'Ours', 'Theirs', 'Speed-up'], rows)}"
