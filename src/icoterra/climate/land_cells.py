"""The land cells of a lattice, and the cells that surround a location."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from icoterra.fields.lattice import Axis
from icoterra.grid.sphere import EARTH_RADIUS_KM, to_vectors
from icoterra.io.array_archive import ArrayArchive

NO_CELL = -1
_SEARCH_RADIUS_CELLS = 1.5  # maximum distance from a location to the nearest cell centre, in cell heights
_MAX_BRUTE_FORCE_COUNT = 16  # of offshore locations; importing SciPy takes longer than their search


class Stencil(NamedTuple):
    """The cells that are interpolated to each location."""

    cells: np.ndarray  # (locations, 4 or 1) indices of land cells
    weights: np.ndarray  # of the same shape; a row's sum is 1, or 0 where there is no cell

    @classmethod
    def from_cells(cls, cells: np.ndarray) -> "Stencil":
        """Use one cell for each location, which may be NO_CELL."""
        return cls(cells[:, None], (cells[:, None] != NO_CELL).astype(float))

    def select_rows(self, rows: np.ndarray | slice) -> "Stencil":
        return Stencil(self.cells[rows], self.weights[rows])

    def reweight(self, factors: np.ndarray) -> "Stencil":
        """Multiply the weights by `factors`, and normalise them."""
        weights = self.weights * factors
        totals = weights.sum(axis=1, keepdims=True)
        return Stencil(self.cells, weights / np.where(totals > 0, totals, 1))


@dataclass(frozen=True)
class LandCells:
    """Cells are indexed in row-major order, skipping the sea."""

    arrays: ArrayArchive | Mapping[str, np.ndarray]  # with ascending `lat` and `lon`, and the (lat, lon) mask `land`

    @cached_property
    def centres(self) -> np.ndarray:
        """(cells, 2) longitude and latitude in degrees."""
        rows, columns = np.nonzero(self.arrays["land"])
        return np.column_stack([self.arrays["lon"][columns], self.arrays["lat"][rows]])

    @property
    def search_radius_km(self) -> float:
        """The maximum distance at which `find_nearest_cells` accepts a cell centre."""
        return _SEARCH_RADIUS_CELLS * EARTH_RADIUS_KM * np.radians(np.diff(self._lat_axis.edges).max())

    @cached_property
    def _lat_axis(self) -> Axis:
        return Axis.from_centres(self.arrays["lat"])

    @cached_property
    def _lon_axis(self) -> Axis:
        return Axis.from_centres(self.arrays["lon"], is_longitude=True)

    @cached_property
    def _cell_by_box(self) -> np.ndarray:
        """(lat + 1, lon + 1) cell indices. The extra row and column map the box index −1 to NO_CELL."""
        is_land = self.arrays["land"]
        cells = np.where(is_land, np.cumsum(is_land).reshape(is_land.shape) - 1, NO_CELL)
        return np.pad(cells, (0, 1), constant_values=NO_CELL)

    def to_field(self, values: np.ndarray) -> xr.DataArray:
        """Scatter (cells,) `values` to a (lat, lon) field that is NaN over the sea."""
        field = np.full(self.arrays["land"].shape, np.nan)
        field[self.arrays["land"]] = values
        return xr.DataArray(field, {"lat": self.arrays["lat"], "lon": self.arrays["lon"]})

    def find_containing_cells(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return the index of the land cell that contains each location (in degrees), or NO_CELL."""
        return self._cell_by_box[self._lat_axis.locate(lat), self._lon_axis.locate(lon, is_longitude=True)]

    def find_nearest_cells(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Like `find_containing_cells`, but fall back to the nearest cell within `search_radius_km`."""
        cells = self.find_containing_cells(lon, lat)
        is_offshore = cells == NO_CELL
        if is_offshore.any():
            chords, nearest_cells = self._query_centres(to_vectors(lon[is_offshore], lat[is_offshore]))
            cells[is_offshore] = np.where(chords < self.search_radius_km / EARTH_RADIUS_KM, nearest_cells, NO_CELL)
        return cells

    def _query_centres(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the chord length to each unit vector's nearest cell, and its index, if it is in the search radius."""
        centre_vectors = to_vectors(*self.centres.T)
        if len(vectors) <= _MAX_BRUTE_FORCE_COUNT:
            nearest_cells = (vectors @ centre_vectors.T).argmax(axis=1)
            return np.linalg.norm(vectors - centre_vectors[nearest_cells], axis=1), nearest_cells
        from scipy.spatial import KDTree

        tree = KDTree(centre_vectors, balanced_tree=False)
        return tree.query(vectors, distance_upper_bound=self.search_radius_km / EARTH_RADIUS_KM)

    def build_stencil(self, lon: np.ndarray, lat: np.ndarray, nearest_cells: np.ndarray) -> Stencil:
        """Return bilinear weights on the land cells around each location, or else on its `nearest_cells` alone."""
        rows, row_weights = _find_linear_weights(self._lat_axis, lat, is_longitude=False)
        columns, column_weights = _find_linear_weights(self._lon_axis, lon, is_longitude=True)
        cells = self._cell_by_box[rows[:, :, None], columns[:, None, :]].reshape(-1, 4)
        weights = (row_weights[:, :, None] * column_weights[:, None, :]).reshape(-1, 4) * (cells != NO_CELL)
        uses_nearest = ~weights.any(axis=1)
        cells[uses_nearest] = nearest_cells[uses_nearest, None]
        weights[uses_nearest] = 1, 0, 0, 0
        cells = np.where(cells == NO_CELL, nearest_cells[:, None], cells)
        return Stencil(cells, weights).reweight(nearest_cells[:, None] != NO_CELL)


def _find_linear_weights(axis: Axis, values: np.ndarray, is_longitude: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the (values, 2) box of each value and the adjacent box on its side (−1 if none), and their weights."""
    boxes = axis.locate(values, is_longitude)
    offsets = (values - axis.centres[boxes] + 180) % 360 - 180
    steps = np.copysign(np.diff(axis.edges)[boxes, 0], offsets)
    adjacent_boxes = np.where(boxes < 0, -1, axis.locate(axis.centres[boxes] + steps, is_longitude))
    adjacent_weights = (offsets / np.where(steps == 0, np.inf, steps)).clip(0, 1)
    return np.column_stack([boxes, adjacent_boxes]), np.column_stack([1 - adjacent_weights, adjacent_weights])
