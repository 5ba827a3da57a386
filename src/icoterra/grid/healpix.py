"""HEALPix (Górski et al. 2005). Faces have that paper's numbers, and (i, j) is its (x, y)."""

import numpy as np

_RING = np.arange(4)
_NEXT = np.roll(_RING, -1)
_PREVIOUS = np.roll(_RING, 1)
# Vertex indices: four each at 41.8°N and 41.8°S (from 0°) and on the equator (from 45°E), then the two poles.
_UPPER, _LOWER, _EQUATOR = 0, 4, 8
_NORTH = np.full(4, 12)
_SOUTH = np.full(4, 13)
# The face centres in the HEALPix projection, where each face is a diamond, in units of 45°.
_CENTRE_X = np.concatenate([2 * _RING + 1, 2 * _RING, 2 * _RING + 1])
_CENTRE_Y = np.repeat([1, 0, -1], 4)


class Healpix:
    """A `Tiling` of four northern, four equatorial and four southern faces, with corners south, east, north, west."""

    vertices = np.concatenate(
        [
            np.stack([_EQUATOR + _RING, _UPPER + _NEXT, _NORTH, _UPPER + _RING], axis=1),
            np.stack([_LOWER + _RING, _EQUATOR + _RING, _UPPER + _RING, _EQUATOR + _PREVIOUS], axis=1),
            np.stack([_SOUTH, _LOWER + _NEXT, _EQUATOR + _RING, _LOWER + _RING], axis=1),
        ]
    )
    twin_faces = np.repeat([0, 4, 8], 4)
    is_j_major = True  # gives the nested order

    def map_to_sphere(self, faces: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        y = _CENTRE_Y[faces, None] + (u + v - 1)
        face_width = np.minimum(2 - np.abs(y), 1)  # of a polar face at this y; 1 between the polar caps
        # 1 − |z| keeps full precision near the poles, where z does not.
        one_minus_z = np.where(face_width < 1, face_width**2 / 3, 1 - np.abs(y) * 2 / 3)
        lon = np.pi / 4 * (_CENTRE_X[faces, None] + (u - v) / np.maximum(face_width, 1e-300))
        radius = np.sqrt(one_minus_z * (2 - one_minus_z))
        return np.stack([radius * np.cos(lon), radius * np.sin(lon), np.copysign(1 - one_minus_z, y)], axis=-1)

    def map_to_faces(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # The tangent of half the angle from the nearer pole gives 1 − |z| at full precision.
        tangent_squared = np.square(np.tan((90 - np.abs(lat)) * (np.pi / 360)))
        depth = 6 * tangent_squared / (1 + tangent_squared)  # 3 (1 − |z|), which is 1 at the edge of a polar cap
        face_width = np.sqrt(np.minimum(depth, 1))
        # The term 1e-12 keeps rounding from moving a point into the gap between two polar faces.
        y = np.copysign(1.25 - 1e-12 - face_width / 2 - np.maximum(depth, 1) / 4, lat)
        lon_in_quadrants = lon / 90
        quadrant = np.floor(lon_in_quadrants)
        x = quadrant + 1 + (lon_in_quadrants - quadrant - 0.5) * face_width
        # The faces are the unit squares of these two diagonal axes.
        north_east, south_east = x + y, x - y
        north_east_index, south_east_index = np.floor(north_east), np.floor(south_east)
        face_row = north_east_index - south_east_index  # 1 in the north, 0 on the equator, −1 in the south
        face_column = ((north_east_index + south_east_index - np.abs(face_row)) / 2).astype(np.int32) & 3
        face = (4 - 4 * face_row).astype(np.int32) + face_column
        return face, north_east - north_east_index, 1 + south_east_index - south_east
