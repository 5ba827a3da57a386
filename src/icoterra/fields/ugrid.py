"""Fields on a grid as UGRID 1.0 datasets."""

import json

import numpy as np
import xarray as xr

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.conventions import CELL_IDS, build_healpix_coordinates, build_mapping_attributes
from icoterra.grid.sphere import to_lonlat
from icoterra.grid.topology import MISSING
from icoterra.io.axes import AXIS_ATTRIBUTES

FORMAT = 1
MESH_VARIABLES = ("mesh", "cell_nodes", "cell_area", "node_lon", "node_lat", "lon_bnds", "lat_bnds")
_CDO_IGNORE_ATTRIBUTES = {"cdi": "ignore"}  # otherwise CDO reads the variable as a field, and fails
GLOBAL_ATTRIBUTE_NAMES = ("Conventions", "icoterra_format", "grid")  # those that `attach_mesh` adds


def build_field_attributes(grid: Grid) -> dict[str, str]:
    """Return the attributes by which a field refers to the result of `attach_mesh`."""
    mapping_attributes = build_mapping_attributes(grid)
    coordinates = f"lon lat {CELL_IDS}" if mapping_attributes else "lon lat"
    return {"mesh": "mesh", "location": "face", "coordinates": coordinates} | mapping_attributes


def attach_mesh(dataset: xr.Dataset, grid: Grid) -> xr.Dataset:
    """Return `dataset` with the geometry of `grid`: as a UGRID mesh for uxarray, and as cell bounds for CDO."""
    nodes, cell_nodes = _build_connectivity(grid)
    connectivity_attributes: dict[str, object] = {"cf_role": "face_node_connectivity", "start_index": 0}
    connectivity_attributes |= _CDO_IGNORE_ATTRIBUTES
    if (cell_nodes == MISSING).any():
        connectivity_attributes["_FillValue"] = np.int32(MISSING)
    topology_attributes = {
        "cf_role": "mesh_topology",
        "topology_dimension": 2,
        "node_coordinates": "node_lon node_lat",
        "face_coordinates": "lon lat",
        "face_node_connectivity": "cell_nodes",
        "face_dimension": "cell",
    }
    variables = {
        "mesh": xr.DataArray(np.int32(0), attrs=topology_attributes),
        "cell_nodes": (("cell", "corner"), cell_nodes, connectivity_attributes),
        "cell_area": (
            "cell",
            grid.areas,
            {"standard_name": "cell_area", "units": "km2", **build_field_attributes(grid)},
        ),
    }
    for k, axis in enumerate(("lon", "lat")):
        variables[f"node_{axis}"] = ("node", nodes[:, k], AXIS_ATTRIBUTES[axis] | _CDO_IGNORE_ATTRIBUTES)
        variables[axis] = ("cell", grid.centres[:, k], AXIS_ATTRIBUTES[axis] | {"bounds": f"{axis}_bnds"})
        variables[f"{axis}_bnds"] = (("cell", "corner"), grid.corners[..., k])
    if conflicts := set(variables) & set(dataset.variables):
        raise InputError(f"the variable name {min(conflicts)} is reserved for the output's mesh; rename that variable")
    attributes = {"Conventions": "CF-1.11 UGRID-1.0", "icoterra_format": FORMAT, "grid": json.dumps(grid.settings())}
    # As coordinates, xarray would list these on every variable of the mesh, which CDO would then take for fields.
    description = build_healpix_coordinates(grid)
    if description:
        attributes["coordinates"] = build_mapping_attributes(grid)["grid_mapping"]  # xarray opens it as a coordinate
    dataset = dataset.drop_vars(list(description), errors="ignore")
    return dataset.assign(variables | description).assign_attrs(attributes)


def has_mesh(dataset: xr.Dataset) -> bool:
    """Return whether `dataset` has the mesh and the attribute that `attach_mesh` adds."""
    return "cell_nodes" in dataset and "grid" in dataset.attrs


def read_ugrid(dataset: xr.Dataset) -> tuple[Grid, xr.Dataset]:
    """Return the grid of `dataset`, and `dataset` without the global attributes that `attach_mesh` added."""
    if not has_mesh(dataset):
        raise InputError(
            "it was not written by `icoterra regrid`; expected the variable cell_nodes and the global attribute grid, "
            "or a declared HEALPix order"
        )
    file_format = dataset.attrs["icoterra_format"]
    if file_format > FORMAT:
        raise InputError(
            f"it was written by a newer icoterra, in format {file_format}; this one reads up to {FORMAT}, so upgrade it"
        )
    grid = Grid.from_settings(json.loads(dataset.attrs["grid"]))
    attributes = {name: value for name, value in dataset.attrs.items() if name not in GLOBAL_ATTRIBUTE_NAMES}
    return grid, dataset.drop_attrs(deep=False).assign_attrs(attributes)


def _build_connectivity(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the (nodes, 2) lon and lat of the distinct corners, and the (cells, walls) nodes, padded with MISSING."""
    vectors, corner_indices = grid.shape.compute_corners()
    canonical = grid.shape.find_canonical_nodes()
    is_canonical = canonical == np.arange(len(canonical))
    node_numbers = is_canonical.cumsum(dtype=np.int32) - 1
    cell_nodes = node_numbers[canonical][corner_indices]
    is_repeated = cell_nodes == np.roll(cell_nodes, -1, axis=1)
    has_repeat = is_repeated.any(axis=1)
    distinct_nodes = cell_nodes[has_repeat][~is_repeated[has_repeat]].reshape(-1, grid.walls - 1)
    cell_nodes[has_repeat] = np.pad(distinct_nodes, [(0, 0), (0, 1)], constant_values=MISSING)
    return to_lonlat(grid.oriented(vectors[is_canonical])), cell_nodes
