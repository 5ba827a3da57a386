"""The global map stored in a classifier's file: its results for all land cells. Reading it does not import torch."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from icoterra.climate.elevation_bands import ElevationBands, normalise_fractions
from icoterra.climate.land_cells import LandCells, Stencil
from icoterra.climate.lapse import compute_lapse
from icoterra.climate.results import MISSING_CLASS, ClassificationResult
from icoterra.climate.terrain import resolve_elevation
from icoterra.climate.types.indices import adjust_climate_indices
from icoterra.climate.types.metadata import (
    FORMAT,
    KIND,
    MAP_KEY,
    SHIPPED_CLASSIFIER,
    ClimateType,
    SchemeName,
    parse_stored_types,
    resolve_scheme_name,
)
from icoterra.errors import InputError, prefix_errors
from icoterra.io.array_archive import ArrayArchive
from icoterra.io.tensors import load_tensors

INDEX_SCALE = 10  # climate indices are multiplied by this, and stored as integers
_FORMAT2_PROBABILITY_SCALE = 250
_BATCH_SIZE = 2**14


class Placement(NamedTuple):
    """The position of locations in a map."""

    cells: np.ndarray  # (locations,) the nearest land cell, or NO_CELL
    stencil: Stencil
    elevation: np.ndarray  # (locations,) in m; NaN in a map that has none, and by default on an ice sheet
    elevation_error: np.ndarray  # (locations,) standard deviation in m

    @classmethod
    def without_elevation(cls, cells: np.ndarray, stencil: Stencil) -> "Placement":
        """Place each location at the mean elevations of its cells."""
        return cls(cells, stencil, np.full(len(cells), np.nan), np.zeros(len(cells)))

    @property
    def is_found(self) -> np.ndarray:
        """(locations,) whether there is a land cell nearby that has results at this elevation."""
        return self.stencil.weights.sum(axis=1) > 0

    def select_rows(self, rows: np.ndarray) -> "Placement":
        return Placement(
            self.cells[rows], self.stencil.select_rows(rows), self.elevation[rows], self.elevation_error[rows]
        )


class MapLookup(NamedTuple):
    is_found: np.ndarray  # (locations,)
    results: ClassificationResult  # one row for each location that is found
    elevation: np.ndarray  # (locations,) as in `Placement`


@dataclass(frozen=True)
class PrecomputedMap(LandCells):
    """Stored results for the land cells of a lattice.

    A map of format 2 has one result per cell and no elevation bands. A location gets that of its nearest cell.
    """

    arrays: ArrayArchive
    schemes: dict[str, list[ClimateType]]
    card: dict[str, Any]  # the classifier's model card

    @classmethod
    def load(cls, path: Path | str = SHIPPED_CLASSIFIER) -> "PrecomputedMap":
        """Read the map from the classifier file at `path`."""
        tensors, settings = load_tensors(Path(path), KIND, FORMAT, "np")
        if not len(tensors.get(MAP_KEY, ())):
            raise InputError(
                f"model must contain a precomputed map; {path} has none. "
                "Run `dvc repro classifier` to add one, or use the shipped model."
            )
        with prefix_errors(path):
            return cls(ArrayArchive(io.BytesIO(tensors[MAP_KEY])), parse_stored_types(settings), settings["card"])

    def get_types(self, scheme: SchemeName) -> list[ClimateType]:
        return self.schemes[resolve_scheme_name(self.schemes, scheme)]

    @cached_property
    def bands(self) -> ElevationBands | None:
        """None in format 2."""
        return ElevationBands(self.arrays) if "band_count" in self.arrays else None

    @cached_property
    def has_elevation(self) -> bool:
        """Whether results depend on elevation: not in format 2, nor on a synthetic planet."""
        return self.bands is not None and not np.isnan(self.bands.cell_elevation).all()

    @property
    def period(self) -> str:
        return str(self.arrays["period"]) if "period" in self.arrays else self.card["period"]

    @property
    def source(self) -> str:
        """The title of the normals that were classified."""
        return str(self.arrays["source"]) if "source" in self.arrays else self.card["normals"]

    @cached_property
    def indices(self) -> np.ndarray:
        """(cells, 7) climate indices at each cell's mean elevation; NaN for ice-sheet cells that had no normals."""
        has_normals = self.arrays["has_normals"] if self.bands else self.arrays["koppen"] != MISSING_CLASS
        return np.where(has_normals[:, None], self.arrays["indices"].T / np.float32(INDEX_SCALE), np.nan)

    def locate(self, lon: np.ndarray, lat: np.ndarray, elevation: np.ndarray | None = None) -> Placement:
        """Position locations (in degrees) in the map. Where `elevation` (in m) is None or NaN, it is the terrain's."""
        cells = self.find_nearest_cells(lon, lat)
        stencil = self.build_stencil(lon, lat, cells) if self.bands else Stencil.from_cells(cells)
        if self.bands is None or not self.has_elevation:
            return Placement.without_elevation(cells, stencil)
        if elevation is not None:
            stencil = self.bands.restrict_stencil(stencil, elevation)
        return Placement(cells, stencil, *resolve_elevation(lon, lat, elevation))

    def interpolate_results(self, placement: Placement, scheme: SchemeName) -> ClassificationResult:
        """Return the results of `scheme` for a `placement` whose locations are all found."""
        scheme_name = resolve_scheme_name(self.schemes, scheme)
        if self.bands is None:
            return self._get_format2_results(placement.cells, scheme_name)
        rows = np.arange(len(placement.cells))
        batches = map(placement.select_rows, np.array_split(rows, len(rows) // _BATCH_SIZE + 1))
        results = [
            self.bands.interpolate_results(batch.stencil, batch.elevation, batch.elevation_error, scheme_name)
            for batch in batches
        ]
        return ClassificationResult(*map(np.concatenate, zip(*results, strict=True)))

    def interpolate_indices(self, placement: Placement) -> np.ndarray:
        """Return the (locations, 7) climate indices of a `placement` whose locations are all found."""
        cells, weights = placement.stencil
        indices = self.indices[cells]
        if self.bands:
            rise = placement.elevation[:, None] - self.bands.cell_elevation[cells]
            indices = adjust_climate_indices(indices, *compute_lapse(rise))
        return np.einsum("lc,lci->li", weights, indices)

    def look_up(
        self, lon: np.ndarray, lat: np.ndarray, scheme: SchemeName = None, elevation: np.ndarray | None = None
    ) -> MapLookup:
        """Return the results of `scheme` at the locations that `locate` takes."""
        placement = self.locate(lon, lat, elevation)
        is_found = placement.is_found
        results = self.interpolate_results(placement.select_rows(is_found), scheme)
        return MapLookup(is_found, results, placement.elevation)

    def get_results(self, cells: np.ndarray, scheme: SchemeName) -> ClassificationResult:
        """Return the results of `scheme` for the cell indices `cells`, at their mean elevations."""
        return self.interpolate_results(Placement.without_elevation(cells, Stencil.from_cells(cells)), scheme)

    def _get_format2_results(self, cells: np.ndarray, scheme_name: str) -> ClassificationResult:
        fields = {}
        for field in ClassificationResult._fields:
            scheme_key = f"{field}.{scheme_name}"
            fields[field] = self.arrays[scheme_key if scheme_key in self.arrays else field][..., cells].T
        quantised = ClassificationResult(**fields)
        confidence = quantised.confidence / _FORMAT2_PROBABILITY_SCALE
        return quantised._replace(fraction=normalise_fractions(quantised.fraction), confidence=confidence)
