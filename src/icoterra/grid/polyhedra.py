"""Polyhedra whose triangles pair up into quadrilateral faces."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from icoterra.grid.projections import PROJECTIONS, QUATERNARY, Projection, build_equal_area_projection
from icoterra.grid.sphere import POINTS_PER_CHUNK, normalise_vectors, rotate_east, to_vectors


@dataclass(frozen=True, eq=False)
class Polyhedron:
    """A `Tiling` of congruent faces. Each face is two triangles that mirror each other along u = v."""

    vertex_vectors: np.ndarray  # (vertices, 3)
    vertices: np.ndarray  # (faces, 4) indices into `vertex_vectors`
    projection: Projection  # on a triangle's vertices in the order (0, 0), off-diagonal, (1, 1)
    symmetry_order: int = 5  # of rotation about the polar axis
    is_j_major = False

    @cached_property
    def twin_faces(self) -> np.ndarray:
        centres = normalise_vectors(self.vertex_vectors[self.vertices].sum(axis=1))
        rotated = rotate_east(centres, 360 / self.symmetry_order * np.arange(self.symmetry_order)[:, None])
        return (rotated @ centres.T).argmax(axis=2).min(axis=0)

    @cached_property
    def _triangles(self) -> np.ndarray:
        """(2 × faces, 3, 3) vertex vectors. Triangles 2f and 2f + 1 are the halves of face f with u ≥ v and u < v."""
        return self.vertex_vectors[self.vertices[:, [[0, 1, 2], [0, 3, 2]]]].reshape(-1, 3, 3)

    def map_to_sphere(self, faces: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        flat_u, flat_v = u.ravel(), v.ravel()
        weights = np.empty((u.size, 4))
        for start in range(0, u.size, POINTS_PER_CHUNK):
            chunk = slice(start, start + POINTS_PER_CHUNK)
            weights[chunk] = self._compute_face_weights(flat_u[chunk], flat_v[chunk])
        return weights.reshape(*u.shape, 4) @ self.vertex_vectors[self.vertices[faces]]

    def map_to_faces(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # Half-angle tangents are faster than sines and cosines, and these vectors need not have unit length.
        lon_tangent, lat_tangent = np.tan(lon * (np.pi / 360)), np.tan(lat * (np.pi / 360))
        scaled_cos_lat = 1 - lat_tangent * lat_tangent
        lon_tangent_squared = lon_tangent * lon_tangent
        vectors = np.stack(
            [
                scaled_cos_lat * (1 - lon_tangent_squared),
                2 * scaled_cos_lat * lon_tangent,
                2 * lat_tangent * (1 + lon_tangent_squared),
            ]
        )
        boxes = (lat + 90).astype(np.int32) * 360 + (lon - 360 * np.floor(lon / 360)).astype(np.int32)
        triangles = self._triangle_lookup.take(boxes)
        weights = self._compute_triangle_weights(triangles, vectors)
        misses = np.flatnonzero(weights.min(axis=0) < 0)
        triangles[misses] = self._find_triangles(vectors[:, misses].T)
        # On an edge, rounding may leave a negative weight in every triangle.
        weights[:, misses] = self._compute_triangle_weights(triangles[misses], vectors[:, misses]).clip(min=0)
        weights /= weights.sum(axis=0)
        _, off_diagonal, diagonal_end = self.projection.to_plane(weights)
        half = triangles & 1
        return triangles >> 1, diagonal_end + off_diagonal * (1 - half), diagonal_end + off_diagonal * half

    def _find_triangles(self, vectors: np.ndarray) -> np.ndarray:
        """Adjacent triangles mirror each other, so the triangle with the nearest centre contains the point."""
        return np.argmax(vectors @ normalise_vectors(self._triangles.sum(axis=1)).T, axis=1)

    @cached_property
    def _triangle_lookup(self) -> np.ndarray:
        """The triangle at the centre of each 1° box, row-major from the south pole and 0°E: an initial estimate."""
        row, column = np.divmod(np.arange(182 * 360), 360)
        return self._find_triangles(to_vectors(column + 0.5, np.minimum(row - 89.5, 89.5)))

    @cached_property
    def _triangle_inverses(self) -> np.ndarray:
        return np.linalg.inv(self._triangles).T.copy()

    def _compute_triangle_weights(self, triangles: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return the (3, points) coefficients of the (3, points) `vectors` in the basis of each triangle's vertices."""
        return np.einsum("wkp,kp->wp", self._triangle_inverses.take(triangles, axis=2, mode="clip"), vectors)

    def _compute_face_weights(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return the (points, 4) weights of a face's vertices that give the direction of (u, v), on any face."""
        planar = np.stack([1 - np.maximum(u, v), np.abs(u - v), np.minimum(u, v)])
        diagonal_start, off_diagonal, diagonal_end = self.projection.to_sphere(planar)
        is_first_half = u >= v
        return np.stack(
            [diagonal_start, off_diagonal * is_first_half, diagonal_end, off_diagonal * ~is_first_half], axis=-1
        )


_RING = np.arange(5)
_NEXT = (_RING + 1) % 5
_RING_LATITUDE = np.degrees(np.arctan(0.5))
_POLES = np.array([[0, 0, 1], [0, 0, -1]])

# The icosahedron: five northern vertices, five southern ones, the north pole and the south pole.
VERTICES = np.concatenate(
    [to_vectors(-180 + 72 * _RING, _RING_LATITUDE), to_vectors(-144 + 72 * _RING, -_RING_LATITUDE), _POLES]
)

# Each diamond's vertices at (u, v) = (0, 0), (1, 0), (1, 1), (0, 1): west, south, east, north.
DIAMONDS = np.concatenate(
    [
        np.stack([_RING, 5 + _RING, _NEXT, np.full(5, 10)], axis=1),
        np.stack([5 + _RING, np.full(5, 11), 5 + _NEXT, _NEXT], axis=1),
    ]
)
_TRIANGLES = DIAMONDS[:, [[0, 1, 2], [2, 3, 0]]].reshape(20, 3).tolist()  # anticlockwise
# The triangle to the left of each directed edge.
_LEFT_TRIANGLE = {(triangle[k - 1], triangle[k]): index for index, triangle in enumerate(_TRIANGLES) for k in range(3)}
# Each edge once, directed southwards or else eastwards, so that rotation about the poles preserves its direction.
_EDGES = [
    (start, end)
    for start, end in _LEFT_TRIANGLE
    if (round(VERTICES[start, 2] - VERTICES[end, 2], 9), np.cross(VERTICES[start], VERTICES[end])[2]) > (0, 0)
]
# The vertices of the barycentric subdivision: those of the icosahedron, its triangles' centres, its edges' midpoints.
_SUBDIVISION = normalise_vectors(np.vstack([VERTICES, VERTICES[_TRIANGLES].sum(axis=1), VERTICES[_EDGES].sum(axis=1)]))
_CENTRE_OFFSET = len(VERTICES)
_MIDPOINT_OFFSET = len(VERTICES) + len(_TRIANGLES)


def build_icosahedron(projection: str) -> Polyhedron:
    """Return the tiling of ten diamonds. `projection` is a key of `PROJECTIONS`."""
    return Polyhedron(VERTICES, DIAMONDS, PROJECTIONS[projection])


def build_octahedron() -> Polyhedron:
    """Return a tiling of four faces from pole to pole, the first starting at 180°W."""
    ring = np.arange(4)
    faces = np.stack([ring, np.full(4, 5), (ring + 1) % 4, np.full(4, 4)], axis=1)
    return Polyhedron(np.vstack([to_vectors(-180 + 90 * ring, 0), _POLES]), faces, QUATERNARY, symmetry_order=4)


def build_triacontahedron() -> Polyhedron:
    """Return a tiling with a rhombus across each edge of the icosahedron, between the adjacent triangles' centres."""
    faces = np.array(
        [
            (_CENTRE_OFFSET + _LEFT_TRIANGLE[end, start], end, _CENTRE_OFFSET + _LEFT_TRIANGLE[start, end], start)
            for start, end in _EDGES
        ]
    )
    return Polyhedron(_SUBDIVISION, faces, build_equal_area_projection(_SUBDIVISION[faces[0, :3]], apex=1))


def build_disdyakis_triacontahedron() -> Polyhedron:
    """Return a tiling with three kites in each triangle of the icosahedron, each from a vertex to the centre."""

    def find_midpoint(a: int, b: int) -> int:
        return _MIDPOINT_OFFSET + _EDGES.index((a, b) if (a, b) in _EDGES else (b, a))

    faces = np.array(
        [
            (
                triangle[k],
                find_midpoint(triangle[k], triangle[k - 2]),
                _CENTRE_OFFSET + index,
                find_midpoint(triangle[k - 1], triangle[k]),
            )
            for index, triangle in enumerate(_TRIANGLES)
            for k in range(3)
        ]
    )
    return Polyhedron(_SUBDIVISION, faces, build_equal_area_projection(_SUBDIVISION[faces[0, :3]], apex=0))
