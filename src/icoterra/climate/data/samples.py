"""Training samples, which are cells with normals and land cover, and their split into spatial blocks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from icoterra.climate.data.normals import stack_normals
from icoterra.errors import InputError
from icoterra.fields.lattice import compute_box_areas

FOLD_COUNT = 5
SOUTHERN_LIMIT = -60  # Van excludes Antarctica


def assign_block_folds(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the fold of each location's 10° block. Adjacent blocks differ, except at corners on the antimeridian."""
    return (((lat + 90) // 10 + 2 * ((lon + 180) // 10)) % FOLD_COUNT).astype(int)


def compute_block_centres(lon: np.ndarray, lat: np.ndarray) -> pd.DataFrame:
    """Return the `lon` and `lat` of the centre of each location's 10° block."""
    return (pd.DataFrame({"lon": lon, "lat": lat}) // 10 * 10 + 5).astype(int)


def compute_area_quantiles(values: np.ndarray, area: np.ndarray, quantiles: ArrayLike) -> Any:
    """Return the `quantiles` of `values` along the first axis, weighted by `area`."""
    return np.quantile(values, np.asarray(quantiles), axis=0, weights=area, method="inverted_cdf")


@dataclass(frozen=True)
class Samples:
    """What a climate model is fitted to, with one row for each cell and period.

    Attributes:
        normals: (rows, 3, 12) monthly temperature in °C, and precipitation and PET in mm.
        cover: (rows, 14) fractions of land cover.
        lon: (rows,) in degrees east.
        lat: (rows,) in degrees north.
        area: (rows,) km² of land.
        period: (rows,) the period of the normals.
    """

    normals: np.ndarray
    cover: np.ndarray
    lon: np.ndarray
    lat: np.ndarray
    area: np.ndarray
    period: np.ndarray

    def __len__(self) -> int:
        return len(self.lon)

    def __getitem__(self, rows: np.ndarray) -> "Samples":
        return Samples(*(column[rows] for column in vars(self).values()))

    def split(self, test_fold: int) -> tuple["Samples", "Samples", "Samples"]:
        """Return the training, validation and test samples. The validation fold follows `test_fold`."""
        offset = (assign_block_folds(self.lon, self.lat) - test_fold) % FOLD_COUNT
        splits = self[offset > 1], self[offset == 1], self[offset == 0]
        if min(map(len, splits)) < 2:
            raise InputError(
                f"The data covers too few 10° blocks: with test fold {test_fold}, training, validation and test need "
                f"at least 2 samples each; got {', '.join(str(len(split)) for split in splits)}."
            )
        return splits

    def select_complete(self) -> "Samples":
        """Return the samples with land cover and PET, which training needs."""
        return self[~np.isnan(self.cover).any(axis=1) & ~np.isnan(self.normals).any(axis=(1, 2))]

    def select_latest_period(self) -> "Samples":
        return self[self.period == self.period.max()]


def find_valid_cells(normals: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the (lat, lon) mask of the complete (lat, lon, variables, 12) `normals` outside Antarctica."""
    return ~np.isnan(normals).any(axis=(2, 3)) & (lat[:, None] > SOUTHERN_LIMIT)


def build_samples(normals: xr.Dataset, cover: xr.Dataset, complete_only: bool = True) -> Samples:
    """Pair `normals` with `cover` by coordinates, for each period of `cover`.

    Unless `complete_only`, the samples include cells whose land cover or PET is NaN.
    """
    if "pet" not in normals:
        raise InputError("The normals have no pet (potential evapotranspiration), which training needs.")
    lat = normals["lat"].to_numpy()
    lon = normals["lon"].to_numpy()
    area = compute_box_areas(normals["lat"], normals["lon"])
    parts = []
    for period in cover["period"].to_numpy():
        climate = stack_normals(normals.sel(period=period))
        fractions = cover["cover"].sel(period=period).load().sel(lat=lat, lon=lon).to_numpy()
        water = cover["water"].sel(period=period).load().sel(lat=lat, lon=lon).fillna(0).to_numpy()
        land_area = area * (1 - water).clip(0, 1)
        if complete_only:
            is_selected = find_valid_cells(climate, lat) & ~np.isnan(fractions).any(axis=-1)
        else:
            is_selected = find_valid_cells(climate[:, :, :2], lat)
        cells = np.nonzero(is_selected)
        rows, columns = cells
        parts.append(
            [climate[cells], fractions[cells], lon[columns], lat[rows], land_area[cells], np.full(len(rows), period)]
        )
    return Samples(*map(np.concatenate, zip(*parts, strict=True)))
