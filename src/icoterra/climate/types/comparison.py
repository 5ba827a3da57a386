"""The variance of land cover, temperature and precipitation that a classification explains on held-out blocks."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import get_args

import numpy as np
import pandas as pd

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.constants import Layer
from icoterra.climate.models.metrics import compute_cover_metrics, compute_group_means
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.rules import (
    KOPPEN,
    KOPPEN_GROUPS,
    TREWARTHA,
    align_hemispheres,
    classify_koppen,
    classify_koppen_group,
    classify_trewartha,
)
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.clustering import Algorithm, fit_clusters, fit_principal_axes
from icoterra.climate.types.features import mask_pet
from icoterra.climate.types.joint import compute_monthly_features

KOPPEN_30 = "Köppen"
# Temperature and precipitation are of sorted months. The last two are 0.2.0's measures, of the year shifted by its
# warmer half, which reward types that are discontinuous where the halves tie.
MEASURES = ("cover", "temperature", "precipitation", "shifted_temperature", "shifted_precipitation")
_RULE_BASED_METHODS: dict[str, tuple[Callable[[Samples], np.ndarray], Sequence[str]]] = {
    "Köppen, two letters": (lambda cells: classify_koppen_group(cells.normals), KOPPEN_GROUPS),
    KOPPEN_30: (lambda cells: classify_koppen(cells.normals), KOPPEN),
    "Trewartha": (lambda cells: classify_trewartha(cells.normals, cells.lat), TREWARTHA),
}


def _compute_measures(cells: Samples) -> tuple[np.ndarray, ...]:
    shifted = align_hemispheres(cells.normals)
    return cells.cover, *compute_monthly_features(cells.normals), shifted[:, 0], np.sqrt(shifted[:, 1])


def compute_explained_variance(
    training: Samples, training_types: np.ndarray, held_out: Samples, held_out_types: np.ndarray
) -> dict[str, float]:
    """Return, for each of `MEASURES`, the area-weighted R² on `held_out` of the per-type means of `training`."""
    type_count = max(training_types.max(), held_out_types.max()) + 1
    training_measures = _compute_measures(training)
    held_out_measures = _compute_measures(held_out)
    explained_variance = {}
    for measure, training_values, values in zip(MEASURES, training_measures, held_out_measures, strict=True):
        type_means = compute_group_means(training_types, training_values, type_count, training.area)
        residuals = values - type_means[held_out_types]
        anomalies = values - np.average(values, axis=0, weights=held_out.area)
        residual_sum = held_out.area @ (residuals**2).sum(axis=1)
        total_sum = held_out.area @ (anomalies**2).sum(axis=1)
        explained_variance[measure] = float(1 - residual_sum / total_sum)
    return explained_variance


def _score_splits(splits: Sequence[Samples], split_types: Sequence[np.ndarray]) -> dict[str, float]:
    """Return the test and validation scores, from the training, validation and test splits and their types."""
    training, validation, test = splits
    training_types, validation_types, test_types = split_types
    non_test = Samples(*map(np.concatenate, zip(vars(training).values(), vars(validation).values(), strict=True)))
    non_test_types = np.concatenate([training_types, validation_types])
    validation_scores = compute_explained_variance(training, training_types, validation, validation_types)
    test_scores = compute_explained_variance(non_test, non_test_types, test, test_types)
    return test_scores | {f"validation_{measure}": score for measure, score in validation_scores.items()}


def compare_methods(
    network: ClimateNetwork, cells: Samples, fold: int, counts: Sequence[int], seed: int
) -> pd.DataFrame:
    """Return one row of scores per rule-based classification, and per layer, algorithm and number of types in `counts`.

    `network` must have been trained for `fold`. PCA and clustering use only that fold's training blocks.
    """
    splits = cells.select_complete().split(fold)
    training_normals = cells.split(fold)[0].normals
    training_normals = training_normals[~np.isnan(training_normals).any(axis=(1, 2))]  # includes cells without cover
    types_by_method = {
        (name, "rules", len(class_names)): [classify(split) for split in splits]
        for name, (classify, class_names) in _RULE_BASED_METHODS.items()
    }
    for layer in get_args(Layer):
        training_features = network.predict(training_normals, layer)
        split_features = [network.predict(split.normals, layer) for split in splits]
        basis = fit_principal_axes(training_features, layer)
        for algorithm, count in product(get_args(Algorithm), counts):
            clusters = fit_clusters(training_features, basis, algorithm, count, seed)
            split_types = [clusters.compute_scores(features).argmax(axis=1) for features in split_features]
            types_by_method[layer, algorithm, count] = split_types
    return pd.DataFrame(
        {"source": source, "algorithm": algorithm, "types": count, "fold": fold} | _score_splits(splits, split_types)
        for (source, algorithm, count), split_types in types_by_method.items()
    )


def compute_mixed_fraction(cells: Samples, types: np.ndarray) -> float:
    """Return the maximum over the types of the smaller of two area fractions: tropical, and freezing.

    The coldest month has at least 18 °C in a tropical cell, and at most 0 °C in a freezing one.
    """
    min_tmp = cells.normals[:, 0].min(axis=1)
    indicators = np.column_stack([min_tmp >= 18, min_tmp <= 0])
    fractions = compute_group_means(types, indicators, types.max() + 1, cells.area)
    return float(fractions[np.unique(types)].min(axis=1).max())


def score_classifier(classifier: Classifier, samples: Samples, fold: int) -> pd.DataFrame:
    """Return one row of scores per scheme. `classifier` must have been fitted on the training blocks of `fold`."""
    splits = samples.split(fold)
    split_features = [classifier.extract_features(split.normals) for split in splits]
    test = splits[2]
    test_features = split_features[2]
    features_without_pet = classifier.extract_features(mask_pet(test.normals))
    cover_metrics = compute_cover_metrics(test_features.cover, test)
    common_scores = {f"block_{name}": cover_metrics[name] for name in ("loss", "accuracy", "kappa")}
    common_scores["novel"] = np.average(test_features.is_novel, weights=test.area)
    rows = []
    for name, scheme in classifier.schemes.items():
        split_types = [scheme.assign_types(features).types for features in split_features]
        test_types = split_types[2]
        is_same_without_pet = scheme.assign_types(features_without_pet).types == test_types
        rows.append(
            {
                "scheme": name,
                "source": scheme.source,
                "fold": fold,
                **_score_splits(splits, split_types),
                "same_without_pet": np.average(is_same_without_pet, weights=test.area),
                "mixed": compute_mixed_fraction(test, test_types),
                **common_scores,
            }
        )
    return pd.DataFrame(rows)
