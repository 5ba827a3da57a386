"""IGBP land cover from HDF4, GeoTIFF or NetCDF, averaged by area onto the lattice of the normals.

The result has `cover` (period, lat, lon, class), NaN where there is no natural or farmed land, `water`, the
fraction of class 0, and `total`, the sum of all 17 classes. The last two are NaN where there is no data.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from icoterra.climate.data.classes import CLASSES, IGBP_COUNT, aggregate_igbp_fractions
from icoterra.errors import InputError, format_truncated_list, prefix_errors, require_extra
from icoterra.fields.lattice import Centres, compute_overlap_fractions
from icoterra.io.axes import find_lattice_fields, squeeze_extra_dims, standardize_axes
from icoterra.io.blocks import FieldReader, report_out_of_range
from icoterra.io.datasets import SUFFIXES, expand_data_paths, open_dataset

FORMAT = 1
_FILL_VALUE = 255
_HDF_LAYER = "Land_Cover_Type_1_Percent"
_MAX_STRIP_PIXELS = 2**18
_FULL_COVER_BY_UNIT = {"percent": 100, "%": 100, "1": 1, "fraction": 1}


class Raster(NamedTuple):
    lat: Centres
    lon: Centres
    read_fractions: Callable[[slice], np.ndarray]  # returns (rows, lon, 17), with NaN where there is no data


def build_cover_dataset(fractions_by_period: dict[int, np.ndarray], normals: xr.Dataset) -> xr.Dataset:
    """Return the land cover on the lattice of `normals`, from (lat, lon, 17) fractions for each period."""
    dims = "period", "lat", "lon"
    all_fractions = fractions_by_period.values()
    cover = np.stack([aggregate_igbp_fractions(fractions) for fractions in all_fractions])
    water = np.stack([fractions[..., 0] for fractions in all_fractions])
    total = np.stack([fractions.sum(axis=-1) for fractions in all_fractions])
    return xr.Dataset(
        {
            "cover": ((*dims, "class"), cover, {"units": "1"}),
            "water": (dims, water, {"units": "1"}),
            "total": (dims, total, {"units": "1"}),
        },
        {
            "period": list(fractions_by_period),
            "lat": normals["lat"].variable,
            "lon": normals["lon"].variable,
            "class": list(CLASSES),
        },
        {"icoterra_format": FORMAT},
    )


def read_land_cover(
    paths: list[Path], normals: xr.Dataset, on_file: Callable[[int, int], None] = lambda done_count, file_count: None
) -> xr.Dataset:
    """Return the land cover for the periods of `normals`, on its lattice.

    Args:
        paths: One file for each year, or directories of them. `match_files_to_periods` selects among them.
        normals: Gives the coordinates `period`, `lat` and `lon`.
        on_file: Called after each file with the number of files read and the total.
    """
    files = expand_data_paths(paths, (".hdf", *SUFFIXES))
    file_by_period = match_files_to_periods(files, normals["period"].to_numpy().tolist())
    fractions_by_period = {}
    for done_count, (period, path) in enumerate(file_by_period.items(), 1):
        open_raster = _open_hdf4_raster if path.suffix.lower() == ".hdf" else _open_dataset_raster
        with prefix_errors(path), open_raster(path) as raster:
            fractions_by_period[period] = _average_onto_lattice(raster, normals["lat"], normals["lon"])
        on_file(done_count, len(file_by_period))
    return build_cover_dataset(fractions_by_period, normals)


def match_files_to_periods(files: Sequence[Path], periods: Sequence[int]) -> dict[int, Path]:
    """Map the period that ends in year T to the file with T + 1 in its name.

    A single file is matched to the period that fits its year best, or to the last period if its name has no year.
    """
    years = [_parse_year(file.name) for file in files]
    if len(files) == 1:
        year = years[0]
        return {max(periods) if year is None else min(periods, key=lambda period: abs(period + 1 - year)): files[0]}
    ambiguous_names = [file.name for file, year in zip(files, years, strict=True) if not year or years.count(year) > 1]
    if ambiguous_names:
        raise InputError(
            f"Each land-cover file must have a unique year in its name; got {format_truncated_list(ambiguous_names)}."
        )
    if min(periods) <= 0:
        raise InputError(f"Precomputed normals take one land-cover file; got {len(files)} in {files[0].parent}.")
    if missing_years := [period + 1 for period in periods if period + 1 not in years]:
        raise InputError(f"{files[0].parent}: the land cover of {format_truncated_list(missing_years, 30)} is missing.")
    return {period: files[years.index(period + 1)] for period in periods}


def _parse_year(file_name: str) -> int | None:
    """Return the acquisition year in a MODIS file name, or else the first year in `file_name`."""
    match = re.search(r"\.A(\d{4})001\.", file_name) or re.search(r"(?<!\d)((?:19|20)\d\d)(?!\d)", file_name)
    return int(match[1]) if match else None


def _average_onto_lattice(raster: Raster, lat: Centres, lon: Centres) -> np.ndarray:
    """Return (lat, lon, 17) fractions, each the mean over the part of its cell that has data."""
    row_weights = compute_overlap_fractions(lat, raster.lat)
    column_weights = sparse.csr_array(compute_overlap_fractions(lon, raster.lon, True))
    sums = np.zeros((len(lat), len(lon), IGBP_COUNT + 1), np.float32)  # the last channel is the weight with data
    strip_height = max(1, _MAX_STRIP_PIXELS // len(raster.lon))
    for start in range(0, len(raster.lat), strip_height):
        source_rows = slice(start, min(start + strip_height, len(raster.lat)))
        target_rows = np.flatnonzero(row_weights[:, source_rows].any(axis=1))
        if len(target_rows):
            fractions = raster.read_fractions(source_rows)
            has_data = ~np.isnan(fractions.sum(axis=-1, keepdims=True))
            strip = np.concatenate([np.where(has_data, fractions, 0), has_data], axis=-1, dtype=np.float32)
            row_sums = np.tensordot(row_weights[target_rows, source_rows], strip, 1)
            for row, row_sum in zip(target_rows, row_sums, strict=True):
                sums[row] += column_weights @ row_sum
    if not sums[..., -1].any():
        raise InputError("the file has no data on the lattice of the normals")
    return sums[..., :-1] / np.where(sums[..., -1:] > 0, sums[..., -1:], np.nan)


def _encode_one_hot(codes: np.ndarray) -> np.ndarray:
    """Return (..., 17) fractions for IGBP `codes`, with NaN for the fill value."""
    has_data = (codes != _FILL_VALUE) & ~np.isnan(codes)
    if (is_invalid := has_data & ~np.isin(codes, range(IGBP_COUNT))).any():
        raise InputError(f"the value {codes[is_invalid][0]:g} is not an IGBP class of MCD12C1, from 0 (water) to 16")
    lookup_table = np.vstack([np.eye(IGBP_COUNT), np.full(IGBP_COUNT, np.nan)]).astype(np.float32)
    return lookup_table[np.where(has_data, codes, IGBP_COUNT).astype(int)]


@contextmanager
def _open_hdf4_raster(path: Path) -> Iterator[Raster]:
    """Open MCD12C1, which stores global percentages as (lat, lon, 17) bytes, from north to south."""
    with require_extra("modis"):
        from pyhdf.error import HDF4Error
        from pyhdf.SD import SD
    try:
        file = SD(str(path))
        try:
            layer = file.select(_HDF_LAYER)
            shape = layer.info()[2]
            if shape[1:] != [2 * shape[0], IGBP_COUNT]:
                raise InputError(f"{_HDF_LAYER} must have the shape [n, 2n, {IGBP_COUNT}]; got {shape}")
            offsets = (np.arange(shape[1]) + 0.5) * 180 / shape[0]  # degrees from the north-west corner
            fraction_by_byte = np.where(np.arange(256) == _FILL_VALUE, np.nan, np.arange(256) / 100).astype(np.float32)
            yield Raster(90 - offsets[: shape[0]], offsets - 180, lambda rows: fraction_by_byte[layer[rows]])
        finally:
            file.end()
    except HDF4Error as error:
        raise InputError(f"the file is not a complete HDF4 file with {_HDF_LAYER} ({error})") from error


@contextmanager
def _open_dataset_raster(path: Path) -> Iterator[Raster]:
    """Open a file with one variable: fractions along an axis of the 17 classes, or the majority class."""
    with open_dataset(path) as dataset:
        all_fields = [squeeze_extra_dims(standardize_axes(field)) for field in find_lattice_fields(dataset).values()]
        fields = [field for field in all_fields if field.ndim > 2 and IGBP_COUNT in field.shape] or all_fields
        if len(fields) != 1:
            raise InputError(f"the file must have one land-cover variable; got {len(fields)}")
        field = fields[0]
        reader = FieldReader(field)
        class_dims = [dim for dim in field.dims if dim not in ("lat", "lon")]

        def read_rows(rows: slice) -> np.ndarray:
            return reader.read({"lat": rows}, ["lat", "lon", *class_dims])

        if class_dims:
            class_order = _sort_classes(field, class_dims)
            full_cover = _read_full_cover(field)
            yield Raster(field["lat"], field["lon"], lambda rows: read_rows(rows)[..., class_order] / full_cover)
        else:
            yield Raster(field["lat"], field["lon"], lambda rows: _encode_one_hot(read_rows(rows)))
        report_out_of_range([reader])


def _sort_classes(field: xr.DataArray, class_dims: list[Hashable]) -> np.ndarray:
    """Return the indices that put the class axis of `field` in IGBP order."""
    if len(class_dims) > 1:
        raise InputError(f"{field.name} must have one class axis, and one year per file; got the axes {class_dims}")
    codes = field[class_dims[0]].to_numpy()
    if sorted(codes.tolist()) != list(range(IGBP_COUNT)):
        raise InputError(
            f"the axis {class_dims[0]} of {field.name} must hold the IGBP classes 0 (water) to 16, with one year per "
            f"file; got {format_truncated_list(codes)}"
        )
    return np.argsort(codes)


def _read_full_cover(field: xr.DataArray) -> np.float32:
    """Return the value of `field` that stands for a whole cell."""
    unit = field.attrs.get("units")
    if str(unit).lower() not in _FULL_COVER_BY_UNIT:
        raise InputError(f"the `units` of {field.name} must be percent or 1; got {unit!r}")
    return np.float32(_FULL_COVER_BY_UNIT[str(unit).lower()])
