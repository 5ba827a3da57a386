"""Countries and territories, with Natural Earth's outlines at 1:10 million."""

import difflib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from icoterra.climate.gazetteer import normalise_name
from icoterra.errors import InputError, format_list

COUNTRIES_FILE = Path(__file__).parent / "shipped/countries.npz"
_IGNORED_WORDS = {"the", "of", "and"}


class Country(NamedTuple):
    """A country, or a territory with its own ISO 3166 code."""

    names: list[str]  # the English name, then other names and the ISO codes
    border: shapely.MultiPolygon  # in degrees, cut at the antimeridian
    excluded_names: list[str]  # its parts that are listed separately, such as France's overseas departments


@cache
def load_countries() -> list[Country]:
    """Return every country. Land that has no ISO code, such as Siachen Glacier, has only a name."""
    with np.load(COUNTRIES_FILE, allow_pickle=False) as arrays:
        # Each step between vertices is a zigzag-coded integer, whose bytes are stored apart to compress well.
        codes = np.ascontiguousarray(arrays["step_bytes"].T).view("<u4")[..., 0].astype(int)
        steps = (codes >> 1) ^ -(codes & 1)
        points = (steps.cumsum(axis=0) * arrays["scale"] + arrays["origin"]).round(9).clip([-180, -90], [180, 90])
        offsets = [arrays[f"{level}_offsets"] for level in ("ring", "polygon", "country")]
        borders = shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, points, offsets)
        rows = list(zip(arrays["names"].tolist(), borders, arrays["sovereigns"].tolist(), strict=True))
    return [
        Country(names.split("|"), border, [part.split("|")[0] for part, _, owner in rows if owner == index])
        for index, (names, border, _) in enumerate(rows)
    ]


def _get_search_key(name: str) -> str:
    """Return `name` without case, accents, punctuation and articles."""
    words = normalise_name(name).split()
    return "".join(word for word in words if len(words) == 1 or word not in _IGNORED_WORDS)


def find_country(name: str) -> Country:
    """Return the country with this English `name` or ISO 3166 code. Raise `InputError` unless exactly one has it."""
    countries_by_key: dict[str, dict[str, Country]] = {}
    for country in load_countries():
        for alias in country.names:
            countries_by_key.setdefault(_get_search_key(alias), {})[country.names[0]] = country
    key = _get_search_key(name)
    matches = countries_by_key.get(key, {})
    if len(matches) == 1:
        return next(iter(matches.values()))
    if matches:
        raise InputError(f"region {name!r} is ambiguous; the candidates are {format_list(matches)}.")
    close_keys = difflib.get_close_matches(key, countries_by_key, cutoff=0.75)
    suggestions = dict.fromkeys(title for close_key in close_keys for title in countries_by_key[close_key])
    hint = f" Similar names: {', '.join(suggestions)}." if suggestions else ""
    raise InputError(f"region must be a GeoJSON file, or a country's English name or ISO code; got {name!r}.{hint}")
