"""The shipped elevation raster of 5 arc-minutes. `scripts/build_place_tables.py` builds it."""

import io
from functools import cache
from pathlib import Path

import numpy as np

from icoterra.io.array_archive import ArrayArchive, write_array_archive

TERRAIN_FILE = Path(__file__).parent / "shipped/terrain.npz"
PIXELS_PER_DEGREE = 12
TERRAIN_LAT = (np.arange(180 * PIXELS_PER_DEGREE) + 0.5) / PIXELS_PER_DEGREE - 90  # pixel centres
TERRAIN_LON = (np.arange(360 * PIXELS_PER_DEGREE) + 0.5) / PIXELS_PER_DEGREE - 180
_CHUNK_LENGTH = 60 * len(TERRAIN_LON)
# A pixel is one byte. The last two codes are the sea and ice sheets, whose surface elevation is unknown.
_MIN_ELEVATION = -450
_ELEVATION_STEP = 28
_SEA_CODE = 254
_UNKNOWN_CODE = 255
_ELEVATION_BY_CODE = np.append(_MIN_ELEVATION + _ELEVATION_STEP * np.arange(_SEA_CODE), [0, np.nan]).astype(np.float32)
# These were chosen on the validation part of the WMO's stations.
_TERRAIN_ERROR_PER_RELIEF = 0.6
_GIVEN_ERROR_PER_RELIEF = 0.3


def get_terrain_elevation(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the elevation in m of the pixel at each location (in degrees): 0 at sea, and NaN on an ice sheet."""
    return _ELEVATION_BY_CODE[_read_codes(lon, lat)]


def resolve_elevation(lon: np.ndarray, lat: np.ndarray, given: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each location's elevation and the standard deviation of its error, in m.

    Where `given` is None or NaN, the elevation is the terrain's. A given one has an error too, because a valley floor
    or a ridge departs from the standard lapse rate.
    """
    given = np.full(len(lon), np.nan) if given is None else given
    is_missing = np.isnan(given)
    error = np.where(is_missing, _TERRAIN_ERROR_PER_RELIEF, _GIVEN_ERROR_PER_RELIEF) * _compute_relief(lon, lat)
    return np.where(is_missing, get_terrain_elevation(lon, lat), given), error


def _compute_relief(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the range of elevations in m in the 3 × 3 pixels around each location; 0 if none is known."""
    lon_offsets, lat_offsets = np.mgrid[-1:2, -1:2].reshape(2, -1, 1) / PIXELS_PER_DEGREE
    elevations = get_terrain_elevation(lon + lon_offsets, lat + lat_offsets)
    return np.nan_to_num(np.fmax.reduce(elevations) - np.fmin.reduce(elevations))


def load_terrain() -> tuple[np.ndarray, np.ndarray]:
    """Return the (TERRAIN_LAT, TERRAIN_LON) raster of `get_terrain_elevation`, and a mask of the sea."""
    codes = _read_codes(TERRAIN_LON, TERRAIN_LAT[:, None])
    return _ELEVATION_BY_CODE[codes], codes == _SEA_CODE


def save_terrain(elevation: np.ndarray, is_unknown: np.ndarray, path: Path) -> None:
    """Write the (TERRAIN_LAT, TERRAIN_LON) `elevation` in m, which is NaN at sea, except where `is_unknown`."""
    codes = ((elevation - _MIN_ELEVATION) / _ELEVATION_STEP).round().clip(0, _SEA_CODE - 1)
    codes = np.where(is_unknown, _UNKNOWN_CODE, np.nan_to_num(codes, nan=_SEA_CODE)).astype(np.uint8)
    write_array_archive(path, {}, {"codes": codes.ravel()}, _CHUNK_LENGTH)


@cache
def _open_terrain() -> ArrayArchive:
    return ArrayArchive(io.BytesIO(TERRAIN_FILE.read_bytes()))


def _read_codes(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    rows = np.floor((lat + 90) * PIXELS_PER_DEGREE).astype(int).clip(0, len(TERRAIN_LAT) - 1)
    columns = np.floor((lon + 180) * PIXELS_PER_DEGREE).astype(int) % len(TERRAIN_LON)
    return _open_terrain().take("codes", rows * len(TERRAIN_LON) + columns)
