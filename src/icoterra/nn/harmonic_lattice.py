"""Tables that evaluate real spherical harmonics at arbitrary points, by way of an equiangular lattice.

Synthesis is a type-2 non-uniform Fourier transform in colatitude and longitude (Dutt and Rokhlin 1993), in four steps:

1. Sum over degrees with the Legendre table, on the northern rows.
2. Sum over orders with the Fourier table, on the first quarter of the columns.
3. Combine the eight parity classes into the eight octants. Each harmonic is even or odd under each of three
   reflections, so steps 1 and 2 need only one octant.
4. Interpolate from the lattice to the points with a Kaiser-Bessel kernel. The tables of steps 1 and 2 are divided by
   the kernel's frequency response.

A parity class is numbered 4 × (degree % 2) + 2 × (|order| % 2) + (order < 0). Within it, a coefficient has the
position (|order| // 2, degree // 2).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.special import i0, sph_legendre_p_all

from icoterra.grid.harmonics import list_harmonic_degrees
from icoterra.grid.sphere import to_lonlat

CLASS_COUNT = 8
_OVERSAMPLING = 1.5  # lattice rows per degree
_KERNEL_WIDTH = 4  # in lattice steps
_KERNEL_BETA = 8.2  # minimises the RMS interpolation error at this oversampling and width
# The grids' rotational symmetries have the orders 2, 4 and 5. The lattice must share them to preserve equivariance.
_SYMMETRY_ORDER = 20
_POLE_TOLERANCE_DEGREES = 1e-9
_ROWS_PER_CHUNK = 16  # bounds the memory of SciPy's Legendre table

_BITS = np.indices((2, 2, 2)).reshape(3, CLASS_COUNT)
_ODD_DEGREE, _ODD_ORDER, _IS_SINE = _BITS
_ODD_ABOUT_EQUATOR = _ODD_DEGREE ^ _ODD_ORDER


@dataclass(frozen=True)
class HarmonicLattice:
    """The lattice for harmonics up to `degree`. Its nodes lie half a step from the poles and the prime meridian."""

    degree: int

    @property
    def class_size(self) -> int:
        """The number of degrees in a parity class, which is also its number of orders."""
        return self.degree // 2 + 1

    @property
    def row_count(self) -> int:
        return 2 * math.ceil(_OVERSAMPLING * (self.degree + 1) / 2)

    @property
    def column_count(self) -> int:
        return _SYMMETRY_ORDER * math.ceil(2 * self.row_count / _SYMMETRY_ORDER)

    def compute_coefficient_indices(self) -> np.ndarray:
        """(harmonics,): the flat index of each harmonic in an array of shape (classes, class_size, class_size)."""
        degrees = list_harmonic_degrees(self.degree)
        signed_orders = np.arange(len(degrees)) - degrees * (degrees + 1)
        orders = np.abs(signed_orders)
        classes = 4 * (degrees % 2) + 2 * (orders % 2) + (signed_orders < 0)
        return (classes * self.class_size + orders // 2) * self.class_size + degrees // 2

    def compute_legendre_table(self, dtype: DTypeLike) -> np.ndarray:
        """(classes, orders, northern rows, degrees), with zeros at the positions that hold no harmonic."""
        northern_count = self.row_count // 2
        colatitudes = (np.arange(northern_count) + 0.5) * np.pi / self.row_count
        table = np.zeros((CLASS_COUNT, self.class_size, northern_count, self.class_size), dtype)
        for start in range(0, northern_count, _ROWS_PER_CHUNK):
            rows = slice(start, start + _ROWS_PER_CHUNK)
            legendre = np.sqrt(4 * np.pi) * sph_legendre_p_all(self.degree, self.degree, colatitudes[rows])[0]
            for index in range(CLASS_COUNT):
                values = legendre[_ODD_DEGREE[index] :: 2, _ODD_ORDER[index] : self.degree + 1 : 2]
                table[index, : values.shape[1], rows, : values.shape[0]] = values.transpose(1, 2, 0)
        for index in range(CLASS_COUNT):
            table[index] = self._compute_row_filter(_ODD_ORDER[index], _ODD_ABOUT_EQUATOR[index]) @ table[index]
        return table

    def _compute_row_filter(self, odd_about_pole: int, odd_about_equator: int) -> np.ndarray:
        """(northern rows, northern rows): deconvolves the kernel along a great circle through the poles."""
        period = 2 * self.row_count
        northern = np.eye(self.row_count // 2)
        meridian = np.vstack([northern, (-1) ** odd_about_equator * northern[::-1]])
        circle = np.vstack([meridian, (-1) ** odd_about_pole * meridian[::-1]])
        spectrum = np.fft.rfft(circle, axis=0)[: self.degree + 1]
        response = _compute_kernel_response(np.arange(self.degree + 1) / period)
        return np.fft.irfft(spectrum / response[:, None], period, axis=0)[: len(northern)]

    def compute_fourier_table(self) -> np.ndarray:
        """(classes, first quarter of the columns, orders)."""
        longitudes = (np.arange(self.column_count // 4) + 0.5) * 2 * np.pi / self.column_count
        orders = 2 * np.arange(self.class_size) + _ODD_ORDER[:, None, None]
        angles = orders * longitudes[:, None]
        waves = np.where(_IS_SINE[:, None, None], np.sin(angles), np.cos(angles))
        normalization = np.where(orders == 0, 1, np.sqrt(2))
        return waves * normalization / _compute_kernel_response(orders / self.column_count)

    def compute_octant_signs(self) -> np.ndarray:
        """(octants, classes). The bits of an octant are: latitude negated, longitude plus 180°, longitude negated."""
        return (-1.0) ** (_BITS.T @ np.stack([_ODD_ABOUT_EQUATOR, _ODD_ORDER, _IS_SINE]))

    def _compute_node_indices(self) -> np.ndarray:
        """(rows, columns): the flat index of each node in an array of shape (octants, columns / 4, rows / 2)."""
        shape = (2, 2, 2, self.column_count // 4, self.row_count // 2)
        nodes = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        quadrants = [nodes[:, 0, 0], nodes[:, 1, 1, ::-1], nodes[:, 1, 0], nodes[:, 0, 1, ::-1]]
        north, south = np.concatenate(quadrants, axis=1)
        return np.vstack([north.T, south.T[::-1]])

    def compute_interpolation_matrix(self, points: np.ndarray, dtype: DTypeLike) -> sparse.csr_array:
        """(points, nodes) for (points, 3) unit vectors. Each row sums to 1."""
        longitudes, latitudes = to_lonlat(points).T
        # A point on a pole has no longitude, so its row is the mean over a symmetric set of longitudes.
        on_pole = np.abs(latitudes) > 90 - _POLE_TOLERANCE_DEGREES
        repeats = np.where(on_pole, _SYMMETRY_ORDER, 1)
        latitudes = latitudes.repeat(repeats)
        longitudes = longitudes.repeat(repeats)
        pole_longitudes = np.arange(_SYMMETRY_ORDER) * 360 / _SYMMETRY_ORDER
        longitudes[on_pole.repeat(repeats)] = np.tile(pole_longitudes, on_pole.sum())

        rows, row_weights = _compute_kernel_taps((90 - latitudes) / 180 * self.row_count - 0.5)
        columns, column_weights = _compute_kernel_taps(longitudes / 360 * self.column_count - 0.5)
        row_weights /= repeats.repeat(repeats)[:, None]
        weights = row_weights.astype(dtype)[:, :, None] * column_weights.astype(dtype)[:, None]

        # Beyond a pole, a meridian continues along the opposite meridian.
        nodes = self._compute_node_indices()
        circles = np.vstack([nodes, np.roll(nodes[::-1], self.column_count // 2, axis=1)])
        indices = circles[(rows % len(circles))[:, :, None], (columns % self.column_count)[:, None]]
        offsets = np.append(0, repeats.cumsum() * _KERNEL_WIDTH**2).astype(np.int32)
        return sparse.csr_array((weights.ravel(), indices.ravel(), offsets), (len(points), nodes.size))


def _compute_kernel_taps(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Node indices and weights, both (positions, kernel width), for `positions` in lattice steps."""
    indices = np.ceil(positions - _KERNEL_WIDTH / 2)[:, None] + np.arange(_KERNEL_WIDTH)
    distances = (indices - positions[:, None]) / (_KERNEL_WIDTH / 2)
    # Subtracting 1 makes the kernel continuous at its edge, so that the rounding of a position changes nothing.
    weights = i0(_KERNEL_BETA * np.sqrt(np.maximum(1 - distances**2, 0))) - 1
    # Weights that sum to 1 reproduce a constant field exactly.
    return indices.astype(np.int32), weights / weights.sum(axis=1, keepdims=True)


def _compute_kernel_response(frequencies: np.ndarray) -> np.ndarray:
    """The kernel's gain at `frequencies` in cycles per lattice step, averaged over positions between two nodes."""
    positions = np.linspace(0, 1, 64, endpoint=False)
    indices, weights = _compute_kernel_taps(positions)
    distances = (indices - positions[:, None]).ravel()
    return np.cos(2 * np.pi * frequencies[..., None] * distances) @ weights.ravel() / len(positions)
