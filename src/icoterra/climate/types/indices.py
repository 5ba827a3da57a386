"""Seven continuous, hemisphere-independent climate indices. Their Euclidean distance measures climatic similarity."""

import numpy as np

SUMMER_RAIN_UNIT = 0.25  # of the summer rain index, in the last of the seven indices


def scale_by_seasonality(tmp: np.ndarray, summer_total: np.ndarray, winter_total: np.ndarray) -> np.ndarray:
    """Return the contrast of two seasons' mm, damped where they are low or (locations, 12) `tmp` has a small range."""
    seasonality_weight = ((np.ptp(tmp, axis=1) - 3) / 5).clip(0, 1)
    return seasonality_weight * (summer_total - winter_total) / (summer_total + winter_total + 60)


def compute_summer_rain_index(normals: np.ndarray) -> np.ndarray:
    """Return the normalised covariance of temperature and precipitation, from −1 (winter rain only) to 1 (summer)."""
    tmp, pre = normals[:, 0], normals[:, 1]
    anomalies = tmp - tmp.mean(axis=1, keepdims=True)
    # The weights of the warm months sum to 3, and those of the cold months to −3, so each gives a season's total.
    weighted_pre = pre * 6 * anomalies / np.maximum(np.abs(anomalies).sum(axis=1, keepdims=True), 1e-6)
    return scale_by_seasonality(tmp, weighted_pre.clip(min=0).sum(axis=1), -weighted_pre.clip(max=0).sum(axis=1))


def compute_climate_indices(normals: np.ndarray) -> np.ndarray:
    """Map (locations, 2 or 3, 12) `normals` to (locations, 7). One unit is 2 K, or about 20% in precipitation."""
    tmp, pre = normals[:, 0], normals[:, 1]
    quarterly_pre = pre + np.roll(pre, 1, axis=1) + np.roll(pre, 2, axis=1)
    indices = [
        tmp.min(axis=1) / 2,
        tmp.max(axis=1) / 2,
        tmp.mean(axis=1) / 2,
        np.log(pre.sum(axis=1) + 100) / 0.2,
        np.log(quarterly_pre.min(axis=1) + 30) / 0.4,
        np.log(quarterly_pre.max(axis=1) + 30) / 0.3,
        compute_summer_rain_index(normals) / SUMMER_RAIN_UNIT,
    ]
    return np.column_stack(indices)


def to_annual_precipitation(indices: np.ndarray) -> np.ndarray:
    """Recover annual precipitation in mm from (locations, 7) climate `indices`."""
    return np.exp(0.2 * indices[:, 3]) - 100


def to_mean_temperature(indices: np.ndarray) -> np.ndarray:
    """Recover the annual mean temperature in °C from (locations, 7) climate `indices`."""
    return 2 * indices[:, 2]


def adjust_climate_indices(indices: np.ndarray, warming: np.ndarray, precipitation_factor: np.ndarray) -> np.ndarray:
    """Return (..., 7) `indices` after a change of (...,) K and factors in all months. The season of rain is kept."""
    scales = np.array([0.2, 0.4, 0.3])
    offsets = np.array([100, 30, 30])
    totals = (np.exp(scales * indices[..., 3:6]) - offsets).clip(0) * precipitation_factor[..., None]
    temperature_indices = indices[..., :3] + warming[..., None] / 2
    return np.concatenate([temperature_indices, np.log(totals + offsets) / scales, indices[..., 6:]], axis=-1)
