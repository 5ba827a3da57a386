"""The rules of the classifiers that 0.2.0 saved, which must keep giving the same types.

They read the year shifted by its warmer half, and so are discontinuous where both halves are equally warm.
"""

from typing import NamedTuple

import numpy as np

from icoterra.climate.rules import align_hemispheres
from icoterra.climate.types.domain import TrainingDomain
from icoterra.climate.types.features import ClimateFeatures
from icoterra.climate.types.indices import SUMMER_RAIN_UNIT, compute_climate_indices, scale_by_seasonality
from icoterra.threads import UnlockedCachedProperty

_WINTER_SCALE = 4  # K
_TROPICAL_WINTER = 18 / _WINTER_SCALE
_EXCLUSION_PENALTY = np.float32(1e3)


def _compute_summer_rain_index(normals: np.ndarray) -> np.ndarray:
    tmp, pre = np.moveaxis(align_hemispheres(normals[:, :2]), 1, 0)
    return scale_by_seasonality(tmp, summer_total=pre[:, 5:8].sum(axis=1), winter_total=pre[:, [11, 0, 1]].sum(axis=1))


def compute_format2_indices(normals: np.ndarray) -> np.ndarray:
    """Return `compute_climate_indices` with format 2's season of rain in the last column."""
    indices = compute_climate_indices(normals)
    indices[:, -1] = _compute_summer_rain_index(normals) / SUMMER_RAIN_UNIT
    return indices


class Format2Domain(TrainingDomain):
    """Its weights are 0 or 1."""

    def _compute_indices(self, normals: np.ndarray) -> np.ndarray:
        return compute_format2_indices(normals)

    def _compute_ice_weights(self, normals: np.ndarray) -> np.ndarray:
        return self.is_ice(normals).astype(float)

    def _compute_novel_weights(self, novelty: np.ndarray) -> np.ndarray:
        return (novelty > 1).astype(float)


class Format2Features(ClimateFeatures):
    @UnlockedCachedProperty
    def joint(self) -> np.ndarray:
        """(locations, 41): cover, temperature, root precipitation and dry summer; then winter and moisture."""
        normals = self.normals_with_estimated_pet
        tmp, pre, _ = np.moveaxis(align_hemispheres(normals), 1, 0)
        min_tmp = tmp.min(axis=1)
        dry_summer = np.maximum(-_compute_summer_rain_index(normals), 0) * ((19 - min_tmp) / 4).clip(0, 1)
        winter = min_tmp.clip(0, 18) / _WINTER_SCALE
        moisture_index = normals[:, 1].sum(axis=1) / (normals[:, 2].sum(axis=1) + 50)
        moisture = np.log(moisture_index.clip(0.1, 3)) / 0.7
        columns = [self.cover_with_estimated_pet, tmp, np.sqrt(pre), dry_summer, winter, moisture]
        return np.column_stack(columns).astype(np.float32)


class Format2JointTypes(NamedTuple):
    """A linear classifier with a penalty for a winter or moisture unlike the type's. The field names are stored."""

    weights: np.ndarray  # (types, 39)
    biases: np.ndarray  # (types,)
    traits: np.ndarray  # (types, 2)

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """Return (locations, types) scores for `Format2Features.joint`."""
        distances = np.abs(features[:, None, 39:] - self.traits)  # (locations, types, 2)
        penalties = (np.maximum(distances - 1, 0) ** 2).sum(axis=2)
        is_winter_mismatch = distances[:, :, 0] >= _TROPICAL_WINTER / 2
        is_false_savanna = (features[:, 38:39] > 0.3) & (self.traits[:, 0] >= _TROPICAL_WINTER)
        penalties += _EXCLUSION_PENALTY * (is_winter_mismatch | is_false_savanna)
        return features[:, :39] @ self.weights.T + self.biases - penalties
