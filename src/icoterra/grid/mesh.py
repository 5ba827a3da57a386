"""A diamond grid that is defined by its corners, with great-circle walls."""

from dataclasses import dataclass

import numpy as np

from icoterra.errors import InputError
from icoterra.grid.polyhedra import build_icosahedron
from icoterra.grid.sphere import compute_bilinear_weights, compute_dot_product, rotate_east
from icoterra.grid.topology import CORNERS, WALL_COLUMNS

_FULLER = build_icosahedron("fuller")
_WALL_TOLERANCE = 1e-13  # radians; a point this near a wall belongs to both cells


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """A `Tiling` with fivefold rotational symmetry. A cell's centre is the mean of its corners."""

    corners: np.ndarray  # (2, side + 1, side + 1, 3) unit vectors of diamonds 0 and 5; the others are their rotations
    vertices = _FULLER.vertices
    twin_faces = _FULLER.twin_faces
    is_j_major = _FULLER.is_j_major

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and np.array_equal(self.corners, other.corners)

    def __hash__(self) -> int:
        return hash(self.corners.tobytes())

    def __repr__(self) -> str:
        return f"<Mesh of side {self.side}>"

    @property
    def side(self) -> int:
        return self.corners.shape[1] - 1

    def coarsen(self, level: int) -> "Mesh":
        """Return the mesh at `level`. Each coarser level keeps every second corner."""
        if 2**level > self.side:
            raise InputError(
                f"level must be at most that of the mesh, {self.side.bit_length() - 1}; got {level}. "
                f"Optimise a mesh for level {level}."
            )
        stride = self.side >> level
        return Mesh(self.corners[:, ::stride, ::stride])

    def map_to_sphere(self, faces: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        positions = np.stack([u, v]) * self.side
        indices = np.minimum(positions.astype(int), self.side - 1)
        weights = np.moveaxis(compute_bilinear_weights(*(positions - indices)), -1, 0)[..., None]
        hemisphere, rotation = np.divmod(faces[:, None], 5)
        i, j = indices
        cell_corners = (self.corners[hemisphere, i + di, j + dj] for di, dj in CORNERS)
        vectors = np.asarray(sum(weight * corner for weight, corner in zip(weights, cell_corners, strict=True)))
        return rotate_east(vectors, 72 * rotation)

    def map_to_faces(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return an initial estimate, which `walk_to_cells` corrects."""
        return _FULLER.map_to_faces(lon, lat)


def walk_to_cells(cells: np.ndarray, points: np.ndarray, wall_normals: np.ndarray, neighbours: np.ndarray) -> None:
    """Update `cells` in place, stepping across walls until each contains its point of the (points, 3) `points`.

    `wall_normals` holds the (all cells, 4, 3) inward normals.
    """
    pending = np.arange(len(points))
    while len(pending):
        margins = compute_dot_product(wall_normals[cells[pending]], points[pending, None])
        is_outside = margins.min(axis=1) < -_WALL_TOLERANCE
        pending = pending[is_outside]
        walls = margins[is_outside].argmin(axis=1)
        cells[pending] = neighbours[cells[pending], np.take(WALL_COLUMNS, walls)]
