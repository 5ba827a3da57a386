"""Geometry of the unit sphere. Vector components lie along the last axis; lon and lat are in degrees."""

import numpy as np
from numpy.typing import ArrayLike

EARTH_RADIUS_KM = 6371.007180918475
POINTS_PER_CHUNK = 2**14  # keeps temporary arrays in the CPU cache


def to_vectors(lon: ArrayLike, lat: ArrayLike) -> np.ndarray:
    """Convert `lon` and `lat`, which broadcast to a shape (...), to (..., 3) unit vectors."""
    lon, lat = np.broadcast_arrays(np.radians(lon, dtype=float), np.radians(lat, dtype=float))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def to_lonlat(vectors: np.ndarray) -> np.ndarray:
    """Convert (..., 3) `vectors` of any length to (..., 2) lon and lat, with longitudes in [−180, 180]."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, np.sqrt(x * x + y * y))], axis=-1))


def compute_dot_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the dot product along the last axis, broadcasting the others."""
    return np.einsum("...k,...k->...", a, b)


def normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale (..., 3) `vectors` to unit length."""
    return vectors / np.sqrt(compute_dot_product(vectors, vectors))[..., None]


def compute_arc_length(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the great-circle distance between the unit vectors `a` and `b`, in radians."""
    chord = a - b  # arccos of the dot product would lose half the digits of a short arc
    return 2 * np.arcsin(np.minimum(np.sqrt(compute_dot_product(chord, chord)) / 2, 1))


def compute_triangle_area(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Return the area in steradians, positive if the unit vectors run anticlockwise as seen from outside."""
    triple_product = compute_dot_product(a, np.cross(b - a, c - a))
    denominator = 1 + compute_dot_product(a, b) + compute_dot_product(b, c) + compute_dot_product(c, a)
    return 2 * np.arctan2(triple_product, denominator)


def rotate_east(vectors: np.ndarray, degrees: ArrayLike) -> np.ndarray:
    """Rotate (..., 3) `vectors` about the polar axis. `degrees` broadcasts against their leading axes."""
    xy = (vectors[..., 0] + 1j * vectors[..., 1]) * np.exp(1j * np.radians(degrees))
    return np.stack(np.broadcast_arrays(xy.real, xy.imag, vectors[..., 2]), axis=-1)


def compute_bilinear_weights(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Return the (..., 4) weights of the unit square's corners at (u, v), anticlockwise from (0, 0)."""
    return np.stack([(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v], axis=-1)


def view_frames(lon: ArrayLike, lat: ArrayLike, roll: ArrayLike = 0.0) -> np.ndarray:
    """Return (..., 3, 3) orthonormal frames at `lon` and `lat`, with the rows right, up and centre.

    `roll` rotates a frame anticlockwise about its centre, in degrees. At 0, right is east and up is north.
    """
    centre = to_vectors(lon, lat)
    east = to_vectors(np.add(lon, 90), np.zeros_like(lat))
    north = np.cross(centre, east)
    angle = np.radians(roll)[..., None]
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([cos * east + sin * north, cos * north - sin * east, centre], axis=-2)


def generate_fibonacci_points(count: int) -> np.ndarray:
    """Return the (count, 2) lon and lat of a Fibonacci lattice, whose points represent equal areas."""
    indices = np.arange(count)
    lon = (indices * 180 * (3 - np.sqrt(5))) % 360 - 180
    lat = np.degrees(np.arcsin(1 - (2 * indices + 1) / count))
    return np.stack([lon, lat], axis=-1)
