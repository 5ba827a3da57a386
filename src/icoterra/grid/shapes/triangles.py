"""Triangular cells: each lattice site is split along i = j. The children of cell c are 4c to 4c + 3."""

from functools import cached_property

import numpy as np

from icoterra.grid.shapes.base import Shape, assign_kernel_indices, count_hexagonal_steps, interpolate_in_polygon
from icoterra.grid.topology import MISSING, Halo

# The corners of a site's first half, where i ≥ j. The second half is the first rotated by 180°.
_CORNERS = np.array([(0, 0), (1, 0), (1, 1)])
_J_STEP_WALL, _I_STEP_WALL, _DIAGONAL_WALL = range(3)  # a step along j crosses wall 0, and one along i wall 1
_CHILDREN = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 0, 1)]  # (di, dj, half) within a first half; the central one last


def _to_site_offsets(offsets: np.ndarray, is_second_half: np.ndarray) -> np.ndarray:
    """Rotate the ([cells,] points, 2) `offsets` in a first half by 180° wherever `is_second_half`."""
    return np.where(is_second_half[..., None, None], 1 - offsets, offsets)


class Triangles(Shape):
    """Column 2j of the raster is the first half of the site (i, j), and column 2j + 1 the second."""

    walls = 3
    cells_per_site = 2

    @cached_property
    def codes(self) -> np.ndarray:
        codes = np.array([[[0, 1]]], np.int32)
        for _ in range(self.level):
            refined = np.empty((2 * len(codes), 2 * len(codes), 2), np.int32)
            for child, (i, j, half) in enumerate(_CHILDREN):
                refined[i::2, j::2, half] = 4 * codes[..., 0] + child
                refined[1 - i :: 2, 1 - j :: 2, 1 - half] = 4 * codes[..., 1] + child
            codes = refined
        return codes.reshape(self.side, -1)

    def _compute_positions(self, cells: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return (2, cells, points) lattice positions i and j, from ([cells,] points, 2) `offsets` in a first half."""
        _, i, column = self.indices[cells].T
        sites = np.column_stack([i, column // 2])[:, None]
        return np.moveaxis(sites + _to_site_offsets(offsets, column % 2 == 1), -1, 0)

    def compute_centres(self) -> np.ndarray:
        i, j = self._compute_positions(np.arange(self.codes.size), _CORNERS.mean(axis=0, keepdims=True))[..., 0]
        return self.map_to_sphere(np.arange(self.faces), i, j).reshape(-1, 3)

    def compute_corners(self) -> tuple[np.ndarray, np.ndarray]:
        return self.compute_lattice_nodes(), self.corner_nodes

    @cached_property
    def corner_nodes(self) -> np.ndarray:
        """(cells, 3): the index of each corner in `compute_lattice_nodes()`."""
        stride = self.side + 1
        i, j = self._compute_positions(np.arange(self.codes.size), _CORNERS)
        return (np.arange(self.faces)[:, None, None] * stride**2 + i * stride + j).reshape(-1, 3)

    def interpolate_to_walls(
        self, cells: np.ndarray, along: np.ndarray, radial_fraction: np.ndarray | float = 1
    ) -> np.ndarray:
        i, j = self._compute_positions(cells, interpolate_in_polygon(_CORNERS, along, radial_fraction))
        return self.map_to_sphere(self.indices[cells, 0], i, j)

    def map_barycentric(self, cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return (cells, 3) vectors at the (cells, 3) planar barycentric coordinates `weights` in `cells`."""
        i, j = self._compute_positions(cells, (weights @ _CORNERS)[:, None])
        return self.map_to_sphere(self.indices[cells, 0], i, j)[:, 0]

    def find_cells(self, face: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self.raster[face, i.astype(int), 2 * j.astype(int) + (i % 1 < j % 1)]

    @cached_property
    def wall_neighbours(self) -> np.ndarray:
        starts = self.find_canonical_nodes()[self.corner_nodes]
        ends = np.roll(starts, -1, axis=1)
        # Sorting by the unordered pair of end nodes makes the two sides of each wall consecutive.
        wall_keys = np.minimum(starts, ends) * 2**32 + np.maximum(starts, ends)
        wall_pairs = np.argsort(wall_keys, axis=None).reshape(-1, 2)
        neighbours = np.empty(starts.size, np.int32)
        neighbours[wall_pairs] = wall_pairs[:, ::-1] // 3
        return neighbours.reshape(-1, 3)

    @cached_property
    def neighbours(self) -> np.ndarray:
        cells = np.arange(len(self), dtype=np.int32)
        columns = [self.wall_neighbours]
        for corner in range(3):
            # A ring starts with the cell and one wall neighbour, and ends with another wall neighbour.
            ring = self.find_corner_rings(cells, corner)[0][:, 2:]
            columns.append(np.where(ring == self.wall_neighbours[:, [corner]], MISSING, ring))
        table = np.hstack(columns)
        table = np.take_along_axis(table, np.argsort(table == MISSING, axis=1, kind="stable"), axis=1)
        return table[:, (table != MISSING).any(axis=0)]

    def find_seam_walls(self) -> np.ndarray:
        """Within a face, a wall has the same index on both sides, and separates a first half from a second."""
        neighbours, neighbour_walls = self.cross_walls(np.arange(len(self))[:, None], np.arange(3))
        halves = self.indices[:, 2] % 2
        return (neighbour_walls != np.arange(3)) | (halves[neighbours] == halves[:, None])

    def unfold_faces(self, width: int) -> np.ndarray:
        """Return each face, padded by `width` unfolded sites, as (2, faces, side + 2 width, side + 2 width, 2 halves).

        Entry 0 of the first axis is the cell. Entry 1 is its rotation: the index of its corner at corner 0's position.
        """
        cells = self.raster.reshape(self.faces, self.side, self.side, 2)
        sites = np.stack([cells, np.zeros_like(cells)])
        for axis, wall, leading_half in ((3, _J_STEP_WALL, 0), (2, _I_STEP_WALL, 1)):
            before = self._extend_boundary(sites.take(0, axis), wall, leading_half, width)
            after = self._extend_boundary(sites.take(-1, axis), wall, 1 - leading_half, width)
            sites = np.concatenate([np.stack(before[::-1], axis), sites, np.stack(after, axis)], axis)
        return sites

    def _extend_boundary(self, boundary: np.ndarray, wall: int, outer_half: int, width: int) -> list[np.ndarray]:
        """Return the `width` rows of sites beyond the row `boundary`, whose `outer_half` has `wall` on the outside."""
        rows = [boundary]
        for _ in range(width):
            inner = self._cross_unfolded_wall(rows[-1][..., outer_half], wall)
            outer = self._cross_unfolded_wall(inner, _DIAGONAL_WALL)
            rows.append(np.stack([inner, outer] if outer_half else [outer, inner], axis=-1))
        return rows[1:]

    def _cross_unfolded_wall(self, triangles: np.ndarray, wall: int) -> np.ndarray:
        """Return the (2, ...) cells and rotations across `wall` of the (2, ...) cells and rotations `triangles`."""
        cells, rotations = triangles
        neighbours, neighbour_walls = self.cross_walls(cells, (wall + rotations) % 3)
        return np.stack([neighbours, (neighbour_walls - wall) % 3])

    def build_halo(self, width: int) -> Halo:
        cells = self.unfold_faces(width)[0].reshape(self.faces, self.side + 2 * width, -1)
        return Halo(cells, np.full_like(cells, MISSING))

    @staticmethod
    def build_kernel_indices(radius: int) -> np.ndarray:
        """Return the (2 output halves, 2 radius + 1, 2 radius + 1, 2 input halves) weight indices, or MISSING.

        The cells of each ring share a corner with the previous ring. Both output halves order theirs by direction.
        """
        sites = np.moveaxis(np.indices((2 * radius + 1,) * 2), 0, -1) - radius
        corners_by_half = _to_site_offsets(_CORNERS, np.array([False, True]))
        input_corners = sites[:, :, None, None] + corners_by_half
        kernels = []
        for output_corners in corners_by_half:
            di, dj = np.moveaxis(input_corners[..., None, :] - output_corners, -1, 0)
            corner_distances = count_hexagonal_steps(di, dj).min(axis=(-2, -1))
            offsets = input_corners.mean(axis=-2) - output_corners.mean(axis=0)
            rings = np.where(np.abs(offsets).sum(axis=-1) < 1e-9, 0, 1 + corner_distances)
            kernels.append(assign_kernel_indices(offsets, rings, radius))
        return np.stack(kernels)

    def find_central_cells(self, coarse: Shape) -> np.ndarray:
        return (np.arange(len(coarse)) + 1) * (len(self) // len(coarse)) - 1
