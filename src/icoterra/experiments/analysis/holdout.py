"""Spatially blocked validation, for rows that are autocorrelated and duplicated by the grid's symmetry."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import cKDTree

from icoterra.experiments.analysis.comparison import Estimate
from icoterra.grid.sphere import to_vectors

BLOCK_COUNT = 16
_BOOTSTRAP_SAMPLE_COUNT = 2000
_COPY_TOLERANCE = 1e-7  # relative to a feature's range: symmetric copies differ by rounding error


def group_copies(features: np.ndarray) -> np.ndarray:
    """Return (rows,) group indices. Rows with equal features are copies of one geometry, and form a group."""
    ranges = np.ptp(features, axis=0)
    scaled = (features - features.min(axis=0)) / np.where(ranges > 0, ranges, 1)
    unique_rows, inverse = np.unique(scaled, axis=0, return_inverse=True)
    groups = DisjointSet(range(len(unique_rows)))
    for first, second in cKDTree(unique_rows).query_pairs(_COPY_TOLERANCE, p=np.inf):
        groups.merge(first, second)
    return pd.factorize(np.array([groups[index] for index in inverse]))[0]


def sort_from_northwest(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the indices that sort the rows from north to south, and then from west to east."""
    return np.lexsort([(lon + 180) % 360, -lat.round(5)])


def locate_groups(groups: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the (groups, 3) unit vectors of each group's northernmost, then westernmost, row.

    This maps a symmetric grid onto one fundamental domain, so that a block contains all copies of its rows.
    """
    order = sort_from_northwest(lon, lat)
    first_rows = order[np.unique(groups[order], return_index=True)[1]]
    return to_vectors(lon[first_rows], lat[first_rows])


def assign_blocks(points: np.ndarray, block_count: int = BLOCK_COUNT) -> np.ndarray:
    """Return (points,) block indices, by recursive bisection on the principal axis. `block_count` is a power of 2."""
    if block_count == 1:
        return np.zeros(len(points), int)
    centred = points - points.mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    order = np.argsort(centred @ axis * np.sign(axis[np.abs(axis).argmax()]), kind="stable")
    blocks = np.empty(len(points), int)
    for side, half in enumerate(np.array_split(order, 2)):
        blocks[half] = side * block_count // 2 + assign_blocks(points[half], block_count // 2)
    return blocks


class BlockBootstrap:
    """R² of pooled held-out predictions, with 95% intervals from resampling whole blocks."""

    def __init__(self, target: np.ndarray, blocks: np.ndarray, seed: int) -> None:
        self._target = target
        self._blocks = blocks
        probabilities = np.full(BLOCK_COUNT, 1 / BLOCK_COUNT)
        resamples = np.random.default_rng(seed).multinomial(BLOCK_COUNT, probabilities, _BOOTSTRAP_SAMPLE_COUNT)
        self._multiplicities = np.vstack([np.ones(BLOCK_COUNT), resamples])  # row 0 is the original sample
        centred = target - target.mean()
        row_counts, sums, squared_sums = (self._sum_by_resample(centred**power) for power in range(3))
        self._total_sum_of_squares = np.maximum(squared_sums - sums**2 / row_counts, 1e-12 * squared_sums[0])

    def compute_r2(self, predictions: np.ndarray) -> Estimate:
        return compute_interval(1 - self._sum_squared_errors(predictions) / self._total_sum_of_squares)

    def compute_gain(self, predictions: np.ndarray, baseline: np.ndarray) -> Estimate:
        """Return the R² of `predictions` minus that of the predictions `baseline`."""
        error_reduction = self._sum_squared_errors(baseline) - self._sum_squared_errors(predictions)
        return compute_interval(error_reduction / self._total_sum_of_squares)

    def _sum_squared_errors(self, predictions: np.ndarray) -> np.ndarray:
        """`predictions` is (rows,) or (repeats, rows). The squared errors of repeats are averaged."""
        return self._sum_by_resample(np.atleast_2d((predictions - self._target) ** 2).mean(axis=0))

    def _sum_by_resample(self, values: np.ndarray) -> np.ndarray:
        return self._multiplicities @ np.bincount(self._blocks, values, BLOCK_COUNT)


def compute_interval(values: np.ndarray) -> Estimate:
    """Return `values[0]` with the 95% percentile interval of the resamples `values[1:]`, widened to contain it."""
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return Estimate(value=float(values[0]), low=float(min(low, values[0])), high=float(max(high, values[0])))
