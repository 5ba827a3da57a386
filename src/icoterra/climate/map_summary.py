"""A streaming summary of classified tiles: the area of each type, and subsampled maps for plotting."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from icoterra.climate.maps import Tile, TiledMap
from icoterra.climate.results import MISSING_CLASS
from icoterra.climate.rules import KOPPEN
from icoterra.io.blocks import Selection

_MAX_PREVIEW_SIZE = 2400  # rows or columns
_PREVIEW_VARIABLES = ("climate_type", "koppen", "novel")


class MapSummary:
    """Accumulates statistics of the tiles of `tiled_map` without keeping the tiles."""

    def __init__(self, tiled_map: TiledMap) -> None:
        self._map = tiled_map
        self._lattice = tiled_map.lattice
        *extra_sizes, row_count, column_count = self._lattice.sizes.values()
        self._stride = math.ceil(max(row_count, column_count) / _MAX_PREVIEW_SIZE)
        preview_shape = (*extra_sizes, math.ceil(row_count / self._stride), math.ceil(column_count / self._stride))
        self._previews = {name: np.zeros(preview_shape, np.int8) for name in _PREVIEW_VARIABLES}
        class_counts = {"climate_type": len(tiled_map.types), "koppen": len(KOPPEN)}
        # The cell count and km² of each class number.
        self._totals = {name: np.zeros((*extra_sizes, count + 1, 2)) for name, count in class_counts.items()}

    def accumulate_tiles(self, tiles: Iterator[Tile]) -> Iterator[Tile]:
        """Yield `tiles` unchanged, adding each to the summary."""
        for selection, layers in tiles:
            self._accumulate_totals(selection, layers)
            self._update_previews(selection, layers)
            yield selection, layers

    def _accumulate_totals(self, selection: Selection, layers: dict[str, np.ndarray]) -> None:
        *extra_slices, _, _ = selection.values()
        box_areas = self._map.compute_areas(selection).ravel()
        for name, all_totals in self._totals.items():
            totals = all_totals[*extra_slices]
            bin_count = totals.shape[-2]
            for index in np.ndindex(totals.shape[:-2]):
                class_numbers = layers[name][index].ravel()
                totals[index][:, 0] += np.bincount(class_numbers, minlength=bin_count)
                totals[index][:, 1] += np.bincount(class_numbers, box_areas, bin_count)

    def _update_previews(self, selection: Selection, layers: dict[str, np.ndarray]) -> None:
        *extra_slices, rows, columns = selection.values()
        stride = self._stride
        tile_rows, tile_columns = (slice(-span.start % stride, None, stride) for span in (rows, columns))
        preview_slices = [
            slice(math.ceil(span.start / stride), math.ceil(span.stop / stride)) for span in (rows, columns)
        ]
        for name, preview in self._previews.items():
            preview[*extra_slices, *preview_slices] = layers[name][..., tile_rows, tile_columns]

    def tabulate_areas(self) -> pd.DataFrame:
        """Return the columns `cells` and `km²` for each type and each combination of the extra dimensions."""
        levels = {dim: coordinate.to_numpy().tolist() for dim, coordinate in self._lattice.extra_coords.items()}
        levels["climate type"] = [f"{climate_type.code}  {climate_type.name}" for climate_type in self._map.types]
        index = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
        totals = self._totals["climate_type"][..., 1:, :].reshape(-1, 2)
        return pd.DataFrame(totals, index, ["cells", "km²"]).reset_index()

    def get_class_areas(self) -> dict[str, np.ndarray]:
        """Return the (..., classes) areas in km² of `climate_type` and of `koppen`."""
        return {name: totals[..., 1:, 1] for name, totals in self._totals.items()}

    def get_preview_maps(self) -> xr.Dataset:
        """Return `climate_type`, `koppen` and `novel` on (..., lat, lon), subsampled to a figure's resolution."""
        coordinates = {dim: coordinate.variable for dim, coordinate in self._lattice.extra_coords.items()} | {
            "lat": self._lattice.lat.centres[:: self._stride],
            "lon": self._lattice.lon.centres[:: self._stride],
        }
        dims = list(coordinates)
        is_missing = self._previews["climate_type"] == MISSING_CLASS
        fields = {name: (dims, np.where(is_missing, np.nan, preview)) for name, preview in self._previews.items()}
        return xr.Dataset(fields, coordinates)
