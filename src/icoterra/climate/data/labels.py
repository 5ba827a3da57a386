"""Parsing the headers and row labels of station tables."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from icoterra.climate.data.units import parse_conversion
from icoterra.climate.data.variables import MONTH_KEYS, VARIABLE_ALIASES, Overrides
from icoterra.errors import InputError
from icoterra.io.month_names import parse_month

_PREFIX_PATTERN = r"(?:(?:daily|monthly|mean|average|avg|total|air|normal) )*"
_SUFFIX_PATTERN = r"(?: mean| avg| total| sum| normal)?"
_TEMPERATURE_PATTERN = r"(?:2 ?m )?(?:air )?(?:t|t2m|temp|temperature)(?: 2 ?m)?"


def _build_measurement_pattern(variable: str, extra_pattern: str) -> str:
    aliases = "|".join(VARIABLE_ALIASES.get(variable, variable).split())
    return f"{_PREFIX_PATTERN}(?:{aliases}|{extra_pattern}){_SUFFIX_PATTERN}".replace("_", " ")


_MEASUREMENT_PATTERNS = {
    "tmx": _build_measurement_pattern(
        "tmx", rf"(?:max|maximum|high)(?: {_TEMPERATURE_PATTERN})?|{_TEMPERATURE_PATTERN} max(?:imum)?"
    ),
    "tmn": _build_measurement_pattern(
        "tmn", rf"(?:min|minimum|low)(?: {_TEMPERATURE_PATTERN})?|{_TEMPERATURE_PATTERN} min(?:imum)?"
    ),
    "tmp": _build_measurement_pattern("tmp", _TEMPERATURE_PATTERN) + "|daily mean",
    "pre": _build_measurement_pattern("pre", "p"),
    "rain": _build_measurement_pattern("rain", "rainfall"),  # the fallback for pre, which includes snow
    "pet": _build_measurement_pattern("pet", "(?:potential|reference|et0(?: fao)?) evapotranspiration"),
}
_KEY_PATTERNS = {
    "station": r"(?:station|site|place|location|city)(?: name| id)?|name|id|wmo number",
    "month": r"months?|mon|mo",
    "year": r"year|yr|yyyy|yy",
    "day": r"day|dy|dd",
    "day_of_year": r"day of year|dayofyear|doy|yday|jday|julian day",
    "hour": r"hour|hr|hh",
    "date": r"date|(?:valid )?time|date ?/? ?time|timestamp|year ?-?month",
    "variable": r"variable|element|elem|parameter(?: code)?|quantity|var|datatype",
    "statistic": r"calculation name",
    "value": r"value",
    "unit": r"units?",
    "lat": r"lat|latitude",
    "lon": r"lon|long|lng|longitude",
}
_BARE_UNIT_PATTERN = r",? (.*)"  # counts only if it matches a valid unit, unlike "days" in "precipitation days"
# The bare unit is tried last, or "temperature 2m mean (°C)" would be "temperature" in the unit "2m mean".
_UNIT_PATTERNS = (r"()", r",? ?[(\[](.*)[)\]]", r",? ?([°º℃℉].*)", _BARE_UNIT_PATTERN)
# In a table with "Mean daily maximum", these are the means of the monthly extremes. Otherwise, of the daily ones.
_FALLBACK_NAMES = ("mean maximum", "mean minimum")
MEASUREMENT_ROLES = tuple(_MEASUREMENT_PATTERNS)
WMO_CODES = {1: "pre", 3: "tmx", 4: "tmn", 5: "tmp"}
NOAA_UNITS = {"tmp": "°F", "tmx": "°F", "tmn": "°F", "pre": "inches"}


class Label(NamedTuple):
    role: str | None = None  # one of `MEASUREMENT_ROLES`, a key such as `month`, or None if it is not recognised
    unit: str = ""
    month: int = 0  # non-zero in the label of a single month, such as `tjan`
    is_noaa: bool = False  # NOAA's normals declare no unit
    is_fallback: bool = False  # whether another label with the same role takes precedence


def read_labels(texts: Iterable[str], overrides: Overrides) -> list[Label]:
    """Return the label of each of `texts`, which are one header or the row labels of one table."""
    texts = list(texts)
    labels = [read_label(text, overrides) for text in texts]
    preferred_roles = {label.role for label in labels if not label.is_fallback}
    labels = [Label() if label.is_fallback and label.role in preferred_roles else label for label in labels]
    if "date" in overrides.names:
        superseded_roles = {"year", "month", "day", "day_of_year"} - set(overrides.names)
        return [Label() if label.role in superseded_roles else label for label in labels]
    if "year" in preferred_roles and preferred_roles.isdisjoint(MONTH_KEYS):  # otherwise, mm is a unit
        return [Label("month") if text.lower() == "mm" else label for text, label in zip(texts, labels, strict=True)]
    return labels


def read_label(text: str, overrides: Overrides) -> Label:
    """Parse a label such as `tmp (°F)`, `pre_mm`, `Daily mean °C (°F)`, `MLY-TAVG-NORMAL` or `prec_07`."""
    default = _parse_default_label(text)
    name, unit = re.fullmatch(r"(.*?)\s*(?:[(\[](.*)[)\]])?", text, re.DOTALL).groups()  # type: ignore[union-attr]
    for candidate_name, month in ((text, 0), (name, 0), _split_month(name)):
        if role := overrides.resolve_role(candidate_name, None):
            return Label(role, default.unit or unit or "", month, default.is_noaa)
    default_role = "pre" if default.role == "rain" else default.role
    return default if overrides.resolve_role(text, default_role) else Label()


@lru_cache(maxsize=4096)
def _parse_default_label(text: str) -> Label:
    """Return the label that `text` has without overrides."""
    if noaa_match := re.fullmatch(r"mly-(tavg|tmax|tmin|prcp)-normal", text.lower()):
        return _parse_default_label(noaa_match[1])._replace(is_noaa=True)
    normalized = re.sub(r"[\s_]+", " ", text.lower()).strip(" #:")
    for role, pattern in (_KEY_PATTERNS | _MEASUREMENT_PATTERNS).items():
        for unit_pattern in _UNIT_PATTERNS:
            if match := re.fullmatch(rf"({pattern})\.?{unit_pattern}", normalized):
                unit = re.sub(r" ?\(.*\)$", "", match[2])  # a second unit belongs to a second value
                if unit_pattern != _BARE_UNIT_PATTERN or (role in MEASUREMENT_ROLES and is_valid_unit(role, unit)):
                    return Label(role, unit, is_fallback=match[1] in _FALLBACK_NAMES)
    name, bracket, unit = normalized.partition("(")
    stem, month = _split_month(name.strip())
    if month:
        stem_label = _parse_default_label(f"{stem} {bracket}{unit}")
        if stem_label.role in MEASUREMENT_ROLES and not stem_label.month:
            return stem_label._replace(month=month)
    return Label()


def _split_month(name: str) -> tuple[str, int]:
    """Split a name such as `tjan`, `Jan temp` or `prec_01` into its stem and its month, which is 0 if it has none."""
    for index in range(1, len(name)):
        if name[index - 1].isdigit() and name[index].isdigit():
            continue
        head = name[:index].strip(" _-.")
        tail = name[index:].strip(" _-.")
        if month := parse_month(tail):
            return head, month
        if not name[index].isalnum() and (month := parse_month(head)):
            return tail, month
    return name, 0


def is_valid_unit(role: str | None, unit: str) -> bool:
    try:
        parse_conversion(str(role), unit)
    except InputError:
        return False
    return True
