"""The interface of a tiling: quadrilateral faces that cover the sphere, each with a map from the unit square."""

from typing import Protocol

import numpy as np


class Tiling(Protocol):
    """A position on a face is (u, v) = (i, j) / side. Seen from outside, the v axis is anticlockwise from u."""

    @property
    def vertices(self) -> np.ndarray:
        """(faces, 4) vertex indices at (u, v) = (0, 0), (1, 0), (1, 1), (0, 1). They determine the halos."""

    @property
    def twin_faces(self) -> np.ndarray:
        """(faces,): the lowest face that each maps to under the rotations about the poles that keep (u, v)."""

    @property
    def is_j_major(self) -> bool:
        """Whether j, rather than i, supplies the higher bit of each pair in a cell's Z-order code."""

    def map_to_sphere(self, faces: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return (faces, points, 3) vectors of any length. `u` and `v` are (faces, points), or (points,) for all."""

    def map_to_faces(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the face, u and v of (points,) `lon` and `lat` in degrees."""
