"""Detection and rotation of vector fields and directions. Near a pole, the east axis differs between nearby cells."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from scipy import sparse

from icoterra.errors import InputError
from icoterra.io.conventions import is_same_unit, parse_exact_unit

VectorPairs = Sequence[tuple[str, str]]  # the names of (eastward, northward) components
_NAME_PATTERNS = (  # formatted with "u" and with "v"
    *("{}", "{}10", "{}100", "{}a", "{}as", "{}o", "{}wnd", "{}grd", "{}10m", "{}_10m", "10{}", "100{}", "{}_wind"),
    *("{}_component_of_wind", "10m_{}_component_of_wind", "100m_{}_component_of_wind"),
)
_WORD_PAIRS = (("eastward", "northward"), ("zonal", "meridional"))  # MPAS has uReconstructZonal
_DIRECTION_WORDS = r"(?i)(?<![a-z])(?:direction|azimuth|bearing|heading|course|orientation|w?dir|wd|mwd|drct)(?![a-z])"


def find_direction_period(field: xr.DataArray) -> float | None:
    """Return a full circle in the unit of `field` if it is a compass direction, which is periodic; otherwise None."""
    standard_name = str(field.attrs.get("standard_name", ""))
    description = standard_name or f"{field.name} {field.attrs.get('long_name', '')}"
    if not re.search(_DIRECTION_WORDS, description) or re.search("(?i)spread|deviation|error|width", description):
        return None
    unit = str(field.attrs.get("units", "")).strip().lower()
    if re.fullmatch(r"°|deg(?:rees?)?(?:[ _]?(?:true|t|north|from north))?", unit):
        return 360
    if re.fullmatch("rad(?:ians?)?", unit):
        return 2 * np.pi
    return 360 if not unit and re.search("(?:from|to)_direction$|^direction_of", standard_name) else None


def resolve_vector_pairs(fields: Mapping[str, xr.DataArray], vectors: VectorPairs | None) -> VectorPairs:
    """Return the validated `vectors`, or if that is None, the pairs detected by standard name or variable name."""
    pairs = detect_vector_pairs(fields) if vectors is None else vectors
    for pair in pairs:
        _check_pair(fields, pair)
    return pairs


def _check_pair(fields: Mapping[str, xr.DataArray], pair: tuple[str, str]) -> None:
    if len(pair) != 2:
        raise InputError(f"Each entry of vectors must be two names, the eastward component first; got {pair!r}.")
    if not set(pair) <= set(fields):
        raise InputError(f"The names in vectors must be among {', '.join(fields)}; got {pair!r}.")
    east, north = pair
    if fields[east].sizes != fields[north].sizes:
        raise InputError(
            f"{east} and {north} in vectors must have the same sizes; "
            f"got {dict(fields[east].sizes)} and {dict(fields[north].sizes)}."
        )
    east_unit, north_unit = _get_units(fields[east], fields[north])
    if east_unit and north_unit and not is_same_unit(east_unit, north_unit):
        raise InputError(
            f"{east} and {north} are one vector, but are in {east_unit} and {north_unit}. Convert one of them"
        )


def _get_units(east: xr.DataArray, north: xr.DataArray) -> tuple[str, str]:
    return str(east.attrs.get("units", "")), str(north.attrs.get("units", ""))


def _is_vector(east: xr.DataArray, north: xr.DataArray) -> bool:
    names = str(east.name).lower(), str(north.name).lower()
    has_paired_names = any(names == (pattern.format("u"), pattern.format("v")) for pattern in _NAME_PATTERNS)
    east_standard_name, north_standard_name = (str(field.attrs.get("standard_name", "")) for field in (east, north))
    has_paired_names |= any(
        word in names[0] and names[0].replace(word, other) == names[1] for word, other in _WORD_PAIRS
    )
    expected_name = re.sub(r"(?<![a-z])x(?=_)", "y", east_standard_name.replace("eastward", "northward"))
    has_paired_standard_names = expected_name != east_standard_name and expected_name == north_standard_name
    if not (has_paired_names or has_paired_standard_names) or east.sizes != north.sizes:
        return False
    east_unit, north_unit = map(parse_exact_unit, _get_units(east, north))
    return east_unit is None or north_unit is None or east_unit.is_convertible(north_unit)


def detect_vector_pairs(fields: Mapping[str, xr.DataArray]) -> VectorPairs:
    """Return the keys of `fields` that are components of one vector, judged by their standard names and names."""
    candidates = [(east, north) for east in fields for north in fields if _is_vector(fields[east], fields[north])]
    unambiguous = [pair for pair in candidates if sum(bool(set(pair) & set(other)) for other in candidates) == 1]
    # Winds at two heights share their standard names, so only their variable names can pair them.
    paired_by_name = [
        (east, north)
        for east, north in candidates
        if (east, north) not in unambiguous and east.lower().replace("u", "v", 1) == north.lower()
    ]
    return unambiguous + paired_by_name


def compute_rotation_weights(
    weights: sparse.sparray, targets: np.ndarray, sources: np.ndarray
) -> tuple[sparse.sparray, sparse.sparray]:
    """Return the (targets, sources) `weights` times the cosine, and times the sine, of each pair's rotation angle.

    `targets` and `sources` are (count, 2) lon and lat in degrees. The angle is that of parallel transport: a vector
    keeps its angle to the great circle from the source to the target.
    """
    entries = weights.tocoo()
    target_lon, target_lat = np.radians(targets[entries.row].T)
    source_lon, source_lat = np.radians(sources[entries.col].T)
    half_lon_difference = (source_lon - target_lon) / 2
    angles = 2 * np.arctan2(
        np.sin(half_lon_difference) * np.sin((source_lat + target_lat) / 2),
        np.cos(half_lon_difference) * np.cos((source_lat - target_lat) / 2),
    )
    cosine = sparse.csr_array((entries.data * np.cos(angles), entries.coords), entries.shape)
    sine = sparse.csr_array((entries.data * np.sin(angles), entries.coords), entries.shape)
    return cosine, sine
