"""Numbering and adjacency of cells on quadrilateral faces, derived only from the vertices that faces share."""

from typing import NamedTuple

import numpy as np

from icoterra.threads import map_slices

# Offsets (di, dj) of the neighbours in columns 0–7 of a neighbour table: a 3 × 3 kernel without its centre.
NEIGHBOUR_OFFSETS = [(di, dj) for di in (-1, 0, 1) for dj in (-1, 0, 1) if di or dj]
# The unit square's corners, anticlockwise. Wall k runs from corner k to corner k + 1.
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
WALL_COLUMNS = [NEIGHBOUR_OFFSETS.index(offset) for offset in [(0, -1), (1, 0), (0, 1), (-1, 0)]]
MISSING = -1
_CELLS_PER_CHUNK = 2**14


def sample_square_outline(segments: int) -> np.ndarray:
    """Return (4 × segments, 2) points on the unit square's boundary, anticlockwise from (0, 0)."""
    return np.linspace(CORNERS, np.roll(CORNERS, -1, axis=0), segments, endpoint=False, axis=1).reshape(-1, 2)


def compute_z_order_codes(level: int) -> np.ndarray:
    """Return the (side, side) codes that interleave the bits of i and j, with the bit of i higher in each pair."""
    codes = np.zeros((1, 1), np.int32)
    for bit in range(level):
        codes = np.block([[codes, codes + 4**bit], [codes + 2 * 4**bit, codes + 3 * 4**bit]])
    return codes


def _index_walls(face_vertices: np.ndarray) -> dict[tuple[int, int], tuple[int, int]]:
    """Map each directed edge (start vertex, end vertex) to its (face, wall index)."""
    return {
        (start, end): (face, wall)
        for face, vertices in enumerate(face_vertices)
        for wall, (start, end) in enumerate(zip(vertices, np.roll(vertices, -1), strict=True))
    }


def compute_unfolding_rotations(face_vertices: np.ndarray) -> np.ndarray:
    """Return the (faces, faces) quarter turns that unfold all faces into the plane of each one, breadth first.

    For a row `rotations` of the result, the rasters `np.rot90(raster[face], -rotations[face])` have aligned axes.
    """
    walls = _index_walls(face_vertices)
    face_count = len(face_vertices)
    table = np.zeros((face_count, face_count), int)
    for root, rotations in enumerate(table):
        visited = [root]
        for face in visited:  # also the queue of the search, so it grows during the loop
            for wall in range(4):
                adjacent, adjacent_wall = walls[face_vertices[face, (wall + 1) % 4], face_vertices[face, wall]]
                if adjacent not in visited:
                    visited.append(adjacent)
                    rotations[adjacent] = (rotations[face] + adjacent_wall - wall - 2) % 4
    return table


class Halo(NamedTuple):
    """Each face's raster, padded with cells of adjacent faces. Both are (faces, side + 2 width, side + 2 width)."""

    cells: np.ndarray  # MISSING in a corner where three faces meet
    second: np.ndarray  # the second cell of each entry in a corner where five faces meet; MISSING elsewhere


def build_halo(face_vertices: np.ndarray, raster: np.ndarray, width: int) -> Halo:
    """Pad the (faces, side, side) `raster` by `width`, given the (faces, 4) anticlockwise `face_vertices`."""
    cells = np.pad(raster, [(0, 0), (width, width), (width, width)], constant_values=MISSING)
    second = np.full_like(cells, MISSING)
    walls = _index_walls(face_vertices)
    for (start, end), (face, wall) in walls.items():
        # Rotated by −k quarter turns, a face has its corner k at [0, 0] and its wall k along [:, 0].
        # The face across that wall or corner is rotated by a further half turn.
        adjacent, adjacent_wall = walls[end, start]
        adjacent_raster = np.rot90(raster[adjacent], 2 - adjacent_wall)
        np.rot90(cells[face], -wall)[width:-width, :width] = adjacent_raster[:, -width:]

        previous_adjacent, _ = walls[start, face_vertices[face, wall - 1]]
        diagonal_faces = [
            (other, corner)
            for other, corner in np.argwhere(face_vertices == start)
            if other not in {face, adjacent, previous_adjacent}
        ]
        for layer, (other, corner) in zip((cells, second), diagonal_faces, strict=False):
            np.rot90(layer[face], -wall)[:width, :width] = np.rot90(raster[other], 2 - corner)[-width:, -width:]
    return Halo(cells, second)


def build_neighbour_table(halo: Halo) -> np.ndarray:
    """Return (cells, 9 or 10) neighbours from a `halo` of width 1.

    Columns 0–7 follow `NEIGHBOUR_OFFSETS`. The others hold the cells of `halo.second`, or MISSING.
    """
    raster = halo.cells[:, 1:-1, 1:-1]
    side = raster.shape[1]
    halo_indices = np.empty(raster.size, np.int32)
    halo_indices[raster] = np.arange(halo.cells.size, dtype=np.int32).reshape(halo.cells.shape)[:, 1:-1, 1:-1]
    flat_offsets = np.array([*NEIGHBOUR_OFFSETS, (0, 0)]) @ [side + 2, 1]
    table = np.empty((raster.size, 9), raster.dtype)

    def fill_chunk(chunk: slice) -> None:
        table[chunk] = halo.cells.take(np.add.outer(flat_offsets, halo_indices[chunk])).T
        table[chunk, 8] = MISSING

    list(map_slices(fill_chunk, raster.size, _CELLS_PER_CHUNK))

    face, i, j = np.unravel_index(np.flatnonzero(halo.second != MISSING), halo.second.shape)
    corner_cells = raster[face, i.clip(max=side - 1), j.clip(max=side - 1)]
    # At level 0, a cell of the triacontahedron has two corners where five faces meet.
    is_repeated = np.append(False, corner_cells[1:] == corner_cells[:-1])
    if is_repeated.any():
        table = np.pad(table, [(0, 0), (0, 1)], constant_values=MISSING)
    table[corner_cells, 8 + is_repeated] = halo.second[face, i, j]
    return table
