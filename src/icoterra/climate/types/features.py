"""The features that a classifier derives from normals. Each is computed lazily."""

from typing import Literal

import numpy as np

from icoterra.climate.models.constants import Layer
from icoterra.climate.models.inference import StoredNetwork, StoredPetEstimator
from icoterra.climate.types.domain import DomainCheck, TrainingDomain
from icoterra.climate.types.joint import compute_joint_features
from icoterra.threads import UnlockedCachedProperty

FeatureSource = Literal["joint", Layer]  # the features that a scheme clusters


def mask_pet(normals: np.ndarray) -> np.ndarray:
    """Return a copy of (locations, 3, 12) `normals` with PET set to NaN."""
    return normals * np.array([[1], [1], [np.nan]], np.float32)


class ClimateFeatures:
    """Features of (locations, 3, 12) `normals`, whose PET may be NaN.

    Attributes:
        normals: The input with its temperature clamped to `domain`; unchanged if `domain` is None.
        novel_weight: (locations,) from 0 well inside `domain` to 1 outside it; all 0 if that is None.
        is_novel: (locations,) whether `novel_weight` is 1.
        ice_weight: (locations,) from 0 to 1 where `domain` classifies the location as ice; all 0 if that is None.
    """

    def __init__(
        self,
        normals: np.ndarray,
        network: StoredNetwork,
        pet_estimator: StoredPetEstimator,
        domain: TrainingDomain | None,
    ) -> None:
        self._network = network
        self._pet_estimator = pet_estimator
        self._domain = domain
        self._has_pet = ~np.isnan(normals[:, 2]).any(axis=1)
        zeros = np.zeros(len(normals))
        check = DomainCheck(normals, zeros, zeros) if domain is None else domain.check_normals(normals)
        self.normals, self.novel_weight, self.ice_weight = check
        self.is_novel = self.novel_weight == 1

    def _predict_cover(self, normals: np.ndarray, ice_weight: np.ndarray) -> np.ndarray:
        cover = self._network.predict(normals)
        if self._domain is not None:
            is_icy = ice_weight > 0
            cover[is_icy] += ice_weight[is_icy, None] * (self._domain.ice_cover - cover[is_icy])
        return cover

    @UnlockedCachedProperty
    def normals_with_estimated_pet(self) -> np.ndarray:
        return self._pet_estimator.fill_missing_pet(mask_pet(self.normals))

    @UnlockedCachedProperty
    def cover_with_estimated_pet(self) -> np.ndarray:
        return self._predict_cover(self.normals_with_estimated_pet, self.ice_weight)

    @UnlockedCachedProperty
    def joint(self) -> np.ndarray:
        """(locations, 51) joint features.

        They ignore input PET, since methods disagree more on it than products do on temperature and precipitation.
        """
        return compute_joint_features(self.normals_with_estimated_pet, self.cover_with_estimated_pet)

    @UnlockedCachedProperty
    def filled_normals(self) -> np.ndarray:
        """`normals` with PET estimated where it is missing."""
        return np.where(self._has_pet[:, None, None], self.normals, self.normals_with_estimated_pet)

    @UnlockedCachedProperty
    def cover(self) -> np.ndarray:
        """(locations, 14) predicted land-cover fractions, from the input PET where there is one."""
        cover = self.cover_with_estimated_pet.copy()
        if self._has_pet.any():
            cover[self._has_pet] = self._predict_cover(self.normals[self._has_pet], self.ice_weight[self._has_pet])
        return cover

    def get_features(self, source: FeatureSource) -> np.ndarray:
        """Return the (locations, features) array that `source` names."""
        if source == "joint":
            return self.joint
        if source == "cover":
            return self.cover
        return self._network.predict(self.filled_normals, source)  # rejects an unknown layer
