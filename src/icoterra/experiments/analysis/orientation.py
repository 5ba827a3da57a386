"""The search for the orientation of a grid that has the best cell quality over a region."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from icoterra.errors import InputError
from icoterra.grid import Grid, Orientation
from icoterra.grid.metrics import compute_raw_metrics
from icoterra.grid.sphere import to_lonlat, to_vectors
from icoterra.grid.weighting import PAPER_WEIGHTS, normalise_weights
from icoterra.threads import map_with_serial_blas

MAX_LEVEL = 8
_POINTS_PER_BATCH = 2**15  # over all rotations in it


class _SearchRound(NamedTuple):
    candidate_count: int
    survivor_count: int  # the best rotations, which the next round perturbs
    noise_degrees: float  # standard deviation of the perturbations; 0 for uniformly random rotations
    point_count: int  # sampled from the region


_SEARCH_ROUNDS = [
    _SearchRound(3000, 24, 0, 1500),
    _SearchRound(480, 8, 6, 6000),
    _SearchRound(160, 4, 2.5, 25_000),
    _SearchRound(60, 1, 1, 60_000),
]


class RegionQuality:
    """A grid's quality over a region: each metric's standard deviation, and the number of seam walls per cell.

    All measures are relative to the whole sphere, so 1 is average and lower is better.
    """

    def __init__(self, grid: Grid, weights: Mapping[str, float] = PAPER_WEIGHTS, seam_weight: float = 1) -> None:
        if not 2 <= grid.level <= MAX_LEVEL:
            raise InputError(f"To orient a grid, level must be from 2 to {MAX_LEVEL}; got {grid.level}.")
        self.grid = replace(grid, orientation=Orientation())
        self.weights = normalise_weights(weights) | {"seams": seam_weight}
        metrics = compute_raw_metrics(self.grid)
        deviations = [metrics[name].reshape(len(grid), -1) - np.nanmean(metrics[name]) for name in PAPER_WEIGHTS]
        moments = [np.nanmean(deviation**power, axis=1) for power in (1, 2) for deviation in deviations]
        self._cell_moments = np.column_stack([*moments, grid.shape.find_seam_walls().sum(axis=1)])
        self._global_measures = _compute_measures(np.average(self._cell_moments, axis=0, weights=metrics["area"]))

    def evaluate_orientation(self, orientation: Orientation, points: np.ndarray) -> pd.Series:
        """Return the measures, and their weighted sum as `cost`, over (points, 2) lon and lat of equal area."""
        measures = self._measure_region(to_vectors(*points.T), orientation.to_matrix()[None])[0]
        return pd.Series([*measures, measures @ list(self.weights.values())], [*self.weights, "cost"])

    def find_best_orientation(self, points: np.ndarray) -> Orientation:
        """Return the orientation with the lowest cost, rounded to 0.1°. The default orientation wins a tie."""
        rng = np.random.default_rng(0)
        vectors = to_vectors(*points.T)
        weights = list(self.weights.values())
        survivors = Rotation.identity(1)
        for candidate_count, survivor_count, noise_degrees, point_count in _SEARCH_ROUNDS:
            perturbations = Rotation.from_rotvec(rng.normal(0, noise_degrees, (candidate_count, 3)), degrees=True)
            if noise_degrees:
                candidates = perturbations * survivors[np.arange(candidate_count) % len(survivors)]
            else:
                candidates = Rotation.random(candidate_count, rng)
            candidates = Rotation.concatenate([survivors, candidates])
            sample = rng.choice(vectors, min(point_count, len(vectors)), replace=False)
            batch_count = math.ceil(len(candidates) / max(1, _POINTS_PER_BATCH // len(sample)))
            batches = np.array_split(candidates.as_matrix(), batch_count)
            costs = np.concatenate(map_with_serial_blas(partial(self._measure_region, sample), batches)) @ weights
            survivors = candidates[np.argsort(costs)[:survivor_count]]
        best = Orientation(*np.round(Orientation.from_matrix(survivors.as_matrix()[0]), 1).tolist())
        return min(Orientation(), best, key=lambda orientation: self.evaluate_orientation(orientation, points)["cost"])

    def _measure_region(self, vectors: np.ndarray, rotation_matrices: np.ndarray) -> np.ndarray:
        """Return the (rotations, 5) measures over (points, 3) `vectors`, for (rotations, 3, 3) matrices."""
        components = (rotation_matrices @ vectors.T).swapaxes(1, 2)  # each one is contiguous
        cells = self.grid.locate(*np.moveaxis(to_lonlat(components), -1, 0))
        moments = np.ones(len(vectors)) @ self._cell_moments.take(cells, axis=0) / len(vectors)  # faster than `mean`
        return _compute_measures(moments) / self._global_measures


def _compute_measures(moments: np.ndarray) -> np.ndarray:
    """Convert four means, four mean squares and the seam density to four standard deviations and that density."""
    variances = moments[..., 4:8] - moments[..., :4] ** 2
    return np.concatenate([np.sqrt(np.maximum(variances, 0)), moments[..., 8:]], axis=-1)
