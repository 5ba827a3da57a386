"""The range of climates in a classifier's training data, and the detection of novel climates outside it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.data.samples import Samples, assign_block_folds, compute_area_quantiles
from icoterra.climate.types.indices import compute_climate_indices

ICE_CLASS_INDEX = CLASSES.index("snow_and_ice")
_COVERAGE_QUANTILE = 0.999  # by area
_MIN_NOVELTY_DISTANCE = 3.0  # in climate indices
_TEMPERATURE_TOLERANCE = 1.5  # K; a station can be this much warmer than the mean of its cell
_NOVELTY_ONSET = 2 / 3  # the fraction of either limit from which a climate counts as partly novel
_ICE_ONSET = 1.0  # °C in the warmest month, below which a climate counts partly as ice
_PRECIPITATION_QUANTILES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98)


def is_always_frozen(normals: np.ndarray) -> np.ndarray:
    """Return which rows of `normals` have no month above 0 °C."""
    return normals[:, 0].max(axis=1) <= 0


class DomainCheck(NamedTuple):
    """Where locations lie relative to a `TrainingDomain`. The weights are continuous in the normals."""

    normals: np.ndarray  # (locations, 3, 12), with the annual mean temperature clamped to the domain
    novel_weight: np.ndarray  # (locations,) from 0 to 1; 1 for a novel climate
    ice_weight: np.ndarray  # (locations,) from 0 to 1; 1 for ice


@dataclass(frozen=True)
class TrainingDomain:
    """A summary of the training climates. The field names are keys in a classifier's file."""

    seen: np.ndarray  # (climates, 7) the training cells' distinct climate indices, rounded to integers
    reach: np.ndarray  # (1,) the distance from `seen` beyond which a climate is novel
    rain: np.ndarray  # (knots,) annual precipitation in mm
    heat: np.ndarray  # (knots,) the maximum annual mean temperature of cells with at least that precipitation
    ice_cover: np.ndarray  # (14,) the mean cover of always-frozen land; NaN unless it is mostly ice

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.seen)

    def is_ice(self, normals: np.ndarray) -> np.ndarray:
        """Return which rows are ice. Always-frozen land is ice at any temperature, so it is never an extrapolation."""
        return is_always_frozen(normals) & ~np.isnan(self.ice_cover[0])

    def clamp_temperature(self, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a clamped copy of (locations, 3, 12) `normals`, and a mask of the novel locations."""
        check = self.check_normals(normals)
        return check.normals, check.novel_weight == 1

    def check_normals(self, normals: np.ndarray) -> DomainCheck:
        """Limit the annual mean temperature to the training data's maximum for the same annual precipitation."""
        max_mean_tmp = np.interp(normals[:, 1].sum(axis=1), self.rain, self.heat)
        excess_tmp = np.maximum(normals[:, 0].mean(axis=1) - max_mean_tmp, 0)
        clamped = normals.astype(np.float32)
        clamped[:, 0] -= excess_tmp[:, None]
        novelty = np.maximum(self._compute_relative_distances(normals), excess_tmp / _TEMPERATURE_TOLERANCE)
        ice_weight = self._compute_ice_weights(normals)
        return DomainCheck(clamped, self._compute_novel_weights(novelty) * (1 - ice_weight), ice_weight)

    def _compute_indices(self, normals: np.ndarray) -> np.ndarray:
        return compute_climate_indices(normals)

    def _compute_ice_weights(self, normals: np.ndarray) -> np.ndarray:
        return (1 - normals[:, 0].max(axis=1) / _ICE_ONSET).clip(0, 1) * ~np.isnan(self.ice_cover[0])

    def _compute_novel_weights(self, novelty: np.ndarray) -> np.ndarray:
        return np.interp(novelty, [_NOVELTY_ONSET, 1], [0, 1])

    def _compute_relative_distances(self, normals: np.ndarray) -> np.ndarray:
        """Return the distance from `seen` divided by `reach`. It is exact from `_NOVELTY_ONSET` to 1, and inf above."""
        indices = self._compute_indices(normals)
        reach = self.reach[0]
        # Any neighbour before the onset suffices, so the exact search runs only where an approximate one finds none.
        distances, _ = self._tree.query(indices, eps=3, distance_upper_bound=_NOVELTY_ONSET * reach)
        is_distant = np.isinf(distances)
        distances[is_distant], _ = self._tree.query(indices[is_distant], distance_upper_bound=reach)
        return distances / reach


def fit_domain(cells: Samples) -> TrainingDomain:
    """Summarise the climates of `cells`."""
    indices = compute_climate_indices(cells.normals)
    precipitation_knots, max_temperatures = _fit_temperature_limit(cells)
    return TrainingDomain(
        seen=_round_to_distinct_rows(indices),
        reach=np.array([_fit_novelty_distance(cells, indices)]),
        rain=precipitation_knots,
        heat=max_temperatures,
        ice_cover=_compute_ice_cover(cells),
    )


def _fit_novelty_distance(cells: Samples, indices: np.ndarray) -> float:
    """Return how far the `indices` of held-out blocks lie from those of the others, after Meyer and Pebesma (2021)."""
    folds = assign_block_folds(cells.lon, cells.lat)
    distances = np.zeros(len(cells))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        if not is_held_out.all():
            distances[is_held_out], _ = KDTree(_round_to_distinct_rows(indices[~is_held_out])).query(
                indices[is_held_out]
            )
    return max(_MIN_NOVELTY_DISTANCE, float(compute_area_quantiles(distances, cells.area, _COVERAGE_QUANTILE)))


def _fit_temperature_limit(cells: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return `TrainingDomain.rain` and `TrainingDomain.heat`."""
    annual_pre = cells.normals[:, 1].sum(axis=1)
    mean_tmp = cells.normals[:, 0].mean(axis=1)
    knots = np.unique(compute_area_quantiles(annual_pre, cells.area, _PRECIPITATION_QUANTILES))
    masks = (annual_pre >= knot for knot in knots)
    limits = [compute_area_quantiles(mean_tmp[mask], cells.area[mask], _COVERAGE_QUANTILE) for mask in masks]
    return knots, np.array(limits)


def _compute_ice_cover(cells: Samples) -> np.ndarray:
    frozen_cells = cells[is_always_frozen(cells.normals) & ~np.isnan(cells.cover[:, 0])]
    if not len(frozen_cells):
        return np.full(len(CLASSES), np.nan)
    cover = np.average(frozen_cells.cover, axis=0, weights=frozen_cells.area)
    return cover if cover[ICE_CLASS_INDEX] > 0.5 else np.full_like(cover, np.nan)


def _round_to_distinct_rows(indices: np.ndarray) -> np.ndarray:
    return np.unique(indices.round().astype(np.int8), axis=0)
