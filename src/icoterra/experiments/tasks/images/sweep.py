"""Test accuracy with the images centred on each cell in turn."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.export import build_position_table

# Degrees of latitude that bound the two zones of the latitude gap.
EQUATORIAL = 20
POLAR = 60


class Viewpoints(NamedTuple):
    cells: np.ndarray  # every cell of the map
    distinct: np.ndarray  # the cells that have to be tested
    distinct_indices: np.ndarray  # for each of `cells`, the index of its equivalent in `distinct`
    area: np.ndarray  # the fraction of the sphere that each of `cells` represents


def select_viewpoints(grid: Grid, stride: int, symmetric: bool = True) -> Viewpoints:
    """Select the central cell of each cell of the coarser level that is `stride` times as wide.

    A rotation about the poles may only renumber the faces. If the network is `symmetric`, the north-up views that
    such a rotation relates are tested once.
    """
    if stride < 1 or 2**grid.level % stride:
        raise InputError(f"stride must be a power of two up to {2**grid.level}; got {stride}.")
    coarse = grid.at_level(grid.level - stride.bit_length() + 1)
    cells = grid.shape.find_central_cells(coarse.shape)
    areas = np.bincount(grid.ancestors(coarse.level), grid.areas)
    twins = grid.view_twins[cells] if symmetric else cells
    distinct, distinct_indices = np.unique(twins, return_inverse=True)
    return Viewpoints(cells, distinct, distinct_indices, areas / areas.sum())


def map_cells_to_rows(grid: Grid, rows: int) -> np.ndarray:
    """Return the (cells,) row that represents each cell, in a table with one row for each cell of some level."""
    row_counts = [len(grid.at_level(level)) for level in range(grid.level + 1)]
    if rows not in row_counts:
        raise InputError(f"rows must be the cell count of a level of {grid.name}, among {row_counts}; got {rows}.")
    return grid.ancestors(row_counts.index(rows))


def tabulate_sweep(grid: Grid, viewpoints: Viewpoints, correct: np.ndarray, probability: np.ndarray) -> pd.DataFrame:
    """Return one row for each cell of the map, from (networks, distinct viewpoints, images) results."""
    table = build_position_table(grid).take(viewpoints.cells).reset_index(drop=True)
    indices = viewpoints.distinct_indices
    return table.assign(
        twin=viewpoints.distinct[indices],
        weight=viewpoints.area,
        accuracy=correct.mean(axis=(0, 2))[indices],
        probability=probability.mean(axis=(0, 2), dtype=float)[indices],
    )


def compute_gap_weights(lat: np.ndarray, area: np.ndarray) -> np.ndarray | None:
    """Return weights whose dot product with accuracies is the latitude gap, or None if a zone has no viewpoint."""
    equatorial = area * (np.abs(lat) <= EQUATORIAL)
    polar = area * (np.abs(lat) > POLAR)
    if not equatorial.any() or not polar.any():
        return None
    return equatorial / equatorial.sum() - polar / polar.sum()


def summarize_sweep(table: pd.DataFrame) -> dict[str, float | None]:
    gap_weights = compute_gap_weights(table["lat"].to_numpy(), table["weight"].to_numpy())
    return {
        "sweep_viewpoints": len(table),
        "sweep_accuracy_mean": float(table["accuracy"] @ table["weight"]),
        "sweep_accuracy_min": float(table["accuracy"].min()),
        "sweep_accuracy_max": float(table["accuracy"].max()),
        "sweep_probability_mean": float(table["probability"] @ table["weight"]),
        "latitude_gap": None if gap_weights is None else float(table["accuracy"] @ gap_weights),
    }
