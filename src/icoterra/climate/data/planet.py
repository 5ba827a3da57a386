"""The synthetic demo planet. Formulas give its climate, and known thresholds give its land cover."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import ndimage, special

from icoterra.climate.data.classes import IGBP_COUNT
from icoterra.climate.data.land_cover import build_cover_dataset
from icoterra.climate.data.normals import build_normals_dataset, stack_normals
from icoterra.fields.lattice import Axis

# The values that training should recover. Each differs from Van's initial value: −18, 0, 10, 22 and 10, 40, 100.
TEMPERATURE_THRESHOLDS = (-12.0, 4.0, 14.0, 25.0)
WATER_THRESHOLDS = (20.0, 60.0, 140.0)
_RESOLUTION = 1.5  # degrees
_WARMING_PER_YEAR = 0.04  # °C
LAT = np.arange(-90 + _RESOLUTION / 2, 90, _RESOLUTION)
LON = np.arange(-180 + _RESOLUTION / 2, 180, _RESOLUTION)


def _generate_noise(seed: int, scale_degrees: float) -> np.ndarray:
    """Return (lat, lon) noise of unit variance, smoothed over `scale_degrees`."""
    white_noise = np.random.default_rng(seed).normal(size=(len(LAT), len(LON)))
    smoothed = ndimage.gaussian_filter(white_noise, scale_degrees / _RESOLUTION, mode=("reflect", "wrap"))
    return (smoothed - smoothed.mean()) / smoothed.std()


def generate_planet_normals(periods: Sequence[int]) -> xr.Dataset:
    """Return the planet's normals for the periods that end in these years. They are NaN over the ocean."""
    elevation = _generate_noise(1, 12) + 0.25 * _generate_noise(2, 3)
    lat = np.radians(LAT)[:, None]
    season = -np.cos(2 * np.pi * (np.arange(12)[:, None, None] - 0.3) / 12) * np.sign(lat)  # 1 in midsummer
    warming = _WARMING_PER_YEAR * (np.array(periods) - 2000)[:, None, None, None]
    amplitude = (2 + 17 * np.abs(np.sin(lat))) * np.exp(0.3 * _generate_noise(3, 6))
    annual_mean = 29 - 42 * np.sin(lat) ** 2 - 3 * np.maximum(elevation, 0) + 3 * _generate_noise(4, 4)
    tmp = annual_mean + amplitude * season + warming
    log_mean_pre = 4.1 + 0.7 * np.cos(6.5 * lat) + 0.7 * _generate_noise(5, 5)
    pre = np.minimum(np.exp(log_mean_pre + (0.3 + 0.6 * _generate_noise(6, 6)) * season + 0.01 * tmp), 1500)
    pet = 4.5 * np.maximum(tmp + 3, 0) * np.exp(0.15 * _generate_noise(7, 4))
    fields = {"tmp": np.minimum(tmp, 45), "pre": pre, "pet": pet}
    land_fields = {name: np.where(elevation > 0.2, field, np.nan).astype(np.float32) for name, field in fields.items()}
    return build_normals_dataset(land_fields, periods, Axis.from_centres(LAT), Axis.from_centres(LON, True))


def generate_planet_cover(normals: xr.Dataset) -> xr.Dataset:
    """Return the land cover that the planet's thresholds give for any `normals`."""
    fractions_by_period = {
        int(period): _compute_igbp_fractions(stack_normals(normals.sel(period=period)))
        for period in normals["period"].to_numpy()
    }
    return build_cover_dataset(fractions_by_period, normals)


def _apply_soft_threshold(values: np.ndarray, threshold: float, width: float) -> np.ndarray:
    return special.expit((values - threshold) / width)


def _compute_igbp_fractions(normals: np.ndarray) -> np.ndarray:
    """Return (lat, lon, 17) fractions. Each class is a product of soft thresholds on the extreme months."""
    max_tmp, min_tmp = normals[:, :, 0].max(-1), normals[:, :, 0].min(-1)
    max_pre, min_pre = normals[:, :, 1].max(-1), normals[:, :, 1].min(-1)
    severe_cold, frost, growth, heat = TEMPERATURE_THRESHOLDS
    arid, moist, monsoon = WATER_THRESHOLDS
    ice_free = _apply_soft_threshold(max_tmp, frost, 1)
    warm_summer = _apply_soft_threshold(max_tmp, growth, 1)
    moderate_winter = _apply_soft_threshold(min_tmp, severe_cold, 1)
    frost_free = _apply_soft_threshold(min_tmp, frost, 1)
    always_hot = _apply_soft_threshold(min_tmp, heat, 1)
    moist_season = _apply_soft_threshold(max_pre, moist, 4)
    monsoon_season = _apply_soft_threshold(max_pre, monsoon, 8)
    never_arid = _apply_soft_threshold(min_pre, arid, 2)
    always_moist = _apply_soft_threshold(min_pre, moist, 4)
    vegetated = ice_free * warm_summer * moist_season
    temperate = vegetated * moderate_winter * (1 - frost_free)
    seasonally_dry = vegetated * moderate_winter * frost_free * (1 - always_moist)
    fraction_by_code = {
        15: 1 - ice_free,
        7: ice_free * (1 - warm_summer) * (1 - monsoon_season),
        11: ice_free * (1 - warm_summer) * monsoon_season,
        16: ice_free * warm_summer * (1 - moist_season) * (1 - never_arid),
        10: ice_free * warm_summer * (1 - moist_season) * never_arid,
        3: vegetated * (1 - moderate_winter) * (1 - never_arid),
        1: vegetated * (1 - moderate_winter) * never_arid,
        5: temperate * (1 - monsoon_season),
        4: temperate * monsoon_season,
        2: vegetated * moderate_winter * frost_free * always_moist,
        9: seasonally_dry * always_hot,
        8: seasonally_dry * (1 - always_hot) * monsoon_season,
        12: seasonally_dry * (1 - always_hot) * (1 - monsoon_season) * never_arid,
        6: seasonally_dry * (1 - always_hot) * (1 - monsoon_season) * (1 - never_arid),
    }
    fractions = np.zeros((*ice_free.shape, IGBP_COUNT), np.float32)
    for code, fraction in fraction_by_code.items():
        fractions[..., code] = fraction
    # A few cells are entirely water (0) or urban (13), as on Earth.
    uniform = np.random.default_rng(8).random(ice_free.shape)
    fractions[(uniform < 0.003) | np.isnan(fractions).any(axis=-1)] = np.eye(IGBP_COUNT)[0]
    fractions[(uniform > 0.999) & ~np.isnan(ice_free)] = np.eye(IGBP_COUNT)[13]
    return fractions
