"""Sunlight at the top of the atmosphere, from the date alone."""

import numpy as np

INSOLATION = "insolation"


def compute_insolation(
    centres: np.ndarray, year_fractions: np.ndarray, hours: np.ndarray, is_daily_mean: bool
) -> np.ndarray:
    """Return the (..., locations) irradiance on a horizontal surface, as a fraction of the solar constant.

    The sun's position is from the Fourier series of Spencer (1971).

    Args:
        centres: (locations, 2) longitude and latitude in degrees.
        year_fractions: (...) the time since the start of the year, in years.
        hours: (...) the hour of the day in UTC.
        is_daily_mean: Whether to average over the day, and so ignore `hours`.
    """
    lon, lat = np.radians(centres.T, dtype=np.float32)
    angle = 2 * np.pi * year_fractions[..., None]
    declination = _sum_fourier_series(
        angle, 0.006918, (-0.399912, 0.070257), (-0.006758, 0.000907), (-0.002697, 0.00148)
    )
    inverse_square_distance = _sum_fourier_series(angle, 1.00011, (0.034221, 0.00128), (0.000719, 0.000077))
    # cos(zenith angle) = offset + amplitude × cos(hour angle)
    offset = np.sin(lat) * np.sin(declination)
    amplitude = np.cos(lat) * np.cos(declination)
    if is_daily_mean:
        sunset_angle = np.arccos(np.clip(-offset / np.maximum(amplitude, 1e-9), -1, 1))
        return inverse_square_distance * (offset * sunset_angle + amplitude * np.sin(sunset_angle)) / np.pi
    equation_of_time = _sum_fourier_series(angle, 0.0000075, (0.001868, -0.032077), (-0.014615, -0.040849))
    hour_angle = np.float32(np.pi * (hours[..., None] / 12 - 1)) + equation_of_time + lon
    return inverse_square_distance * np.maximum(offset + amplitude * np.cos(hour_angle), 0)


def _sum_fourier_series(angle: np.ndarray, mean: float, *harmonics: tuple[float, float]) -> np.ndarray:
    terms = [cos * np.cos(order * angle) + sin * np.sin(order * angle) for order, (cos, sin) in enumerate(harmonics, 1)]
    return (mean + np.sum(terms, axis=0)).astype(np.float32)
