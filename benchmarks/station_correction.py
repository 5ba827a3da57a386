"""Corrects gridded normals by kriging their residuals at the WMO's stations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from projects import get_data_directory
from scipy.spatial import KDTree

from icoterra.climate.data.inputs import Request, open_climates
from icoterra.climate.data.stations import Stations
from icoterra.grid.sphere import EARTH_RADIUS_KM, to_vectors

MIN_STATION_ELEVATION = -450  # m; lower values mark a missing elevation
# These settings were chosen on the validation stations.
PRECIPITATION_OFFSET = 10  # mm per month, added before the logarithm
MAX_RESIDUALS = np.array(
    [[3], [1]]
)  # in K, and in the logarithm of precipitation; it limits the effect of a bad record
CORRELATION_LENGTHS_KM = 150, 2000  # of two exponential covariances with equal variance
NUGGET = 0.5  # the variance of a station's own error, relative to that of the field
NEIGHBOUR_COUNT = 24
MAX_EXCLUDED_COUNT = 64  # more stations than lie within any excluded radius
BATCH_SIZE = 4096


def load_stations() -> tuple[pd.DataFrame, np.ndarray]:
    """Return the `lon`, `lat` and `elevation` of the stations with complete records, and their (stations, 3, 12) normals."""
    files = [get_data_directory() / f"stations/wmo_normals_9120_{name}.csv" for name in ("TAVG", "PRCP")]
    with open_climates(Request(files)) as stations:
        assert isinstance(stations, Stations)
    is_usable = stations.is_valid & ~np.isnan(stations.coordinates).any(axis=1)
    metadata = pd.read_csv(
        files[0], skipinitialspace=True, encoding="latin-1", usecols=["Longitude", "Latitude", "Elevation"]
    )
    metadata = metadata.rename(columns={"Longitude": "lon", "Latitude": "lat", "Elevation": "elevation"})
    metadata = metadata[metadata["elevation"] >= MIN_STATION_ELEVATION].drop_duplicates(["lon", "lat"])
    locations = pd.DataFrame(stations.coordinates[is_usable].round(3), columns=["lon", "lat"])
    return locations.merge(metadata, how="left"), stations.normals[is_usable]


def transform_normals(normals: np.ndarray) -> np.ndarray:
    """Map (..., 2 or 3, 12) `normals` to (..., 2, 12) temperature and log precipitation."""
    return np.stack([normals[..., 0, :], np.log(normals[..., 1, :] + PRECIPITATION_OFFSET)], axis=-2)


def compute_covariance(distance_km: np.ndarray) -> np.ndarray:
    return np.mean([np.exp(-distance_km / length) for length in CORRELATION_LENGTHS_KM], axis=0)


def to_positions_km(coordinates: np.ndarray) -> np.ndarray:
    return EARTH_RADIUS_KM * to_vectors(*coordinates.T)


@dataclass(frozen=True)
class StationCorrection:
    coordinates: np.ndarray  # (stations, 2) lon and lat
    residuals: np.ndarray  # (stations, 2, 12) `transform_normals` of the records, minus that of the gridded normals

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(to_positions_km(self.coordinates))

    def correct_normals(
        self,
        normals: np.ndarray,
        coordinates: np.ndarray,
        excluded_centres: np.ndarray | None = None,
        excluded_radius_km: float = 0,
    ) -> np.ndarray:
        """Correct (rows, 3, 12) `normals` at (rows, 2) `coordinates`.

        A row uses no station within `excluded_radius_km` of its row of `excluded_centres`.
        """
        positions = to_positions_km(coordinates)
        _, neighbours = self.tree.query(
            positions, NEIGHBOUR_COUNT + (0 if excluded_centres is None else MAX_EXCLUDED_COUNT)
        )
        if excluded_centres is not None:
            offsets = self.tree.data[neighbours] - to_positions_km(excluded_centres)[:, None]
            is_excluded = np.linalg.norm(offsets, axis=2) <= excluded_radius_km
            assert is_excluded.sum(axis=1).max() <= MAX_EXCLUDED_COUNT
            order = is_excluded.argsort(axis=1, kind="stable")[:, :NEIGHBOUR_COUNT]
            neighbours = np.take_along_axis(neighbours, order, axis=1)
        batches = np.array_split(np.arange(len(positions)), len(positions) // BATCH_SIZE + 1)
        corrections = np.concatenate([self.krige_residuals(positions[rows], neighbours[rows]) for rows in batches])
        tmp, log_pre = np.moveaxis(transform_normals(normals) + corrections, 1, 0)
        pre = (np.exp(log_pre) - PRECIPITATION_OFFSET).clip(0)
        return np.stack([tmp, pre, normals[:, 2]], axis=1, dtype=np.float32)

    def krige_residuals(self, positions: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        """Return the (rows, 2, 12) simple-kriging estimate at `positions` from the stations `neighbours`."""
        station_positions = self.tree.data[neighbours]
        station_distances = np.linalg.norm(station_positions[:, :, None] - station_positions[:, None], axis=-1)
        target_distances = np.linalg.norm(station_positions - positions[:, None], axis=-1, keepdims=True)
        covariances = compute_covariance(station_distances) + NUGGET * np.eye(NEIGHBOUR_COUNT)
        weights = np.linalg.solve(covariances, compute_covariance(target_distances))[..., 0]
        return np.einsum("rs,rsvm->rvm", weights, self.residuals[neighbours].clip(-MAX_RESIDUALS, MAX_RESIDUALS))
