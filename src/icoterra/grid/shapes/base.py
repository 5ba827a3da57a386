"""The interface of a cell shape. All geometry is in the default orientation, and vectors may have any length."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy

from icoterra.grid.sphere import to_lonlat
from icoterra.grid.tiling import Tiling
from icoterra.grid.topology import CORNERS, MISSING, Halo, sample_square_outline


@dataclass(frozen=True)
class Shape(ABC):
    """Cells on a lattice of `side` × `side` sites on each face. A cell's wall k runs from corner k to corner k + 1."""

    tiling: Tiling
    level: int
    walls: ClassVar[int]  # a cell with fewer walls lacks the last one, and repeats its first corner
    cells_per_site: ClassVar[int] = 1

    def __len__(self) -> int:
        return self.faces * self.cells_per_site * self.side**2

    @property
    def faces(self) -> int:
        return len(self.tiling.vertices)

    @property
    def side(self) -> int:
        return 2**self.level

    # Numbering

    @property
    @abstractmethod
    def codes(self) -> np.ndarray:
        """(side, side × cells_per_site): the cell indices of face 0. Face f adds f × `codes.size`."""

    @cached_property
    def raster(self) -> np.ndarray:
        return self.codes.size * np.arange(self.faces, dtype=np.int32)[:, None, None] + self.codes

    @cached_property
    def indices(self) -> np.ndarray:
        indices = np.empty((self.faces, self.codes.size, 3), np.int32)
        indices[..., 0] = np.arange(self.faces)[:, None]
        indices[:, self.codes.ravel(), 1:] = np.indices(self.codes.shape).reshape(2, -1).T
        return indices.reshape(-1, 3)

    @property
    def layout(self) -> np.ndarray:
        """(rows, columns): the cell index at each pixel of a network's activations."""
        return self.raster.reshape(self.faces * self.side, -1)

    @property
    def twins(self) -> np.ndarray:
        return (self.tiling.twin_faces[:, None] * self.codes.size + np.arange(self.codes.size)).ravel()

    # Geometry

    @abstractmethod
    def compute_centres(self) -> np.ndarray:
        """Return the (cells, 3) centre vectors."""

    def compute_centre_lonlat(self) -> np.ndarray:
        """Return the (cells, 2) lon and lat of the centres, in degrees."""
        return to_lonlat(self.compute_centres())

    @abstractmethod
    def compute_corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (nodes, 3) vectors, and the (cells, walls) node index of each corner."""

    @abstractmethod
    def interpolate_to_walls(
        self, cells: np.ndarray, along: np.ndarray, radial_fraction: np.ndarray | float = 1
    ) -> np.ndarray:
        """Return (cells, points, 3) vectors between the centres of `cells` and their outlines.

        `along` is the ([cells,] points) position on the outline, from 0 to `walls`. `radial_fraction` is 0 at the
        centre and 1 on the outline.
        """

    @abstractmethod
    def find_cells(self, face: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Return the cells that contain the lattice positions `i` and `j`, which are floats in [0, side)."""

    def map_to_sphere(self, faces: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Return (faces, points, 3) vectors at the ([faces,] points) lattice positions `i` and `j`."""
        return self.tiling.map_to_sphere(faces, i / self.side, j / self.side)

    def compute_lattice_nodes(self) -> np.ndarray:
        """Return the (faces × (side + 1)², 3) vectors of the lattice nodes, row-major within each face."""
        stride = self.side + 1
        i, j = np.divmod(np.arange(stride**2), stride)
        return self.map_to_sphere(np.arange(self.faces), i, j).reshape(-1, 3)

    def find_canonical_nodes(self) -> np.ndarray:
        """Return, for each node of `compute_corners`, the lowest index of a node at the same position.

        Nodes coincide on the boundaries of faces.
        """
        nodes = np.arange(self.faces * (self.side + 1) ** 2).reshape(self.faces, self.side + 1, -1)
        canonical = nodes.flatten()
        vertices = self.tiling.vertices
        nodes_by_edge = {
            (face_vertices[k], face_vertices[(k + 1) % 4]): np.rot90(nodes[face], -k)[:, 0]
            for face, face_vertices in enumerate(vertices)
            for k in range(4)
        }
        for (start, end), edge_nodes in nodes_by_edge.items():
            canonical[edge_nodes] = np.minimum(edge_nodes, nodes_by_edge[end, start][::-1])
        face_corner_nodes = nodes[:, *(CORNERS * self.side).T]
        for vertex in np.unique(vertices):
            vertex_nodes = face_corner_nodes[vertices == vertex]
            canonical[vertex_nodes] = vertex_nodes.min()
        return canonical

    def sample_points(self, count: int) -> np.ndarray:
        """Return (cells, at least count², 3) vectors: the centroids of equal triangles in each centre–wall sector."""
        row_count = math.ceil(count / math.sqrt(self.walls))
        triangles = np.indices((row_count, row_count, 2)).reshape(3, -1)
        # The barycentric weights of the wall's two corners.
        start_weight, end_weight = (triangles[:2] + (1 + triangles[2]) / 3) / row_count
        wall_weight = start_weight + end_weight
        is_inside = wall_weight < 1
        radial_fraction = np.tile(wall_weight[is_inside], self.walls)
        along = (np.arange(self.walls)[:, None] + (end_weight / wall_weight)[is_inside]).ravel()
        has_wall = along < self.wall_counts[:, None]
        return self.interpolate_to_walls(np.arange(len(self)), along, radial_fraction * has_wall)

    def compute_face_outlines(self, segments: int) -> np.ndarray:
        """Return (faces, 4 × segments, 3) vectors along the boundary of each face."""
        i, j = (self.side * sample_square_outline(segments)).T
        return self.map_to_sphere(np.arange(self.faces), i, j)

    # Adjacency

    @property
    @abstractmethod
    def wall_neighbours(self) -> np.ndarray:
        """(cells, walls): the cell across each wall, or MISSING."""

    @property
    @abstractmethod
    def neighbours(self) -> np.ndarray: ...

    @abstractmethod
    def build_halo(self, width: int) -> Halo:
        """Return `raster`, padded by `width` sites on each side."""

    @cached_property
    def wall_counts(self) -> np.ndarray:
        return (self.wall_neighbours != MISSING).sum(axis=1)

    def cross_walls(self, cells: np.ndarray, walls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells across `walls` of `cells`, and the index of that wall in each of them."""
        neighbours = self.wall_neighbours[cells, walls]
        return neighbours, (self.wall_neighbours[neighbours] == cells[..., None]).argmax(axis=-1)

    def find_corner_rings(self, cells: np.ndarray, corners: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells that meet at `corners` of `cells`, and the index of that corner in each of them.

        Both are (cells, maximum ring size). A ring runs anticlockwise from its cell, and is padded with MISSING.
        """
        rings = [cells]
        corner_indices = [corners % self.wall_counts[cells]]
        current = cells
        is_closed = np.zeros(len(cells), bool)
        while True:
            current, corner_index = self.cross_walls(current, (corner_indices[-1] - 1) % self.wall_counts[current])
            is_closed |= current == cells
            if is_closed.all():
                return np.column_stack(rings), np.column_stack(corner_indices)
            rings.append(np.where(is_closed, MISSING, current))
            corner_indices.append(corner_index)

    def find_seam_walls(self) -> np.ndarray:
        """Return a (cells, walls) mask of the walls across which the kernel rotates.

        Across any other wall, a step and then a step in the opposite direction return to the cell.
        """
        opposite_walls = np.roll(np.arange(self.walls), self.walls // 2)
        round_trip = self.wall_neighbours[self.wall_neighbours, opposite_walls]
        return (round_trip != np.arange(len(self))[:, None]) & (self.wall_neighbours != MISSING)

    def find_stencil_cells(self) -> np.ndarray:
        """Return the (cells, stencil size) cells to which each cell's derivatives are fitted, padded with MISSING."""
        return self.neighbours

    # Hierarchy. `coarse` is the same shape at a lower level.

    def find_parents(self, coarse: "Shape") -> np.ndarray:
        """Return each cell's (cells,) parent in `coarse`, which is at `level - 1`."""
        return np.arange(len(self)) // 4

    def compute_parent_fractions(self, coarse: "Shape") -> "scipy.sparse.csr_array":
        """Return the (coarse cells, cells) fraction of each cell in each cell of `coarse`, which is at `level - 1`."""
        return scipy.sparse.csr_array((np.ones(len(self)), (self.find_parents(coarse), np.arange(len(self)))))

    @abstractmethod
    def find_central_cells(self, coarse: "Shape") -> np.ndarray:
        """Return the (coarse cells,) cell at the centre of each cell of `coarse`, which is at any lower level."""


def interpolate_in_polygon(corners: np.ndarray, along: np.ndarray, radial_fraction: np.ndarray | float) -> np.ndarray:
    """Return (..., 2) positions in the planar polygon `corners`. See `Shape.interpolate_to_walls` for the arguments."""
    closed = np.vstack([corners, corners[:1]])
    wall_points = np.stack([np.interp(along, np.arange(len(closed)), axis) for axis in closed.T], axis=-1)
    return wall_points + (1 - np.asarray(radial_fraction))[..., None] * (corners.mean(axis=0) - wall_points)


def assign_kernel_indices(offsets: np.ndarray, rings: np.ndarray, radius: int) -> np.ndarray:
    """Return the weight index of each kernel entry, ordered by ring and then anticlockwise; MISSING beyond `radius`.

    `offsets` holds the (..., 2) steps along i and j, whose axes are 120° apart, and `rings` the (...) ring numbers.
    """
    azimuths = np.angle(offsets @ [1, np.exp(2j * np.pi / 3)] * np.exp(1e-6j)) % (2 * np.pi)
    ranks = np.argsort(np.lexsort([azimuths.ravel(), rings.ravel()])).reshape(rings.shape)
    return np.where(rings <= radius, ranks, MISSING)


def count_hexagonal_steps(di: np.ndarray, dj: np.ndarray) -> np.ndarray:
    """Return the number of edges of the triangular lattice between two nodes at the offset (`di`, `dj`)."""
    return np.maximum(np.maximum(abs(di), abs(dj)), abs(di - dj))
