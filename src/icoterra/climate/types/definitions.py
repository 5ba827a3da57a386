"""The names that a climate type can get, each with its definition.

Most limits are conventional ones: Köppen's 0, 10, 18 and 22 °C and 60 mm; Trewartha's four and eight months of 10 °C;
UNEP's aridity classes, at P/PET of 0.05, 0.2, 0.5 and 0.65; and a desert's 250 mm.
As on Köppen maps, tropical types are blue, arid ones red and orange, dry-summer ones yellow, temperate ones green,
cold ones turquoise and purple, and polar ones grey.
"""

from typing import NamedTuple

import numpy as np

from icoterra.climate.models.metrics import compute_group_means
from icoterra.climate.types.criteria import Bounds, compute_violations, to_limits


class Definition(NamedTuple):
    code: str
    name: str
    colour: str
    bounds: Bounds


_TROPICAL = {"coldest": (18, None)}
_SUBTROPICAL = {"coldest": (0, 18), "eighth_warmest": (10, None), "mean": (14, None)}
_TEMPERATE = {"fourth_warmest": (10, None), "mean": (None, 15)}
_MILD_WINTER = {"coldest": (0, 18)}
_COLD_WINTER = {"coldest": (None, 0)}
_HOT = {"mean": (18, None)}
_COLD = {"mean": (None, 18)}
_HOT_SUMMER = {"warmest": (22, None)}
_WARM_SUMMER = {"warmest": (10, 22)}
_LONG_SUMMER = {"fourth_warmest": (10, None)}
_BOREAL = {"warmest": (10, None), "fifth_warmest": (None, 10)}
_DRY_SEASON = {"driest": (None, 60)}
_DESERT = {"annual": (None, 250), "aridity": (None, 0.2)}
_MOIST = {"aridity": (0.5, None)}
_HUMID = {"aridity": (0.65, None)}
_WINTER_RAIN = {"summer_rain": (None, -0.25)}
_SUMMER_RAIN = {"summer_rain": (0.5, None)}

SPECIFIC_DEFINITIONS = (
    Definition(
        "TRF", "Tropical rainforest", "#0a14dc", _TROPICAL | {"annual": (1500, None), "fourth_driest": (60, None)}
    ),
    Definition("TEW", "Ever-wet rainforest", "#000a8c", _TROPICAL | {"annual": (1500, None), "driest": (60, None)}),
    Definition("TMO", "Tropical monsoon", "#0078ff", _TROPICAL | {"annual": (1500, None)} | _DRY_SEASON),
    Definition("THU", "Humid tropical", "#0a14dc", _TROPICAL | {"aridity": (1, None)}),
    Definition("TSA", "Tropical savanna", "#3c9bf0", _TROPICAL | {"annual": (500, 2000)} | _DRY_SEASON),
    Definition("MSA", "Moist savanna", "#3c9bf0", _TROPICAL | {"annual": (1000, 2000)} | _DRY_SEASON),
    Definition("DSA", "Dry savanna", "#8cd2f5", _TROPICAL | {"annual": (500, 1200)} | _DRY_SEASON),
    Definition("TWD", "Tropical wet and dry", "#3c9bf0", _TROPICAL | {"annual": (500, None)} | _DRY_SEASON),
    Definition("MON", "Hot monsoon", "#8cd2f5", _HOT | {"annual": (500, None)} | _DRY_SEASON | _SUMMER_RAIN),
    Definition("HDE", "Hot desert", "#f01e14", _HOT | _DESERT),
    Definition("HHA", "Hot hyper-arid desert", "#b4140a", _HOT | {"aridity": (None, 0.05)}),
    Definition("CDE", "Cold desert", "#ff9696", _COLD | _DESERT),
    Definition("CWD", "Cool-winter desert", "#ff9696", {"coldest": (None, 10)} | _DESERT),
    Definition("MDE", "Mild-winter desert", "#c8645a", _MILD_WINTER | _DESERT),
    Definition("DES", "Desert", "#f01e14", _DESERT),
    Definition("HSD", "Hot semi-desert", "#e8692c", _HOT | {"annual": (100, 500), "aridity": (0.05, 0.3)}),
    Definition("CSD", "Cold semi-desert", "#e6b48c", _COLD | {"annual": (100, 400), "aridity": (0.05, 0.3)}),
    Definition("SDE", "Semi-desert", "#e8692c", {"annual": (100, 500), "aridity": (0.05, 0.3)}),
    Definition("HSA", "Hot semi-arid", "#f5a500", _HOT | {"aridity": (0.2, 0.5)}),
    Definition("HDR", "Hot dryland", "#f5a500", _HOT | {"aridity": (0.05, 0.65)}),
    Definition("WDR", "Mild-winter dryland", "#c8b43c", _MILD_WINTER | {"aridity": (0.05, 0.65)}),
    Definition("WST", "Warm steppe", "#c8b43c", _MILD_WINTER | {"annual": (200, 750), "aridity": (0.2, 0.65)}),
    Definition(
        "CST",
        "Cold steppe",
        "#ffdc78",
        _COLD_WINTER | {"warmest": (10, None), "annual": (200, 750), "aridity": (0.2, 0.65)},
    ),
    Definition("CAR", "Cold steppe and desert", "#ffdc78", _COLD | {"annual": (None, 750), "aridity": (None, 0.65)}),
    Definition("MED", "Mediterranean", "#fafa00", _MILD_WINTER | _LONG_SUMMER | {"annual": (250, None)} | _WINTER_RAIN),
    Definition(
        "DSC", "Dry-summer continental", "#c800c8", _COLD_WINTER | _LONG_SUMMER | {"annual": (250, None)} | _WINTER_RAIN
    ),
    Definition("HSU", "Humid subtropical", "#bef550", _MILD_WINTER | _HOT_SUMMER | _HUMID),
    Definition("SMO", "Subtropical monsoon", "#96f0b4", _SUBTROPICAL | _MOIST | _SUMMER_RAIN),
    Definition("SUB", "Moist subtropical", "#bef550", _SUBTROPICAL | _MOIST),
    Definition("TEM", "Temperate", "#64d750", _TEMPERATE | _MOIST),
    Definition("OCE", "Oceanic", "#289628", _MILD_WINTER | _WARM_SUMMER | _HUMID),
    Definition("HCO", "Humid continental", "#00f0f0", _COLD_WINTER | _LONG_SUMMER | _HUMID),
    Definition("CON", "Continental", "#28aabe", _COLD_WINTER | _LONG_SUMMER | _MOIST),
    Definition("COM", "Monsoon continental", "#aaafff", _COLD_WINTER | _LONG_SUMMER | _MOIST | _SUMMER_RAIN),
    Definition("BOR", "Boreal", "#007d7d", _COLD_WINTER | _BOREAL),
    Definition("MBO", "Maritime boreal", "#0f5a50", {"coldest": (-15, 5)} | _BOREAL | _HUMID),
    Definition("CBO", "Cold-winter boreal", "#32007d", {"coldest": (None, -25)} | _BOREAL),
    Definition("WBO", "Warm-summer boreal", "#1e9678", _COLD_WINTER | _BOREAL | {"warmest": (15, None)}),
    Definition("NBO", "Cool-summer boreal", "#5a8cb4", _COLD_WINTER | _BOREAL | {"warmest": (10, 15)}),
    Definition("TFT", "Tundra and forest-tundra", "#b2b2b2", {"warmest": (0, 14), "fourth_warmest": (None, 10)}),
    Definition("CTU", "Continental tundra", "#b2b2b2", {"coldest": (None, -20), "warmest": (0, 12)}),
    Definition("STU", "Cold-summer tundra", "#d2d2dc", {"warmest": (0, 7)}),
    Definition("TUN", "Tundra", "#b2b2b2", {"warmest": (0, 12)}),
    Definition("MTU", "Alpine and maritime tundra", "#8c96a0", {"coldest": (-20, None), "warmest": (0, 12)}),
    Definition("PDE", "Polar desert", "#e3e0d8", {"warmest": (None, 5), "annual": (None, 250)}),
    Definition("ICE", "Ice cap", "#666666", {"warmest": (None, 0)}),
)
# Clustering does not aim at these. They name a type that meets no specific definition.
_GENERAL_DEFINITIONS = (
    Definition("CHU", "Cool humid", "#329678", {"mean": (0, 12), "warmest": (None, 22), "aridity": (1, None)}),
    Definition("TRO", "Tropical", "#3c9bf0", _TROPICAL),
    Definition("HOT", "Hot", "#f5a500", _HOT),
    Definition("DRY", "Dryland", "#c8b43c", {"aridity": (None, 0.65)}),
    Definition("MOI", "Moist", "#64d750", _MOIST),
    Definition("MWI", "Mild-winter", "#64d750", _MILD_WINTER),
    Definition("CWI", "Cold-winter", "#28aabe", _COLD_WINTER),
    Definition("POL", "Tundra and ice cap", "#b2b2b2", {"warmest": (None, 12)}),
    Definition("MIX", "Mixed climates", "#a08c78", {}),
)
DEFINITIONS = SPECIFIC_DEFINITIONS + _GENERAL_DEFINITIONS
DEFINITION_LIMITS = np.stack([to_limits(definition.bounds) for definition in DEFINITIONS])  # (definitions, 2, criteria)
MIN_FIT = 0.9  # the fraction of a type's area that must meet its definition


def find_matches(criteria: np.ndarray) -> np.ndarray:
    """Return the (locations, definitions) mask of the definitions that each row of `criteria` meets."""
    return compute_violations(criteria, DEFINITION_LIMITS) == 0


def choose_definitions(
    matches: np.ndarray, labels: np.ndarray, type_count: int, area: np.ndarray | None = None
) -> np.ndarray:
    """Return for each type the index of the definition with the least total `area` that holds `MIN_FIT` of it."""
    fits = compute_group_means(labels, matches, type_count, area)
    coverage = np.average(matches, axis=0, weights=area)
    return np.where(fits >= MIN_FIT, coverage, np.inf).argmin(axis=1)
