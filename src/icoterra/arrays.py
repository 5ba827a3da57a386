"""Converting array-likes to NumPy, and splitting arrays."""

from typing import Any

import numpy as np


def to_float_array(values: Any, dtype: type = float) -> np.ndarray:
    """Return `values` as floats, with NaN for masked entries and pandas' `NA`. `np.asarray` would drop a mask."""
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(dtype), np.nan)
    if hasattr(values, "isna"):
        return values.to_numpy(dtype, na_value=np.nan)
    return np.asarray(values, dtype)


def split_by_size(values: np.ndarray, size: int) -> list[np.ndarray]:
    """Split `values` along the first axis into parts of `size` rows. The last part holds the remainder."""
    return np.split(values, range(size, len(values), size))
