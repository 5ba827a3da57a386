"""One run of the forecast contest: the task `fields` with our network or a peer, for a fixed CPU time."""

from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from equal_time import RunResult, train_for_seconds
from forecast_peers import HealpixUNet, build_flat_network, build_sfno
from projects import get_data_directory
from scipy import sparse
from torch import nn

from icoterra import Grid
from icoterra.experiments.tasks.fields.encoding import ForecastInputs
from icoterra.experiments.tasks.fields.regridding import Weights
from icoterra.experiments.tasks.fields.task import FieldTask
from icoterra.experiments.tasks.fields.timeline import Clock
from icoterra.nn import SphereForecastNet
from icoterra.training.config import TrainingConfig

LEVEL = 4
HEALPIX_UNET = "HEALPix U-Net"
FLAT = "flat network"
ROLLOUT_STEPS = 8
SHARED_OPTIONS = {"forcings": ["insolation"], "history": 2, "rollout_steps": ROLLOUT_STEPS, "evaluation_steps": 20}
TRAINING = {"epochs": 1, "batch_size": 1, "optimizer": "soap", "schedule": "linear", "gradient_clip_norm": 1.0}
TEST_STRIDE = 5  # of the starts; it is odd, so they cover all hours of the day
_VALIDATION_STRIDE = 5
_STEPS_PER_YEAR = 1461
_SPIN_UP_STEPS = 40
_LATTICE_SHAPE = (32, 64)


class Series(NamedTuple):
    file: str
    options: dict[str, Any]


SERIES = {
    "surface": Series(
        "weather/gfs_surface_5p625.nc",
        {"inputs": ["t2m", "u10", "v10", "tcc"], "validation_start": "2026-02-20", "test_start": "2026-03-20"},
    ),
    "wind": Series("weather/gfs_wind10m_5p625.nc", {"inputs": ["u10", "v10"]}),
}


class _Boxes:
    """Takes the place of the grid for a network that runs on the series' own lattice."""

    def __len__(self) -> int:
        return _LATTICE_SHAPE[0] * _LATTICE_SHAPE[1]


class _ContestTask(FieldTask):
    def split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        training, validation, test = super().split()
        return training, validation[::_VALIDATION_STRIDE], test[::TEST_STRIDE]


class _LatticeTask(_ContestTask):
    """Nothing is regridded, so no vector is rotated either."""

    @cached_property
    def weights(self) -> Weights:
        self.encoding.settings["vectors"] = []
        identity = sparse.eye_array(len(self.grid), format="csr")
        return Weights(identity, identity, self.dataset.series.centres, self.dataset.series.centres)


@lru_cache(maxsize=2)
def create_task(series: str, grid_name: str | None) -> FieldTask:
    """Return the task on the grid of that name, or on the lattice."""
    file, options = SERIES[series]
    task_type, grid = (_ContestTask, Grid(grid_name, LEVEL)) if grid_name else (_LatticeTask, _Boxes())
    return task_type(grid, get_data_directory() / file, **options, **SHARED_OPTIONS)


def run_network(
    series: str, is_test: bool, name: str, options: dict[str, Any], learning_rate: float, seconds: float, seed: int
) -> RunResult:
    """`name` is a peer's, or that of the grid of our network. Only with `is_test` is the test period scored."""
    lattice_builders = {FLAT: build_flat_network, "SFNO": build_sfno}
    if name in lattice_builders:
        task = create_task(series, None)
        build = partial(lattice_builders[name], _LATTICE_SHAPE)
    else:
        task = create_task(series, "healpix" if name == HEALPIX_UNET else name)
        build = partial(HealpixUNet if name == HEALPIX_UNET else SphereForecastNet, task.grid)
    config = TrainingConfig(learning_rate=learning_rate, device="cpu", **TRAINING)
    module = task.create_training_module(partial(build, task.in_channels, task.out_channels, **options), config, 0)
    network, step_count = train_for_seconds(module, seconds, seed, ROLLOUT_STEPS)
    with torch.no_grad():
        if not is_test:
            return {"validation": module.validate(network, torch.device("cpu"))["val_error"], "steps": step_count}
        return {"steps": step_count, **_score_test(task, network, config), **_run_for_a_year(task, network)}


def _score_test(task: FieldTask, network: nn.Module, config: TrainingConfig) -> RunResult:
    results = [task.evaluate_shard([network], config, shard) for shard in task.list_test_shards(network)]
    _, forecast = task.merge_test_results(results)
    return {"scores": forecast.scores[["model", "variable", "lead_hours", "rmse", "acc"]].to_dict("list")}


def _run_for_a_year(task: FieldTask, network: nn.Module) -> RunResult:
    """Step on from the first test start, and compare with the anomalies of the whole series."""
    encoding = task.encoding
    dataset = task.dataset
    forecaster = task.get_forecaster(torch.device("cpu"))
    rows = task.split()[2][:1]
    start = dataset.get_start_date(rows[0])
    clock = Clock.from_dates(
        [encoding.step.advance(start, int(step)) for step in encoding.list_offsets(_STEPS_PER_YEAR)]
    )
    sources = dataset.read_windows(rows, 1)[:, : task.options.history]
    no_forcings = np.empty((1, 1 + _STEPS_PER_YEAR, 0, sources.shape[-1]), np.float32)
    inputs = ForecastInputs(sources, no_forcings, clock.select(np.newaxis))
    simulated = torch.cat(list(forecaster.iter_anomalies(network, inputs)))
    steps = np.flatnonzero(dataset.step_has_data)
    true_clock = Clock.from_dates(dataset.series.dates[steps])
    observed = forecaster.compute_target_anomalies(dataset.reader.read(steps), true_clock)
    winds = [encoding.settings["targets"].index(name) for name in ("u10", "v10")]
    variances = [(fields[:, winds].var(dim=0) @ task.areas).sum() for fields in (simulated[_SPIN_UP_STEPS:], observed)]
    extremes = simulated.abs().amax(dim=(0, 2)) / observed.abs().amax(dim=(0, 2))
    return {"year_extreme": float(extremes.max()), "year_variance": float(variances[0] / variances[1])}
