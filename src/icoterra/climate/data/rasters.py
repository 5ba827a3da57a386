"""Labelling a GeoTIFF, which stores no names or dates, from a file name in the style of WorldClim or CHELSA."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from icoterra.climate.data.periods import format_span, parse_span
from icoterra.climate.data.variables import TEMPERATURES, VARIABLE_BY_ALIAS, Overrides
from icoterra.errors import InputError
from icoterra.io.blocks import get_stored_dtype, is_packed
from icoterra.io.datasets import GEOTIFF_SUFFIXES
from icoterra.io.month_names import parse_month

_SPAN_PATTERN = r"(?<!\d)[12]\d{3}[-_][12]\d{3}(?!\d)"
_VERSION_PATTERN = r"(?<![a-z])v\.?\d+(?:[._]\d)?(?!\d)"


def is_raster(path: Path) -> bool:
    return path.suffix.lower() in GEOTIFF_SUFFIXES


def parse_variable_name(path: Path, overrides: Overrides) -> tuple[str, str] | None:
    """Return the first word of the file's stem that names a climate variable, and the text after it; or None."""
    stem = re.sub(r"(?<=chelsa_)(temp|tmax|tmin)10(?=_)", r"\1", path.stem.lower())
    for word in re.finditer(r"([a-z][a-z0-9]*?)\d{0,2}(?![a-z0-9])", stem):
        for name in (word[0], word[1]):  # with its digits, as in "et0", or without, as in "tmean12"
            if overrides.resolve_role(name, VARIABLE_BY_ALIAS.get(name)):
                return name, stem[word.start() + len(name) :]
    return None


def label_raster(raster: xr.Dataset, path: Path, overrides: Overrides) -> xr.Dataset:
    """Return `raster` as a CF dataset of one month, or of twelve if it has twelve bands, with the year in its name."""
    name, suffix = parse_variable_name(path, overrides) or ("", "")
    field = raster["values"]
    band_count = field.sizes["band"]
    words = re.findall(r"\d+|[a-z]{3,}", re.sub(f"{_SPAN_PATTERN}|{_VERSION_PATTERN}", "_", suffix))
    years = [int(word) for word in words if re.fullmatch(r"[12]\d{3}", word)]
    months = list(range(1, 13)) if band_count == 12 else [month for word in words if (month := parse_month(word))]
    if len(months) != band_count:
        raise InputError(
            "the file name must give one month, as in wc2.1_10m_tavg_01.tif, unless the file has twelve bands; got "
            f"{len(months)} month(s) for {band_count} band(s)"
        )
    if len(years) > 1:
        raise InputError(f"the file name must give at most one year, or a span such as 1981-2010; got {years}")
    if years:
        time = xr.Variable("band", np.array(months) - 0.5, {"units": f"months since {years[0]}-01-01"})
    else:
        time = xr.Variable("band", months)
    is_temperature = overrides.resolve_role(name, VARIABLE_BY_ALIAS.get(name)) in TEMPERATURES
    stem = path.stem.lower()
    unit = _infer_temperature_unit(stem, field) if is_temperature else _infer_depth_unit(stem, field, bool(years))
    field.attrs.setdefault("units", unit)
    span = parse_span(suffix)
    return xr.Dataset({name: field}, {"band": time}, {"period": format_span(span)} if span else {})


def _is_chelsa_v2(stem: str) -> bool:
    return stem.startswith("chelsa") and re.search(r"v\.?2", stem) is not None


def _is_unscaled_integer(field: xr.DataArray) -> bool:
    return get_stored_dtype(field).kind in "iu" and not is_packed(field)


def _infer_temperature_unit(stem: str, field: xr.DataArray) -> str:
    """Return °C, except for CHELSA's integer encodings."""
    if not _is_chelsa_v2(stem):
        is_tenths = stem.startswith("chelsa") and re.search("(temp|tmax|tmin)10_", stem)
        return "0.1 degC" if is_tenths else "degC"
    if _is_unscaled_integer(field):
        return "0.1 K"
    return "K" if is_packed(field) and not field.encoding["add_offset"] else "degC"


def _infer_depth_unit(stem: str, field: xr.DataArray, is_series: bool) -> str:
    """Return mm per month, except for CHELSA's integer encodings. An empty unit must be given by the user."""
    if _is_chelsa_v2(stem) and _is_unscaled_integer(field):
        return "0.01 mm/month" if is_series else ""  # CHELSA's normals have a scale factor, which this file has lost
    return "mm/month"
