"""The pipeline's layout of normals: `tmp`, `pre` and optionally `pet` on (period, month, lat, lon).

They are in °C and mm per month. `period` is the last year of each mean, or 0 for precomputed normals.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import xarray as xr

from icoterra.climate.data.plausibility import InputUnit
from icoterra.fields.lattice import Axis

FORMAT = 1
CLIMATOLOGY_PERIOD = 0
UNITS = {"tmp": "degC", "pre": "mm/month", "pet": "mm/month"}
UNITS_GIVEN_ATTRIBUTE = "icoterra_units_given"  # marks a variable whose unit the user confirmed
_INPUT_UNIT_ATTRIBUTE = "icoterra_input_unit"
_IS_MONTHLY_ATTRIBUTE = "icoterra_input_is_monthly"


def build_normals_dataset(
    fields: dict[str, np.ndarray],
    periods: Sequence[int],
    lat: Axis,
    lon: Axis,
    confirmed_unit_variables: Collection[str] = (),
    input_units: Mapping[str, InputUnit] | None = None,
) -> xr.Dataset:
    """Return (period, month, lat, lon) `fields` as a Dataset whose attributes record how their units were read."""
    dims = "period", "month", "lat", "lon"
    variables = {}
    for name, values in fields.items():
        attributes: dict[str, str | int] = {"units": UNITS[name]}
        if name in confirmed_unit_variables:
            attributes[UNITS_GIVEN_ATTRIBUTE] = 1
        if input_units and name in input_units:
            attributes[_INPUT_UNIT_ATTRIBUTE] = input_units[name].text
            attributes[_IS_MONTHLY_ATTRIBUTE] = int(input_units[name].is_monthly)
        variables[name] = dims, values, attributes
    coords = {
        "period": list(periods),
        "month": np.arange(1, 13),
        **lat.to_coordinates("lat"),
        **lon.to_coordinates("lon"),
    }
    return xr.Dataset(variables, coords, {"icoterra_format": FORMAT})


def get_input_units(normals: xr.Dataset) -> dict[str, InputUnit]:
    """Return the unit that each variable's files were read in, from which an error derives its suggestions."""
    return {
        str(name): InputUnit(field.attrs[_INPUT_UNIT_ATTRIBUTE], bool(field.attrs[_IS_MONTHLY_ATTRIBUTE]))
        for name, field in normals.items()
        if _INPUT_UNIT_ATTRIBUTE in field.attrs
    }


def stack_normals(normals: xr.Dataset) -> np.ndarray:
    """Return the `normals` of one period as (lat, lon, 3, 12). PET is NaN if they have none."""
    missing = np.full((12, normals.sizes["lat"], normals.sizes["lon"]), np.nan, np.float32)
    return np.stack([normals[name].to_numpy() if name in normals else missing for name in UNITS]).transpose(2, 3, 0, 1)
