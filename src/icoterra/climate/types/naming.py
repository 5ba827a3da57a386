"""Unique names and codes, and preferred colours, for types: from their definition or their land cover."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.data.samples import compute_area_quantiles
from icoterra.climate.types.criteria import format_bounds
from icoterra.climate.types.definitions import DEFINITIONS
from icoterra.climate.types.indices import compute_summer_rain_index


class TypeProfile(NamedTuple):
    """Area-weighted statistics of one type's cells. The first five are medians."""

    min_tmp: float  # °C in the coldest month
    max_tmp: float
    annual_pre: float  # mm
    min_pre: float  # mm in the driest month
    summer_rain: float  # −1 to 1
    cover: np.ndarray  # (14,) mean land-cover fractions
    area_fraction: float  # of all land

    @classmethod
    def from_cells(cls, normals: np.ndarray, cover: np.ndarray, area: np.ndarray, total_area: float) -> "TypeProfile":
        """Summarise cells with (cells, 3, 12) `normals`, (cells, 14) `cover` and (cells,) `area`."""
        tmp, pre = normals[:, 0], normals[:, 1]
        columns = [
            tmp.min(axis=1),
            tmp.max(axis=1),
            pre.sum(axis=1),
            pre.min(axis=1),
            compute_summer_rain_index(normals),
        ]
        medians = compute_area_quantiles(np.column_stack(columns), area, 0.5).tolist()
        return cls._make([*medians, np.average(cover, axis=0, weights=area), float(area.sum() / total_area)])


class TypeLabel(NamedTuple):
    code: str
    name: str
    colour: str
    definition: str = ""


# The code and colour for each dominant cover. As far as fourteen colours can, they stay distinct under the common
# kinds of colour blindness.
_BIOME_STYLES = {
    "evergreen_needleleaf_forest": ("ENF", "#004949"),
    "evergreen_broadleaf_forest": ("EBF", "#117733"),
    "deciduous_needleleaf_forest": ("DNF", "#6f9fd8"),
    "deciduous_broadleaf_forest": ("DBF", "#a6d854"),
    "mixed_forest": ("MXF", "#332288"),
    "closed_shrubland": ("CSH", "#882255"),
    "open_shrubland": ("OSH", "#e8b9a0"),
    "woody_savanna": ("WSA", "#44aa99"),
    "savanna": ("SAV", "#999933"),
    "grassland": ("GRA", "#e69f00"),
    "wetland": ("WET", "#0072b2"),
    "cropland": ("CRO", "#aa4499"),
    "snow_and_ice": ("SNO", "#cfe8f5"),
    "barren": ("BAR", "#f5e663"),
}


def label_climate_types(profiles: Sequence[TypeProfile], definitions: Iterable[int]) -> list[TypeLabel]:
    """Return a unique label for each of `profiles`, from its index into `DEFINITIONS` in `definitions`."""
    entries = (DEFINITIONS[index] for index in definitions)
    labels = [TypeLabel(code, name, colour, format_bounds(bounds)) for code, name, colour, bounds in entries]
    return _deduplicate_labels(labels, profiles, _list_climate_differences)


def label_biomes(profiles: Sequence[TypeProfile]) -> list[TypeLabel]:
    """Return a unique code and name, and a preferred colour, for each of `profiles` by its dominant cover."""
    labels = []
    for profile in profiles:
        dominant_class = CLASSES[profile.cover.argmax()]
        code, colour = _BIOME_STYLES[dominant_class]
        labels.append(TypeLabel(code, dominant_class.replace("_", " ").capitalize(), colour))
    return _deduplicate_labels(labels, profiles, _list_cover_differences)


def _list_climate_differences(profile: TypeProfile, reference: TypeProfile) -> list[str]:
    """Return phrases for how `profile` differs from `reference`, largest difference first."""
    annual_ratio = (profile.annual_pre + 100) / (reference.annual_pre + 100)
    dry_season_ratio = (profile.min_pre + 10) / (reference.min_pre + 10)
    differences = {
        ("milder winters", "colder winters"): (profile.min_tmp - reference.min_tmp) / 4,
        ("warmer summers", "cooler summers"): (profile.max_tmp - reference.max_tmp) / 2,
        ("wetter", "drier"): np.log(annual_ratio) / 0.3,
        ("milder dry season", "harsher dry season"): np.log(dry_season_ratio) / 0.5,
        ("more summer rain", "more winter rain"): (profile.summer_rain - reference.summer_rain) / 0.3,
    }
    ranked = sorted(differences.items(), key=lambda item: -abs(item[1]))
    return [if_positive if difference > 0 else if_negative for (if_positive, if_negative), difference in ranked]


def _list_cover_differences(profile: TypeProfile, reference: TypeProfile) -> list[str]:
    """Return phrases for the two classes in which `profile` exceeds `reference` most."""
    return [f"more {CLASSES[index].replace('_', ' ')}" for index in np.argsort(reference.cover - profile.cover)[:2]]


def _deduplicate_labels(
    labels: list[TypeLabel],
    profiles: Sequence[TypeProfile],
    list_differences: Callable[[TypeProfile, TypeProfile], list[str]],
) -> list[TypeLabel]:
    """Among types with one label, the largest keeps it; the others get a suffix for how they differ from that one."""
    unique_labels = list(labels)
    for label in set(labels):
        indices = [index for index, candidate in enumerate(labels) if candidate == label]
        largest, *duplicates = sorted(indices, key=lambda index: -profiles[index].area_fraction)
        used_suffixes: set[str] = set()
        for rank, index in enumerate(duplicates, 2):
            first, second, *_ = list_differences(profiles[index], profiles[largest])
            suffixes = (first, f"{first}, {second}", f"{first} {rank}")
            suffix = next(candidate for candidate in suffixes if candidate not in used_suffixes)
            used_suffixes.add(suffix)
            unique_labels[index] = label._replace(code=f"{label.code}{rank}", name=f"{label.name}, {suffix}")
    return unique_labels
