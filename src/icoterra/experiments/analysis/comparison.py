"""Confidence intervals for the scores of several networks on the same test samples."""

from itertools import combinations
from typing import TypedDict

import numpy as np
import pandas as pd
from scipy import stats

from icoterra.errors import InputError
from icoterra.grid.features import METRICS

_MIN_HALF_WIDTH = 1e-9  # a narrower interval is rounding error


class Estimate(TypedDict):
    """A value with its confidence interval."""

    value: float
    low: float
    high: float


def compute_crossed_interval(scores: np.ndarray, groups: np.ndarray, confidence: float = 0.95) -> Estimate:
    """Return the mean score, with an interval that treats both the folds and the samples as random effects.

    The variance is that of the folds plus that of the samples, minus the residual variance that both include.
    The degrees of freedom are Satterthwaite's, because there are few folds. With one fold, the interval covers
    only the choice of samples.

    Args:
        scores: (folds, samples).
        groups: (samples,) labels. Duplicate samples have the same label, and count as one.
        confidence: The interval's coverage, between 0 and 1.
    """
    fold_count, sample_count = scores.shape
    mean = scores.mean().round(12) + 0.0  # otherwise a sum of terms that cancel would have a sign
    fold_effects = scores.mean(axis=1) - mean
    sample_effects = scores.mean(axis=0) - mean
    groups = pd.factorize(groups)[0]
    group_count = groups.max() + 1
    if group_count < 2:
        raise InputError(
            f"There is too little data for an interval: it needs 2 or more independent test samples; got {group_count}."
        )

    def compute_clustered_variance(deviations: np.ndarray) -> float:
        return (np.bincount(groups, deviations) ** 2).sum() / sample_count**2 * group_count / (group_count - 1)

    variance = compute_clustered_variance(sample_effects)
    degrees_of_freedom = group_count - 1
    if fold_count > 1:
        residuals = scores - mean - fold_effects[:, None] - sample_effects
        residual_variance = sum(map(compute_clustered_variance, residuals)) / (fold_count * (fold_count - 1))
        fold_variance = max(fold_effects.var(ddof=1) / fold_count, residual_variance)
        sample_variance = max(variance, residual_variance)
        variance = fold_variance + sample_variance - residual_variance
        denominator = fold_variance**2 / (fold_count - 1) + sample_variance**2 / (group_count - 1)
        degrees_of_freedom = variance**2 / denominator if variance else 1
    half_width = stats.t.ppf((1 + confidence) / 2, max(degrees_of_freedom, fold_count - 1)) * np.sqrt(variance)
    if half_width < _MIN_HALF_WIDTH:
        # All samples agree: use the Clopper–Pearson bound on the fraction of new samples that would not.
        half_width = 1 - ((1 - confidence) / 2) ** (1 / group_count)
        return Estimate(value=float(mean), low=float(max(mean - half_width, -1)), high=float(min(mean + half_width, 1)))
    return Estimate(value=float(mean), low=float(mean - half_width), high=float(mean + half_width))


def compute_paired_differences(scores: dict[str, np.ndarray], groups: np.ndarray) -> pd.DataFrame:
    """Return one row per pair of grids, with the higher mean score as `first`.

    The intervals have a joint coverage of 95% (Bonferroni). `scores` has a (folds, samples) array for each grid.
    """
    pairs = list(combinations(sorted(scores, key=lambda name: -scores[name].mean()), 2))
    rows = []
    for first, second in pairs:
        estimate = compute_crossed_interval(scores[first] - scores[second], groups, 1 - 0.05 / len(pairs))
        rows.append({"first": first, "second": second, **estimate})
    return pd.DataFrame(rows, columns=["first", "second", "value", "low", "high"])


def compute_ratios_to_minimum(metrics: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the grid study's RMV: each global statistic over its minimum among the grids, one column per grid."""
    statistics = {
        grid: {f"{name}_{statistic}": cells[name].agg(statistic) for name in METRICS for statistic in ("mean", "std")}
        for grid, cells in metrics.items()
    }
    table = pd.DataFrame(statistics)
    return table.div(table.min(axis=1), axis=0).rename_axis("feature")
