"""Recognising the quantities that cannot be negative."""

import re

import xarray as xr

_NON_NEGATIVE_NAMES = re.compile(
    r"(?:tp|cp|lsp|sf|pr|prc|prsn|pre|prate|prcp|precip|apcp|tprate|mtpr|avg_tprate|rain|rr"  # precipitation
    r"|hus|huss|hur|hurs|rh|rh2m|r2|sh2|q2m?|qv|shum|rhum|spfh|tcw|tcwv|prw|pwat|clwc|ciwc|tclw|tciw"  # water in air
    r"|tcc|lcc|mcc|hcc|clt|tcdc|si10|si100|ws|ws10|wspd|sfcwind|gust|i10fg|fg10"  # cloud cover and wind speed
    r"|sde|snd|snw|snod|swe|siconc|swvl\d|cape|swh)(?:_?\d+hr?)?"
)
# These names have other meanings too, so the unit must agree.
_UNITS_BY_AMBIGUOUS_NAME = {"q": r"k?g[ /]?kg.*", "r": r"%|percent", "sd": r"m of water.*"}
_NON_NEGATIVE_PHRASES = re.compile(
    r"\b(?:precipitation|rainfall|rain rate|snowfall|humidity|mixing ratio|mass fraction|area fraction|precipitable"
    r"|cloud (?:cover|fraction|amount)|(?:wind|water|current) speed|gusts?|snow (?:depth|thickness|amount|cover)"
    r"|total column (?:\w+ )*(?:water|vapou?r|ozone)|water (?:content|path|equivalent)|mass content|soil (?:water"
    r"|moisture)|ice (?:cover|concentration|thickness)|available potential energy|wave (?:significant )?height"
    r"|optical (?:depth|thickness)|leaf area)\b"
)
# Departures, rates of change, signed fluxes and transformed values.
_SIGNED_PHRASES = re.compile(
    r"\b(?:anom\w*|tendenc\w*|change|diff\w*|departure|bias|error|increment|perturbation|trend|residual|delta|minus"
    r"|net|evaporation|divergence|convergence|advection|transport|gradient|derivative|correlation|covariance|product"
    r"|eastward|northward|upward|zonal|meridional|component|[uv]|heat|temperature|(?<!area )index"
    r"|log\w*|ln|standardi[sz]ed|normali[sz]ed|scaled|detrended|z ?score)\b"
)
_SIGNED_UNITS = re.compile(r"(?i)db.*|sigma|std|k|deg.*|°.*|.*\b(?:log|ln).*|(?:k?g[ /]?kg\S*|%)[ /]+(?:s|h|day)\b.*")


def is_non_negative(field: xr.DataArray) -> bool:
    """Return whether the name, standard name, long name and unit of `field` denote a quantity that is never negative.

    A name can be inherited by a derived quantity, so confirm the answer on the values before clipping them.
    """
    name = str(field.name).lower()
    unit = str(field.attrs.get("units", "")).strip()
    texts = [name, *(str(field.attrs.get(key, "")).lower() for key in ("standard_name", "long_name"))]
    description = " ; ".join(re.sub(r"[\W_]+", " ", text) for text in texts)
    if _SIGNED_PHRASES.search(description) or _SIGNED_UNITS.fullmatch(unit):
        return False
    if name in _UNITS_BY_AMBIGUOUS_NAME and re.fullmatch(_UNITS_BY_AMBIGUOUS_NAME[name], unit):
        return True
    return bool(_NON_NEGATIVE_NAMES.fullmatch(name) or _NON_NEGATIVE_PHRASES.search(description))
