"""One step of the wave equation. It is exact and isotropic, so any spatial pattern in the error is the grid's."""

import math

import numpy as np
import torch
from torch import Tensor

from icoterra.errors import InputError
from icoterra.experiments.tasks.batches import copy_to_device
from icoterra.experiments.tasks.spec import TaskSpec
from icoterra.experiments.tasks.supervised import OnDeviceTask
from icoterra.grid import Grid
from icoterra.grid.harmonics import evaluate_real_harmonics, list_harmonic_degrees

_TEST_SAMPLES = 256
_VALIDATION_SAMPLES = 32
_TRAINING_SAMPLES = 8000
_MAX_HARMONIC_VALUES = 2**28


class Waves(OnDeviceTask):
    """Predict the change in a random height field after one step, from the height and its rate of change.

    Args:
        grid: The grid on which the fields are sampled.
        degree: The highest degree of their spherical harmonics.
        step: The distance that a wave travels, in radians.
    """

    task_spec = TaskSpec(description="a simulated wave equation")
    in_channels = 2
    out_channels = 1
    samples = _TEST_SAMPLES + _VALIDATION_SAMPLES + _TRAINING_SAMPLES
    isotropic = True

    def __init__(self, grid: Grid, degree: int = 16, step: float = 0.12) -> None:
        max_degree = math.isqrt(_MAX_HARMONIC_VALUES // len(grid)) - 1
        if not 1 <= degree <= max_degree:
            raise InputError(f"degree must be from 1 to {max_degree} on {len(grid):,} cells; got {degree}.")
        if not step > 0:
            raise InputError(f"step must be above 0; got {step}.")
        super().__init__(grid)
        self._degree = degree
        degrees = list_harmonic_degrees(degree)[1:]
        self._coefficient_stds = 1 / np.sqrt((2 * degrees + 1) * degree)  # so that each field has a variance of 1
        phase = step * np.sqrt(degrees * (degrees + 1))
        self._response = np.stack([np.cos(phase) - 1, np.sin(phase) / phase])
        self._harmonics_by_device: dict[torch.device, Tensor] = {}

    def _get_harmonics(self, device: torch.device) -> Tensor:
        if device not in self._harmonics_by_device:
            harmonics = evaluate_real_harmonics(self.grid.centre_vectors, self._degree)[1:]
            self._harmonics_by_device[device] = torch.tensor(harmonics, dtype=torch.float32).to(device)
        return self._harmonics_by_device[device]

    def compute_batch(self, rows: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        generators = [np.random.default_rng(row) for row in rows]
        state = np.stack([rng.normal(0, self._coefficient_stds, self._response.shape) for rng in generators])
        change = (state * self._response).sum(axis=1, keepdims=True)
        coefficients = copy_to_device(np.hstack([state, change]), device, torch.float32)
        fields = coefficients @ self._get_harmonics(coefficients.device)
        return fields[:, :2], fields[:, 2:]

    def split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        boundaries = [_TEST_SAMPLES, _TEST_SAMPLES + _VALIDATION_SAMPLES]
        test, validation, training = np.split(np.arange(self.samples), boundaries)
        return training, validation, test
