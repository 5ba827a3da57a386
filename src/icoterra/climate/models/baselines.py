"""Baseline models. Each function takes samples and a seed, and returns a predictor of land cover from normals."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.metrics import compute_group_means
from icoterra.climate.rules import KOPPEN, align_hemispheres, classify_koppen

Predictor = Callable[[np.ndarray], np.ndarray]  # (rows, 3, 12) normals → (rows, 14) land-cover fractions
FeatureFraction = Annotated[float, Field(gt=0, le=1)]


def fit_koppen(samples: Samples, seed: int) -> Predictor:
    """Predict the mean land cover of the row's Köppen class, one of 30."""
    class_means = compute_group_means(classify_koppen(samples.normals), samples.cover, len(KOPPEN))
    return lambda normals: class_means[classify_koppen(normals)]


def fit_trees(
    samples: Samples, seed: int, trees: PositiveInt, leaf_size: PositiveInt, feature_share: FeatureFraction
) -> Predictor:
    """Fit extra trees to the 36 hemisphere-aligned monthly values, and each variable's minimum, maximum and mean."""
    from sklearn.ensemble import ExtraTreesRegressor

    # Each period repeats a cell almost unchanged, so `leaf_size` counts cells and not rows.
    min_leaf_rows = leaf_size * len(np.unique(samples.period))
    forest = ExtraTreesRegressor(
        trees, min_samples_leaf=min_leaf_rows, max_features=float(feature_share), random_state=seed
    )
    forest.fit(_compute_tree_features(samples.normals), samples.cover)
    return lambda normals: forest.predict(_compute_tree_features(normals))


def _compute_tree_features(normals: np.ndarray) -> np.ndarray:
    monthly_values = align_hemispheres(normals).reshape(len(normals), -1)
    return np.hstack([monthly_values, normals.min(axis=2), normals.max(axis=2), normals.mean(axis=2)])
