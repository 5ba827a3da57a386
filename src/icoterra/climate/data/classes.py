"""The 14 land-cover classes, and their mapping from the 17 IGBP classes."""

import numpy as np

# Water (0) and urban areas (13) are excluded, because climate does not determine them.
IGBP_CODES = {
    "evergreen_needleleaf_forest": [1],
    "evergreen_broadleaf_forest": [2],
    "deciduous_needleleaf_forest": [3],
    "deciduous_broadleaf_forest": [4],
    "mixed_forest": [5],
    "closed_shrubland": [6],
    "open_shrubland": [7],
    "woody_savanna": [8],
    "savanna": [9],
    "grassland": [10],
    "wetland": [11],
    "cropland": [12, 14],
    "snow_and_ice": [15],
    "barren": [16],
}
CLASSES = tuple(IGBP_CODES)
IGBP_COUNT = 17


def aggregate_igbp_fractions(igbp_fractions: np.ndarray) -> np.ndarray:
    """Convert (..., 17) fractions of a cell to (..., 14) fractions of its natural and farmed land; NaN without any."""
    fractions = np.stack([igbp_fractions[..., codes].sum(axis=-1) for codes in IGBP_CODES.values()], axis=-1)
    land_fraction = fractions.sum(axis=-1, keepdims=True)
    return fractions / np.where(land_fraction == 0, np.nan, land_fraction)
