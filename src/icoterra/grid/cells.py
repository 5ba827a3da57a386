"""Cells of any shape in any orientation. All arrays are derived on first use."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from icoterra.arrays import to_float_array
from icoterra.errors import InputError
from icoterra.grid.mesh import Mesh, walk_to_cells
from icoterra.grid.shapes.base import Shape
from icoterra.grid.sphere import POINTS_PER_CHUNK, normalise_vectors, to_lonlat, to_vectors, view_frames
from icoterra.grid.topology import Halo
from icoterra.threads import map_slices


class Orientation(NamedTuple):
    """The rotation of a grid: east by `turn`, and then of its north pole along the meridian `lon` to `lat`.

    Args:
        lon: The longitude of the grid's north pole, in degrees east.
        lat: The latitude of the grid's north pole, in degrees north.
        turn: The rotation about the grid's polar axis, in degrees east.

    Example:
        >>> Grid("fuller", 4, Orientation(lon=10, lat=60, turn=0))
    """

    lon: float = 0.0
    lat: float = 90.0
    turn: float = 0.0

    def to_matrix(self) -> np.ndarray:
        """Return the (3, 3) rotation matrix, to be applied as `vectors @ matrix`."""
        return view_frames(self.lon - self.turn, 90).T @ view_frames(self.lon, self.lat)

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> "Orientation":
        """Return the orientation whose `to_matrix()` is `matrix`."""
        lon, lat = to_lonlat(matrix[2])
        unrotated_east = (view_frames(lon, lat) @ matrix.T)[0]
        east_lon = to_lonlat(unrotated_east)[0]
        return cls(float(lon), float(lat), float((lon + 270 - east_lon) % 360 - 180))


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Clear the writeable flag of `array` in place, and return it."""
    array.flags.writeable = False
    return array


class Cells(ABC):
    """The geometry and topology of a `Shape` under an `Orientation`."""

    orientation: Orientation

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # it is immutable, and every layer of a network holds one

    def __len__(self) -> int:
        return len(self.shape)

    @property
    def faces(self) -> int:
        """The number of faces, each of which holds a raster of cells."""
        return self.shape.faces

    @property
    def side(self) -> int:
        """The number of rows of cells on a face."""
        return self.shape.side

    @property
    def walls(self) -> int:
        """The number of walls of a cell: 3, 4 or 6."""
        return self.shape.walls

    @property
    def raster(self) -> np.ndarray:
        """(faces, side, side): the cell index at each (face, i, j).

        Triangles have twice as many columns. The two polar cells of hexagons are not included.
        """
        return make_read_only(self.shape.raster)

    @property
    def layout(self) -> np.ndarray:
        """(rows, columns): the cell index at each pixel of a network's activations."""
        return self.shape.layout

    @property
    def indices(self) -> np.ndarray:
        """(cells, 3): the face, i and j of each cell."""
        return make_read_only(self.shape.indices)

    def halo(self, width: int = 1) -> Halo:
        """Return `raster`, padded on each side by `width` rows of cells from the adjacent faces."""
        return self.shape.build_halo(width)

    @property
    def neighbours(self) -> np.ndarray:
        """(cells, maximum neighbour count): the cells that share a corner with each cell, padded with −1.

        For cells of four walls, columns 0–7 follow a 3 × 3 kernel row by row, without its centre. Where five faces
        meet, the kernel's corner holds two cells, and the second is in column 8. On `latlon`, the kernel continues
        across the pole. For other shapes, the first columns are the cells across the walls.
        """
        return make_read_only(self.shape.neighbours)

    @cached_property
    def twins(self) -> np.ndarray:
        """(cells,): the lowest index among the cells that are congruent by rotation about the grid's polar axis."""
        return make_read_only(self.shape.twins)

    @property
    def view_twins(self) -> np.ndarray:
        """(cells,): the lowest index among the cells with the same north-up view. On a tilted grid, the cell itself."""
        return self.twins if abs(self.orientation.lat) == 90 else np.arange(len(self))

    @cached_property
    def centre_vectors(self) -> np.ndarray:
        """(cells, 3): the cell centres as unit vectors."""
        return make_read_only(self.oriented(self.shape.compute_centres()))

    @cached_property
    def centres(self) -> np.ndarray:
        """(cells, 2): the lon and lat of the cell centres, in degrees."""
        lonlat = self.shape.compute_centre_lonlat() if self._is_unrotated else to_lonlat(self.centre_vectors)
        return make_read_only(lonlat)

    @cached_property
    def corners(self) -> np.ndarray:
        """(cells, walls, 2): the lon and lat of the corners in degrees, anticlockwise.

        A pentagon repeats its first corner at the end. The corners of a cell of four walls are (i, j), (i+1, j),
        (i+1, j+1) and (i, j+1).
        """
        vectors, corner_indices = self.shape.compute_corners()
        return make_read_only(to_lonlat(self.oriented(vectors)).take(corner_indices, axis=0))

    def on_walls(self, cells: ArrayLike, along: np.ndarray) -> np.ndarray:
        """Return (cells, points, 3) unit vectors on the walls of `cells`.

        `along` is the ([cells,] points) position on the outline, and equals k at corner k.
        """
        return self.oriented(self.shape.interpolate_to_walls(np.asarray(cells), along))

    def outlines(self, cells: ArrayLike, segments: int) -> np.ndarray:
        """Return (cells, walls × segments, 3) unit vectors along the curved walls, anticlockwise from corner 0."""
        return self.on_walls(cells, np.arange(self.walls * segments) / segments)

    def samples(self, count: int) -> np.ndarray:
        """Return (cells, at least count², 3) unit vectors, evenly distributed over each cell."""
        return self.centre_vectors[:, None] if count == 1 else self.oriented(self.shape.sample_points(count))

    def face_outlines(self, segments: int) -> np.ndarray:
        """Return (faces, 4 × segments, 3) unit vectors along the boundary of each face."""
        return self.oriented(self.shape.compute_face_outlines(segments))

    def locate(self, lon: ArrayLike, lat: ArrayLike) -> np.ndarray:
        """Return the cell that contains each point, in the broadcast shape of `lon` and `lat` (degrees)."""
        lon, lat = np.broadcast_arrays(to_float_array(lon), to_float_array(lat))
        flat_lon, flat_lat = lon.ravel(), lat.ravel()
        cells = np.empty(lon.size, np.int64)

        def fill_chunk(chunk: slice) -> None:
            cells[chunk] = self._locate_chunk(flat_lon[chunk], flat_lat[chunk])

        list(map_slices(fill_chunk, lon.size, 2 * POINTS_PER_CHUNK))
        return cells.reshape(lon.shape)[()]

    def _locate_chunk(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        _check_coordinates(lon, lat)
        if self._is_unrotated:
            grid_lon, grid_lat = lon, lat
        else:
            grid_lon, grid_lat = to_lonlat(to_vectors(lon, lat) @ self.orientation.to_matrix().T).T
        face, u, v = self.shape.tiling.map_to_faces(grid_lon, grid_lat)
        max_position = np.nextafter(self.side, 0)
        i = (u * self.side).clip(0, max_position)
        j = (v * self.side).clip(0, max_position)
        cells = self.shape.find_cells(face, i, j)
        if isinstance(self.shape.tiling, Mesh):
            walk_to_cells(cells, to_vectors(lon, lat), self._wall_normals, self.neighbours)
        return cells

    @property
    def _is_unrotated(self) -> bool:
        return self.orientation.lat == 90 and self.orientation.turn == 0

    @cached_property
    def _wall_normals(self) -> np.ndarray:
        corners = self.outlines(np.arange(len(self)), 1)
        return normalise_vectors(np.cross(corners, np.roll(corners, -1, axis=1) - corners))

    def oriented(self, vectors: np.ndarray) -> np.ndarray:
        """Rotate (..., 3) `vectors` of the unrotated grid by `orientation`, and scale them to unit length."""
        return normalise_vectors(vectors if self._is_unrotated else vectors @ self.orientation.to_matrix())


def _check_coordinates(lon: np.ndarray, lat: np.ndarray) -> None:
    if not np.isfinite(lon).all():
        raise InputError(f"lon must be finite; got {lon[~np.isfinite(lon)][0]}.")
    if not (lat.min() >= -90 and lat.max() <= 90):
        raise InputError(f"lat must be finite and within ±90°; got {lat[~(np.abs(lat) <= 90)][0]}.")


@dataclass(frozen=True)
class UnrotatedCells(Cells):
    """The cells of any `Shape` in the default orientation, whether or not it is one of the named grids."""

    cell_shape: Shape
    orientation = Orientation()

    @property
    def shape(self) -> Shape:
        return self.cell_shape
