"""The horizontal layout of a series: a latitude–longitude lattice, or the cells of a grid."""

from collections.abc import Hashable
from functools import cached_property
from typing import TypeAlias

import numpy as np
import xarray as xr

from icoterra.fields.cell_order import extract_cell_description, find_cell_dim, find_source_cells
from icoterra.fields.coordinates import SourceCoordinates, is_same_lattice
from icoterra.fields.lattice import Axis, check_extent, compute_box_sizes
from icoterra.grid import Grid
from icoterra.io.time_series import SeriesPart, VariablePart


class CellPart(VariablePart):
    """A `VariablePart` on the cells of `grid`, which are read in the order of `grid`."""

    def __init__(self, source_name: str, dataset: xr.Dataset, field: xr.DataArray, grid: Grid) -> None:
        self.grid = grid
        self.cell_dim = find_cell_dim(field)
        super().__init__(source_name, dataset, field, {self.cell_dim: find_source_cells(field, grid, dataset)})


class LatticeLayout:
    """The boxes of the lattice of `part`, from south to north and, within a row, from west to east."""

    def __init__(self, part: SeriesPart[Axis]) -> None:
        self.lat = part.lat
        self.lon = part.lon
        self._source_coordinates = SourceCoordinates.from_field(part.dataset, part.source_field)
        self.sizes: dict[Hashable, int] = {"lat": len(self.lat.centres), "lon": len(self.lon.centres)}

    @cached_property
    def centres(self) -> np.ndarray:
        return np.stack(np.meshgrid(self.lon.centres, self.lat.centres), axis=-1).reshape(-1, 2)

    @cached_property
    def areas(self) -> np.ndarray:
        check_extent(self.lat, self.lon)
        return np.outer(*compute_box_sizes(self.lat, self.lon)).ravel()

    def is_layout_of(self, part: VariablePart) -> bool:
        return isinstance(part, SeriesPart) and is_same_lattice((self.lat, self.lon), (part.lat, part.lon))

    def restore(self, dataset: xr.Dataset) -> xr.Dataset:
        """Return `dataset`, which lies on the dimensions of `sizes`, on the source's coordinates."""
        return self._source_coordinates.restore(dataset)


class CellLayout:
    """The cells of the grid of `part`, in the order of that grid."""

    def __init__(self, part: CellPart) -> None:
        self.grid = part.grid
        self.centres = part.grid.centres
        self.sizes = {part.cell_dim: len(part.grid)}
        self._part = part

    @property
    def areas(self) -> np.ndarray:
        return self.grid.areas

    def is_layout_of(self, part: VariablePart) -> bool:
        return isinstance(part, CellPart) and part.grid == self.grid

    def restore(self, dataset: xr.Dataset) -> xr.Dataset:
        """Return `dataset`, which lies on the dimension of `sizes`, in the source's order and with its description."""
        part = self._part
        description = extract_cell_description(part.source_field, part.dataset)
        source_order = np.argsort(part.source_indices[part.cell_dim])
        dataset = dataset.isel({part.cell_dim: source_order}, missing_dims="ignore")
        return description.assign(dataset.data_vars)


Layout: TypeAlias = LatticeLayout | CellLayout


def create_layout(part: VariablePart) -> Layout:
    """Return the layout of `part`, which lies on a lattice or on cells."""
    if isinstance(part, CellPart):
        return CellLayout(part)
    assert isinstance(part, SeriesPart)
    return LatticeLayout(part)
