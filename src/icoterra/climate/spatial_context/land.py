"""The land boxes of a lattice, and regridding between them and a grid. This module never reads land cover."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import sparse

from icoterra.climate.data.normals import stack_normals
from icoterra.climate.data.samples import Samples, find_valid_cells
from icoterra.fields.lattice import Centres
from icoterra.fields.overlap import compute_overlap_areas
from icoterra.grid import Grid


@dataclass(frozen=True)
class LandCells:
    """The boxes of a lattice that have valid normals, one row each."""

    normals: np.ndarray  # (rows, 3, 12)
    boxes: np.ndarray  # (rows,) ascending indices into the flattened lattice
    lat: Centres  # the lattice's axes, ascending
    lon: Centres

    @classmethod
    def from_normals(cls, normals: xr.Dataset) -> "LandCells":
        """Select the valid boxes of `normals`, which must hold a single period."""
        values = stack_normals(normals)
        is_valid = find_valid_cells(values, normals["lat"].to_numpy())
        return cls(values[is_valid], np.flatnonzero(is_valid), normals["lat"].compute(), normals["lon"].compute())

    def find_rows(self, samples: Samples) -> np.ndarray:
        """Return the row of each of `samples`, which must be at the centres of these boxes."""
        boxes = np.searchsorted(self.lat, samples.lat) * len(self.lon) + np.searchsorted(self.lon, samples.lon)
        return np.searchsorted(self.boxes, boxes)


class LandRegridder:
    """Sparse matrices of area-weighted means, over land only.

    Attributes:
        to_grid: (cells, rows); `to_grid @ values` maps the rows of `land` to the cells of `grid`.
        from_grid: (rows, cells); the opposite direction.
        land_fraction: (cells, 1) fraction of each cell's area that is land.
    """

    def __init__(self, land: LandCells, grid: Grid) -> None:
        overlap_areas, cell_areas = compute_overlap_areas(grid, land.lat, land.lon)
        land_overlap_areas = overlap_areas[:, land.boxes]
        self.to_grid = _normalise_rows(land_overlap_areas)
        self.from_grid = _normalise_rows(land_overlap_areas.T)
        self.land_fraction = (land_overlap_areas.sum(axis=1) / cell_areas).astype(np.float32)[:, None]


def _normalise_rows(weights: sparse.sparray) -> sparse.csr_array:
    return (sparse.diags_array(1 / np.maximum(weights.sum(axis=1), 1e-30)) @ weights).tocsr().astype(np.float32)
