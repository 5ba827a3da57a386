"""Scores by variable and lead time, as WeatherBench 2 defines them, from sums that can be merged across processes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from icoterra.experiments.forecast_results import NETWORK

_SUM_NAMES = ("squared_error", "error", "correlation", "count", "correlation_count")


def sum_scores(forecasts: Tensor, truths: Tensor, areas: Tensor) -> np.ndarray:
    """Return the (5, leads, targets) sums over the batch of each start's scores, as `_SUM_NAMES` lists them.

    Args:
        forecasts: (batch, leads, targets, boxes) anomalies.
        truths: The same, with NaN where unknown.
        areas: (boxes,).
    """
    is_known = ~truths.isnan()
    truths = truths.nan_to_num()
    forecasts = forecasts.masked_fill(~is_known, 0)
    errors = forecasts - truths
    products = [is_known.float(), errors.square(), errors, forecasts * truths, forecasts.square(), truths.square()]
    sums = torch.stack([product @ areas for product in products]).cpu().double().numpy()
    known_areas, squared_errors, biases, covariances, forecast_variances, truth_variances = sums
    norms = np.sqrt(forecast_variances * truth_variances)
    is_scored = known_areas > 0
    has_correlation = norms != 0  # also true for NaN, so that a forecast that diverges is not left out
    scores = [
        squared_errors / np.where(is_scored, known_areas, 1),
        biases / np.where(is_scored, known_areas, 1),
        covariances / np.where(has_correlation, norms, 1),
        is_scored,
        has_correlation,
    ]
    return np.sum(scores, axis=1)


def tabulate_scores(
    network_sums: np.ndarray,
    baseline_sums: dict[str, np.ndarray],
    lead_hours: Sequence[float],
    variables: Sequence[str],
    units: Sequence[str],
) -> pd.DataFrame:
    """Return one row for each model, variable and lead. `network_sums` is (networks, 5, leads, targets)."""
    tables = []
    for model, sums in {NETWORK: network_sums, **{name: sums[None] for name, sums in baseline_sums.items()}}.items():
        squared_errors, biases, correlations, counts, correlation_counts = sums.transpose(1, 0, 3, 2)
        with np.errstate(invalid="ignore"):
            rmse = np.sqrt(squared_errors / counts)
            rmse[np.isnan(rmse) & (counts > 0)] = np.inf
            columns = {
                "rmse": rmse.mean(axis=0),
                "acc": (correlations / correlation_counts).mean(axis=0),
                "bias": (biases / counts).mean(axis=0),
                "rmse_min": rmse.min(axis=0),
                "rmse_max": rmse.max(axis=0),
                "starts": counts[0].astype(int),
            }
        index = pd.MultiIndex.from_product([[model], variables, lead_hours], names=["model", "variable", "lead_hours"])
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()
        tables.append(table.assign(units=np.repeat(units, len(lead_hours))))
    return pd.concat(tables, ignore_index=True)
