"""The Köppen and Trewartha classifications. Both take (rows, 2 or 3, 12) normals in °C and mm per month."""

from typing import NamedTuple

import numpy as np

KOPPEN = (
    *("Af", "Am", "Aw", "BWh", "BWk", "BSh", "BSk"),
    *(f"C{precipitation}{temperature}" for precipitation in "swf" for temperature in "abc"),
    *(f"D{precipitation}{temperature}" for precipitation in "swf" for temperature in "abcd"),
    *("ET", "EF"),
)
KOPPEN_GROUPS = tuple(dict.fromkeys(name[:2] for name in KOPPEN))
GROUP_OF_KOPPEN = np.array([KOPPEN_GROUPS.index(name[:2]) for name in KOPPEN])
TREWARTHA = ("Ar", "Aw", "As", "BW", "BS", "Cs", "Cw", "Cf", "Do", "Dc", "E", "Ft", "Fi")
APRIL_TO_SEPTEMBER = (np.arange(12) >= 3) & (np.arange(12) < 9)


def align_hemispheres(normals: np.ndarray) -> np.ndarray:
    """Shift by six months each row of `normals` in which October to March is the warmer half of the year."""
    tmp = normals[:, 0]
    is_southern = tmp[:, ~APRIL_TO_SEPTEMBER].sum(axis=1) > tmp[:, APRIL_TO_SEPTEMBER].sum(axis=1)
    return np.where(is_southern[:, None, None], np.roll(normals, 6, axis=2), normals)


class _SeasonalNormals(NamedTuple):
    tmp: np.ndarray  # (rows, 12), with summer in April to September
    pre: np.ndarray
    summer_pre: np.ndarray  # (rows, 6)
    winter_pre: np.ndarray

    @classmethod
    def from_normals(cls, normals: np.ndarray, lat: np.ndarray | None = None) -> "_SeasonalNormals":
        """Define summer by the hemisphere of `lat`, or as the warmer half of the year if `lat` is None."""
        # Rounding makes 64.4 °F exactly 18 °C, and a single-precision 0.1 exactly 0.1.
        rounded = normals[:, :2].astype(float).round(4)
        if lat is None:
            aligned = align_hemispheres(rounded)
        else:
            aligned = np.where(lat[:, None, None] < 0, np.roll(rounded, 6, axis=2), rounded)
        tmp, pre = np.moveaxis(aligned, 1, 0)
        return cls(tmp, pre, pre[:, APRIL_TO_SEPTEMBER], pre[:, ~APRIL_TO_SEPTEMBER])


def _sum_months(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=1).round(6)


def classify_koppen(normals: np.ndarray) -> np.ndarray:
    """Return indices into `KOPPEN`, by the rule table of Beck et al. (2018).

    Aridity is tested first. If both summer and winter qualify as dry, the one with less precipitation is used.
    """
    tmp, pre, summer_pre, winter_pre = _SeasonalNormals.from_normals(normals)
    mean_tmp = _sum_months(tmp) / 12
    min_tmp = tmp.min(axis=1)
    max_tmp = tmp.max(axis=1)
    min_pre = pre.min(axis=1)
    annual_total = _sum_months(pre)
    summer_total = _sum_months(summer_pre)
    winter_total = _sum_months(winter_pre)
    seasonality_term = np.select(
        [10 * winter_total > 7 * annual_total, 10 * summer_total > 7 * annual_total], [0, 28], 14
    )
    aridity_threshold = 2 * mean_tmp + seasonality_term

    has_dry_summer = (summer_pre.min(axis=1) < 40) & (3 * summer_pre.min(axis=1) < winter_pre.max(axis=1))
    has_dry_winter = 10 * winter_pre.min(axis=1) < summer_pre.max(axis=1)
    is_summer_drier = has_dry_summer & (~has_dry_winter | (winter_total > summer_total))
    precipitation_letter = np.select([is_summer_drier, has_dry_winter], [0, 1], 2)  # index into "swf"
    warm_month_count = (tmp > 10).sum(axis=1)
    temperature_letter = np.select([max_tmp >= 22, warm_month_count >= 4, min_tmp < -38], [0, 1, 3], 2)  # into "abcd"
    return np.select(
        [annual_total < 10 * aridity_threshold, max_tmp <= 10, min_tmp >= 18, min_tmp > 0],
        [
            KOPPEN.index("BWh") + 2 * (annual_total >= 5 * aridity_threshold) + (mean_tmp < 18),
            KOPPEN.index("ET") + (max_tmp <= 0),
            KOPPEN.index("Af") + np.select([min_pre >= 60, min_pre >= 100 - annual_total / 25], [0, 1], 2),
            KOPPEN.index("Csa") + 3 * precipitation_letter + temperature_letter,
        ],
        KOPPEN.index("Dsa") + 4 * precipitation_letter + temperature_letter,
    )


def classify_koppen_group(normals: np.ndarray) -> np.ndarray:
    """Return indices into `KOPPEN_GROUPS`, the 13 two-letter classes."""
    return GROUP_OF_KOPPEN[classify_koppen(normals)]


def classify_trewartha(normals: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return indices into `TREWARTHA`, by Trewartha and Horn (1980) with Patton's aridity threshold.

    Summer is the high-sun half of the year at `lat` (degrees), because in the tropics the warmer half is often the
    dry one. A wet month has at least 60 mm. Polar climates are tested first, and so are never arid.
    """
    tmp, pre, summer_pre, winter_pre = _SeasonalNormals.from_normals(normals, lat)
    annual_total = _sum_months(pre)
    summer_total = _sum_months(summer_pre)
    winter_total = _sum_months(winter_pre)
    aridity_threshold_mm = 10 * (2.3 * _sum_months(tmp) / 12 - 64 * winter_total / np.maximum(annual_total, 1e-9) + 41)
    min_tmp = tmp.min(axis=1)
    warm_month_count = (tmp > 10).sum(axis=1)
    wet_month_count = (pre >= 60).sum(axis=1)
    is_arid = (annual_total < aridity_threshold_mm) | (annual_total == 0)
    has_dry_summer = (winter_total >= 3 * summer_total) & (summer_pre.min(axis=1) < 30) & (annual_total < 890)
    return np.select(
        [warm_month_count == 0, is_arid, min_tmp > 18, warm_month_count >= 8, warm_month_count >= 4],
        [
            TREWARTHA.index("Ft") + (tmp.max(axis=1) <= 0),
            TREWARTHA.index("BW") + ((2 * annual_total >= aridity_threshold_mm) & (annual_total > 0)),
            TREWARTHA.index("Ar") + np.select([wet_month_count >= 10, winter_total <= summer_total], [0, 1], 2),
            TREWARTHA.index("Cs") + np.select([has_dry_summer, summer_total >= 10 * winter_total], [0, 1], 2),
            TREWARTHA.index("Do") + (min_tmp <= 0),
        ],
        TREWARTHA.index("E"),
    )
