"""Zonal power spectra of anomalies, and the lattice on which they and the example maps are computed."""

import math

import numpy as np
from scipy import fft

from icoterra.experiments.tasks.fields.regridding import Boxes
from icoterra.grid import Grid
from icoterra.grid.interpolation import compute_pixel_centres


class LatticeView:
    """Shows fields on a lattice: their own, or for data on cells, one of about the same resolution.

    Attributes:
        lat: Ascending, in degrees.
        lon: Ascending and contiguous, so it may pass 180°.
        wavenumbers: Those of `sum_power`, in cycles around a circle of latitude.
    """

    def __init__(self, boxes: Boxes) -> None:
        if isinstance(boxes, Grid):
            row_count = round(math.sqrt(len(boxes) * np.pi / 4))
            lat, self.lon = compute_pixel_centres(row_count, 2 * row_count)
            self.lat = lat[::-1]
            self._box_indices = boxes.locate(*np.meshgrid(self.lon, self.lat))
        else:
            self.lat = boxes[0].centres
            centres = boxes[1].centres
            gaps = np.diff(centres, prepend=centres[-1] - 360)
            # A region may straddle the antimeridian.
            first = gaps.argmax() if gaps.max() > 1.5 * np.median(gaps) else 0
            self.lon = np.r_[centres[first:], centres[:first] + 360]
            self._box_indices = np.roll(np.arange(len(self.lat) * len(centres)).reshape(len(self.lat), -1), -first, 1)
        column_count = len(self.lon)
        width = np.ptp(self.lon) * column_count / (column_count - 1) if column_count > 1 else 360
        self.wavenumbers = (np.arange(1, column_count // 2 + 1) * 360 / width).round(3)
        # A taper keeps the edges of a region from leaking power into all wavenumbers.
        taper = np.ones(column_count) if width > 359 else np.hanning(column_count + 2)[1:-1]
        self._taper = np.float32(taper / np.sqrt(np.mean(taper**2)))
        row_areas = np.cos(np.radians(self.lat)).clip(1e-9)
        self._row_weights = row_areas / row_areas.sum()

    def select(self, values: np.ndarray) -> np.ndarray:
        """Map (..., boxes) to (..., lat, lon)."""
        return values[..., self._box_indices]

    def sum_power(self, anomalies: np.ndarray) -> np.ndarray:
        """Map (batch, ..., boxes) `anomalies` to their (..., wavenumbers) variance by area, summed over the batch."""
        coefficients = fft.rfft(self.select(anomalies) * self._taper, norm="forward")[..., 1:]
        power = 2 * np.abs(coefficients).astype(float) ** 2
        if len(self.lon) % 2 == 0:
            power[..., -1] /= 2  # the Nyquist frequency has no negative counterpart
        return self._row_weights @ power.sum(axis=0)
