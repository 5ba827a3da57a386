"""Shallow water from the solver of torch-harmonics, evaluated at arbitrary points."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from icoterra.grid.harmonics import evaluate_real_harmonics
from icoterra.grid.sphere import to_vectors

TRAINING = slice(0, 384)
VALIDATION = slice(384, 416)
TEST = slice(416, 480)
HOURS_PER_DAY = 24


def build_gauss_lattice(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (points, 3) vectors of a Gaussian lattice from north to south, and their fractions of the sphere."""
    sines, weights = np.polynomial.legendre.leggauss(row_count)
    points = to_vectors(np.arange(2 * row_count) * 180 / row_count, -np.degrees(np.arcsin(sines))[:, None])
    return points.reshape(-1, 3), weights.repeat(2 * row_count) / (4 * row_count)


def _solve(scale: int, state_count: int, hour_count: int) -> np.ndarray:
    """Return the (states, 1 + hours, 3, harmonics) real coefficients of random states at Mach 0.2, at each hour."""
    from torch_harmonics import as_grid
    from torch_harmonics.examples import ShallowWaterSolver

    torch.manual_seed(0)
    degree_count = 16 * scale
    steps_per_hour = 24 * scale
    row_count = 26 * scale  # quadratic terms do not alias from 1.5 rows for each degree
    lattice = as_grid("legendre-gauss", nlat=row_count, nlon=2 * row_count)
    solver = ShallowWaterSolver(lattice, 3600 / steps_per_hour, degree_count, degree_count).float()
    points, areas = build_gauss_lattice(row_count)
    analysis = torch.tensor(evaluate_real_harmonics(points, degree_count - 1) * areas).T
    trajectories = []
    for _ in range(state_count):
        states = [solver.random_initial_condition(mach=0.2)]
        for _ in range(hour_count):
            states.append(solver.timestep(states[-1], steps_per_hour))
        trajectories.append(solver.spec2grid(torch.stack(states)).flatten(2).double() @ analysis)
    return torch.stack(trajectories).numpy()


def write_states(scale: int, path: Path, state_count: int = TEST.stop, hour_count: int = 1) -> None:
    """Save trajectories. Each field is standardised by the initial states of the first half."""
    with torch.compiler.set_stance("force_eager"):
        coefficients = _solve(scale, state_count, hour_count)
    initial = coefficients[: state_count // 2, 0]
    mean = initial[..., :1].mean(axis=0) * (np.arange(initial.shape[2]) == 0)
    std = np.sqrt(((initial - mean) ** 2).sum(axis=2, keepdims=True).mean(axis=0))
    np.savez(path, trajectories=(coefficients - mean) / std)


def load_states(points: np.ndarray, path: Path) -> Tensor:
    """Return the (states, 1 + hours, 3, points) fields."""
    with np.load(path) as stored:
        coefficients = torch.tensor(stored["trajectories"]).float()
    degree = round(coefficients.shape[3] ** 0.5) - 1
    return coefficients @ torch.tensor(evaluate_real_harmonics(points, degree)).float()
