"""Climate type, Köppen class and land cover for locations, stations or gridded normals.

Looking up a location is faster than importing SciPy's spatial index, so the classifier is imported lazily.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from icoterra.climate.data.gridded import GriddedClimate
from icoterra.climate.data.inputs import Inputs, Request, open_climates
from icoterra.climate.data.locations import Locations, LonLat
from icoterra.climate.data.periods import YearSpan
from icoterra.climate.data.stations import Stations
from icoterra.climate.data.variables import Overrides
from icoterra.climate.land_cells import NO_CELL
from icoterra.climate.maps import LatticeClassifier
from icoterra.climate.precomputed_map import Placement, PrecomputedMap
from icoterra.climate.region_map import open_region_map
from icoterra.climate.regions import RegionInput, load_region
from icoterra.climate.results import ClassificationResult, build_location_table
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER, SchemeName
from icoterra.errors import InputError, print_warning
from icoterra.grid.sphere import EARTH_RADIUS_KM, compute_arc_length, to_vectors

if TYPE_CHECKING:
    from icoterra.climate.types.classifier import Classifier


def classify(
    file: Inputs | None = None,
    model: Path | str = SHIPPED_CLASSIFIER,
    types: SchemeName = None,
    years: YearSpan | None = None,
    variables: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    *,
    at: LonLat | None = None,
    place: str | Sequence[str] | None = None,
    elevation: ArrayLike | None = None,
    select: Mapping[str, Any] | None = None,
    explain: bool = False,
    region: RegionInput | None = None,
    sea: bool = False,
) -> pd.DataFrame | xr.Dataset:
    """Return the climate type, Köppen class and land cover of locations, of stations, or of each box of a lattice.

    Args:
        file: A table, NetCDF file, Zarr store or directory; a DataFrame or Dataset; or a list of them that forms one
            input. A table with `lon` and `lat` but no climate variables is looked up in the model's map, at
            its `elevation` if it has that column.
        model: The path of a classifier that the pipeline saved.
        types: The name of one of the model's schemes: 12 (the default), 26 or "biomes" for the shipped model.
        years: The first and last year to average, if the input is a time series.
        variables: The variable names in the input, such as `{"tmp": "air"}`.
        units: Units that replace missing or wrong ones, such as `{"pre": "mm/day"}`.
        at: `(lon, lat)` in degrees, as numbers or arrays. They are looked up in `file`, or else in the model's map.
        place: A town or a list of them in place of `at`, such as `"Quito"` or `"Mendoza, AR"`.
        elevation: In m, of `at` or `place` in the model's map. By default it is the town's, or else the terrain's.
        select: One value of an extra dimension, such as `{"scenario": "ssp585"}`.
        explain: Whether to add each station's runner-up type, and the smallest changes in temperature and in
            precipitation that would change its type.
        region: A country's English name or ISO code; a GeoJSON file, dict or shapely geometry; or a list of them. The
            maps are cropped to it. With no `file`, they come from the model's map, at 5 arc-minutes.
        sea: Whether the maps' `km2` counts water too.

    Returns:
        For locations and stations, a DataFrame with one row each; a row that cannot be classified has a `reason`.
        For a lattice, a Dataset of maps on the input's coordinates, with any extra dimensions. Its variable
        `km2` has the land in each box and inside `region`, which `tabulate_areas` adds up.

    Example:
        >>> icoterra.classify(place="Quito")["koppen"].item()
        'Cfb'
    """
    request = Request(file, years, Overrides(variables or {}, units or {}), select or {}, at, place, elevation)
    if region is not None:
        with open_region_map(
            replace(request, region=load_region(region, sea)), model, types, explain, sea
        ) as tiled_map:
            return tiled_map.to_dataset()
    with open_climates(request) as climates:
        check_options(climates, explain, sea)
        if isinstance(climates, Locations):
            return classify_places(climates, PrecomputedMap.load(model), types)
        if isinstance(climates, Stations):
            return classify_stations(climates, load_classifier(model), types, explain)
        return LatticeClassifier(climates, years, load_classifier(model), types, sea=sea).to_dataset()


def load_classifier(model: Path | str) -> "Classifier":
    """Import the classifier's modules, and load the one at `model`."""
    from icoterra.climate.types.classifier import Classifier

    return Classifier.load(model)


def check_options(climates: Locations | Stations | GriddedClimate, explain: bool, sea: bool) -> None:
    """Raise `InputError` if `explain` or `sea` is set, and does not apply to this kind of input."""
    if sea and not isinstance(climates, GriddedClimate):
        raise InputError("--sea applies to the areas of a gridded file or a region; got stations or places.")
    if explain and not isinstance(climates, Stations):
        given = "coordinates without normals" if isinstance(climates, Locations) else "a gridded input without --at"
        raise InputError(f"--explain requires a station table, or a gridded file with --at; got {given}.")


def classify_stations(
    stations: Stations, classifier: "Classifier", scheme: SchemeName = None, explain: bool = False
) -> pd.DataFrame:
    """Classify the normals of `stations`, and return one row per station."""
    normals = stations.normals[stations.is_valid]
    types = classifier.get_scheme(scheme).types
    results = ClassificationResult.from_normals(normals, classifier, scheme).to_table(types)
    if explain:
        from icoterra.climate.explanation import explain_types

        results = results.join(explain_types(normals, classifier, scheme))
    table = build_location_table(results, stations.names, stations.rejection_reasons, stations.coordinates)
    return table.assign(period=stations.period, inputs=stations.description)


def locate_places(locations: Locations, precomputed_map: PrecomputedMap) -> tuple[Placement, list[str]]:
    """Return the placement of the locations that the map has, and every location's rejection reason or "".

    Raise `InputError` if it has none of them.
    """
    if not precomputed_map.has_elevation:
        locations = _discard_elevations(locations)
    reasons = np.array(locations.rejection_reasons, object)
    valid_rows = np.flatnonzero(reasons == "")
    lon, lat = locations.coordinates[valid_rows].T
    placement = precomputed_map.locate(lon, lat, locations.elevation[valid_rows])
    has_cell = placement.cells != NO_CELL
    reasons[valid_rows[~has_cell]] = (
        "it lies in the open sea, or on land that the map lacks: "
        f"no cell is within {precomputed_map.search_radius_km:.0f} km"
    )
    if precomputed_map.bands:
        is_out_of_range = has_cell & ~placement.is_found
        limits = precomputed_map.bands.get_elevation_limits(placement.cells[is_out_of_range])
        reasons[valid_rows[is_out_of_range]] = [
            f"its elevation must be from {lower:,.0f} to {upper:,.0f} m, the range of the map there; got {value:,.0f}"
            for lower, upper, value in zip(*limits, placement.elevation[is_out_of_range], strict=True)
        ]
    if all(reasons):
        raise InputError(f"{locations.description} {locations.names[0]}: {reasons[0]}.")
    return placement.select_rows(placement.is_found), reasons.tolist()


def _discard_elevations(locations: Locations) -> Locations:
    """Prepare `locations` for a map without elevations. Raise `InputError` if an argument gave them."""
    if np.isnan(locations.elevation).all():
        return locations
    cause = "this model's map has no elevation bands, because it is synthetic or icoterra 0.2.0 saved it"
    if locations.elevation_source == "argument":
        raise InputError(f"--elevation cannot apply: {cause}. Run `dvc repro classifier` on real data to add them.")
    print_warning(f"The elevations of {locations.description} are not used: {cause}.")
    return replace(locations, elevation=np.full(len(locations.names), np.nan))


def classify_places(locations: Locations, precomputed_map: PrecomputedMap, scheme: SchemeName = None) -> pd.DataFrame:
    """Look up `locations` in `precomputed_map`, and return one row per location."""
    placement, reasons = locate_places(locations, precomputed_map)
    is_found = np.array(reasons) == ""
    results = precomputed_map.interpolate_results(placement, scheme).to_table(precomputed_map.get_types(scheme))
    location_vectors = to_vectors(*locations.coordinates[is_found].T)
    cell_vectors = to_vectors(*precomputed_map.centres[placement.cells].T)
    results["cell_distance_km"] = (EARTH_RADIUS_KM * compute_arc_length(location_vectors, cell_vectors)).round(1)
    if precomputed_map.has_elevation:
        given_source = "gazetteer" if locations.elevation_source == "gazetteer" else "given"
        sources = pd.Series(np.where(np.isnan(locations.elevation[is_found]), "terrain", given_source), dtype="str")
        results["elevation"] = placement.elevation.round(1)
        results["elevation_source"] = sources.mask(np.isnan(placement.elevation))
    table = build_location_table(results, locations.names, reasons, locations.coordinates)
    return table.assign(period=precomputed_map.period, inputs=f"the model's map, from {precomputed_map.source}")
