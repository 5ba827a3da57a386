"""The equiangular cubed sphere (Ronchi, Iacono and Paolucci 1996)."""

import numpy as np

from icoterra.grid.sphere import compute_bilinear_weights, to_vectors

# Four southern vertices from 45°W eastwards, then the four northern ones in the same order.
_VERTICES = np.array([(x, y, z) for z in (-1, 1) for x, y in ((1, -1), (1, 1), (-1, 1), (-1, -1))], float)


class Cube:
    """A `Tiling`. Faces 0–3 are centred on the equator at 0°, 90°, 180° and 270°, face 4 is north and face 5 south."""

    vertices = np.array([[0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7], [4, 5, 6, 7], [3, 2, 1, 0]])
    twin_faces = np.arange(6)  # a quarter turn would also rotate the kernels on the polar faces
    is_j_major = False

    def map_to_sphere(self, faces: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        # tan((u − ½) π/2) = (sin − cos) / (sin + cos) of u π/2, which is exact at the centre of a face.
        sines, cosines = np.sin(np.pi / 2 * np.stack([[u, v], [1 - u, 1 - v]]))
        cube_u, cube_v = sines / (sines + cosines)
        return compute_bilinear_weights(cube_u, cube_v) @ _VERTICES[self.vertices[faces]]

    def map_to_faces(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        vectors = to_vectors(lon, lat)
        corners = _VERTICES[self.vertices]
        # The u axis, v axis and outward normal of each face.
        axes = np.stack([corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0], corners[:, 2] + corners[:, 0]])
        face = np.argmax(vectors @ axes[2].T, axis=1)
        u_component, v_component, normal_component = np.einsum("pk,apk->ap", vectors, axes[:, face])
        u, v = 0.5 + np.arctan2([u_component, v_component], normal_component) * 2 / np.pi
        return face, u, v
