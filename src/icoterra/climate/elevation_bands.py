"""Stored results by cell and elevation band, and their interpolation to a location.

A node is one band of one cell. Band `k` holds the results at an elevation of `k * BAND_HEIGHT`.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from icoterra.climate.land_cells import Stencil
from icoterra.climate.results import MISSING_CLASS, ClassificationResult
from icoterra.io.array_archive import ArrayArchive

BAND_HEIGHT = 200  # m
PROBABILITY_SCALE = 50  # confidence and fractions are multiplied by this, and stored as integers
_MIN_MARGIN = 0.1  # so that a node on the border of its class still has a vote
_MAX_CONFIDENCE = 0.99
_MAX_NOVEL_CONFIDENCE = 0.5
# Standard scores of equally probable errors in elevation.
_ERROR_QUANTILES = [NormalDist().inv_cdf(probability) for probability in (0.1, 0.3, 0.5, 0.7, 0.9)]


@dataclass(frozen=True)
class ElevationBands:
    """The results of `map_building.classify_bands`. A cell of unknown elevation has one band, for any elevation."""

    arrays: ArrayArchive

    @property
    def cell_elevation(self) -> np.ndarray:
        """(cells,) mean elevation in m; NaN on ice sheets and on a synthetic planet."""
        return self.arrays["elevation"]

    @cached_property
    def _first_nodes(self) -> np.ndarray:
        band_counts = self.arrays["band_count"].astype(int)
        return band_counts.cumsum() - band_counts

    def get_elevation_limits(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest elevation in m for which each of `cells` has results."""
        first_bands = self.arrays["first_band"][cells].astype(int)
        is_unlimited = np.isnan(self.cell_elevation[cells])
        lower = np.where(is_unlimited, -np.inf, BAND_HEIGHT * (first_bands - 1))
        upper = np.where(is_unlimited, np.inf, BAND_HEIGHT * (first_bands + self.arrays["band_count"][cells]))
        return lower, upper

    def restrict_stencil(self, stencil: Stencil, elevation: np.ndarray) -> Stencil:
        """Remove the cells that have no results at each location's `elevation`, which may be NaN."""
        lower, upper = self.get_elevation_limits(stencil.cells)
        return stencil.reweight(~((elevation[:, None] < lower) | (elevation[:, None] > upper)))

    def interpolate_results(
        self, stencil: Stencil, elevation: np.ndarray, elevation_error: np.ndarray, scheme_name: str
    ) -> ClassificationResult:
        """Return one result for each location of `stencil`.

        Args:
            stencil: At least one cell for each location.
            elevation: (locations,) in m. NaN selects the mean elevation of each cell.
            elevation_error: (locations,) the standard deviation in m over which confidence is averaged.
            scheme_name: The scheme of the climate types.
        """
        nodes, weights = self._find_nodes(stencil, elevation)
        climate_type = self._vote(nodes, weights, f"climate_type.{scheme_name}", f"confidence.{scheme_name}")
        probabilities = [
            self._compute_type_probability(stencil, elevation + quantile * elevation_error, climate_type, scheme_name)
            for quantile in _ERROR_QUANTILES
        ]
        confidence = np.mean(probabilities, axis=0)
        if (key := f"calibration.{scheme_name}") in self.arrays:
            confidence = calibrate_confidence(confidence, elevation_error, self.arrays[key])
        nearest_nodes = _take_at_maximum(nodes, weights)
        novel = self.arrays.take("novel", nearest_nodes)
        is_novel = novel == 1
        fraction = normalise_fractions(np.einsum("clk,lk->lc", self.arrays.take("fraction", nodes), weights))
        fraction[is_novel] = np.nan
        return ClassificationResult(
            climate_type=climate_type,
            koppen=self._vote(nodes, weights, "koppen", "koppen_stability"),
            land_cover=np.where(is_novel, MISSING_CLASS, fraction.argmax(axis=1) + 1).astype(np.uint8),
            pet_source=self.arrays.take("pet_source", nearest_nodes),
            fraction=fraction,
            confidence=np.where(is_novel, confidence.clip(max=_MAX_NOVEL_CONFIDENCE), confidence),
            novel=novel,
        )

    def _find_nodes(self, stencil: Stencil, elevation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes of each stencil cell below and above `elevation`, and their trilinear weights."""
        cells = stencil.cells
        elevations = np.where(np.isnan(elevation)[:, None], self.cell_elevation[cells], elevation[:, None])
        positions = np.nan_to_num(elevations / BAND_HEIGHT - self.arrays["first_band"][cells])
        positions = positions.clip(0, self.arrays["band_count"][cells] - 1)
        upper_fractions = positions % 1
        nodes = np.hstack(
            [self._first_nodes[cells] + to_band(positions).astype(int) for to_band in (np.floor, np.ceil)]
        )
        return nodes, np.hstack([stencil.weights * (1 - upper_fractions), stencil.weights * upper_fractions])

    def _vote(self, nodes: np.ndarray, weights: np.ndarray, class_key: str, confidence_key: str) -> np.ndarray:
        """Return each location's class. Weighting the nodes by their margins interpolates the border of two classes."""
        classes = self.arrays.take(class_key, nodes)
        margins = 2 * (self.arrays.take(confidence_key, nodes) / PROBABILITY_SCALE) - 1
        is_same_class = classes[:, :, None] == classes[:, None, :]
        votes = np.einsum("lij,lj->li", is_same_class, weights * margins.clip(_MIN_MARGIN))
        return _take_at_maximum(classes, votes)

    def _compute_type_probability(
        self, stencil: Stencil, elevation: np.ndarray, climate_type: np.ndarray, scheme_name: str
    ) -> np.ndarray:
        """Return the probability of `climate_type`, which counts as the runner-up at a node of another type."""
        nodes, weights = self._find_nodes(stencil, elevation)
        confidence = self.arrays.take(f"confidence.{scheme_name}", nodes) / PROBABILITY_SCALE
        has_type = self.arrays.take(f"climate_type.{scheme_name}", nodes) == climate_type[:, None]
        return (weights * np.where(has_type, confidence, np.minimum(confidence, 1 - confidence))).sum(axis=1)


def calibrate_confidence(confidence: np.ndarray, elevation_error: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the probability that a station's own record gives the type, from the classifier's `confidence`.

    `coefficients` are the intercept and slope in log-odds, and the weight of `elevation_error` (m) per km.
    """
    intercept, slope, error_weight = coefficients
    probability = confidence.clip(1 - _MAX_CONFIDENCE, _MAX_CONFIDENCE)
    log_odds = intercept + slope * np.log(probability / (1 - probability))
    log_odds /= np.hypot(1, error_weight * elevation_error / 1000)  # independent errors add in quadrature
    return np.minimum(1 / (1 + np.exp(-log_odds)), _MAX_CONFIDENCE)


def normalise_fractions(quantised: np.ndarray) -> np.ndarray:
    """Scale each row of (locations, classes) to a sum of 1. A row of zeros becomes NaN."""
    totals = quantised.sum(axis=1, keepdims=True, dtype=float)
    return quantised / np.where(totals > 0, totals, np.nan)


def _take_at_maximum(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values)), scores.argmax(axis=1)]
