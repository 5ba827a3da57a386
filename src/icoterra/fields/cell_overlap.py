"""The areas of intersection between a grid's cells and those of a model's mesh or of another grid.

Each source cell is one convex polygon, or a signed sum of triangles. The outline of each nearby target cell is clipped
to the hemispheres that bound that polygon.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy
from scipy import sparse

from icoterra.fields.overlap import stack_rows
from icoterra.fields.polygons import Polygons, trace_cells
from icoterra.grid import Grid
from icoterra.grid.sphere import EARTH_RADIUS_KM, compute_triangle_area, normalise_vectors, to_vectors
from icoterra.io.meshes import CellMesh
from icoterra.threads import map_slices

CellSource: TypeAlias = Grid | CellMesh
# The tolerances of `trace_cells`. That of a source is larger, because each of its vertices may add a triangle.
_TARGET_TOLERANCE = 3e-4
_SOURCE_TOLERANCE = 2e-3
_MIN_AREA_FRACTION = 1e-9  # of a polygon or cell; a smaller triangle or overlap is rounding error
_CELLS_PER_CHUNK = 2**16
_PAIRS_PER_CHUNK = 2**13


class _Pieces(NamedTuple):
    """Convex polygons with equal numbers of edges."""

    cells: np.ndarray  # (pieces,) the source cell of each
    signs: np.ndarray  # (pieces,) −1 if the piece is subtracted from its cell
    normals: np.ndarray  # (pieces, edges, 3) inward unit normals of the edges' planes
    centres: np.ndarray  # (pieces, 3)
    radii: np.ndarray  # (pieces,) chords


@lru_cache(maxsize=2)
def compute_cell_overlaps(grid: Grid, source: CellSource) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the (cells, source cells) intersection areas and the (cells,) areas of the cells of `grid`, in km²."""
    if not isinstance(source, Grid):
        return _intersect_polygons(grid, lambda cells: _build_mesh_polygons(source, cells), len(source))
    if grid == source or (grid.name == "healpix" and grid.is_level_of(source)):
        overlaps = _compute_nested_overlaps(grid, source)
    else:
        overlaps, _ = _intersect_polygons(
            grid, lambda cells: trace_cells(source, cells, _SOURCE_TOLERANCE), len(source)
        )
    return overlaps, overlaps.sum(axis=1)


def _compute_nested_overlaps(grid: Grid, source: Grid) -> sparse.csr_array:
    fine, coarse = (grid, source) if grid.level > source.level else (source, grid)
    indices = np.arange(len(fine)), fine.ancestors(coarse.level)
    overlaps = sparse.coo_array((fine.areas, indices), (len(fine), len(coarse)))
    return (overlaps if fine is grid else overlaps.T).tocsr()


def _build_mesh_polygons(mesh: CellMesh, cells: np.ndarray) -> Polygons:
    counts = mesh.corner_counts[cells]
    is_used = np.arange(mesh.corners.shape[1]) < counts[:, None]
    return Polygons(to_vectors(*mesh.corners[cells][is_used].T), counts)


def _intersect_polygons(
    grid: Grid, build_sources: Callable[[np.ndarray], Polygons], source_count: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """As `compute_cell_overlaps`. `build_sources` returns the polygons of the source cells with the given indices."""
    groups = _group_pieces(build_sources, source_count)
    trees = [scipy.spatial.KDTree(pieces.centres, balanced_tree=False) for pieces in groups]
    max_radii = [pieces.radii.max() for pieces in groups]
    areas = np.empty(len(grid))

    def intersect_chunk(chunk: slice) -> sparse.csr_array:
        targets = trace_cells(grid, np.arange(chunk.start, chunk.stop), _TARGET_TOLERANCE)
        areas[chunk] = targets.compute_areas()
        centres, radii = targets.compute_bounding_circles()
        target_tree = scipy.spatial.KDTree(centres)
        entries = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
        for pieces, tree, max_radius in zip(groups, trees, max_radii, strict=True):
            pairs = target_tree.sparse_distance_matrix(tree, radii.max() + max_radius, output_type="ndarray")
            pairs = pairs[pairs["v"] < radii[pairs["i"]] + pieces.radii[pairs["j"]]]
            for start in range(0, len(pairs), _PAIRS_PER_CHUNK):
                batch = pairs[start : start + _PAIRS_PER_CHUNK]
                entries.append(_clip_pairs(targets, pieces, batch["i"], batch["j"]))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        overlaps = sparse.csr_array((values, (rows, columns)), (len(radii), source_count))
        overlaps.data[overlaps.data < _MIN_AREA_FRACTION * 4 * np.pi / max(len(grid), source_count)] = 0
        overlaps.eliminate_zeros()
        return overlaps * EARTH_RADIUS_KM**2

    chunk_size = max(1, _PAIRS_PER_CHUNK * len(grid) // max(len(grid), source_count))
    overlaps = stack_rows(map_slices(intersect_chunk, len(grid), chunk_size), source_count)
    return overlaps, areas * EARTH_RADIUS_KM**2


def _clip_pairs(
    targets: Polygons, pieces: _Pieces, target_indices: np.ndarray, piece_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the signed area in steradians, the target and the source cell of each pair that intersects."""
    polygons = targets.select(target_indices)
    for edge in range(pieces.normals.shape[1]):
        polygons, is_kept = polygons.clip(pieces.normals[piece_indices, edge])
        target_indices = target_indices[is_kept]
        piece_indices = piece_indices[is_kept]
    return polygons.compute_areas() * pieces.signs[piece_indices], target_indices, pieces.cells[piece_indices]


def _group_pieces(build_sources: Callable[[np.ndarray], Polygons], source_count: int) -> list[_Pieces]:
    """Return the pieces of all sources, grouped by edge count and by size, so that each group has one search radius."""
    chunks_by_key: dict[tuple[int, float], list[_Pieces]] = {}
    for start in range(0, source_count, _CELLS_PER_CHUNK):
        cells = np.arange(start, min(start + _CELLS_PER_CHUNK, source_count))
        for pieces in _split_into_pieces(build_sources(cells), cells):
            octaves = np.floor(np.log2(pieces.radii))
            for octave in np.unique(octaves):
                selected = _Pieces(*(values[octaves == octave] for values in pieces))
                chunks_by_key.setdefault((pieces.normals.shape[1], octave), []).append(selected)
    return [_Pieces(*map(np.concatenate, zip(*chunks_by_key.pop(key), strict=True))) for key in list(chunks_by_key)]


def _split_into_pieces(polygons: Polygons, cells: np.ndarray) -> Iterator[_Pieces]:
    """Yield the convex `polygons` whole, and the others as fans of triangles. They may run in either direction."""
    for count in np.unique(polygons.counts):
        indices = np.flatnonzero(polygons.counts == count)
        selected = polygons.select(indices)
        areas = selected.compute_areas()[:, None]
        corners = selected.vertices.reshape(-1, count, 3)
        corners[areas[:, 0] < 0] = corners[areas[:, 0] < 0, ::-1]
        min_areas = _MIN_AREA_FRACTION * np.abs(areas)
        turns = compute_triangle_area(np.roll(corners, 1, axis=1), corners, np.roll(corners, -1, axis=1))
        is_convex = (turns > min_areas).all(axis=1)
        yield _build_pieces(corners[is_convex], cells[indices[is_convex]], np.ones(is_convex.sum(), np.int8))

        fan = [(0, corner, corner + 1) for corner in range(1, count - 1)]
        triangles = corners[~is_convex][:, fan]  # (polygons, count − 2, 3, 3)
        triangle_areas = compute_triangle_area(*np.moveaxis(triangles, 2, 0))
        triangles[triangle_areas < 0] = triangles[triangle_areas < 0, ::-1]
        is_used = np.abs(triangle_areas) > min_areas[~is_convex]
        triangle_cells = cells[indices[~is_convex]].repeat(is_used.sum(axis=1))
        yield _build_pieces(triangles[is_used], triangle_cells, np.sign(triangle_areas[is_used]).astype(np.int8))


def _build_pieces(corners: np.ndarray, cells: np.ndarray, signs: np.ndarray) -> _Pieces:
    """`corners` is (pieces, edges, 3), anticlockwise."""
    normals = normalise_vectors(np.cross(corners, np.roll(corners, -1, axis=1) - corners))
    polygons = Polygons(corners.reshape(-1, 3), np.full(len(corners), corners.shape[1]))
    return _Pieces(cells, signs, normals, *polygons.compute_bounding_circles())
