"""The quantities that define the names of types. Each is a continuous function of the normals."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from icoterra.climate.types.indices import compute_summer_rain_index

Bounds = Mapping[str, tuple[float | None, float | None]]  # inclusive limits by criterion; None is no limit


class Criterion(NamedTuple):
    label: str
    unit: str
    compute: Callable[[np.ndarray], np.ndarray]  # from (locations, 3, 12) normals
    rescale: Callable[[np.ndarray], np.ndarray]  # to units of the typical difference between climate products


def _rescale_temperature(celsius: np.ndarray) -> np.ndarray:
    return celsius / 1.5


def _create_log_scale(offset: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: np.log(values + offset) / 0.25


def _select_month(variable: int, rank: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda normals: np.sort(normals[:, variable], axis=1)[:, rank]


def _compute_aridity_index(normals: np.ndarray) -> np.ndarray:
    return normals[:, 1].sum(axis=1) / np.maximum(normals[:, 2].sum(axis=1), 1)


# A classifier stores its limits in this order, so new criteria need a new format.
CRITERIA = {
    "coldest": Criterion("coldest month", " °C", _select_month(0, 0), _rescale_temperature),
    "warmest": Criterion("warmest month", " °C", _select_month(0, -1), _rescale_temperature),
    "fourth_warmest": Criterion("fourth warmest month", " °C", _select_month(0, -4), _rescale_temperature),
    "fifth_warmest": Criterion("fifth warmest month", " °C", _select_month(0, -5), _rescale_temperature),
    "eighth_warmest": Criterion("eighth warmest month", " °C", _select_month(0, -8), _rescale_temperature),
    "mean": Criterion("annual mean", " °C", lambda normals: normals[:, 0].mean(axis=1), _rescale_temperature),
    "annual": Criterion("precipitation", " mm", lambda normals: normals[:, 1].sum(axis=1), _create_log_scale(50)),
    "driest": Criterion("driest month", " mm", _select_month(1, 0), _create_log_scale(20)),
    "fourth_driest": Criterion("fourth driest month", " mm", _select_month(1, 3), _create_log_scale(20)),
    "aridity": Criterion("P/PET", "", _compute_aridity_index, _create_log_scale(0.03)),
    "summer_rain": Criterion("summer rain index", "", compute_summer_rain_index, lambda index: index / 0.15),
}


def compute_criteria(normals: np.ndarray) -> np.ndarray:
    """Return the (locations, criteria) rescaled values for (locations, 3, 12) `normals`, which must include PET."""
    return np.column_stack([criterion.rescale(criterion.compute(normals)) for criterion in CRITERIA.values()])


def to_limits(bounds: Bounds) -> np.ndarray:
    """Return the (2, criteria) rescaled lower and upper limits of `bounds`; infinite where it has none."""
    limits = np.repeat([[-np.inf], [np.inf]], len(CRITERIA), axis=1)
    for name, values in bounds.items():
        for side, value in enumerate(values):
            if value is not None:
                limits[side, list(CRITERIA).index(name)] = CRITERIA[name].rescale(np.asarray(value))
    return limits.astype(np.float32)


def compute_violations(criteria: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return the (locations, types) sum of the distances by which `criteria` exceed (types, 2, criteria) `limits`."""
    violations = np.zeros((len(limits), len(criteria)), np.float32)
    columns = np.ascontiguousarray(criteria.T)
    for type_index, side, column in np.argwhere(np.isfinite(limits)):
        excess = columns[column] - limits[type_index, side, column]
        violations[type_index] += np.maximum(excess if side else -excess, 0)
    return violations.T


def format_bounds(bounds: Bounds) -> str:
    """Return `bounds` as text, such as "coldest month 0 to 18 °C; P/PET at least 0.5"."""
    phrases = []
    for name, (low, high) in bounds.items():
        if high is None:
            interval = f"at least {low:,g}"
        elif low is None:
            interval = f"at most {high:,g}"
        else:
            interval = f"{low:,g} to {high:,g}"
        phrases.append(f"{CRITERIA[name].label} {interval.replace('-', '−')}{CRITERIA[name].unit}")
    return "; ".join(phrases)
