"""Finite-difference stencils at each cell, fitted by least squares to the positions of its neighbours."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from icoterra.grid.cells import Cells
from icoterra.grid.sphere import compute_arc_length, view_frames
from icoterra.grid.topology import MISSING

TERM_COUNT = 6  # the value and five derivatives
# Above this size, congruent cells share one fit, by QR decomposition. That agrees with the SVD to float64 rounding.
_MAX_CELLS_FOR_SVD = 2**16
_RANK_TOLERANCE = 1e-6
_MIN_PIVOT_RATIO = 1e-3
_CELLS_PER_CHUNK = 2048  # so that the temporaries stay in the CPU cache


def compute_derivative_stencils(grid: Cells, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
    """Fit a quadratic to each cell's neighbours in its east–north tangent plane. Lengths are in mean cell widths.

    Returns:
        The (cells, taps) int32 windows: each cell and then its neighbours, padded with the cell itself. And their
        (cells, 6, taps) weights, which give the value, ∂e, ∂n, ∂ee + ∂nn, ∂ee − ∂nn and 2 ∂en. The rows of both, and
        the entries of the windows, are positions in the flattened `grid.layout`.
    """
    layout_cells = grid.layout.ravel()
    positions = np.empty(len(grid), np.int32)
    positions[layout_cells] = np.arange(len(grid), dtype=np.int32)
    neighbours = grid.shape.find_stencil_cells()
    neighbour_count = neighbours.shape[1]
    while (neighbours[:, neighbour_count - 1] == MISSING).all():
        neighbour_count -= 1
    windows = np.empty((len(grid), 1 + neighbour_count), np.int32)
    for cells in _split_chunks(layout_cells):
        window_cells = np.column_stack([cells, neighbours[cells, :neighbour_count]])
        windows[positions[cells]] = positions[np.where(window_cells == MISSING, cells[:, None], window_cells)]
    weights = np.zeros((len(grid), TERM_COUNT, 1 + neighbour_count), dtype)
    is_copy = _find_congruent_stencils(grid, neighbours)
    for cells in _split_chunks(np.flatnonzero(~is_copy)):
        differences = _fit_difference_weights(grid, cells, neighbours[cells])
        rows = positions[cells]
        weights[rows, 0, 0] = 1
        weights[rows, 1:, 0] = -differences.sum(axis=2)
        weights[rows, 1:, 1:] = differences[..., :neighbour_count]
    for cells in _split_chunks(np.flatnonzero(is_copy)):
        weights[positions[cells]] = weights[positions[grid.view_twins[cells]]]
    return windows, weights


def _split_chunks(cells: np.ndarray) -> Iterator[np.ndarray]:
    return (cells[start : start + _CELLS_PER_CHUNK] for start in range(0, len(cells), _CELLS_PER_CHUNK))


def _find_congruent_stencils(grid: Cells, neighbours: np.ndarray) -> np.ndarray:
    """Return the mask of the cells that can copy their twin's weights, as their neighbours are in the same order."""
    is_copy = np.zeros(len(grid), bool)
    if len(grid) <= _MAX_CELLS_FOR_SVD:
        return is_copy
    twins = grid.view_twins
    for cells in _split_chunks(np.flatnonzero(twins != np.arange(len(grid)))):
        twin_neighbours = neighbours[twins[cells]]
        shifted = np.where(twin_neighbours == MISSING, MISSING, twin_neighbours + (cells - twins[cells])[:, None])
        is_copy[cells] = (neighbours[cells] == shifted).all(axis=1)
    return is_copy


def _fit_difference_weights(grid: Cells, cells: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return the (cells, 5 derivatives, neighbours) weights of each neighbour's difference from its cell."""
    is_used = neighbours != MISSING
    neighbours = np.where(is_used, neighbours, cells[:, None])
    centres = grid.centre_vectors[cells]
    neighbour_centres = grid.centre_vectors.take(neighbours, axis=0)
    in_plane = neighbour_centres @ view_frames(*grid.centres[cells].T)[:, :2].mT
    distances = compute_arc_length(centres[:, None], neighbour_centres) / np.sqrt(4 * np.pi / len(grid))
    # With the cells along the last axis, NumPy's inner loops are long.
    east, north = in_plane.T.copy()
    distances = distances.T.copy()
    scales = distances / np.maximum(np.sqrt(east**2 + north**2), 1e-12)
    east *= scales
    north *= scales
    design = np.stack([east, north, (east**2 + north**2) / 4, (east**2 - north**2) / 4, east * north / 2])
    # The truncation error grows quickly with distance.
    fit_weights = is_used.T / np.maximum(distances, 1e-6) ** 2
    design *= fit_weights
    weights = _invert_by_svd(design) if len(grid) <= _MAX_CELLS_FOR_SVD else _invert_by_qr(design)
    weights *= fit_weights.T[:, None]
    is_pole = np.abs(centres[:, 2]) > 1 - 1e-14
    weights[np.ix_(is_pole, [0, 1, 3, 4])] = 0  # a pole has no east or north
    return weights


def _invert_by_svd(matrices: np.ndarray) -> np.ndarray:
    """Map (columns, rows, matrices) to their (matrices, columns, rows) pseudo-inverses."""
    return np.linalg.pinv(matrices.T, rcond=_RANK_TOLERANCE)


def _invert_by_qr(matrices: np.ndarray) -> np.ndarray:
    """Compute the same as `_invert_by_svd`, by modified Gram–Schmidt on all matrices at once."""
    vectors = matrices.copy()
    column_count = len(vectors)
    factors = np.zeros((column_count, column_count, matrices.shape[2]))
    for i in range(column_count):
        factors[i, i] = np.maximum(np.sqrt(np.einsum("rm,rm->m", vectors[i], vectors[i])), 1e-30)
        vectors[i] /= factors[i, i]
        for j in range(i + 1, column_count):
            factors[i, j] = np.einsum("rm,rm->m", vectors[i], vectors[j])
            vectors[j] -= factors[i, j] * vectors[i]
    # Back substitution turns Qᵀ into R⁻¹ Qᵀ.
    for i in reversed(range(column_count)):
        for j in range(i + 1, column_count):
            vectors[i] -= factors[i, j] * vectors[j]
        vectors[i] /= factors[i, i]
    inverses = vectors.transpose(2, 0, 1)
    pivots = factors.diagonal()
    is_ill_conditioned = pivots.min(axis=1) < _MIN_PIVOT_RATIO * pivots.max(axis=1)
    if is_ill_conditioned.any():
        inverses[is_ill_conditioned] = _invert_by_svd(matrices[..., is_ill_conditioned])
    return inverses
