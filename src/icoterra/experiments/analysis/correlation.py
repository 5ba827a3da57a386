"""Correlations, with p-values that are corrected for spatial autocorrelation."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import pdist

_DISTANCE_BIN_COUNT = 30
_MAX_POINT_COUNT = 1500  # the number of pairs is quadratic in it


def standardise_columns(values: np.ndarray) -> np.ndarray:
    """Scale each column to mean 0 and variance 1. A column that is constant up to rounding error becomes zero."""
    std = values.std(axis=0)
    is_varying = std > 1e-9 * np.abs(values).max(axis=0)
    return (values - values.mean(axis=0)) / np.where(is_varying, std, np.inf)


def compute_correlations(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return Pearson's r of each column of `features` with `target`; 0 for a constant column."""
    return standardise_columns(features).T @ standardise_columns(target) / len(target)


def estimate_effective_sample_size(features: np.ndarray, target: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return for each column the number of independent rows that would give its r the same variance.

    That is 1 + 1 / Var(r), where Var(r) is the mean over all pairs of rows of the product of the two fields'
    autocorrelations (Clifford, Richardson and Hémon 1989). `points` has the rows' (rows, 3) unit vectors.
    """
    rows = np.random.default_rng(0).permutation(len(points))[:_MAX_POINT_COUNT]
    distances = pdist(points[rows])
    relative_distances = distances / max(distances.max(), 1e-12)
    bins = np.minimum((relative_distances * _DISTANCE_BIN_COUNT).astype(int), _DISTANCE_BIN_COUNT - 1)
    pair_counts = np.bincount(bins, minlength=_DISTANCE_BIN_COUNT)
    first, second = np.triu_indices(len(rows), 1)

    def compute_correlogram(column: np.ndarray) -> np.ndarray:
        return np.bincount(bins, column[first] * column[second], _DISTANCE_BIN_COUNT) / np.maximum(pair_counts, 1)

    target_correlogram = compute_correlogram(standardise_columns(target[rows]))
    columns = standardise_columns(features[rows]).T
    product_sums = np.array([compute_correlogram(column) * target_correlogram @ pair_counts for column in columns])
    row_count = len(points)
    variance = 1 / row_count + (1 - 1 / row_count) * np.maximum(product_sums, 0) / pair_counts.sum()
    return np.minimum(1 + 1 / variance, row_count)


def compute_p_values(r: np.ndarray, sample_size: np.ndarray | int) -> np.ndarray:
    """Return the two-sided p-values of the correlations `r`, from Student's t."""
    degrees_of_freedom = np.maximum(np.subtract(sample_size, 2), 1e-3)
    t_statistic = np.abs(r) * np.sqrt(degrees_of_freedom / np.maximum(1 - r**2, 1e-15))
    return 2 * stats.t.sf(t_statistic, degrees_of_freedom)


def tabulate_correlations(
    features: pd.DataFrame, target: np.ndarray, groups: np.ndarray, points: np.ndarray | None
) -> pd.DataFrame:
    """Return the grid study's Table 1, with one row per feature.

    `p_naive` assumes that the `groups` of rows are independent. `p_spatial` does not, and is present only if
    `points` has the groups' (groups, 3) unit vectors.
    """
    r = compute_correlations(features.to_numpy(), target)
    group_count = groups.max() + 1
    table = pd.DataFrame({"feature": features.columns, "r": r, "p_naive": compute_p_values(r, group_count)})
    if points is not None:
        feature_means = features.groupby(groups).mean().to_numpy()
        target_means = pd.Series(target).groupby(groups).mean().to_numpy()
        table["effective_rows"] = estimate_effective_sample_size(feature_means, target_means, points)
        table["p_spatial"] = compute_p_values(r, table["effective_rows"].to_numpy())
    return table
