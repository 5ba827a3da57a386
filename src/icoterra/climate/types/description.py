"""The order, name, colour, climograph and mean cover of each cluster. All statistics are area-weighted."""

import numpy as np

from icoterra.climate.data.samples import Samples, compute_area_quantiles
from icoterra.climate.rules import align_hemispheres
from icoterra.climate.types.colours import assign_distinct_colours
from icoterra.climate.types.metadata import ClimateType
from icoterra.climate.types.naming import TypeProfile, label_biomes, label_climate_types

_QUANTILES = (0.5, 0.1, 0.9)  # the climograph, then the bounds of its spread
_RANGE_QUANTILES = (0.05, 0.95)


def sort_warm_to_cold(labels: np.ndarray, cells: Samples) -> list[int]:
    """Return the distinct cluster `labels` of `cells` by descending mean temperature, which no seed affects."""
    mean_tmp = cells.normals[:, 0].mean(axis=1)

    def compute_cluster_temperature(label: int) -> float:
        is_member = labels == label
        return np.average(mean_tmp[is_member], weights=cells.area[is_member])

    return sorted(set(labels.tolist()), key=compute_cluster_temperature, reverse=True)


def describe_types(
    type_indices: np.ndarray, normals: np.ndarray, cover: np.ndarray, area: np.ndarray, definitions: np.ndarray | None
) -> list[ClimateType]:
    """Describe each type from its cells.

    Args:
        type_indices: (cells,) the type of each cell.
        normals: (cells, 3, 12) in °C and mm per month.
        cover: (cells, 14) land-cover fractions.
        area: (cells,) weights.
        definitions: (types,) indices into `DEFINITIONS`. None for clusters of cover alone, which are named by it.
    """
    masks = [type_indices == index for index in range(type_indices.max() + 1)]
    profiles = [TypeProfile.from_cells(normals[mask], cover[mask], area[mask], area.sum()) for mask in masks]
    labels = label_biomes(profiles) if definitions is None else label_climate_types(profiles, definitions)
    colours = assign_distinct_colours(
        [label.colour for label in labels], [profile.area_fraction for profile in profiles]
    )
    aligned_normals = align_hemispheres(normals)
    extremes = np.column_stack([normals[:, 0].min(axis=1), normals[:, 0].max(axis=1), normals[:, 1].sum(axis=1)])
    types = []
    for number, (mask, profile, label, colour) in enumerate(zip(masks, profiles, labels, colours, strict=True), 1):
        quantiles = compute_area_quantiles(aligned_normals[mask], area[mask], _QUANTILES)
        median, *spread = quantiles.astype(float).round(1).tolist()
        mean_cover = profile.cover.astype(float).round(4).tolist()
        ranges = compute_area_quantiles(extremes[mask], area[mask], _RANGE_QUANTILES).T.astype(float).round(1).tolist()
        statistics = profile.area_fraction, median, spread, mean_cover
        types.append(ClimateType(number, label.code, label.name, colour, *statistics, label.definition, ranges))
    return types
