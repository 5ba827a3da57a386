"""The cells of the unstructured meshes of ICON and MPAS, and the fields on them."""

import hashlib
import re
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from icoterra.errors import InputError, format_truncated_list

MAX_MESH_CELLS = 6_000_000  # ICON's R2B8 has 5,242,880
_CENTRE_NAMES = (("clon", "clat"), ("lonCell", "latCell"))  # ICON; MPAS
_MPAS_CORNER_NAMES = ("lonVertex", "latVertex", "verticesOnCell", "nEdgesOnCell")
_CELL_DIM_PATTERN = r"nCells|ncells(?:_\d+)?|cells?"
_OTHER_LOCATION_DIMS = ("nEdges", "nVertices", "edge", "vertex")
_GEOMETRY_DIMS = ("nv", "vertices", "maxEdges", "maxEdges2", "R3")
_GEOMETRY_NAME_PATTERN = (
    r"[cev]l(?:on|at)(?:_bnds|_vertices)?|cell_area(?:_p)?|meshDensity|indexTo\w+ID|\w+On(?:Cell|Edge|Vertex)"
    r"|(?:[xyzf]|lon|lat|area|bdyMask|dc|dv|angle)(?:Cell|Edge|Vertex|Triangle)"
)
_ID_ATTRIBUTE = "uuidOfHGrid"  # ICON writes it to a grid file and to the output on that grid
_CENTRE_TOLERANCE = 1e-3  # degrees


@dataclass(frozen=True)
class CellMesh:
    """Cells with great-circle edges. Meshes with the same cells are equal, so that they share cached weights."""

    centres: np.ndarray = field(compare=False)  # (cells, 2) lon and lat in degrees
    corners: np.ndarray = field(compare=False)  # (cells, maximum corner count, 2) likewise
    corner_counts: np.ndarray = field(compare=False)  # (cells,)
    digest: bytes

    def __len__(self) -> int:
        return len(self.centres)


def is_mesh_data(dataset: xr.Dataset) -> bool:
    """Return whether `dataset` has the cell centres, or the dimension of cells, that ICON or MPAS writes."""
    return _find_centre_names(dataset) is not None or bool({"ncells", "nCells"} & set(dataset.dims))


def _find_centre_names(dataset: xr.Dataset) -> tuple[str, str] | None:
    return next(
        (names for names in _CENTRE_NAMES if all(name in dataset and dataset[name].ndim for name in names)), None
    )


def read_mesh(dataset: xr.Dataset) -> CellMesh:
    """Return the mesh of an ICON or MPAS `dataset`: a grid file, or output that includes the corners of its cells."""
    centre_names = _find_centre_names(dataset)
    is_icon = centre_names == _CENTRE_NAMES[0]
    corner_names = [_find_icon_corners(dataset, name) for name in _CENTRE_NAMES[0]] if is_icon else _MPAS_CORNER_NAMES
    if centre_names is None or not set(corner_names) <= set(dataset.variables):
        raise InputError(
            "the corners of the cells are missing. Give the model's grid file with --mesh; in Python, with `mesh`. It "
            "needs ICON's clon and clat with their _bnds or _vertices, or MPAS's lonCell, latCell, "
            f"{', '.join(_MPAS_CORNER_NAMES)}"
        )
    if str(dataset.attrs.get("on_a_sphere", "YES")).strip().upper() != "YES":
        raise InputError(f"the mesh must lie on a sphere; got on_a_sphere={dataset.attrs['on_a_sphere']!r}")
    dim = dataset[centre_names[0]].dims[-1]
    if dataset.sizes[dim] > MAX_MESH_CELLS:
        raise InputError(f"the mesh has {dataset.sizes[dim]:,} cells, above the limit of {MAX_MESH_CELLS:,}")
    centres = _read_centres(dataset, centre_names)
    if is_icon:
        lon, lat = (dataset[name].transpose(..., dim, _get_corner_dim(dataset[name], dim)) for name in corner_names)
        corners = _read_lonlat(lon, lat, 2, str(dataset[centre_names[0]].attrs.get("units", "radian")))
        corner_counts = np.full(len(corners), corners.shape[1])
    else:
        corners, corner_counts = _read_mpas_corners(dataset)
    digest = hashlib.sha256(corners.data)
    digest.update(corner_counts.data)
    return CellMesh(centres, corners, corner_counts, digest.digest())


def _find_icon_corners(dataset: xr.Dataset, name: str) -> str:
    candidates = [(dataset[name].encoding | dataset[name].attrs).get("bounds", ""), f"{name}_bnds", f"{name}_vertices"]
    return next((candidate for candidate in candidates if candidate in dataset.variables), "")


def _get_corner_dim(corners: xr.DataArray, cell_dim: Hashable) -> Hashable:
    return [dim for dim in corners.dims if dim != cell_dim][-1]


def _read_last_axes(variable: xr.DataArray, ndim: int) -> np.ndarray:
    """Return the values on the last `ndim` axes. Concatenating files repeats their mesh along a leading time axis."""
    return variable.variable[(0,) * (variable.ndim - ndim)].to_numpy()


def _read_lonlat(lon: xr.DataArray, lat: xr.DataArray, ndim: int, default_unit: str = "radian") -> np.ndarray:
    """Return (..., 2) degrees, with `ndim` leading axes."""
    lonlat = np.stack([_read_last_axes(lon, ndim), _read_last_axes(lat, ndim)], axis=-1, dtype=float)
    unit = str(lat.attrs.get("units", default_unit))
    if not unit.lower().startswith("deg"):
        np.degrees(lonlat, out=lonlat)
    is_valid = (np.abs(lonlat) <= [720, 90 + _CENTRE_TOLERANCE]).all(axis=-1)
    if not is_valid.all():
        invalid_lon, invalid_lat = lonlat[~is_valid][0]
        raise InputError(
            f"{lon.name} and {lat.name}, read in the unit {unit}, must be longitudes and latitudes; "
            f"got {invalid_lon:g}° and {invalid_lat:g}°"
        )
    return np.ascontiguousarray(lonlat)


def _read_centres(dataset: xr.Dataset, names: tuple[str, str]) -> np.ndarray:
    return _read_lonlat(dataset[names[0]], dataset[names[1]], 1)


def _read_mpas_corners(dataset: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    vertices = _read_lonlat(dataset["lonVertex"], dataset["latVertex"], 1)
    counts = _read_last_axes(dataset["nEdgesOnCell"], 1).astype(int)
    numbers = _read_last_axes(dataset["verticesOnCell"], 2)
    if not 3 <= counts.min() <= counts.max() <= numbers.shape[1]:
        raise InputError(f"nEdgesOnCell must be from 3 to {numbers.shape[1]}; got {counts.min()} to {counts.max()}")
    is_used = np.arange(counts.max()) < counts[:, None]
    numbers = np.where(is_used, numbers[:, : counts.max()], 1)
    if not 1 <= numbers.min() <= numbers.max() <= len(vertices):
        raise InputError(
            f"verticesOnCell must be from 1 to {len(vertices):,}; got {numbers.min():g} to {numbers.max():g}"
        )
    return vertices[numbers.astype(int) - 1], counts


def check_same_mesh(dataset: xr.Dataset, mesh_dataset: xr.Dataset, mesh: CellMesh) -> None:
    """Raise `InputError` if the identifier or the cell centres of `dataset` are not those of `mesh_dataset`."""
    data_id, mesh_id = (source.attrs.get(_ID_ATTRIBUTE) for source in (dataset, mesh_dataset))
    if data_id and mesh_id and data_id != mesh_id:
        raise InputError(f"the data has {_ID_ATTRIBUTE}={data_id}, but the mesh has {mesh_id}")
    if centre_names := _find_centre_names(dataset):
        centres = _read_centres(dataset, centre_names)
        if len(centres) != len(mesh):
            raise InputError(f"the data has {len(centres):,} cells, but the mesh has {len(mesh):,}")
        lon_offsets, lat_offsets = ((centres - mesh.centres + 180) % 360 - 180).T
        if np.hypot(lon_offsets * np.cos(np.radians(centres[:, 1])), lat_offsets).max() > _CENTRE_TOLERANCE:
            raise InputError(f"{' and '.join(centre_names)} are not those of the mesh, or are in another order")


def split_mesh_data(dataset: xr.Dataset, mesh: CellMesh) -> tuple[dict[str, xr.DataArray], xr.Dataset, list[Hashable]]:
    """Separate the variables of `dataset` by their location on `mesh`. Those of its geometry are dropped.

    Returns:
        The fields on cells, with that dimension named `cell`; the variables that have no location; and the names of
        the fields on edges and vertices.
    """
    mesh_dims = [dim for dim in dataset.dims if re.fullmatch(_CELL_DIM_PATTERN, str(dim))]
    cell_dims = [dim for dim in mesh_dims or dataset.dims if dataset.sizes[dim] == len(mesh)]
    if not cell_dims:
        raise InputError(f"the data needs a dimension of the mesh's {len(mesh):,} cells; got {dict(dataset.sizes)}")
    geometry_names = [
        name
        for name, variable in dataset.data_vars.items()
        if re.fullmatch(_GEOMETRY_NAME_PATTERN, str(name))
        or (set(variable.dims) & set(_GEOMETRY_DIMS) and set(variable.dims) & set(cell_dims))
    ]
    data = dataset.drop_vars(geometry_names)
    remainder = data.drop_dims([*mesh_dims, *cell_dims, *_OTHER_LOCATION_DIMS], errors="ignore")
    remainder.attrs = {name: value for name, value in dataset.attrs.items() if name != _ID_ATTRIBUTE}
    fields = {}
    for name, variable in data.items():
        if dim := next((dim for dim in cell_dims if dim in variable.dims), None):
            variable = variable.drop_vars([key for key, values in variable.coords.items() if dim in values.dims])
            fields[str(name)] = variable if dim == "cell" else variable.rename({dim: "cell"})
    if not fields:
        raise InputError(f"it has no field on cells; its variables are {format_truncated_list(dataset.data_vars)}")
    return fields, remainder, [name for name in data.data_vars if name not in fields and name not in remainder]
