"""Identifying the latitude and longitude coordinates of a field, and their bounds."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from icoterra.errors import InputError, format_truncated_list
from icoterra.io.blocks import decode_values

_STANDARD_NAMES = {"lat": "latitude", "lon": "longitude"}
# The attribute values that identify an axis: CF's (sections 4.1 and 4.2), and netCDF-Java's `_CoordinateAxisType`.
_AXIS_CRITERIA = {
    axis: {
        "standard_name": [name],
        "long_name": [name],
        "units": [f"{unit}{suffix}" for unit in ("degree", "degrees") for suffix in (f"_{side}", f"_{letter}", letter)],
        "_CoordinateAxisType": [axis.title()],
    }
    for axis, name, side, letter in (("lat", "latitude", "north", "N"), ("lon", "longitude", "east", "E"))
}
AXIS_ATTRIBUTES = {
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
}
# A DataArray cannot store CF bounds, so they are attached as two coordinates along their axis.
EDGE_COORDINATES = {"lat": ("lat_edge_0", "lat_edge_1"), "lon": ("lon_edge_0", "lon_edge_1")}
WGS84 = {
    "grid_mapping_name": "latitude_longitude",
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
    "crs_wkt": 'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],PRIMEM["Greenwich",0],'
    'UNIT["degree",0.0174532925199433],AXIS["Latitude",NORTH],AXIS["Longitude",EAST],AUTHORITY["EPSG","4326"]]',
}
_ROTATED_POLE_ERROR = "it lies on a rotated pole, so its axes are not true latitudes and longitudes; remap it first"


def find_axis(field: xr.DataArray, axis: str) -> Hashable | None:
    """Return the name of the 1-D or scalar coordinate for `axis`, which is "lat" or "lon"; None if there is none."""
    standard_name = _STANDARD_NAMES[axis]
    criteria = _AXIS_CRITERIA[axis]
    coords = {name: variable for name, variable in field.coords.variables.items() if variable.ndim <= 1}
    cf_names = [
        name
        for name, variable in coords.items()
        if any(str(variable.attrs.get(key)) in values for key, values in criteria.items())
    ]
    candidates = [name for name in coords if name in cf_names or str(name).lower() in (axis, standard_name)]
    # A dimension named "latitude" may store only row numbers, while another variable stores the degrees.
    return max(candidates, key=lambda name: (coords[name].ndim, name in cf_names), default=None)


def find_point_axes(dataset: xr.Dataset) -> tuple[Hashable, Hashable] | None:
    """Return the names of longitude and latitude if they share one dimension, as those of stations or a mesh do."""
    vector_names = [name for name, variable in dataset.data_vars.items() if variable.ndim == 1]
    candidates = dataset.set_coords(vector_names).coords
    largest_variable = max(dataset.data_vars.values(), key=lambda variable: variable.size, default=xr.DataArray())
    for dim, size in sorted(dataset.sizes.items(), key=lambda item: item[0] not in largest_variable.dims):
        coords = {name: values.variable for name, values in candidates.items() if values.dims == (dim,)}
        points = xr.DataArray(np.broadcast_to(0, size), coords, [dim])
        lon, lat = find_axis(points, "lon"), find_axis(points, "lat")
        if lon is not None and lat is not None:
            return lon, lat
    return None


def find_bounds_name(dataset: xr.Dataset, axis: Hashable) -> str | None:
    """Return the bounds variable that `axis` declares, even if it is absent; or else one with a conventional name."""
    metadata = dataset[axis].encoding | dataset[axis].attrs
    conventional_names = (name for name in (f"{axis}_bnds", f"{axis}_bounds") if name in dataset.variables)
    return metadata.get("climatology") or metadata.get("bounds") or next(conventional_names, None)


def find_lattice_fields(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return each variable that has a latitude and a longitude, even scalar ones, with `EDGE_COORDINATES` attached."""
    vector_names = [name for name, variable in dataset.data_vars.items() if variable.ndim <= 1]
    candidates = dataset.set_coords(vector_names)
    axis_names = [name for name in vector_names if name in _find_lat_lon(candidates[name])]
    dataset = dataset.set_coords(axis_names)
    fields = {}
    for name, field in dataset.items():
        lat, lon = _find_lat_lon(field)
        if lat is None or lon is None or _is_unstructured(field, lat, lon):
            continue
        _check_projection(field, dataset)
        for axis, coordinate in (("lat", lat), ("lon", lon)):
            bounds = dataset.variables.get(find_bounds_name(dataset, coordinate))
            dims = field[coordinate].dims
            if bounds is not None and dims and bounds.size == 2 * field[coordinate].size:
                first_edges, second_edges = bounds.transpose(..., *dims).to_numpy().reshape(2, -1)
                first_name, second_name = EDGE_COORDINATES[axis]
                field = field.assign_coords({first_name: (dims, first_edges), second_name: (dims, second_edges)})
        fields[str(name)] = decode_values(field)
    if not fields and any("rotated" in str(variable.attrs) for variable in dataset.variables.values()):
        raise InputError(_ROTATED_POLE_ERROR)
    if not fields:
        raise InputError(
            "it has no field on a latitude–longitude lattice; "
            f"its variables are {format_truncated_list(dataset.data_vars) or 'none'}"
        )
    return fields


def _find_lat_lon(field: xr.DataArray) -> tuple[Hashable | None, Hashable | None]:
    return find_axis(field, "lat"), find_axis(field, "lon")


def _is_unstructured(field: xr.DataArray, lat: Hashable, lon: Hashable) -> bool:
    return field[lat].ndim > 0 and field[lat].dims == field[lon].dims


def _check_projection(field: xr.DataArray, dataset: xr.Dataset) -> None:
    """Raise `InputError` if the grid mapping of `field`, or else any in `dataset`, has a rotated pole."""
    mapping_name = (field.encoding | field.attrs).get("grid_mapping")
    mappings = {name: variable.attrs for name, variable in dataset.variables.items()}
    if mapping_name in mappings:
        mappings = {mapping_name: mappings[mapping_name]}
    elif field[find_axis(field, "lat")].attrs.get("standard_name") == "latitude":
        return
    if any("grid_north_pole_latitude" in attributes for attributes in mappings.values()):
        raise InputError(_ROTATED_POLE_ERROR)


def standardize_axes(field: xr.DataArray) -> xr.DataArray:
    """Return `field`, still lazy, with the dimensions `lat` and `lon`. Scalar coordinates become axes of length 1."""
    mapping_name = str((field.encoding | field.attrs).get("grid_mapping")).lower()
    lat, lon = _find_lat_lon(field)
    if lat is not None and lon is not None and _is_unstructured(field, lat, lon):
        raise InputError(
            f"{field.name} lies on unstructured points along {field[lat].dims[0]}, not on a latitude–longitude "
            "lattice. Use between_grids for the cells of a grid, or bin_points for other points"
        )
    for axis, standard_name in _STANDARD_NAMES.items():
        coordinate = find_axis(field, axis)
        metadata_text = str([coordinate, field[coordinate].attrs] if coordinate else [*field.dims, mapping_name])
        is_rotated = any(hint in metadata_text.lower() for hint in (f"grid_{standard_name}", f"'r{axis}'", "rotated"))
        # Remapping tools leave a stale `grid_mapping` attribute, so the coordinate's standard name overrides it.
        has_standard_name = coordinate and field[coordinate].attrs.get("standard_name") == standard_name
        if is_rotated or ("rotated" in mapping_name and not has_standard_name):
            raise InputError(_ROTATED_POLE_ERROR)
        if coordinate is None:
            raise InputError(f"{field.name} has no {standard_name} axis; it must lie on a latitude–longitude lattice")
        if not field[coordinate].ndim:
            field = field.drop_vars(EDGE_COORDINATES[axis], errors="ignore").expand_dims(coordinate)
        (dim,) = field[coordinate].dims
        if dim != coordinate:
            field = field.drop_vars([dim], errors="ignore").swap_dims({dim: coordinate})
        field = field.rename({coordinate: axis} if coordinate != axis else {})
    _check_degrees(field["lat"].to_numpy(), field["lon"].to_numpy())
    return field


def _check_degrees(lat: np.ndarray, lon: np.ndarray) -> None:
    invalid_lat = lat[~(np.abs(lat) <= 90 + 1e-4)]
    if len(invalid_lat):
        raise InputError(f"its latitudes are not degrees from -90 to 90; got {invalid_lat[0]:g}")
    invalid_lon = lon[~np.isfinite(lon)]
    if len(invalid_lon):
        raise InputError(f"its longitudes are not degrees; got {invalid_lon[0]:g}")


def squeeze_extra_dims(field: xr.DataArray) -> xr.DataArray:
    """Drop dimensions of length 1, such as a height of 2 m, other than `lat` and `lon`."""
    extra_dims = [dim for dim in field.dims if dim not in _STANDARD_NAMES and field.sizes[dim] == 1]
    return field.squeeze(extra_dims, drop=True)


def restore_cf_bounds(dataset: xr.Dataset) -> xr.Dataset:
    """Convert the `EDGE_COORDINATES` of `dataset` back to CF bounds variables, for writing."""
    for axis, names in EDGE_COORDINATES.items():
        if names[0] in dataset.coords:
            edges = np.column_stack([dataset[name] for name in names])
            dataset = dataset.drop_vars(names).assign({f"{axis}_bnds": ((axis, "bnds"), edges)})
            dataset[axis] = dataset[axis].assign_attrs(bounds=f"{axis}_bnds")
    return dataset
