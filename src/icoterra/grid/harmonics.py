"""Real spherical harmonics."""

import numpy as np
from scipy.special import sph_legendre_p_all

from icoterra.grid.sphere import to_lonlat


def list_harmonic_degrees(degree: int) -> np.ndarray:
    """Return the degree of each harmonic up to `degree`, in the order of `evaluate_real_harmonics`."""
    return np.arange(degree + 1).repeat(2 * np.arange(degree + 1) + 1)


def evaluate_real_harmonics(points: np.ndarray, degree: int) -> np.ndarray:
    """Return the ((degree + 1)², points) harmonics up to `degree` at the (points, 3) unit vectors `points`.

    They are sorted by degree and then by order, and each has a mean square of 1 over the sphere.
    """
    lon, lat = np.radians(to_lonlat(points)).T
    degrees = list_harmonic_degrees(degree)
    orders = np.arange(len(degrees)) - degrees * (degrees + 1)
    colatitudes, ring_indices = np.unique((np.pi / 2 - lat).round(12), return_inverse=True)
    legendre = sph_legendre_p_all(degree, degree, colatitudes)[0][degrees, np.abs(orders)]
    wavenumbers = np.arange(-degree, degree + 1)[:, None]
    fourier_modes = np.where(wavenumbers < 0, np.sin(-wavenumbers * lon), np.cos(wavenumbers * lon))
    fourier_modes *= np.where(wavenumbers == 0, 1, np.sqrt(2))
    return np.sqrt(4 * np.pi) * legendre[:, ring_indices] * fourier_modes[orders + degree]
