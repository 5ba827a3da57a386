"""The shipped table of towns, from GeoNames. `scripts/build_place_tables.py` builds it."""

import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from icoterra.errors import InputError, format_truncated_list, print_warning

GAZETTEER_FILE = Path(__file__).parent / "shipped/towns.parquet"
COORDINATE_SCALE = 100  # degrees are stored as integers
KEY_SEPARATOR = "|"  # encloses each entry of the column `keys`: the normalised names of a town
_TOWN_COLUMNS = ["name", "country", "admin", "lon", "lat", "elevation", "population"]
# The most populous match is selected only if it has this many times the population of the second.
_MIN_POPULATION_RATIO = 10
_MIN_QUALIFIED_POPULATION_RATIO = 2  # if a country or state is given
_OTHER_NAME_FACTOR = 5  # on the ratio, if the match is by another name: "Sion" is also a name of Jerusalem
_MAX_LISTED_CANDIDATES = 8
_UNDECOMPOSED_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_COUNTRIES_WITH_KNOWN_STATE_CODES = "US", "CH", "GB"  # elsewhere, GeoNames has codes of its own
_COUNTRY_ALIASES = {"UK": "GB", "USA": "US"}
_ABBREVIATIONS = {"saint": "st", "sainte": "ste", "sankt": "st", "mount": "mt", "fort": "ft"}


class Town(NamedTuple):
    name: str
    country: str  # ISO 3166-1 alpha-2
    admin: str  # the letters of a state or canton, or ""
    lon: float
    lat: float
    elevation: float  # m; NaN where unknown
    population: int

    @property
    def label(self) -> str:
        admin = self.admin if self.country in _COUNTRIES_WITH_KNOWN_STATE_CODES else ""
        return ", ".join(part for part in (self.name, admin, self.country) if part)


def normalise_name(name: str) -> str:
    """Return the search key of `name`: lower case, with no accents, punctuation or repeated spaces."""
    decomposed = unicodedata.normalize("NFKD", name.casefold().translate(_UNDECOMPOSED_LETTERS))
    letters = "".join(character for character in decomposed if not unicodedata.combining(character))
    words = re.findall(r"[^\W_]+", re.sub("['‘’ʻ`]", "", letters))
    return " ".join(_ABBREVIATIONS.get(word, word) for word in words)


@cache
def load_towns() -> pd.DataFrame:
    """Return all towns, most populous first, with the fields of `Town` as columns. The result is shared."""
    return _decode_towns(_read_gazetteer())


def find_town(query: str) -> Town:
    """Return the town that `query` names, such as "Quito", "Mendoza, AR" or "Palm Springs, CA, US".

    Raise `InputError` if there is none, or if several match and none is by far the most populous.
    """
    name, *qualifiers = query.split(",")
    codes = set(map(_parse_qualifier, qualifiers)) - {""}
    key = normalise_name(name)
    namesakes = _find_namesakes(key)
    if not namesakes:
        raise InputError(
            f"--place must name a town of about 1,000 people or more; got {query!r}. "
            "Check the spelling, or give --at LON LAT."
        )
    candidates = [town for town in namesakes if codes <= {town.country, town.admin}]
    if not candidates:
        raise InputError(
            f"--place {query!r} matches no town. After the name, give the code of a country or state, "
            f"as in one of these:{_format_candidates(namesakes)}"
        )
    largest, *others = candidates
    min_ratio = _MIN_QUALIFIED_POPULATION_RATIO if codes else _MIN_POPULATION_RATIO
    if normalise_name(largest.name) != key:
        min_ratio *= _OTHER_NAME_FACTOR
    if others and largest.population <= min_ratio * others[0].population:
        raise InputError(
            f"--place {query!r} is ambiguous. Give one of these, or its --at:{_format_candidates(candidates)}"
        )
    if others:
        other_labels = format_truncated_list([repr(town.label) for town in others], 3)
        print_warning(f"{query!r} is taken as {largest.label!r}. Smaller towns of that name: {other_labels}.")
    return largest


def _parse_qualifier(text: str) -> str:
    """Return the code in `text`, or that of the country whose English name it is."""
    key = normalise_name(text.replace(".", ""))
    if len(key) > 3:
        from babel import Locale

        codes_by_key = {normalise_name(name): code for code, name in Locale("en").territories.items()}
        return codes_by_key.get(key, key)
    return _COUNTRY_ALIASES.get(key.upper(), key.upper())


@cache
def _read_gazetteer() -> pa.Table:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(GAZETTEER_FILE).read(use_threads=False)


def _decode_towns(table: pa.Table) -> pd.DataFrame:
    towns = table.select(_TOWN_COLUMNS).to_pandas(use_threads=False)
    towns[["lon", "lat"]] = towns[["lon", "lat"]] / COORDINATE_SCALE
    return towns.astype({"elevation": float}).sort_values(
        "population", ascending=False, kind="stable", ignore_index=True
    )


def _find_namesakes(key: str) -> list[Town]:
    """Return the towns that have a name with this search `key`, most populous first."""
    table = _read_gazetteer()
    # To save space, `keys` omits a key that is just the name in lower case.
    has_name = pc.equal(pc.ascii_lower(table["name"]), key)
    has_key = pc.match_substring_regex(table["keys"], f"[{KEY_SEPARATOR}]{key}[{KEY_SEPARATOR}]")
    return [Town(*row) for row in _decode_towns(table.filter(pc.or_(has_name, has_key))).itertuples(index=False)]


def _format_candidates(towns: list[Town]) -> str:
    lines = [
        f"\n  {town.label}  (population {town.population:,}; --at {town.lon:g} {town.lat:g})"
        for town in towns[:_MAX_LISTED_CANDIDATES]
    ]
    omitted_count = len(towns) - len(lines)
    return "".join(lines) + (f"\n  and {omitted_count} smaller towns" if omitted_count else "")
