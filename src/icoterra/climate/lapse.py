"""How normals change with elevation. The rates were chosen on the validation part of the WMO's stations."""

import numpy as np

_KELVIN_PER_M = -5.5e-3
_LOG_PRECIPITATION_PER_M = 0.3e-3
_MAX_OROGRAPHIC_RISE = 2000  # m; precipitation does not grow without bound towards a summit
_LOG_PET_PER_KELVIN = 0.03  # that of Hargreaves' formula at 15 °C


def compute_lapse(rise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the change in temperature in K and the factor on precipitation for a `rise` in m. NaN counts as 0."""
    rise = np.nan_to_num(rise)
    return _KELVIN_PER_M * rise, np.exp(_LOG_PRECIPITATION_PER_M * np.minimum(rise, _MAX_OROGRAPHIC_RISE))


def adjust_normals(normals: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """Return (..., 3, 12) `normals` as they are `rise` (...,) m higher."""
    warming, precipitation_factor = compute_lapse(rise[..., None])
    tmp, pre, pet = np.moveaxis(normals, -2, 0)
    adjusted = [tmp + warming, pre * precipitation_factor, pet * np.exp(_LOG_PET_PER_KELVIN * warming)]
    return np.stack(adjusted, axis=-2, dtype=np.float32)
