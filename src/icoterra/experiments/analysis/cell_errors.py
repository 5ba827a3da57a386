"""Regression of each cell's error on the quality of its neighbourhood, within one grid and across grids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from icoterra.experiments.analysis.comparison import Estimate
from icoterra.experiments.analysis.forest import Forest, TreeParameters, fit_forest
from icoterra.experiments.analysis.weights import get_family
from icoterra.grid import Grid
from icoterra.grid.features import METRICS

FEATURES = [f"{metric}{suffix}" for metric in METRICS for suffix in ("", "_near_mean", "_near_std")]
MIN_GRID_COUNT = 3
_PREDICTOR_SETS = {"features": FEATURES, "seams": ["seam"], "position": ["lat", "polar"]}
_TREE_PARAMETERS = TreeParameters(max_depth=8, min_samples_leaf=3, max_features=0.3)
_ROWS_PER_GRID = 2000


def compute_cell_features(grid: Grid) -> pd.DataFrame:
    """Return one row per cell: its metrics, and their mean and standard deviation within two neighbour steps.

    `seam` is the mean number of seam walls per cell in that neighbourhood. `dis` is divided by its mean over the
    grid, so that grids of different sizes are comparable.
    """
    cells, slots = np.nonzero(grid.neighbours >= 0)
    adjacency = sparse.csr_array((np.ones(len(cells)), (cells, grid.neighbours[cells, slots])))
    one_step = adjacency + sparse.eye_array(len(grid))
    two_steps = (one_step @ one_step > 0).astype(float)
    averaging = sparse.diags_array(1 / two_steps.sum(axis=1)) @ two_steps
    metrics = grid.metrics()
    metrics["dis"] /= metrics["dis"].mean()
    columns = {"seam": averaging @ grid.shape.find_seam_walls().sum(axis=1)}
    for name in METRICS:
        values = metrics[name].to_numpy()
        deviations = values - np.median(values)
        variance = averaging @ deviations**2 - (averaging @ deviations) ** 2
        rounding_error = 1e-12 * averaging @ deviations**2
        std = np.sqrt(np.where(variance > rounding_error, variance, 0))
        columns |= {name: values, f"{name}_near_mean": averaging @ values, f"{name}_near_std": std}
    return pd.DataFrame(columns)


def fit_across_grids(tables: Mapping[str, pd.DataFrame], tree_count: int, seed: int) -> dict[str, Any]:
    """Cross-validate a forest on cell features, leaving one grid out at a time.

    The target is the logarithm of a cell's error, minus its mean over the grid. Two control forests use only the
    seams and only the latitude.

    Args:
        tables: By grid, one row per cell with the columns `FEATURES`, `seam`, `lat` and `error`.
        tree_count: The number of trees in each forest.
        seed: For the sampling of rows and for the forests.

    Returns:
        `held_out`, the scores by grid and predictor set; `weights`, each family's weight in a forest on all grids,
        with its range over the folds; and `verdict`.
    """
    rng = np.random.default_rng(seed)
    tables = {name: _add_target(table) for name, table in tables.items()}
    samples = pd.concat(
        {name: table.sample(_ROWS_PER_GRID, replace=True, random_state=rng) for name, table in tables.items()}
    )

    def fit_rows(rows: pd.DataFrame, columns: list[str]) -> Forest:
        features = rows[columns].to_numpy()
        target = rows["target"].to_numpy()
        return fit_forest(features, target, np.arange(len(columns)), _TREE_PARAMETERS, tree_count, seed)

    scores = {}
    fold_weights = []
    for name, table in tables.items():
        forests = {kind: fit_rows(samples.drop(name), columns) for kind, columns in _PREDICTOR_SETS.items()}
        scores[name] = {
            kind: _score_predictions(forests[kind].predict(table[columns].to_numpy()), table["target"].to_numpy())
            for kind, columns in _PREDICTOR_SETS.items()
        }
        fold_weights.append(_compute_family_weights(forests["features"]))
    pooled_weights = _compute_family_weights(fit_rows(samples, FEATURES))
    estimates = {
        family: Estimate(value=pooled_weights[family], low=weights.min(), high=weights.max())
        for family, weights in pd.DataFrame([pooled_weights, *fold_weights]).items()
    }
    return {"held_out": scores, "weights": estimates, "verdict": _format_verdict(scores, pooled_weights)}


def _add_target(table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns `target`, the centred logarithm of the error, and `polar`, the absolute latitude."""
    log_error = np.log(table["error"].clip(lower=table["error"].mean() / 100))
    return table.assign(target=log_error - log_error.mean(), polar=table["lat"].abs())


def _compute_family_weights(forest: Forest) -> pd.Series:
    importances = pd.Series(forest.compute_importances(len(FEATURES)))
    return importances.groupby(list(map(get_family, FEATURES)), sort=False).sum()


def _score_predictions(predictions: np.ndarray, target: np.ndarray) -> dict[str, float]:
    if not (np.ptp(predictions) and np.ptp(target)):
        return {"r2": 0.0, "rank_correlation": 0.0}
    r2 = 1 - ((predictions - target) ** 2).mean() / target.var()
    return {"r2": float(r2), "rank_correlation": float(stats.spearmanr(predictions, target).statistic)}


def _format_verdict(scores: dict[str, dict[str, dict[str, float]]], weights: pd.Series) -> str:
    r2 = pd.DataFrame({kind: grid_scores[kind]["r2"] for kind in _PREDICTOR_SETS} for grid_scores in scores.values())
    baseline_r2 = r2[["seams", "position"]].max(axis=1).clip(lower=0)
    win_count = int((r2["features"] > baseline_r2).sum())
    statement = (
        f"Weights learned on the other grids predict an unseen grid's error map better than its mean, its seams and "
        f"its latitudes do for {win_count} of {len(r2)} grids (median R² {r2['features'].median():z.2f})"
    )
    if 2 * win_count <= len(r2):
        return f"{statement}, so they should not be used to judge a new grid."
    return f"{statement}. Of the four measures, {weights.idxmax()} weighs most ({weights.max():.2f})."
