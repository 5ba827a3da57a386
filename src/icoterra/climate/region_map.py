"""The maps of a region: from gridded normals, or from a model's own map at 5 arc-minutes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from icoterra.climate.data.gridded import GriddedClimate, TiledLattice, iter_index_batches
from icoterra.climate.data.inputs import Request, open_climates
from icoterra.climate.maps import LatticeClassifier, Tile, TiledMap
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.regions import Region
from icoterra.climate.terrain import PIXELS_PER_DEGREE, get_terrain_elevation
from icoterra.climate.types.metadata import SchemeName
from icoterra.errors import InputError
from icoterra.fields.coordinates import SourceCoordinates
from icoterra.fields.lattice import Axis


class RegionLookup(TiledMap):
    """Looks up each pixel of the terrain raster that is inside `region` and not at sea, at that pixel's elevation."""

    def __init__(self, precomputed_map: PrecomputedMap, scheme: SchemeName, region: Region, sea: bool) -> None:
        lattice = _build_region_lattice(region, f"{precomputed_map.source}, in boxes of 5 arc-minutes")
        types = precomputed_map.get_types(scheme)
        super().__init__(lattice, types, precomputed_map.card, precomputed_map.period, region, sea)
        del self._variable_specs["trewartha"]  # the map does not store it
        self._map = precomputed_map
        self._scheme = scheme

    def _iterate_tiles(self) -> Iterator[Tile]:
        for selection in self.lattice.iter_selections():
            lon, lat = np.meshgrid(self.lattice.lon.centres, self.lattice.lat.centres[selection["lat"]])
            is_selected = self.find_region_boxes(selection)
            # A lake counts for no area, but keeps its climate. The terrain is 0 only at sea.
            has_no_area = is_selected & (self.compute_areas(selection) == 0)
            is_selected[has_no_area] = get_terrain_elevation(lon[has_no_area], lat[has_no_area]) != 0
            layers = self._allocate_layers(is_selected.shape)
            for rows, columns in iter_index_batches(np.flatnonzero(is_selected), is_selected.shape):
                lookup = self._map.look_up(lon[rows, columns], lat[rows, columns], self._scheme)
                for name, values in lookup.results._asdict().items():
                    layers[name][..., rows[lookup.is_found], columns[lookup.is_found]] = values.T
            yield selection, layers


def _build_region_lattice(region: Region, description: str) -> TiledLattice:
    """Return the terrain's pixels within the region's bounds. Longitudes increase across the antimeridian."""
    west, south, east, north = region.bounds
    coordinates = {}
    for name, low, high, limit in (("lat", south, north, 90), ("lon", west, east, west + 360)):
        first_index = math.floor(low * PIXELS_PER_DEGREE)
        stop_index = max(math.ceil(high * PIXELS_PER_DEGREE), first_index + 2)  # two boxes imply their edges
        stop_index = min(stop_index, math.floor(limit * PIXELS_PER_DEGREE))
        coordinates[name] = (np.arange(min(first_index, stop_index - 2), stop_index) + 0.5) / PIXELS_PER_DEGREE
    shape = [len(centres) for centres in coordinates.values()]
    field = xr.DataArray(np.broadcast_to(0, shape), coordinates, name="map")
    source_coordinates = SourceCoordinates.from_field(field.to_dataset(), field)
    lat = Axis.from_centres(coordinates["lat"])
    lon = Axis.from_centres(coordinates["lon"], is_longitude=True)
    return TiledLattice(lat, lon, {}, source_coordinates, [description])


@contextmanager
def open_region_map(
    request: Request, model: Path | str, scheme: SchemeName, explain: bool, sea: bool
) -> Iterator[TiledMap]:
    """Yield the maps of `request.region`: of the gridded inputs or, if there are none, from the model's own map."""
    region = request.region
    assert region is not None
    if explain or request.has_locations or request.elevation is not None:
        raise InputError("--region gives a map, and cannot be combined with --at, --place, --elevation or --explain.")
    if request.inputs is None:
        if replace(request, region=None) != Request():
            raise InputError("--years, --select, --variable and --units need gridded files; got only --region.")
        tiled_map: TiledMap = RegionLookup(PrecomputedMap.load(model), scheme, region, sea)
        yield tiled_map
    else:
        from icoterra.climate.types.classifier import Classifier

        with open_climates(request) as climate:
            if not isinstance(climate, GriddedClimate):
                raise InputError(f"--region applies to gridded files; {climate.description} holds stations or places.")
            tiled_map = LatticeClassifier(
                climate, request.years, Classifier.load(model), scheme, region=region, sea=sea
            )
            yield tiled_map
    region.report_gap(tiled_map.classified_km2, sea)
