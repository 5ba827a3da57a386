"""Renders docs/climate-types.md from the shipped classifier and its map. Run it after either has changed."""

from pathlib import Path

import numpy as np
import pandas as pd

from icoterra.climate.gazetteer import load_towns
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.types.metadata import ClimateType

PAGE_FILE = Path(__file__).with_name("climate-types.md")
_EXAMPLE_COUNT = 3
_MIN_CONFIDENCES = 0.75, 0.6, 0  # examples are taken from the highest of these bands first
# For types that have too few towns. The map finds their elevations.
_POLAR_SITES = pd.DataFrame(
    [
        ("Summit Station", "GL", -38.46, 72.58),
        ("South Pole Station", "AQ", 139.27, -89.99),
        ("Vostok Station", "AQ", 106.84, -78.46),
        ("Alert", "CA", -62.34, 82.5),
        ("Eureka", "CA", -85.94, 79.99),
        ("Resolute", "CA", -94.83, 74.7),
        ("Cape Chelyuskin", "RU", 104.3, 77.72),
        ("Danmarkshavn", "GL", -18.67, 76.77),
    ],
    columns=["name", "country", "lon", "lat"],
)
_HEADER = """# The climate types

These are the types of the shipped model, from warm to cold. [Methods](methods.md#climate-types) says how they were
learned, and [Results](results.md#the-types-beside-köppen-and-trewartha) how good they are.

A **definition** says what a name promises. It is not the type's border: definitions overlap, and a place that meets
none gets the nearest type. P/PET is annual precipitation over potential evapotranspiration, as the model estimates it.
The summer rain index is about (summer − winter) / (summer + winter) precipitation. “Fourth warmest month at least
10 °C” means four or more such months. The **ranges** hold the middle 90% of a type's land, without Antarctica.
"""
_COLUMNS = "Code", "Name", "Definition", "Land", "Coldest month, °C", "Warmest month, °C", "mm a year", "Examples"


def find_examples(shipped_map: PrecomputedMap, scheme: str) -> pd.Series:
    """Return by type number the names of its most populous confident places, from different countries if possible."""
    places = pd.concat([load_towns(), _POLAR_SITES], ignore_index=True)
    lon, lat, elevation = places[["lon", "lat", "elevation"]].to_numpy(float).T
    lookup = shipped_map.look_up(lon, lat, scheme, elevation)
    confidence_band = (lookup.results.confidence[:, None] < np.array(_MIN_CONFIDENCES)).sum(axis=1)
    places = places[lookup.is_found].assign(type=lookup.results.climate_type, band=confidence_band)
    places = places.sort_values("band", kind="stable")
    places["is_repeated_country"] = places.duplicated(["type", "country"])
    examples = places.sort_values(["band", "is_repeated_country"], kind="stable").groupby("type").head(_EXAMPLE_COUNT)
    labels = examples["name"].astype(str) + " (" + examples["country"].astype(str) + ")"
    return labels.groupby(examples["type"]).agg(", ".join)


def format_row(climate_type: ClimateType, examples: str) -> tuple[str, ...]:
    coldest, warmest, precipitation = climate_type.ranges
    ranges = [f"{low:z,.0f} to {high:z,.0f}" for low, high in (coldest, warmest, np.round(precipitation, -1))]
    labels = climate_type.code, climate_type.name, climate_type.definition, f"{climate_type.share:.1%}"
    return *labels, *(text.replace("-", "−") for text in ranges), examples


def render_page() -> str:
    shipped_map = PrecomputedMap.load()
    parts = [_HEADER]
    for scheme in ("12", "26"):
        examples = find_examples(shipped_map, scheme)
        rows = [format_row(entry, examples[entry.number]) for entry in shipped_map.get_types(scheme)]
        table = "".join(f"| {' | '.join(row)} |\n" for row in [_COLUMNS, ["---"] * len(_COLUMNS), *rows])
        parts.append(f"## The {scheme} types\n\n{table}")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE_FILE.write_text(render_page(), "utf-8")
