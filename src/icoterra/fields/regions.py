"""Equal-area point samples of a region of the globe."""

from pathlib import Path

import numpy as np
import shapely
import xarray as xr

from icoterra.errors import InputError, prefix_errors
from icoterra.fields.lattice import Axis, check_extent, compute_box_areas
from icoterra.io import geojson
from icoterra.io.axes import find_lattice_fields, standardize_axes
from icoterra.io.blocks import FieldReader, iterate_blocks, report_out_of_range
from icoterra.io.datasets import open_dataset

_VALUES_PER_BLOCK = 2**23
_CANDIDATES_PER_POINT = 4  # drawn uniformly in lon and lat, and then resampled by area


def read_region(path: Path, count: int, variable: str | None = None) -> np.ndarray:
    """Return the (count, 2) lon and lat of points in the GeoJSON polygons, or the NetCDF mask `variable`, at `path`."""
    with prefix_errors(path):
        if path.suffix.lower() in geojson.SUFFIXES:
            return sample_polygon_points([geojson.read_polygons(path)], count)
        with open_dataset(path) as dataset:
            fields = find_lattice_fields(dataset)
            if not variable and len(fields) == 1:
                variable = next(iter(fields))
            if variable not in fields:
                raise InputError(f"--variable must name the mask, one of {', '.join(fields)}; got {variable or 'none'}")
            return sample_mask_points(fields[variable], count)


def sample_polygon_points(shapes: list[shapely.Geometry], count: int) -> np.ndarray:
    """Return the (count, 2) lon and lat of points in the union of `shapes`, whose edges are straight in lon and lat."""
    region = geojson.merge_polygons(shapes)
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(region))
    triangle_indices = _sample_systematically(shapely.area(triangles), _CANDIDATES_PER_POINT * count)
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[triangle_indices, :3]
    barycentric = np.random.default_rng(0).dirichlet([1, 1, 1], len(corners))
    candidates = np.einsum("pc,pck->pk", barycentric, corners).clip([-720, -90], [720, 90])
    return candidates[_sample_systematically(np.cos(np.radians(candidates[:, 1])), count)]


def sample_mask_points(mask: xr.DataArray, count: int) -> np.ndarray:
    """Return the (count, 2) lon and lat of points in `mask`, a field on a lattice.

    If all values lie within [0, 1], they are each box's fraction in the region. Otherwise the region is every box
    that is neither 0 nor missing.
    """
    mask = standardize_axes(mask)
    reader = FieldReader(mask)
    lat = Axis.from_centres(mask["lat"])
    lon = Axis.from_centres(mask["lon"], is_longitude=True)
    check_extent(lat, lon)
    extra_sizes = {dim: size for dim, size in mask.sizes.items() if dim not in ("lat", "lon")}
    fractions = np.zeros((mask.sizes["lat"], mask.sizes["lon"]), np.float32)
    for block in iterate_blocks(extra_sizes, _VALUES_PER_BLOCK // fractions.size):
        values = np.abs(reader.read(block, [*extra_sizes, "lat", "lon"])).reshape(-1, *fractions.shape)
        fractions = np.fmax(fractions, np.fmax.reduce(values))
    report_out_of_range([reader])
    if not fractions.any():
        raise InputError(f"the mask {mask.name} is 0 or missing everywhere")
    box_weights = fractions if fractions.max() <= 1 else fractions > 0
    areas = box_weights * compute_box_areas(mask["lat"], mask["lon"])
    sorted_areas = areas[np.ix_(lat.source_indices, lon.source_indices)]
    row, column = np.divmod(_sample_systematically(sorted_areas.ravel(), count), len(lon.centres))
    rng = np.random.default_rng(0)
    sin_lat = rng.uniform(*np.sin(np.radians(lat.edges[row].T)))
    return np.column_stack([rng.uniform(*lon.edges[column].T), np.degrees(np.arcsin(sin_lat))])


def _sample_systematically(weights: np.ndarray, count: int) -> np.ndarray:
    """Return `count` indices in proportion to `weights`, at evenly spaced quantiles."""
    cumulative = np.cumsum(weights, dtype=float)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])
