"""Boxes of latitude and longitude, numbered row-major from the north pole and from 180°W."""

from functools import cached_property

import numpy as np
import scipy

from icoterra.grid.shapes.base import Shape
from icoterra.grid.shapes.squares import Squares
from icoterra.grid.sphere import to_vectors
from icoterra.grid.topology import MISSING, NEIGHBOUR_OFFSETS, Halo


class Hemispheres:
    """A `Tiling` of two faces, west and east. On each, u runs south and v east."""

    vertices = np.array([[0, 1, 1, 0], [0, 1, 1, 0]])
    twin_faces = np.zeros(2, int)
    is_j_major = False

    def map_to_sphere(self, faces: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return to_vectors(180 * (faces[:, None] - 1 + v), 90 - 180 * u)

    def map_to_faces(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # Round coordinates lie on walls. The term 1e-10 assigns them to the east and south, regardless of rounding.
        face, v = np.divmod((lon + 180 + 1e-10) / 180, 1)
        u = (90 - lat + 1e-10) / 180
        return face.astype(int) % 2, u, v


class LatLon(Squares):
    @property
    def side(self) -> int:
        """From level 2 on, this gives steps of 20°, 10°, 5° and so on, and 1.25% more cells than a diamond grid."""
        return 9 * 2**self.level // 4

    @property
    def _image(self) -> np.ndarray:
        """(side, 2 × side): the cell at each pixel of the equirectangular image."""
        return np.arange(len(self), dtype=np.int32).reshape(self.side, -1)

    @cached_property
    def raster(self) -> np.ndarray:
        return np.stack(np.hsplit(self._image, 2))

    @cached_property
    def indices(self) -> np.ndarray:
        i, face, j = np.indices((self.side, 2, self.side), np.int32).reshape(3, -1)
        return np.column_stack([face, i, j])

    @property
    def twins(self) -> np.ndarray:
        return np.tile(self.raster[0], 2).ravel()

    def compute_centres(self) -> np.ndarray:
        return self.sample_points(1)[:, 0]

    def compute_centre_lonlat(self) -> np.ndarray:
        columns_and_rows = np.indices(self._image.shape)[::-1].reshape(2, -1).T
        return 180 * (columns_and_rows + 0.5) / self.side * [1, -1] + [-180, 90]

    def find_canonical_nodes(self) -> np.ndarray:
        canonical = np.arange(2 * (self.side + 1) ** 2).reshape(2, self.side + 1, -1)
        canonical[1, :, 0] = canonical[0, :, -1]  # prime meridian
        canonical[1, :, -1] = canonical[0, :, 0]  # antimeridian
        canonical[:, 0] = canonical[0, 0, 0]  # north pole
        canonical[:, -1] = canonical[0, -1, 0]  # south pole
        return canonical.ravel()

    def build_halo(self, width: int) -> Halo:
        """Beyond a pole, the rows continue in reverse order on the other hemisphere."""
        self._check_halo_width(width)
        across_poles = self.raster[::-1, ::-1]
        rows = np.concatenate([across_poles[:, -width:], self.raster, across_poles[:, :width]], axis=1)
        cells = np.concatenate([rows[::-1, :, -width:], rows, rows[::-1, :, :width]], axis=2)
        return Halo(cells, np.full_like(cells, MISSING))

    def find_stencil_cells(self) -> np.ndarray:
        """The column stride grows as the meridians converge, which keeps the stencil as wide as it is high."""
        row, column = np.divmod(np.arange(len(self))[:, None], 2 * self.side)
        cos_lat = np.sin(np.pi * (row + 0.5) / self.side)
        column_strides = np.rint(1 / cos_lat).clip(max=self.side // 3).clip(min=1).astype(int)
        row_offsets, column_offsets = np.transpose(NEIGHBOUR_OFFSETS)
        rows = row + row_offsets
        crosses_pole = (rows < 0) | (rows >= self.side)
        columns = (column + column_offsets * column_strides + crosses_pole * self.side) % (2 * self.side)
        return self._image[rows.clip(0, self.side - 1), columns]

    def find_parents(self, coarse: Shape) -> np.ndarray:
        face, i, j = self.indices.T
        coarse_i, coarse_j = (np.stack([i, j]) + 0.5) * coarse.side / self.side
        return coarse.find_cells(face, coarse_i, coarse_j)

    def compute_parent_fractions(self, coarse: Shape) -> "scipy.sparse.csr_array":
        relative_edges = np.linspace(0, self.side, coarse.side + 1)[:, None] - np.arange(self.side)
        row_fractions = scipy.sparse.csr_array(np.diff(relative_edges.clip(0, 1), axis=0))
        column_fractions = scipy.sparse.block_diag([row_fractions, row_fractions])
        return scipy.sparse.kron(row_fractions, column_fractions, "csr")
