"""The experiments that twelve_grids.py trains and twelve_results.py presents."""

from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from projects import UC_MERCED, get_data_directory
from torch import Tensor
from water import TEST, TRAINING, VALIDATION, load_states

from icoterra import Grid, Task
from icoterra.experiments.config import Component, ExperimentConfig
from icoterra.experiments.runner import Experiment
from icoterra.training.config import TrainingConfig

TASKS = ("waves", "shallow water")
VARIANTS = list(product(TASKS, (False, True)))  # each task without and with shape-aware layers
SEEDS = (0, 1, 2)
CELL_COUNT = 2560  # at which the grids are compared
STEP_COUNT = 500
IMAGE_GRIDS = ("fuller", "hexagons", "triangles", "latlon")
STATES_FILE_NAME = "states1.npz"
_DENSE_TRAINING = TrainingConfig(epochs=5, steps=STEP_COUNT, batch_size=4, learning_rate=0.01)
_IMAGE_TRAINING = TrainingConfig(
    epochs=40, batch_size=32, learning_rate=0.01, final_learning_rate=1e-5, weight_decay=0.05
)
_get_grid = cache(Grid)

Results = dict[tuple[Any, ...], dict[str, Any]]  # each run's JSON result, by its arguments


class ShallowWater(Task):
    """Predict the change of the three fields in an hour, from those fields and the sine of latitude."""

    in_channels = 4
    out_channels = 3
    samples = TEST.stop

    def __init__(self, grid: Grid, states_file: Path) -> None:
        super().__init__(grid)
        initial, after_hour = load_states(grid.centre_vectors, states_file).unbind(1)
        sin_latitude = torch.tensor(grid.centre_vectors[:, 2]).float().expand(len(initial), 1, -1)
        self.inputs = torch.cat([initial, sin_latitude], dim=1)
        self.targets = after_hour - initial

    def batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.inputs[rows], self.targets[rows]

    def split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = np.arange(self.samples)
        return rows[TRAINING], rows[VALIDATION], rows[TEST]


def get_unoptimised_name(grid_name: str) -> str:
    """Return a grid with the same topology that is quick to build."""
    return "fuller" if grid_name == "optimised" else grid_name


def find_bracketing_levels(grid_name: str) -> list[int]:
    """Return the two levels whose cell counts bracket `CELL_COUNT`."""
    counts = np.array([len(Grid(get_unoptimised_name(grid_name), level)) for level in range(6)])
    finer_level = int(np.searchsorted(counts, CELL_COUNT))
    return [finer_level - 1, finer_level]


def create_dense_experiment(
    directory: Path, task_name: str, grid_name: str, level: int, shape_aware: bool
) -> Experiment:
    tasks: dict[str, tuple[Component, dict[str, Any]]] = {
        "waves": ("waves", {}),
        "shallow water": (ShallowWater, {"states_file": directory / STATES_FILE_NAME}),
    }
    task, task_options = tasks[task_name]
    config = ExperimentConfig(
        task=task,
        task_options=task_options,
        network="dense",
        network_options={"shape_aware": shape_aware},
        training=_DENSE_TRAINING,
        folds=None,
        seeds=SEEDS,
    )
    return Experiment(config, _get_grid(grid_name, level))


def create_image_experiment(grid_name: str) -> Experiment:
    images = get_data_directory() / UC_MERCED
    config = ExperimentConfig(
        task="images",
        task_options={"data": images, "flips": True, "label_smoothing": 0.1, "stride": 16, "shared_views": 8},
        network="scnn",
        network_options={"blocks": [1, 1, 1, 1]},
        training=_IMAGE_TRAINING,
        folds=(0,),
        seeds=(0,),
    )
    return Experiment(config, _get_grid(grid_name, 4))
