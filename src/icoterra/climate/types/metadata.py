"""Constants and header fields of a classifier's file. This module does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from icoterra.errors import InputError

SHIPPED_CLASSIFIER = Path(__file__).parents[1] / "shipped/classifier.safetensors"
KIND = "climate classifier"
FORMAT = 3
MAP_KEY = "atlas"  # the tensor that holds the archive of the `PrecomputedMap`
BIOMES = "biomes"  # the scheme that clusters land cover alone; the other schemes are named by their number of types
SchemeName = int | str | None  # None selects the default scheme


@dataclass(frozen=True)
class ClimateType:
    """The description of one type. The field names are keys in the file's header."""

    number: int  # 1-based, warmest first
    code: str
    name: str
    colour: str
    share: float  # fraction of the land area
    climograph: list[list[float]]  # (3, 12) median normals, with summer in the middle of the year
    spread: list[list[list[float]]]  # (2, 3, 12) 10th and 90th percentiles of the same
    cover: list[float]  # (14,) mean land-cover fractions
    definition: str = ""  # of the name; biomes, and types that 0.1.0 or 0.2.0 saved, have none
    # (3, 2) 5th and 95th percentiles of the coldest month, the warmest month and the annual precipitation.
    ranges: list[list[float]] = field(default_factory=list)


def parse_stored_types(settings: dict[str, Any]) -> dict[str, list[ClimateType]]:
    """Return each scheme's types from a file's `settings`. Format 1 had no codes, so its types get T1, T2, …."""
    return {
        scheme_name: [ClimateType(**{"code": f"T{fields['number']}"} | fields) for fields in stored_types]
        for scheme_name, stored_types in settings["types"].items()
    }


def resolve_scheme_name(schemes: Mapping[str, object], requested: SchemeName) -> str:
    """Return the key of `schemes` that `requested` names, or the first key if it is None."""
    name = next(iter(schemes)) if requested is None else str(requested).lower()
    if name not in schemes:
        type_counts = " or ".join(key for key in schemes if key != BIOMES)
        biomes_option = f", or {BIOMES}" if BIOMES in schemes else ""
        raise InputError(
            f"types must name a scheme of this model: {type_counts} types{biomes_option}; got {requested}."
        )
    return name
