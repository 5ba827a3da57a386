"""The dual of `Triangles`: one cell around each node. Twelve cells are pentagons, and the two polar ones are last."""

from functools import cached_property

import numpy as np
import scipy

from icoterra.grid.shapes.base import Shape, assign_kernel_indices, count_hexagonal_steps
from icoterra.grid.shapes.triangles import Triangles
from icoterra.grid.topology import MISSING, Halo, compute_z_order_codes

_POLAR_FACES = np.array([0, 5])  # the first of the five faces that meet at each pole


class Hexagons(Shape):
    """A diamond owns the nodes with i and j below `side`, numbered like the cells of `Squares`."""

    walls = 6

    def __len__(self) -> int:
        return super().__len__() + 2

    @cached_property
    def codes(self) -> np.ndarray:
        return compute_z_order_codes(self.level)

    @cached_property
    def indices(self) -> np.ndarray:
        polar_indices = np.column_stack([_POLAR_FACES, [0, self.side], [self.side, 0]]).astype(np.int32)
        return np.vstack([super().indices, polar_indices])

    @property
    def layout(self) -> np.ndarray:
        return np.append(self.raster, self._polar_cells)[:, None]

    @property
    def twins(self) -> np.ndarray:
        return np.append(super().twins, self._polar_cells)

    @property
    def _polar_cells(self) -> np.ndarray:
        return np.arange(len(self) - 2, len(self))

    @cached_property
    def _triangles(self) -> Triangles:
        return Triangles(self.tiling, self.level)

    @cached_property
    def _node_cells(self) -> np.ndarray:
        """(faces, side + 1, side + 1): the cell at each lattice node."""
        canonical = self._triangles.find_canonical_nodes().reshape(self.faces, self.side + 1, -1)
        cells = np.empty(canonical.size, np.int32)
        cells[canonical[*self.indices.T]] = np.arange(len(self))
        return cells[canonical]

    @cached_property
    def _triangle_fans(self) -> tuple[np.ndarray, np.ndarray]:
        """The (cells, 6) triangles around each cell's node, and the (cells, 6) corner index of that node in each."""
        face, i, j = self.indices[:-2].T
        polar_triangles = self._triangles.raster[_POLAR_FACES, [0, -1], [-1, 0]]
        first_triangles = np.append(self._triangles.raster[face, i, 2 * j], polar_triangles)
        first_corners = np.append(np.zeros_like(face), [1, 1])
        triangles, corners = self._triangles.find_corner_rings(first_triangles, first_corners)
        columns = np.arange(6) % (triangles != MISSING).sum(axis=1, keepdims=True)  # a pentagon repeats its first
        return np.take_along_axis(triangles, columns, axis=1), np.take_along_axis(corners, columns, axis=1)

    def _find_corner_cells(self, triangles: np.ndarray, corners: np.ndarray) -> np.ndarray:
        return self._node_cells.ravel()[self._triangles.corner_nodes[triangles, corners % 3]]

    def compute_centres(self) -> np.ndarray:
        return self.compute_lattice_nodes().reshape(self.faces, self.side + 1, -1, 3)[*self.indices.T]

    def compute_corners(self) -> tuple[np.ndarray, np.ndarray]:
        triangles, _ = self._triangle_fans
        return self._triangles.compute_centres(), triangles

    def find_canonical_nodes(self) -> np.ndarray:
        return np.arange(len(self._triangles))

    def interpolate_to_walls(
        self, cells: np.ndarray, along: np.ndarray, radial_fraction: np.ndarray | float = 1
    ) -> np.ndarray:
        """A wall runs from a triangle's centre through the midpoint of its edge to the next triangle's centre."""
        along = np.minimum(along, self.wall_counts[cells, None])
        nearest_corner = np.rint(along).astype(int)
        triangles, corners = (table[cells[:, None], nearest_corner % 6].ravel() for table in self._triangle_fans)
        offsets = (along - nearest_corner).ravel()
        fractions = np.broadcast_to(radial_fraction, along.shape).ravel()
        next_weights = fractions * (1 - np.where(offsets > 0, 2 * offsets, offsets)) / 3
        previous_weights = fractions * (1 + np.where(offsets > 0, offsets, 2 * offsets)) / 3
        rows = np.arange(len(offsets))
        weights = np.empty((len(offsets), 3))
        weights[rows, (corners + 1) % 3] = next_weights
        weights[rows, (corners + 2) % 3] = previous_weights
        weights[rows, corners] = 1 - next_weights - previous_weights
        return self._triangles.map_barycentric(triangles, weights).reshape(*along.shape, 3)

    def find_cells(self, face: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        u, v = i % 1, j % 1
        # The barycentric weights of the site's nodes (0, 0), (1, 0), (0, 1) and (1, 1).
        nearest_node = np.argmax([1 - np.maximum(u, v), u - v, v - u, np.minimum(u, v)], axis=0)
        return self._node_cells[face, i.astype(int) + nearest_node % 2, j.astype(int) + nearest_node // 2]

    @cached_property
    def wall_neighbours(self) -> np.ndarray:
        triangles, corners = self._triangle_fans
        neighbours = self._find_corner_cells(triangles, corners + 2)
        is_pentagon = triangles[:, 5] == triangles[:, 0]
        neighbours[is_pentagon, 5] = MISSING
        return neighbours

    @property
    def neighbours(self) -> np.ndarray:
        return self.wall_neighbours

    def build_halo(self, width: int) -> Halo:
        triangles, corners = self._triangles.unfold_faces(width)[..., 0]
        cells = self._find_corner_cells(triangles, corners)
        return Halo(cells, np.full_like(cells, MISSING))

    def build_polar_windows(self, radius: int) -> np.ndarray:
        """Return the (2 poles, 5 faces, 2 radius + 1, 2 radius + 1) cells around each pole, in each face's axes."""
        cells = self.build_halo(radius + 1).cells
        at_start = slice(1, 2 * radius + 2)
        at_end = slice(self.side + 1, None)
        return np.stack([cells[:5, at_start, at_end], cells[5:, at_end, at_start]])

    @staticmethod
    def build_kernel_indices(radius: int) -> np.ndarray:
        """Return the (1, 2 radius + 1, 2 radius + 1, 1) weight index of each kernel entry, or MISSING."""
        di, dj = np.indices((2 * radius + 1,) * 2) - radius
        rings = count_hexagonal_steps(di, dj)
        return assign_kernel_indices(np.stack([di, dj], axis=-1), rings, radius)[None, :, :, None]

    def find_parents(self, coarse: Shape) -> np.ndarray:
        return np.append(np.arange(len(self) - 2) // 4, [len(coarse) - 2, len(coarse) - 1])

    def compute_parent_fractions(self, coarse: Shape) -> "scipy.sparse.csr_array":
        """A coarse cell contains the cell at its centre, and half of each of that cell's neighbours."""
        central_cells = self.find_central_cells(coarse)
        children = np.column_stack([central_cells, self.wall_neighbours[central_cells]])
        parent, column = np.nonzero(children != MISSING)
        return scipy.sparse.csr_array((np.where(column == 0, 1, 0.5), (parent, children[parent, column])))

    def find_central_cells(self, coarse: Shape) -> np.ndarray:
        return np.append(np.arange(len(coarse) - 2) * 4 ** (self.level - coarse.level), self._polar_cells)
