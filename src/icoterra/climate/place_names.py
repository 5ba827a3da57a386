"""Names for locations, after the towns near them."""

import numpy as np
from scipy.spatial import KDTree

from icoterra.climate.gazetteer import Town, load_towns
from icoterra.grid.sphere import EARTH_RADIUS_KM, compute_arc_length, to_vectors

# A town stands for a location only if it is this close, since it would otherwise have another climate.
_MAX_DISTANCE_KM = 35
_MAX_ELEVATION_DIFFERENCE = 250  # m


def name_locations(coordinates: np.ndarray, elevation: np.ndarray) -> list[str]:
    """Return "near" the largest similar town, or else the distance from the nearest town.

    Args:
        coordinates: (locations, 2) longitude and latitude in degrees.
        elevation: (locations,) in m; NaN where it is unknown.
    """
    towns = load_towns()
    town_elevation = towns["elevation"].to_numpy()
    tree = KDTree(to_vectors(towns["lon"].to_numpy(), towns["lat"].to_numpy()), balanced_tree=False)
    vectors = to_vectors(*coordinates.T)
    _, town_rows = tree.query(vectors)
    prefixes = [f"{km:,.0f} km from" for km in EARTH_RADIUS_KM * compute_arc_length(vectors, tree.data[town_rows])]
    for index, nearby_rows in enumerate(tree.query_ball_point(vectors, _MAX_DISTANCE_KM / EARTH_RADIUS_KM)):
        differences = abs(town_elevation[nearby_rows] - elevation[index])
        is_similar = (differences <= _MAX_ELEVATION_DIFFERENCE) | np.isnan(elevation[index])
        if is_similar.any():
            town_rows[index] = np.array(nearby_rows)[is_similar].min()  # the towns are sorted by population
            prefixes[index] = "near"
    labels = [Town(*row).label for row in towns.iloc[town_rows].itertuples(index=False)]
    return [f"{prefix} {label}" for prefix, label in zip(prefixes, labels, strict=True)]
