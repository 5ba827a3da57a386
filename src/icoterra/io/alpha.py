"""Deciding whether a band that is tagged as alpha stores opacity or data.

The tag proves nothing: by default, GDAL tags band 4 of any four-band byte raster as alpha.
"""

from collections.abc import Iterable

import numpy as np

_OPAQUE = 255


def count_byte_values(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return the (256,) histogram of the uint8 `blocks` of a band."""
    histogram = np.zeros(_OPAQUE + 1, np.int64)
    for block in blocks:
        histogram += np.bincount(block.ravel(), minlength=_OPAQUE + 1)
    return histogram


def is_data_band(histogram: np.ndarray, allow_constant: bool = False) -> bool:
    """Return whether a band with this (256,) `histogram` stores data. Opacity is 255 in most of its non-zero pixels.

    A band with only one non-zero value, as in a uniformly translucent image, is data only with `allow_constant`.
    """
    is_mostly_translucent = histogram[1:_OPAQUE].sum() > histogram[_OPAQUE]
    return bool(is_mostly_translucent and (allow_constant or np.count_nonzero(histogram[1:]) > 1))
