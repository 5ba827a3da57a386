"""Cells of four walls. A cell's index is its face × 4^level, plus the Z-order code of (i, j)."""

from functools import cached_property

import numpy as np

from icoterra.errors import InputError
from icoterra.grid import topology
from icoterra.grid.shapes.base import Shape, interpolate_in_polygon
from icoterra.grid.sphere import POINTS_PER_CHUNK, to_lonlat
from icoterra.threads import map_slices


class Squares(Shape):
    walls = 4

    @cached_property
    def codes(self) -> np.ndarray:
        codes = topology.compute_z_order_codes(self.level)
        return codes.T.copy() if self.tiling.is_j_major else codes

    def _compute_centre_positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lattice positions i and j of one face's cell centres, in cell order."""
        sites = np.empty(self.codes.size, np.int32)
        sites[self.codes.ravel()] = np.arange(self.codes.size)
        return sites // self.side + 0.5, sites % self.side + 0.5

    def compute_centres(self) -> np.ndarray:
        return self.map_to_sphere(np.arange(self.faces), *self._compute_centre_positions()).reshape(-1, 3)

    def compute_centre_lonlat(self) -> np.ndarray:
        """Twin faces differ only by a longitude offset, so only one face of each set is projected."""
        i, j = self._compute_centre_positions()
        unique_faces, inverse = np.unique(self.tiling.twin_faces, return_inverse=True)
        half = np.array([0.5])
        face_lon = to_lonlat(self.tiling.map_to_sphere(np.arange(self.faces), half, half))[:, 0, 0]
        lon_offsets = (face_lon - face_lon[self.tiling.twin_faces]).round(9) % 360
        lonlat = np.empty((self.faces, self.codes.size, 2))

        def fill_chunk(chunk: slice) -> None:
            unique_lonlat = to_lonlat(self.map_to_sphere(unique_faces, i[chunk], j[chunk]))
            for face in range(self.faces):
                lonlat[face, chunk] = unique_lonlat[inverse[face]]
                lon = lonlat[face, chunk, 0] + lon_offsets[face]
                lonlat[face, chunk, 0] = lon - 360.0 * (lon > 180)

        list(map_slices(fill_chunk, self.codes.size, POINTS_PER_CHUNK))
        return lonlat.reshape(-1, 2)

    def compute_corners(self) -> tuple[np.ndarray, np.ndarray]:
        stride = self.side + 1
        first_nodes = self.indices @ [stride**2, stride, 1]
        return self.compute_lattice_nodes(), first_nodes[:, None] + topology.CORNERS @ [stride, 1]

    def map_cell_offsets(self, cells: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return (cells, points, 3) vectors at ([cells,] points, 2) `offsets` from corner 0, in cell widths."""
        face, i, j = self.indices[cells].T
        return self.map_to_sphere(face, i[:, None] + offsets[..., 0], j[:, None] + offsets[..., 1])

    def interpolate_to_walls(
        self, cells: np.ndarray, along: np.ndarray, radial_fraction: np.ndarray | float = 1
    ) -> np.ndarray:
        return self.map_cell_offsets(cells, interpolate_in_polygon(topology.CORNERS, along, radial_fraction))

    def sample_points(self, count: int) -> np.ndarray:
        offsets = (np.indices((count, count)).reshape(2, -1).T + 0.5) / count
        return self.map_cell_offsets(np.arange(len(self)), offsets)

    def find_cells(self, face: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self.raster.take((face * self.side + i.astype(np.int32)) * self.side + j.astype(np.int32))

    def build_halo(self, width: int) -> topology.Halo:
        self._check_halo_width(width)
        return topology.build_halo(self.tiling.vertices, self.raster, width)

    def _check_halo_width(self, width: int) -> None:
        if not 1 <= width <= self.side:
            raise InputError(
                f"The halo width, or kernel radius, must be 1 to {self.side} cells at level {self.level}; got {width}."
            )

    @cached_property
    def neighbours(self) -> np.ndarray:
        return topology.build_neighbour_table(self.build_halo(1))

    @cached_property
    def wall_neighbours(self) -> np.ndarray:
        return self.neighbours[:, topology.WALL_COLUMNS]

    def find_central_cells(self, coarse: Shape) -> np.ndarray:
        """A block of even side has no central cell. The one east of its centre is used, which favours neither pole."""
        face, coarse_i, coarse_j = coarse.indices.T
        i, j = (2 * np.stack([coarse_i, coarse_j]) + 1) * self.side // (2 * coarse.side)
        return self.raster[face, i, j]
