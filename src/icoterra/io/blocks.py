"""Blockwise reading of a field, with NaN for every value that the netCDF conventions define as missing."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from netCDF4 import default_fillvals

from icoterra.errors import InputError, print_warning
from icoterra.io.fill_values import check_no_fill_value

Selection = dict[Hashable, slice]
_ENCODING_ATTRIBUTES = {"_FillValue", "missing_value", "scale_factor", "add_offset"}


def iterate_blocks(sizes: Mapping[Hashable, int], limit: int) -> Iterator[Selection]:
    """Yield slices that tile dimensions of these `sizes` in C order, each with at most `max(limit, 1)` elements."""
    slices_by_dim = []
    for size in reversed(list(sizes.values())):
        step = max(1, min(size, limit))
        slices_by_dim.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        limit = limit // max(size, 1)
    return (dict(zip(sizes, slices, strict=True)) for slices in product(*reversed(slices_by_dim)))


def get_stored_dtype(field: xr.DataArray | xr.Variable) -> np.dtype:
    """Return the dtype of `field` in its file, before decoding."""
    return np.dtype(field.encoding.get("dtype", field.dtype))


def is_packed(field: xr.DataArray) -> bool:
    """Return whether `field` is stored with a scale factor or an offset."""
    return (field.encoding.get("scale_factor", 1), field.encoding.get("add_offset", 0)) != (1, 0)


def decode_values(field: xr.DataArray) -> xr.DataArray:
    """Return `field`, still lazy, after applying any fill value and packing that remain in its attributes."""
    if not _ENCODING_ATTRIBUTES & set(field.attrs):
        return field
    raw = xr.Dataset({"values": field.variable.copy(deep=False)})
    decoded = xr.decode_cf(raw, decode_times=False, decode_coords=False, decode_timedelta=False)["values"].variable
    result = xr.DataArray(decoded, field.coords, name=field.name)
    result.encoding = decoded.encoding
    return result


class FieldReader:
    """Reads blocks of a field, masking the default fill value and values outside the valid range.

    xarray itself masks only `_FillValue` and `missing_value`.
    """

    def __init__(self, field: xr.DataArray, reject_fill_values: bool = False) -> None:
        """With `reject_fill_values`, a fill value that the field does not mark raises `InputError`."""
        if field.dtype.kind not in "biuf":
            raise InputError(f"{field.name} does not hold numbers; got dtype {field.dtype}")
        self.field = field
        self.dtype = np.result_type(field.dtype, np.float32)
        self.out_of_range_count = 0  # of the values read so far
        self.in_range_count = 0
        self._reject_fill_values = reject_fill_values
        self._valid_min, self._valid_max = _read_valid_range(field)
        self._fill_range = _find_default_fill_range(field)

    def read(self, selection: Mapping[Hashable, Any], dims: Sequence[Hashable]) -> np.ndarray:
        """Return floats on `dims`, of length 1 along those that the field lacks. They may share the field's memory."""
        try:
            block = self.field.variable.isel(selection, missing_dims="ignore").compute()
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{self.field.name} is damaged, and cannot be read ({error})") from error
        return self.mask_missing(block.set_dims(dims).to_numpy())

    def mask_missing(self, values: np.ndarray) -> np.ndarray:
        """Return `values` of this field as floats, with NaN for those that are missing."""
        values = values.astype(self.dtype, copy=False)
        if self._fill_range and not values.max(initial=-np.inf) < self._fill_range[0]:
            is_unwritten = (values >= self._fill_range[0]) & (values <= self._fill_range[1])
            if is_unwritten.any():
                values = np.where(is_unwritten, np.nan, values)
        if np.isfinite([self._valid_min, self._valid_max]).any():
            is_out_of_range = (values < self._valid_min) | (values > self._valid_max)
            values = np.where(is_out_of_range, np.nan, values)
            self.out_of_range_count += int(is_out_of_range.sum())
            self.in_range_count += int((~np.isnan(values)).sum())
        if self._reject_fill_values:
            check_no_fill_value(self.field.name, values)
        return values


def report_out_of_range(readers: Sequence[FieldReader]) -> None:
    """Warn if the `readers` of one variable masked values by its valid range; raise `InputError` if they masked all.

    Call it after the last block. Some real files state a wrong range, so its effect must not be silent.
    """
    name = readers[0].field.name
    masked_count = sum(reader.out_of_range_count for reader in readers)
    if not masked_count:
        return
    hint = "If the range is wrong, delete the attribute valid_range, valid_min or valid_max"
    if not any(reader.in_range_count for reader in readers):
        raise InputError(f"every value of {name} lies outside the valid range that it states. {hint}")
    print_warning(
        f"{masked_count:,} values of {name} lie outside the valid range that it states, and are missing. {hint}."
    )


def _unpack_range(field: xr.DataArray, low: float, high: float) -> tuple[float, float]:
    """Convert a range of stored integers to decoded values, with a margin of half a step for rounding."""
    limits = np.array([low - 0.5, high + 0.5]) * field.encoding.get("scale_factor", 1)
    limits += field.encoding.get("add_offset", 0)
    return limits.min(), limits.max()


def _read_valid_range(field: xr.DataArray) -> tuple[float, float]:
    """Return the decoded limits from `valid_range`, `valid_min` and `valid_max`; infinite if they are absent."""
    limits = {name: np.ravel(field.attrs.get(f"valid_{name}", [])) for name in ("range", "min", "max")}
    limits = {name: limit for name, limit in limits.items() if limit.size and limit.dtype.kind in "iuf"}
    if field.encoding.get("_Unsigned") == "true":  # classic files have only signed types
        limits = {name: limit.view(limit.dtype.str.replace("i", "u")) for name, limit in limits.items()}
    valid_range = limits.get("range", [-np.inf, np.inf])
    low = float(limits.get("min", valid_range)[0])
    high = float(limits.get("max", valid_range)[-1])
    # The conventions give the range in stored values. NOAA's packed files give it unpacked, as floats.
    if is_packed(field) and all(limit.dtype.kind != "f" for limit in limits.values()):
        return _unpack_range(field, low, high)
    tolerance = abs(field.encoding.get("scale_factor", 0)) / 2 if get_stored_dtype(field).kind != "f" else 0
    return low - tolerance, high + tolerance


def _find_default_fill_range(field: xr.DataArray) -> tuple[float, float] | None:
    """Return the range of decoded values that an unwritten element has, or None if there is no default fill value."""
    dtype = get_stored_dtype(field)
    if dtype.kind == "f":  # regardless of `_FillValue`: a re-saved file keeps these values, under a fill value of NaN
        return 9.969e36, np.inf
    if dtype.itemsize == 1 or field.encoding.get("_FillValue") is not None or "source" not in field.encoding:
        return None
    fill_value = float(default_fillvals[dtype.str[1:]])
    return _unpack_range(field, fill_value, fill_value)
