"""Parsing the text of CF attributes: cell methods and units."""

import re
import unicodedata

import cf_units
import xarray as xr

# Common spellings of units → those of UDUNITS, in which a bare C is a coulomb and a month is 30.44 days.
_UNIT_SPELLINGS = {
    r"^(?:°|degrees?|deg)?[ _.]*c(?:elsius|elcius|entigrade)?$": "degC",
    r"^(?:°|degrees?|deg)?[ _.]*f(?:ahrenheit)?$": "degF",
    r"^(?:°|degrees?|deg)?[ _.]*k(?:elvins?)?$": "K",
    r" of water(?: equivalent)?": "",
    r"\b(?:mo|mon|mth|months)\b": "month",
    r"(?<=[a-z])_(?=[a-z])": " ",
    r"(?<=[a-z])\.$": "",
}


def parse_cell_methods(field: xr.DataArray) -> list[tuple[list[str], str]]:
    """Return the (dimensions, method) entries of the attribute `cell_methods`.

    `lat: lon: sum time: mean over years` gives `(["lat", "lon"], "sum")` and `(["time"], "mean over years")`.
    """
    text = re.sub(r"\([^)]*\)", " ", str(field.attrs.get("cell_methods", "")).lower())
    entries = re.findall(r"((?:\w+\s*:\s*)+)((?:\w+\b(?!\s*:)[\s,;]*)+)", text)
    return [(re.findall(r"\w+", names), " ".join(re.findall(r"\w+", method))) for names, method in entries]


def parse_unit(text: str) -> cf_units.Unit | None:
    """Return the unit that `text` names, or None. Letter case is ignored, as no climate variable's unit needs it."""
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).lower().replace("−", "-").strip()
    for pattern, replacement in _UNIT_SPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    return _parse_udunits(text)


def parse_exact_unit(text: str) -> cf_units.Unit | None:
    """Like `parse_unit`, but case-sensitive if UDUNITS recognises `text`, as for `mPa` and `MPa`."""
    unit = parse_unit(text)
    if unit is not None and unit.is_convertible("K"):  # UDUNITS would read C and F as coulomb and farad
        return unit
    return _parse_udunits(text.strip()) or unit


def is_same_unit(first: str, second: str) -> bool:
    """Return whether two spellings, such as `m s-1` and `m/s`, name one unit."""
    unit = parse_exact_unit(first)
    return first.strip() == second.strip() or (unit is not None and unit == parse_exact_unit(second))


def is_physical_unit(text: str) -> bool:
    """Return whether `text` is the unit of a physical quantity. `1`, `count` and `class` are not."""
    unit = _parse_udunits(text) or parse_unit(text)
    return unit is not None and (not unit.is_dimensionless() or unit != cf_units.Unit("1"))


def _parse_udunits(text: str) -> cf_units.Unit | None:
    try:
        with cf_units.suppress_errors():
            unit = cf_units.Unit(text)
    except ValueError:
        return None
    return unit if unit.is_udunits() else None
