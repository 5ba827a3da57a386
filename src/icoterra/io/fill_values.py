"""Detecting fill values that a file does not mark as missing."""

import numpy as np

from icoterra.errors import InputError

_CERTAIN_FILL_VALUES = np.array([-999, -999.9, -9999, -9999.9, -99999, -32767, -32768], np.float32)
# These are also real pressures, heights or fluxes, so they count only far from the field's other values.
_NEGATIVE_FILL_VALUES = np.array([-99, -99.9, -99.99, -888, -8888], np.float32)
_POSITIVE_FILL_VALUES = np.array([999, 999.9, 9999, 9999.9, 99999, 32767, 65535], np.float32)
_HUGE_FILL_VALUES = np.array([1e20, -1e20, 1e30, -1e30, 1e35, 1e36, -9.99e33, -1e38], np.float32)
_MAX_MAGNITUDE = 1e19
_MIN_GAP = 2  # between such a value and the others, in multiples of their range


def find_fill_value(fields: np.ndarray, any_quantity: bool = False) -> tuple[tuple[int, ...], float] | None:
    """Return the index of the first of (..., boxes) `fields` that contains a fill value, and that value; or None.

    With `any_quantity`, the fields may be counts or depths, in which any number can be valid. Then only the common
    negative and huge fill values count, and only far from the other values.
    """
    if not fields.size:
        return None
    positive_fill_values = _POSITIVE_FILL_VALUES[:0] if any_quantity else _POSITIVE_FILL_VALUES
    candidates = np.concatenate([_CERTAIN_FILL_VALUES, _NEGATIVE_FILL_VALUES, positive_fill_values])
    # A fill value is its field's minimum or maximum, so most fields need no other test.
    extremes = np.stack([np.fmin.reduce(fields, axis=-1), np.fmax.reduce(fields, axis=-1)], axis=-1)
    rounded = extremes.clip(-1e38, 1e38).astype(np.float32)
    is_huge = np.isin(rounded, _HUGE_FILL_VALUES) if any_quantity else np.abs(rounded) > _MAX_MAGNITUDE
    is_certain = (np.isin(rounded, _CERTAIN_FILL_VALUES) | is_huge) & (not any_quantity)
    for *index, extreme_index in np.argwhere(np.isin(rounded, candidates) | is_huge).tolist():
        field = fields[*index]
        value = extremes[*index, extreme_index]
        other_values = field[~np.isnan(field) & (field != value)]
        is_isolated = not len(other_values) or np.abs(other_values - value).min() > _MIN_GAP * np.ptp(other_values)
        if is_certain[*index, extreme_index] or is_isolated:
            return tuple(index), float(value)
    return None


def check_no_fill_value(name: object, values: np.ndarray) -> None:
    """Raise `InputError` if `values` of any quantity, which will be averaged or summed, contain a fill value."""
    if match := find_fill_value(values.reshape(1, -1), any_quantity=True):
        raise InputError(describe_fill_value(str(name), match[1]))


def describe_fill_value(name: str, value: float) -> str:
    """Return the error message for the unmarked fill `value` in the variable `name`."""
    return f"{name} holds {value:g}, a fill value that is not marked as missing. Set its _FillValue, or use NaN"
