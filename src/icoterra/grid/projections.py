"""Projections between a planar triangle and a spherical one.

On both sides, a point is given by (3, ...) weights of the triangle's vertices V. On the plane they are barycentric
coordinates. On the sphere the point has the direction Σ weight_k V_k, so the weights hold for all congruent triangles.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from icoterra.grid.sphere import compute_triangle_area, normalise_vectors, to_vectors


class Projection(NamedTuple):
    to_sphere: Callable[[np.ndarray], np.ndarray]
    to_plane: Callable[[np.ndarray], np.ndarray]  # takes weights that sum to 1


_EDGE_ARC = np.arctan(2)  # radians between adjacent vertices of the icosahedron
_HALF_EDGE_TANGENT = np.tan(_EDGE_ARC / 2)


def _map_fuller_to_sphere(planar: np.ndarray) -> np.ndarray:
    """Gray (1995): g_k = ½ + tan(α b_k + t − α/2) / (2 tan(α/2)), with the t for which Σ g_k = 1."""
    angles = _EDGE_ARC * (planar - 0.5)
    for _ in range(3):  # Newton's method: t starts within 0.03 of its root, so three steps reach machine precision
        tangents = np.tan(angles)
        angles -= (tangents.sum(axis=0) + _HALF_EDGE_TANGENT) / (3 + (tangents * tangents).sum(axis=0))
    return 0.5 + np.tan(angles) / (2 * _HALF_EDGE_TANGENT)


def _map_fuller_to_plane(weights: np.ndarray) -> np.ndarray:
    shifted = np.arctan((2 * weights - 1) * _HALF_EDGE_TANGENT) / _EDGE_ARC
    return shifted - shifted.mean(axis=0) + 1 / 3


class _SnyderProjection:
    """Snyder's (1992) equal-area projection of the triangle ABC, along rays from the apex A.

    The ray to P on BC preserves the area fraction of ABP. A point at the planar fraction h of that ray lies at the
    arc z from A, with sin(z/2) = h sin(|AP|/2).
    """

    def __init__(self, vertices: np.ndarray) -> None:
        self.vertices = vertices
        self._area = abs(compute_triangle_area(*vertices))
        _, b, c = vertices
        self._tangent = normalise_vectors(c - (c @ b) * b)  # T, at B towards C

    def to_sphere(self, planar: np.ndarray) -> np.ndarray:
        a, b, _ = self.vertices
        tangent = self._tangent
        height = planar[1] + planar[2]
        area_fraction = np.clip(planar[2] / np.maximum(height, 1e-300), 0, 1)
        # tan(area/2) = τ |A·(B × T)| / (1 + A·B + τ A·T), where τ = tan(|BP|/2).
        tan_half_area = np.tan(area_fraction * self._area / 2)
        tau = tan_half_area * (1 + a @ b) / (abs(a @ np.cross(b, tangent)) - tan_half_area * (a @ tangent))
        cos_bp = (1 - tau * tau) / (1 + tau * tau)
        sin_bp = 2 * tau / (1 + tau * tau)
        cos_ap = cos_bp * (a @ b) + sin_bp * (a @ tangent)
        cos_z = 1 - height * height * (1 - cos_ap)
        sine_ratio = height * np.sqrt((1 + cos_z) / (1 + cos_ap))  # sin z / sin |AP|
        basis_weights = np.stack([a, b, tangent]) @ np.linalg.inv(self.vertices)
        coefficients = [cos_z - sine_ratio * cos_ap, sine_ratio * cos_bp, sine_ratio * sin_bp]
        return np.tensordot(basis_weights.T, coefficients, axes=1)

    def to_plane(self, weights: np.ndarray) -> np.ndarray:
        a, b, c = self.vertices
        a_weight, b_weight, c_weight = weights
        # Without its A component, the point has the direction of P. The term 1e-100 selects P = B at the apex.
        b_weight = b_weight + 1e-100
        p_length = np.sqrt(b_weight * (b_weight + 2 * (b @ c) * c_weight) + c_weight * c_weight)
        a_dot_p = (a @ b) * b_weight + (a @ c) * c_weight
        length = np.sqrt(a_weight * (a_weight + 2 * a_dot_p) + p_length * p_length)
        height = np.sqrt(p_length * (p_length + a_dot_p) / (length * (length + a_weight + a_dot_p)))
        denominator = (1 + a @ b) * p_length + a_dot_p + b_weight + (b @ c) * c_weight
        planar_c = height * np.arctan(abs(a @ np.cross(b, c)) * c_weight / denominator) * (2 / self._area)
        return np.stack([1 - height, height - planar_c, planar_c])


def build_equal_area_projection(vertices: np.ndarray, apex: int) -> Projection:
    """Return Snyder's projection of the triangle of (3, 3) unit vectors, with rays from the vertex of index `apex`."""
    snyder = _SnyderProjection(np.roll(vertices, -apex, axis=0))
    return Projection(
        lambda planar: np.roll(snyder.to_sphere(np.roll(planar, -apex, axis=0)), apex, axis=0),
        lambda weights: np.roll(snyder.to_plane(np.roll(weights, -apex, axis=0)), apex, axis=0),
    )


# ISEA projects each sixth of a triangle separately: its centre (the apex), a vertex and an adjacent edge's midpoint.
_TRIANGLE = to_vectors([0, 0, 72], [90, 90 - np.degrees(_EDGE_ARC), 90 - np.degrees(_EDGE_ARC)])
_PLANAR_SIXTH = np.array([[1 / 3, 1 / 3, 1 / 3], [1, 0, 0], [1 / 2, 1 / 2, 0]])  # as weights of `_TRIANGLE`
_SIXTH_PROJECTION = _SnyderProjection(normalise_vectors(_PLANAR_SIXTH @ _TRIANGLE))
_SPHERICAL_SIXTH = _SIXTH_PROJECTION.vertices @ np.linalg.inv(_TRIANGLE)


def _apply_to_sorted(function: Callable[..., np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Apply `function(largest, median, smallest)` to (3, ...) `weights`, and restore the order of its three results."""
    a, b, c = weights
    median = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    first, second, third = function(weights.max(axis=0), median, weights.min(axis=0))
    return second + (weights > median) * (first - second) + (weights < median) * (third - second)


def _map_isea_sixth_to_sphere(largest: np.ndarray, median: np.ndarray, smallest: np.ndarray) -> np.ndarray:
    planar = np.stack([3 * smallest, largest - median, 2 * (median - smallest)])
    return _SPHERICAL_SIXTH.T @ _SIXTH_PROJECTION.to_sphere(planar)


def _map_isea_sixth_to_plane(largest: np.ndarray, median: np.ndarray, smallest: np.ndarray) -> np.ndarray:
    weights = np.stack([smallest, largest - median, median - smallest]) / _SPHERICAL_SIXTH[:, :1]
    centre, vertex, midpoint = _SIXTH_PROJECTION.to_plane(weights)
    third = centre / 3
    second = third + midpoint / 2
    return np.stack([second + vertex, second, third])


def _map_octant_to_sphere(planar: np.ndarray) -> np.ndarray:
    """Goodchild and Yang (1992): rows are evenly spaced parallels, and each is divided evenly."""
    west, _, east = planar
    colatitude = np.pi / 2 * (west + east)
    lon = np.pi / 2 * east / np.maximum(west + east, 1e-300)
    return np.stack([np.sin(colatitude) * np.cos(lon), np.cos(colatitude), np.sin(colatitude) * np.sin(lon)])


def _map_octant_to_plane(weights: np.ndarray) -> np.ndarray:
    west, pole, east = weights
    # Both are fractions of 90°.
    colatitude = np.arctan2(np.hypot(west, east), pole) * 2 / np.pi
    lon = (np.arctan2(east, west) * 2 / np.pi).clip(0, 1)
    return np.stack([colatitude * (1 - lon), 1 - colatitude, colatitude * lon])


QUATERNARY = Projection(_map_octant_to_sphere, _map_octant_to_plane)
PROJECTIONS = {
    "fuller": Projection(_map_fuller_to_sphere, _map_fuller_to_plane),
    "isea": Projection(
        lambda planar: _apply_to_sorted(_map_isea_sixth_to_sphere, planar),
        lambda weights: _apply_to_sorted(_map_isea_sixth_to_plane, weights),
    ),
    "gnomonic": Projection(lambda planar: planar, lambda weights: weights),
}
