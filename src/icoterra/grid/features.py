"""Statistics of per-cell values over the field of view at each cell centre."""

import numpy as np
import pandas as pd

from icoterra.errors import InputError
from icoterra.grid.grid import Grid
from icoterra.grid.sphere import normalise_vectors, to_vectors, view_frames
from icoterra.threads import map_slices

METRICS = ("dis", "dis_mmr", "angle", "angle_mmr", "cwm", "cwm_mmr", "zsc")
FEATURES = tuple(f"{metric}_{statistic}" for metric in METRICS for statistic in ("mean", "std"))

_EDGE_TOLERANCE = 1e-12  # a centre on the footprint's edge counts as inside, regardless of rounding
_MIRROR_TOLERANCE = 1e-6  # relative to the largest value; cwm_mmr divides by small numbers, which amplifies rounding
_VIEWS_PER_LEAF = 4
_VIEWS_PER_THREAD = 4**6


def compute_view_features(
    grid: Grid, fov: float = 100.0, values: pd.DataFrame | None = None, shift: float = 0.0
) -> pd.DataFrame:
    """Return one row per viewpoint, with `<column>_mean` and `<column>_std` over the cells in view.

    Args:
        grid: Its cell centres are the viewpoints.
        fov: The field of view, in degrees.
        values: One row per cell, with the grid's rotational symmetry. The default is the seven `METRICS`, which
            gives the grid study's 14 `FEATURES`.
        shift: As for `compute_footprint_normals`.
    """
    if values is None:
        values = grid.metrics()[list(METRICS)]
    twins = grid.view_twins if shift else _find_mirror_twins(grid, values.to_numpy())
    unique_cells, inverse = np.unique(twins, return_inverse=True)
    normals = compute_footprint_normals(grid.centres[unique_cells], fov, shift)
    return compute_view_statistics(normals, grid.centre_vectors, values).take(inverse).reset_index(drop=True)


def _find_mirror_twins(grid: Grid, values: np.ndarray) -> np.ndarray:
    """Extend `grid.view_twins` by the reflections that preserve the cell centres and `values`."""
    twins = grid.view_twins
    lon, lat = grid.centres.T
    is_off_pole = np.abs(lat) < 90 - 1e-6  # at a pole, the footprint's roll is arbitrary
    tolerance = _MIRROR_TOLERANCE * np.abs(values).max(axis=0)
    for reflected in ((-lon, lat), (lon + 180, -lat)):
        mirror_cells = grid.locate(*reflected)
        preserves_centres = np.abs(grid.centre_vectors[mirror_cells] - to_vectors(*reflected)).max() < _EDGE_TOLERANCE
        if preserves_centres and (np.abs(values[mirror_cells] - values) <= tolerance).all():
            twins = np.where(is_off_pole, np.minimum(twins, twins[mirror_cells]), twins)
    return twins


def compute_footprint_normals(viewpoints: np.ndarray, fov: float, shift: float = 0.0) -> np.ndarray:
    """Return the (views, 4, 3) inward normals of the sides of north-up gnomonic squares.

    Args:
        viewpoints: (views, 2) lon and lat, in degrees.
        fov: The width of a square, in degrees.
        shift: The offset of a square to the right and up, as a fraction of its half-width.
    """
    if not 0 < fov < 180:
        raise InputError(f"The field of view, fov, must be above 0° and below 180°; got {fov:g}°.")
    low, high = np.tan(np.radians(fov / 2)) * np.array([shift - 1, shift + 1])
    local_normals = np.array([[1, 0, -low], [-1, 0, high], [0, 1, -low], [0, -1, high]])
    return normalise_vectors(local_normals) @ view_frames(*viewpoints.T)


def compute_view_statistics(normals: np.ndarray, points: np.ndarray, values: pd.DataFrame) -> pd.DataFrame:
    """Return the mean and sample standard deviation of each column of `values` inside each footprint.

    Args:
        normals: (views, 4, 3), from `compute_footprint_normals`.
        points: (points, 3) unit vectors.
        values: One row per point.
    """
    from threadpoolctl import threadpool_limits

    medians = values.median().to_numpy()
    deviations = values.to_numpy() - medians  # centring avoids cancellation in the variance
    terms = np.ascontiguousarray(np.hstack([np.ones((len(points), 1)), deviations, deviations**2]))
    with threadpool_limits(1):  # BLAS threads would compete with the chunks' threads
        chunks = map_slices(lambda chunk: _sum_in_views(normals[chunk], points, terms), len(normals), _VIEWS_PER_THREAD)
        totals = np.concatenate(list(chunks))
    counts = totals[:, :1]
    if counts.min() < 2:
        raise InputError(
            f"Each field of view must contain at least 2 cells; one contains {counts.min():.0f}. Increase level or fov."
        )
    sums, square_sums = np.split(totals[:, 1:], 2, axis=1)
    means = medians + sums / counts
    stds = np.sqrt(np.maximum(square_sums - sums**2 / counts, 0) / (counts - 1))
    stds[stds < 1e-12 * np.abs(medians)] = 0  # rounding noise must not become a feature
    return pd.DataFrame(
        np.stack([means, stds], axis=-1).reshape(len(normals), -1),
        columns=[f"{name}_{statistic}" for name in values for statistic in ("mean", "std")],
    )


def _sum_in_views(normals: np.ndarray, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the (views, columns) sums of `values` over the `points` inside each footprint.

    Consecutive views in Z-order overlap. Points inside all of them are summed once, and only those near an edge
    are passed to the recursion on each quarter of the views.
    """
    if len(normals) <= _VIEWS_PER_LEAF:
        margins = (normals.reshape(-1, 3) @ points.T).reshape(len(normals), 4, -1)
        return (margins >= -_EDGE_TOLERANCE).all(axis=1).astype(float) @ values
    mean_normals = normals.mean(axis=0)
    max_deviation = np.linalg.norm(normals - mean_normals, axis=-1).max(axis=0)[:, None] + 2 * _EDGE_TOLERANCE
    margins = mean_normals @ points.T
    is_in_all_views = (margins > max_deviation).all(axis=0)
    common_sums = is_in_all_views.astype(float) @ values
    undecided = np.flatnonzero((margins >= -max_deviation).all(axis=0) & ~is_in_all_views)
    points = points.take(undecided, axis=0)
    values = values.take(undecided, axis=0)
    quarter_sums = [_sum_in_views(quarter, points, values) for quarter in np.array_split(normals, 4)]
    return common_sums + np.concatenate(quarter_sums)
