"""Climate analogues: the cells of the precomputed map whose climate is closest to a target's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from icoterra.climate.classification import locate_places
from icoterra.climate.data.inputs import Inputs, Request, open_climates
from icoterra.climate.data.locations import Locations, LonLat
from icoterra.climate.data.periods import YearSpan
from icoterra.climate.data.stations import Stations
from icoterra.climate.data.variables import Overrides
from icoterra.climate.place_names import name_locations
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.types.indices import compute_climate_indices, to_annual_precipitation, to_mean_temperature
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER, SchemeName
from icoterra.errors import InputError, format_truncated_list, print_warning
from icoterra.grid.sphere import EARTH_RADIUS_KM, compute_arc_length, to_vectors

MAX_CLOSE_DIFFERENCE = 2
MAX_ANALOGUE_COUNT = 100
_CANDIDATES_PER_ANALOGUE = 64  # if too few candidates are far enough apart, all cells are searched


class AnalogueTargets(NamedTuple):
    """The climates for which analogues are searched."""

    names: list[str]
    places: np.ndarray  # (targets, 2) longitude and latitude in degrees; NaN where unknown
    indices: np.ndarray  # (targets, 7) climate indices


def analogues(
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
    count: int = 5,
    apart: float = 300,
) -> pd.DataFrame:
    """List the locations on the model's map whose climate is most similar to each station's.

    Args:
        file: Stations, a table of coordinates, or gridded normals with `at`. The arguments up to `select` are those
            of `classify`.
        count: The number of analogues per station, from 1 to 100.
        apart: The minimum distance between two analogues of a station, in km.

    Returns:
        One row per station and `rank`, with the analogue's `place`, `lon`, `lat` and types. `difference` is 0 for an
        identical climate, and 1 for about 2 K in one season or 20% in precipitation. `close` is true if it is at most
        2. `temperature` (°C) and `precipitation` (mm a year) are the means of the analogue's cell, at its `elevation`
        (m), to 0.2 K and about 2%. `station_temperature` and `station_precipitation` are the station's.

    Example:
        >>> icoterra.analogues("projected.nc", place="Paris", count=3)
    """
    precomputed_map = PrecomputedMap.load(model)
    request = Request(file, years, Overrides(variables or {}, units or {}), select or {}, at, place, elevation)
    return find_analogues(read_targets(request, precomputed_map), precomputed_map, types, count, apart)


def read_targets(request: Request, precomputed_map: PrecomputedMap) -> AnalogueTargets:
    """Read the climate indices of the requested stations or locations. Skip, with a warning, those that have none."""
    with open_climates(request) as climates:
        if isinstance(climates, Locations):
            placement, reasons = locate_places(climates, precomputed_map)
            valid_indices = precomputed_map.interpolate_indices(placement)
        elif isinstance(climates, Stations):
            reasons = climates.rejection_reasons
            valid_indices = _compute_comparable_indices(climates.normals[climates.is_valid], precomputed_map)
        else:
            raise InputError(
                f"--at LON LAT or --place is required for a gridded input; got only {climates.description}."
            )
    indices = np.full((len(reasons), valid_indices.shape[1]), np.nan)
    indices[np.array(reasons) == ""] = valid_indices
    is_valid = ~np.isnan(indices[:, 0])
    names = np.array(climates.names, object)
    skipped = [f"{names[row]} ({reasons[row] or 'the map has no normals there'})" for row in np.flatnonzero(~is_valid)]
    if not is_valid.any():
        raise InputError(f"At least one location must have normals; got only {format_truncated_list(skipped, 3)}.")
    if skipped:
        print_warning(f"{len(skipped):,} left out: {format_truncated_list(skipped, 3)}.")
    return AnalogueTargets(names[is_valid].tolist(), climates.coordinates[is_valid], indices[is_valid])


def _compute_comparable_indices(normals: np.ndarray, precomputed_map: PrecomputedMap) -> np.ndarray:
    """Return the climate indices of `normals`, as the format of `precomputed_map` defines them."""
    if precomputed_map.bands:
        return compute_climate_indices(normals)
    from icoterra.climate.types.format2 import compute_format2_indices  # it imports the classifier

    return compute_format2_indices(normals)


def compute_climate_distances(indices: np.ndarray, precomputed_map: PrecomputedMap) -> np.ndarray:
    """Return the distance from the (7,) climate `indices` to those of each cell; NaN for a cell without normals."""
    return np.linalg.norm(precomputed_map.indices - indices, axis=1)


def find_analogues(
    targets: AnalogueTargets, precomputed_map: PrecomputedMap, scheme: SchemeName, count: int, apart: float
) -> pd.DataFrame:
    """Return the table of `analogues`: up to `count` cells per target, at least `apart` km from each other."""
    if not 1 <= count <= MAX_ANALOGUE_COUNT:
        raise InputError(f"--count must be from 1 to {MAX_ANALOGUE_COUNT}; got {count}.")
    if not apart >= 0:  # also rejects NaN
        raise InputError(f"--apart must be at least 0 km; got {apart}.")
    types = precomputed_map.get_types(scheme)
    searchable_cells = np.flatnonzero(~np.isnan(precomputed_map.indices[:, 0]))
    tree = KDTree(precomputed_map.indices[searchable_cells])
    cell_vectors = to_vectors(*precomputed_map.centres.T)
    max_cosine = np.cos(min(apart / EARTH_RADIUS_KM, np.pi))
    candidate_counts = (min(_CANDIDATES_PER_ANALOGUE * count, len(searchable_cells)), len(searchable_cells))
    cells_per_target = []
    for target_indices in targets.indices:
        for candidate_count in candidate_counts:
            _, neighbours = tree.query(target_indices, candidate_count)
            ranked_cells = searchable_cells[np.atleast_1d(neighbours)]
            selected_cells = _select_separated_cells(ranked_cells, cell_vectors, count, max_cosine)
            if len(selected_cells) == count:
                break
        cells_per_target.append(selected_cells)

    cells = np.concatenate(cells_per_target)
    analogue_counts = [len(target_cells) for target_cells in cells_per_target]
    target_rows = np.arange(len(analogue_counts)).repeat(analogue_counts)
    difference = np.linalg.norm(precomputed_map.indices[cells] - targets.indices[target_rows], axis=1)
    elevation = precomputed_map.bands.cell_elevation[cells] if precomputed_map.bands else np.full(len(cells), np.nan)
    table = pd.DataFrame(
        {
            "station": np.array(targets.names, object)[target_rows],
            "rank": np.concatenate([np.arange(analogue_count) + 1 for analogue_count in analogue_counts]),
            "place": name_locations(precomputed_map.centres[cells], elevation),
            "lon": precomputed_map.centres[cells, 0],
            "lat": precomputed_map.centres[cells, 1],
            "difference": difference.round(2),
            "close": difference <= MAX_CLOSE_DIFFERENCE,
        }
    )
    if not np.isnan(targets.places).all():
        target_vectors = to_vectors(*targets.places[target_rows].T)
        table["distance_km"] = (EARTH_RADIUS_KM * compute_arc_length(target_vectors, cell_vectors[cells])).round()
    if precomputed_map.has_elevation:
        table["elevation"] = elevation
    indices_by_prefix = {"": precomputed_map.indices[cells].astype(float), "station_": targets.indices[target_rows]}
    for prefix, indices in indices_by_prefix.items():
        table[f"{prefix}temperature"] = to_mean_temperature(indices).round(1)
    for prefix, indices in indices_by_prefix.items():
        table[f"{prefix}precipitation"] = to_annual_precipitation(indices).clip(0).round()
    results = precomputed_map.get_results(cells, scheme).to_table(types)
    return table.join(results[["koppen", "climate_code", "climate_name"]])


def _select_separated_cells(
    ranked_cells: np.ndarray, cell_vectors: np.ndarray, count: int, max_cosine: float
) -> list[int]:
    """Greedily select up to `count` cells whose unit vectors have pairwise dot products of at most `max_cosine`.

    Without this, the result would be the best cell and its neighbours, whose climates are nearly identical.
    """
    selected_cells: list[int] = []
    while len(ranked_cells) and len(selected_cells) < count:
        best_cell, remaining_cells = ranked_cells[0], ranked_cells[1:]
        selected_cells.append(best_cell)
        ranked_cells = remaining_cells[cell_vectors[remaining_cells] @ cell_vectors[best_cell] <= max_cosine]
    return selected_cells
