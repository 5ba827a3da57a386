"""Tables of areas by class."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from icoterra.climate.maps import AREA_VARIABLE
from icoterra.climate.rules import KOPPEN
from icoterra.errors import InputError
from icoterra.fields.lattice import compute_box_areas


def tabulate_areas(maps: xr.Dataset, by: str = "climate_type") -> pd.DataFrame:
    """Return the area of each climate type or Köppen class in the maps that `classify` returned.

    Only land counts, and only what lies inside the region, as the variable `km2` of `maps` records.

    Args:
        maps: The result of `classify` for a lattice or a region, or a `.nc` file's content.
        by: "climate_type" or "koppen".

    Returns:
        One row for each class, with the columns `name`, `km2` and `fraction`, after one for each extra dimension.

    Example:
        >>> icoterra.tabulate_areas(icoterra.classify(region="Kenya")).nlargest(3, "km2")
    """
    if by not in ("climate_type", "koppen"):
        raise InputError(f"by must be 'climate_type' or 'koppen'; got {by!r}.")
    if not isinstance(maps, xr.Dataset) or not {by, AREA_VARIABLE, "climate_name"} <= set(maps):
        raise InputError(f"maps must be a Dataset from classify, with the variables {by} and {AREA_VARIABLE}.")
    names = KOPPEN if by == "koppen" else maps["climate_name"].to_numpy().tolist()
    box_areas = maps[AREA_VARIABLE].astype(float)
    class_areas = [box_areas.where(maps[by] == number).sum(box_areas.dims) for number in range(1, len(names) + 1)]
    areas = xr.concat(class_areas, pd.Index(names, name="name")).reset_coords(drop=True).transpose(..., "name")
    return xr.Dataset({"km2": areas, "fraction": areas / areas.sum("name")}).to_dataframe(areas.dims).reset_index()


def cross_tabulate_areas(
    row_map: xr.DataArray,
    column_map: xr.DataArray,
    row_names: Sequence[str],
    column_names: Sequence[str],
    box_areas: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return the area in km² of each pair of classes in two (lat, lon) maps of 1-based class numbers.

    A box that is NaN in either map is excluded. `box_areas` is the (lat, lon) area that each box counts for; by
    default, all of it.
    """
    if box_areas is None:
        box_areas = compute_box_areas(row_map["lat"], row_map["lon"])
    is_valid = (row_map.notnull() & column_map.notnull()).to_numpy()
    row_indices = row_map.to_numpy()[is_valid].astype(int) - 1
    column_indices = column_map.to_numpy()[is_valid].astype(int) - 1
    pair_indices = row_indices * len(column_names) + column_indices
    pair_areas = np.bincount(pair_indices, box_areas[is_valid], len(row_names) * len(column_names))
    return pd.DataFrame(pair_areas.reshape(len(row_names), -1), index=list(row_names), columns=list(column_names))


def compute_area_changes(transitions: pd.DataFrame) -> pd.DataFrame:
    """Return each type's area `before` and `after`, and the area `lost` and `gained`, in km².

    `transitions` cross-tabulates the earlier period (rows) with the later one (columns).
    """
    before = transitions.sum(axis=1)
    after = transitions.sum(axis=0)
    unchanged = np.diag(transitions)
    return pd.DataFrame({"before": before, "after": after, "lost": before - unchanged, "gained": after - unchanged})
