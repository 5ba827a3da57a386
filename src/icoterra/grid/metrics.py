"""Cell quality metrics, as defined in docs/methods.md."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from icoterra.grid.cells import Cells
from icoterra.grid.sphere import (
    EARTH_RADIUS_KM,
    compute_arc_length,
    compute_dot_product,
    compute_triangle_area,
    normalise_vectors,
)
from icoterra.grid.topology import MISSING
from icoterra.threads import map_slices

_MIN_OFFSET = 1e-14  # radians; a smaller wall midpoint offset is rounding error
_MIN_WALL_LENGTH = 1e-12  # radians
_OUTLINE_TOLERANCE = 1e-7  # relative, for area and perimeter
_MAX_SEGMENTS = 512  # per wall
_CELLS_PER_CHUNK = 1024

_Columns = dict[str, np.ndarray]


def compute_cell_metrics(grid: Cells) -> pd.DataFrame:
    """Return the table of `Grid.metrics`."""
    return pd.DataFrame(_map_over_cells(grid, _measure_aggregated_metrics), copy=False).rename_axis("cell")


def compute_cell_areas(grid: Cells) -> np.ndarray:
    """Return the (cells,) areas in km², along the curved walls."""
    return _map_over_cells(grid, _measure_areas)["area"]


def compute_raw_metrics(grid: Cells) -> _Columns:
    """Return dis and angle per neighbour and cwm per wall, padded with NaN, and zsc and area per cell."""
    return _map_over_cells(grid, _measure_raw_metrics)


def compute_metric_spreads(grid: Cells) -> dict[str, float]:
    """Return the standard deviation of all raw values of dis (relative to its mean), angle, cwm and zsc."""
    metrics = compute_raw_metrics(grid)
    metrics["dis"] /= np.nanmean(metrics["dis"])
    return {name: float(np.nanstd(metrics[name])) for name in ("dis", "angle", "cwm", "zsc")}


def _map_over_cells(grid: Cells, measure: Callable[[Cells, np.ndarray], _Columns]) -> _Columns:
    """Apply `measure` in chunks to one cell of each congruent set, and copy the results to all cells."""
    unique_cells, inverse = np.unique(grid.twins, return_inverse=True)
    chunks = list(map_slices(lambda chunk: measure(grid, unique_cells[chunk]), len(unique_cells), _CELLS_PER_CHUNK))
    return {name: np.concatenate([chunk[name] for chunk in chunks])[inverse] for name in chunks[0]}


def _measure_areas(grid: Cells, cells: np.ndarray) -> _Columns:
    area, _ = _measure_area_and_perimeter(grid, cells)
    return {"area": area * EARTH_RADIUS_KM**2}


def _measure_raw_metrics(grid: Cells, cells: np.ndarray) -> _Columns:
    centres = grid.centre_vectors[cells, None]
    neighbours = _gather_centres(grid, grid.neighbours[cells])
    wall_neighbours = _gather_centres(grid, grid.shape.wall_neighbours[cells])
    area, perimeter = _measure_area_and_perimeter(grid, cells)
    return {
        "dis": EARTH_RADIUS_KM * compute_arc_length(centres, neighbours),
        "angle": _measure_azimuth_gaps(centres, neighbours, wall_neighbours[:, :1]),
        "cwm": _measure_wall_midpoint_offsets(centres, wall_neighbours, grid.outlines(cells, 1)),
        "zsc": np.sqrt(4 * np.pi * area - area**2) / perimeter,  # Kimerling et al. (1999)
        "area": area * EARTH_RADIUS_KM**2,
    }


def _gather_centres(grid: Cells, cells: np.ndarray) -> np.ndarray:
    """Return the (..., 3) centres of `cells`, with NaN for MISSING."""
    return np.where(cells[..., None] == MISSING, np.nan, grid.centre_vectors[cells])


def _measure_aggregated_metrics(grid: Cells, cells: np.ndarray) -> _Columns:
    metrics = _measure_raw_metrics(grid, cells)
    return {
        **_compute_mean_and_ratio("dis", metrics["dis"]),
        **_compute_mean_and_ratio("angle", metrics["angle"]),
        **_compute_mean_and_ratio("cwm", metrics["cwm"]),
        "zsc": metrics["zsc"],
        "area": metrics["area"],
    }


def _compute_mean_and_ratio(name: str, values: np.ndarray) -> _Columns:
    min_positive = np.where(values > 0, values, np.inf).min(axis=1)  # excluding zeros keeps the ratio finite
    return {name: np.nanmean(values, axis=1), f"{name}_mmr": np.maximum(np.nanmax(values, axis=1) / min_positive, 1)}


def _measure_azimuth_gaps(centres: np.ndarray, neighbours: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the angles between consecutive `neighbours` in radians, padded with NaN. `reference` has azimuth 0."""
    y_axis = normalise_vectors(np.cross(centres, reference))
    x_axis = np.cross(y_axis, centres)
    azimuths = np.arctan2(compute_dot_product(neighbours, y_axis), compute_dot_product(neighbours, x_axis))
    wrapped_first = np.nanmin(azimuths, axis=1, keepdims=True) + 2 * np.pi
    return np.diff(np.sort(np.hstack([azimuths, wrapped_first]), axis=1), axis=1)  # NaN sorts last


def _measure_wall_midpoint_offsets(centres: np.ndarray, wall_neighbours: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return (cells, walls) offsets as fractions of the wall length (Heikes and Randall 1995); NaN at length 0."""
    next_corners = np.roll(corners, -1, axis=1)
    wall_midpoints = normalise_vectors(corners + next_corners)
    offsets = compute_arc_length(normalise_vectors(centres + wall_neighbours), wall_midpoints)
    lengths = compute_arc_length(corners, next_corners)
    return np.where(offsets > _MIN_OFFSET, offsets, 0) / np.where(lengths > _MIN_WALL_LENGTH, lengths, np.nan)


def _measure_area_and_perimeter(grid: Cells, cells: np.ndarray, segments: int = 8) -> np.ndarray:
    """Return (2, cells) areas and perimeters on the unit sphere, along the curved walls."""
    centres = grid.centre_vectors[cells, None]
    outlines = grid.outlines(cells, segments)

    def measure_polygons(points: np.ndarray) -> np.ndarray:
        next_points = np.roll(points, -1, axis=1)
        areas = compute_triangle_area(centres, points, next_points)
        return np.stack([areas, compute_arc_length(points, next_points)]).sum(axis=-1)

    # Richardson extrapolation: a polygon's error is proportional to the square of its segment length.
    fine, medium, coarse = (measure_polygons(outlines[:, ::stride]) for stride in (1, 2, 4))
    estimate = (4 * fine - medium) / 3
    coarse_estimate = (4 * medium - coarse) / 3
    is_unconverged = (np.abs(coarse_estimate / estimate - 1) > _OUTLINE_TOLERANCE).any(axis=0)
    if is_unconverged.any() and segments < _MAX_SEGMENTS:
        estimate[:, is_unconverged] = _measure_area_and_perimeter(grid, cells[is_unconverged], 4 * segments)
    return estimate
