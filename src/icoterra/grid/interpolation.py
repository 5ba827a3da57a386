"""Linear interpolation weights at arbitrary points, from grid cells, lattice boxes or scattered points."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from icoterra.errors import InputError
from icoterra.grid.cells import Cells
from icoterra.grid.shapes.latlon import LatLon
from icoterra.grid.sphere import POINTS_PER_CHUNK, compute_dot_product, to_lonlat, to_vectors
from icoterra.grid.topology import MISSING
from icoterra.threads import map_slices

_MAX_CANDIDATE_TRIANGLES = 8


class Taps(NamedTuple):
    """Each point's value as a weighted sum of a few sources. A point outside the sources has all weights 0."""

    sources: np.ndarray  # (points, taps) source indices
    weights: np.ndarray  # (points, taps)

    @classmethod
    def from_matrix(cls, matrix: sparse.sparray) -> "Taps":
        """Convert a (points, sources) `matrix` with no empty row. A short row repeats its last source with weight 0."""
        matrix = sparse.csr_array(matrix)
        counts = np.diff(matrix.indptr)[:, None]
        taps = np.arange(counts.max())
        entries = matrix.indptr[:-1, None] + np.minimum(taps, counts - 1)
        return cls(matrix.indices[entries].astype(np.int64), matrix.data[entries] * (taps < counts))

    def to_matrix(self, source_count: int) -> sparse.csr_array:
        """Return the weights as a (points, source_count) sparse matrix."""
        point_count, tap_count = self.weights.shape
        row_starts = np.arange(0, self.weights.size + 1, tap_count)
        matrix = sparse.csr_array(
            (self.weights.ravel(), self.sources.ravel(), row_starts), (point_count, source_count), copy=True
        )
        matrix.eliminate_zeros()
        return matrix


def compute_cell_taps(grid: Cells, lon: ArrayLike, lat: ArrayLike) -> Taps:
    """Return the taps from the cells of `grid` to the points `lon` and `lat` (degrees), broadcast and flattened.

    The weights are Wachspress coordinates in the polygon of the cell centres around a corner, which are bilinear
    where that polygon is a parallelogram. They are continuous across seams and poles.
    """
    cells = grid.locate(lon, lat).ravel()
    points = to_vectors(lon, lat).reshape(-1, 3)
    if isinstance(grid.shape, LatLon):
        grid_lon, grid_lat = to_lonlat(points @ grid.orientation.to_matrix().T).T
        return compute_image_taps(grid.side, 2 * grid.side, grid_lon, grid_lat)

    def compute_chunk_taps(chunk: slice) -> Taps:
        return _compute_ring_taps(grid, cells[chunk], points[chunk])

    chunks = list(map_slices(compute_chunk_taps, max(len(cells), 1), POINTS_PER_CHUNK))
    return Taps(_stack_padded([chunk.sources for chunk in chunks]), _stack_padded([chunk.weights for chunk in chunks]))


def _stack_padded(tables: list[np.ndarray]) -> np.ndarray:
    """Concatenate the rows of `tables`, each padded with zeros to the largest column count."""
    column_count = max(table.shape[1] for table in tables)
    return np.vstack([np.pad(table, [(0, 0), (0, column_count - table.shape[1])]) for table in tables])


def _compute_ring_taps(grid: Cells, cells: np.ndarray, points: np.ndarray) -> Taps:
    """Among the rings of cells around the corners of each point's cell, use the one with the largest margin."""
    rings_by_corner = [grid.shape.find_corner_rings(cells, corner)[0] for corner in range(grid.walls)]
    shape = len(cells), max(rings.shape[1] for rings in rings_by_corner)
    taps = Taps(np.zeros(shape, np.int64), np.zeros(shape))
    best_margins = np.full(len(cells), -np.inf)
    for rings in rings_by_corner:
        ring_sizes = (rings != MISSING).sum(axis=1)
        for size in np.unique(ring_sizes):
            rows = np.flatnonzero(ring_sizes == size)
            weights, margins = _compute_wachspress_weights(grid.centre_vectors[rings[rows, :size]], points[rows])
            is_better = margins > best_margins[rows]
            better_rows = rows[is_better]
            best_margins[better_rows] = margins[is_better]
            taps.sources[better_rows, :size] = rings[better_rows, :size]
            taps.weights[better_rows, :size] = weights[is_better]
            taps.weights[better_rows, size:] = 0
    return taps


def _compute_wachspress_weights(corners: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (points, corners) weights of (points, corners, 3) polygons, and the (points,) smallest margins.

    A margin is positive on the inner side of an edge.
    """
    edge_normals = np.cross(corners, np.roll(corners, -1, axis=1) - corners)
    corner_areas = compute_dot_product(edge_normals, np.roll(corners, 1, axis=1) - corners)
    margins = compute_dot_product(edge_normals, points[:, None] - corners) * np.sign(corner_areas[:, :1])
    # A corner's weight is proportional to the margins of all edges that do not touch it.
    opposite_margins = [np.roll(margins.clip(0), -k, axis=1) for k in range(1, corners.shape[1] - 1)]
    weights = np.abs(corner_areas) * np.prod(opposite_margins, axis=0)
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300), margins.min(axis=1)


def compute_pixel_centres(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the latitudes and longitudes of an equirectangular image that starts at the north pole and 180°W."""
    lat = 90 - (np.arange(height) + 0.5) * 180 / height
    lon = (np.arange(width) + 0.5) * 360 / width - 180
    return lat, lon


def compute_image_taps(height: int, width: int, lon: np.ndarray, lat: np.ndarray) -> Taps:
    """Return bilinear taps from the row-major pixels of an equirectangular image to (points,) `lon` and `lat`."""
    row_lat, column_lon = compute_pixel_centres(height, width)
    taps = compute_lattice_taps(row_lat[::-1], column_lon, lon, lat, is_global=True)
    row, column = np.divmod(taps.sources, width)
    return taps._replace(sources=(height - 1 - row) * width + column)


def compute_lattice_taps(
    row_lat: np.ndarray, column_lon: np.ndarray, lon: np.ndarray, lat: np.ndarray, is_global: bool
) -> Taps:
    """Return bilinear taps from the row-major boxes of a lattice to (points,) `lon` and `lat`.

    `row_lat` and `column_lon` are the ascending box centres, in degrees. A lattice that `is_global` is interpolated
    across the poles; any other is constant beyond its outermost centres.
    """
    row_indices = np.arange(len(row_lat))
    lon_offsets = np.zeros(len(row_lat))
    if is_global:  # the outermost rows recur beyond the poles, shifted by 180°
        row_lat = np.r_[-180 - row_lat[0] - 1e-9, row_lat, 180 - row_lat[-1] + 1e-9]
        row_indices = np.r_[0, row_indices, row_indices[-1]]
        lon_offsets = np.r_[180, lon_offsets, 180]
    column_count = len(column_lon)
    cyclic_lon = np.append(column_lon, column_lon[0] + 360)
    sources, weights = [], []
    for row, row_weight in _bracket_values(row_lat, lat):
        wrapped_lon = (lon + lon_offsets[row] - column_lon[0]) % 360 + column_lon[0]
        for column, column_weight in _bracket_values(cyclic_lon, wrapped_lon):
            sources.append(row_indices[row] * column_count + column % column_count)
            weights.append(row_weight * column_weight)
    return Taps(np.column_stack(sources), np.column_stack(weights))


def _bracket_values(axis: np.ndarray, values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (indices, weights) of the entries of `axis` below and above `values`. In a gap, the nearer one gets 1."""
    position = np.interp(values, axis, np.arange(len(axis)))
    lower = np.minimum(position.astype(int), max(len(axis) - 2, 0))
    upper = np.minimum(lower + 1, len(axis) - 1)
    fraction = position - lower
    steps = np.diff(axis, append=np.inf)
    adjacent_step = np.fmin(np.roll(steps, 1), np.roll(steps, -1))[lower]
    median_step = np.median(steps[:-1]) if len(axis) > 1 else 0
    is_in_gap = steps[lower] > 1.9 * np.maximum(adjacent_step, median_step)
    fraction = np.where(is_in_gap, fraction.round(), fraction)
    return [(lower, 1 - fraction), (upper, fraction)]


def compute_point_taps(sources: np.ndarray, points: np.ndarray) -> Taps:
    """Return linear taps in the Delaunay triangles of (sources, 3) unit vectors, to (points, 3) unit vectors."""
    from scipy.spatial import ConvexHull, KDTree, QhullError

    try:
        hull = ConvexHull(np.vstack([sources, np.zeros(3)]))  # the origin closes a hull that covers only a region
    except (QhullError, ValueError) as error:
        raise InputError(
            "lon and lat must give three or more finite points that do not lie on one great circle; "
            f"the {len(sources):,} given do not."
        ) from error
    is_on_sphere = (hull.simplices < len(sources)).all(axis=1)
    triangles = hull.simplices[is_on_sphere]
    # A ray leaves the hull through the first plane that it meets, whose dual point has the largest dot product
    # with it. Lifting the dual points to four dimensions makes that a nearest-neighbour search.
    dual_points = hull.equations[is_on_sphere, :3] / np.maximum(-hull.equations[is_on_sphere, 3:], 1e-6)
    squared_norms = compute_dot_product(dual_points, dual_points)
    tree = KDTree(np.column_stack([dual_points, np.sqrt(squared_norms.max() - squared_norms)]))
    # Triangles on one circle are coplanar, so several candidates are needed.
    candidate_count = min(_MAX_CANDIDATE_TRIANGLES, len(triangles))
    _, candidates = tree.query(np.column_stack([points, np.zeros(len(points))]), range(1, candidate_count + 1))
    candidate_weights = (points[:, None, None] @ np.linalg.pinv(sources[triangles])[candidates])[:, :, 0]
    best = np.arange(len(points)), candidate_weights.min(axis=2).argmax(axis=1)
    weights = candidate_weights[best]
    is_inside = weights.min(axis=1, keepdims=True) > -1e-6
    return Taps(triangles[candidates[best]].astype(np.int64), is_inside * weights / weights.sum(axis=1, keepdims=True))
