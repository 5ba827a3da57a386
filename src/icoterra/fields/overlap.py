"""The areas of intersection between a grid's cells and a lattice's boxes.

On the equal-area plane x = longitude, y = sin(latitude), a box is a rectangle. By Green's theorem, the area of a cell
inside it is −∮ clip(y − bottom, 0, height) dx, over the parts of the cell's outline in the box's column.
Points of that plane are stored as complex numbers x + iy.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from icoterra.fields.lattice import Axis, Centres, check_extent
from icoterra.grid import Grid
from icoterra.grid.sphere import EARTH_RADIUS_KM
from icoterra.threads import map_slices

_TWO_PI = 2 * np.pi
# These two are fractions of the area of a cell or of a box, whichever is smaller.
_MAX_CHORD_ERROR = 1e-3  # an arc of a wall is bisected until the area between it and its chord is below this
_MIN_OVERLAP = 1e-8  # a smaller overlap is rounding error
_MAX_ARC_WIDTH = 0.05  # radians of longitude
_MIN_ARC_FRACTION = 2**-16  # of a wall; ends the bisection at a pole, where longitude is discontinuous
_OVERLAPS_PER_CHUNK = 2**14


class _Segments(NamedTuple):
    """Directed line segments on the plane. Each field is (segments,)."""

    cell: np.ndarray  # the index within the chunk of cells
    start: np.ndarray
    delta: np.ndarray  # from start to end


def compute_overlap_areas(grid: Grid, lat: Centres, lon: Centres) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the (cells, lat × lon) intersection areas and the (cells,) cell areas, in km².

    `lat` and `lon` are box centres in degrees, in any order and longitude convention.
    """
    return compute_axis_overlaps(grid, Axis.from_centres(lat), Axis.from_centres(lon, is_longitude=True))


def compute_axis_overlaps(grid: Grid, lat: Axis, lon: Axis) -> tuple[sparse.csr_array, np.ndarray]:
    """As `compute_overlap_areas`, for the axes `lat` and `lon`. Boxes are numbered in their unsorted order."""
    check_extent(lat, lon)
    column_count = len(lon.box_indices)
    box_count = len(lat.box_indices) * column_count
    x_edges, lattice_columns = _partition_axis(lon, is_longitude=True)
    y_edges, lattice_rows = _partition_axis(lat, is_longitude=False)
    cell_area = 2 * _TWO_PI / len(grid)
    box_area = np.median(np.diff(x_edges)) * np.median(np.diff(y_edges))
    min_area = min(cell_area, box_area)
    twins, column_shifts = _find_shifted_twins(grid, x_edges, lattice_columns)
    unique_cells, inverse = np.unique(twins, return_inverse=True)
    unique_areas = np.empty(len(unique_cells))

    def intersect_chunk(chunk: slice) -> sparse.csr_array:
        cells = unique_cells[chunk]
        outlines = _approximate_outlines(grid, cells, _MAX_CHORD_ERROR * min_area)
        cell, y_interval, x_interval, area = _integrate_segments(outlines, len(cells), x_edges, y_edges)
        unique_areas[chunk] = np.bincount(cell, area, len(cells))
        row = lattice_rows[y_interval]
        column = lattice_columns[x_interval]
        is_in_lattice = (row >= 0) & (column >= 0)
        box = row * column_count + column
        indices = cell[is_in_lattice].astype(np.int32), box[is_in_lattice].astype(np.int32)
        overlaps = sparse.csr_array((area[is_in_lattice], indices), (len(cells), box_count))
        overlaps.data[overlaps.data < _MIN_OVERLAP * min_area] = 0
        overlaps.eliminate_zeros()
        return overlaps * EARTH_RADIUS_KM**2

    def copy_from_twins(chunk: slice) -> sparse.csr_array:
        overlaps = unique_overlaps[inverse[chunk]]
        row, column = np.divmod(overlaps.indices, column_count)
        x_interval = np.argsort(lattice_columns)[column] + column_shifts[chunk].repeat(np.diff(overlaps.indptr))
        overlaps.indices[:] = row * column_count + lattice_columns[x_interval % len(lattice_columns)]
        return overlaps

    chunk_size = max(1, int(_OVERLAPS_PER_CHUNK * min_area / cell_area))
    unique_overlaps = stack_rows(map_slices(intersect_chunk, len(unique_cells), chunk_size), box_count)
    areas = unique_areas[inverse] * EARTH_RADIUS_KM**2
    if not column_shifts.any():
        return unique_overlaps, areas
    return stack_rows(map_slices(copy_from_twins, len(grid), 8 * chunk_size), box_count), areas


def _find_shifted_twins(grid: Grid, x_edges: np.ndarray, lattice_columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each cell a twin whose overlaps equal its own after an eastward shift, and that shift in columns."""
    column_width = _TWO_PI / len(lattice_columns)
    shifts = np.radians(grid.centres[:, 0] - grid.centres[grid.view_twins, 0]) / column_width
    is_regular = np.abs(np.diff(x_edges) - column_width).max() < 1e-10
    is_complete = (np.sort(lattice_columns) == np.arange(len(lattice_columns))).all()
    if is_regular and is_complete and np.abs(shifts - shifts.round()).max() < 1e-6:
        return grid.view_twins, shifts.round().astype(np.int32)
    return np.arange(len(grid)), np.zeros(len(grid), np.int32)


def stack_rows(matrices: Iterable[sparse.csr_array], column_count: int) -> sparse.csr_array:
    """Return `matrices` stacked vertically."""
    # The buffers grow in place, whereas `sparse.vstack` would hold all entries twice.
    data = bytearray()
    indices = bytearray()
    row_lengths = [np.zeros(1, np.int32)]
    for matrix in matrices:
        data += matrix.data.tobytes()
        indices += matrix.indices.astype(np.int32).tobytes()
        row_lengths.append(np.diff(matrix.indptr))
    row_starts = np.cumsum(np.concatenate(row_lengths), dtype=np.int32)
    shape = len(row_starts) - 1, column_count
    return sparse.csr_array((np.frombuffer(data), np.frombuffer(indices, np.int32), row_starts), shape)


def _partition_axis(axis: Axis, is_longitude: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return edges in x or y that span the sphere, and the unsorted lattice index of each interval, or −1 in a gap."""
    start, stop = (axis.edges[0, 0], axis.edges[0, 0] + 360) if is_longitude else (-90, 90)
    edges = np.unique(np.append(axis.edges, [start, stop]).clip(start, stop).round(9))
    midpoints = (edges[1:] + edges[:-1]) / 2
    boxes = np.searchsorted(axis.edges[:, 0], midpoints) - 1
    is_in_box = (boxes >= 0) & (midpoints < axis.edges[boxes, 1] + 1e-3)
    lattice_indices = np.where(is_in_box, axis.source_indices[boxes], -1)
    planar_edges = np.radians(edges) if is_longitude else np.sin(np.radians(edges))
    return planar_edges, lattice_indices


def _wrap_delta(delta: np.ndarray) -> np.ndarray:
    """Wrap the longitude difference of `delta` into [−π, π]."""
    return delta - _TWO_PI * np.round(delta.real / _TWO_PI)


def _approximate_outlines(grid: Grid, cells: np.ndarray, tolerance: float) -> _Segments:
    """Return closed polygons with the areas of the curved `cells`, by bisecting each wall to the area `tolerance`."""

    def project_walls(cell: np.ndarray, along: np.ndarray) -> np.ndarray:
        x, y, z = np.moveaxis(grid.on_walls(cells[cell], along), -1, 0)
        return np.arctan2(y, x) + 1j * z

    # The pending arcs, which are initially the walls.
    cell = np.arange(len(cells)).repeat(grid.walls)
    outlines = project_walls(np.arange(len(cells)), np.arange(2 * grid.walls) / 2)
    start = outlines[:, ::2].ravel()
    midpoint = outlines[:, 1::2].ravel()
    end = np.roll(outlines[:, ::2], -1, axis=1).ravel()
    start_along = np.tile(np.arange(grid.walls, dtype=float), len(cells))
    arc_fraction = 1.0

    segments = []
    while len(cell):
        first_half = _wrap_delta(midpoint - start)
        second_half = _wrap_delta(end - midpoint)
        chord = first_half + second_half
        asymmetry = first_half - second_half
        # The second term detects the uneven curvature near a pole, which the midpoint's offset alone would miss.
        error = np.abs((first_half.conj() * second_half).imag) + np.abs(asymmetry.real * chord.imag) / 8
        is_done = ((error < tolerance) & (np.abs(chord.real) < _MAX_ARC_WIDTH)) | (arc_fraction < _MIN_ARC_FRACTION)
        # A parabolic segment has 4/3 of the area of its inscribed triangle (Archimedes), so the midpoint moves out.
        correction = asymmetry[is_done] / 6
        segments += [
            _Segments(cell[is_done], start[is_done], first_half[is_done] + correction),
            _Segments(cell[is_done], midpoint[is_done] + correction, second_half[is_done] - correction),
        ]

        is_pending = ~is_done
        arc_fraction /= 2
        cell = np.tile(cell[is_pending], 2)
        start_along = np.concatenate([start_along[is_pending], start_along[is_pending] + arc_fraction])
        start = np.concatenate([start[is_pending], midpoint[is_pending]])
        end = np.concatenate([midpoint[is_pending], end[is_pending]])
        midpoint = project_walls(cell, (start_along + arc_fraction / 2)[:, None])[:, 0]
    cell, start, delta = map(np.concatenate, zip(*segments, strict=True))

    # An outline that encloses a pole is closed by a segment along that pole.
    winding_numbers = np.round(np.bincount(cell, delta.real) / _TWO_PI)
    polar = np.flatnonzero(winding_numbers)
    poles = 1j * np.sign(grid.centre_vectors[cells[polar], 2])
    return _Segments(np.r_[cell, polar], np.r_[start, poles], np.r_[delta, -_TWO_PI * winding_numbers[polar]])


def _expand_ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated inclusive ranges from `first` to `last`, and the index of each value's range."""
    counts = last - first + 1
    range_indices = np.arange(len(first)).repeat(counts)
    return np.arange(len(range_indices)) - (counts.cumsum() - counts - first)[range_indices], range_indices


def _integrate_segments(
    segments: _Segments, cell_count: int, x_edges: np.ndarray, y_edges: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the cell, y interval, x interval and signed area of the terms that sum to the overlaps."""
    # Direct every segment eastwards. One along a meridian contributes nothing.
    cell, start, delta = (values[segments.delta.real != 0] for values in segments)
    direction = np.sign(delta.real)
    west = start + delta * (delta.real < 0)
    west -= _TWO_PI * np.floor((west.real - x_edges[0]) / _TWO_PI)
    delta = delta * direction

    # Split the segments at the x edges, which are repeated once for the segments that pass the last one.
    interval_count = len(x_edges) - 1
    x_edges = np.r_[-np.inf, x_edges[1:], x_edges[1:-1] + _TWO_PI, np.inf]
    first_column = np.searchsorted(x_edges, west.real, "right") - 1
    last_column = np.searchsorted(x_edges, (west + delta).real, "right") - 1
    column, segment = _expand_ranges(first_column, last_column)
    cell, west, delta = cell[segment], west[segment], delta[segment]
    x = np.stack([x_edges[column], x_edges[column + 1]]).clip(west.real, west.real + delta.real)
    y = west.imag + (x - west.real) / delta.real * delta.imag
    y_min, y_max = y.min(axis=0), y.max(axis=0)
    signed_width = (x[1] - x[0]) * -direction[segment]
    column = column % interval_count

    # Each piece contributes to the rows below it. Below the cell's lowest point, the contributions cancel.
    cell_y_min = np.full(cell_count, np.inf)
    np.minimum.at(cell_y_min, cell, y_min)
    first_row = np.searchsorted(y_edges[1:-1], cell_y_min[cell], "right")
    last_row = np.searchsorted(y_edges[1:-1], y_max, "right")
    row, piece = _expand_ranges(first_row, last_row)
    y_min, y_max = y_min[piece], y_max[piece]
    bottom, top = y_edges[row], y_edges[row + 1]
    y_entry, y_exit = bottom.clip(y_min, y_max), top.clip(y_min, y_max)
    integral = (y_exit - y_entry) * ((y_exit + y_entry) / 2 - bottom) + (y_max - y_exit) * (top - bottom)
    mean_height = np.divide(integral, y_max - y_min, out=y_min.clip(bottom, top) - bottom, where=y_max > y_min)
    return cell[piece], row, column[piece], mean_height * signed_width[piece]
