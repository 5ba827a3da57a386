"""The views that show a region: one for its main part, and insets for distant islands."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from scipy import sparse
from scipy.spatial import KDTree

from icoterra.climate.regions import compute_wrapped_bounds
from icoterra.grid.sphere import EARTH_RADIUS_KM, to_lonlat, to_vectors
from icoterra.report.class_maps import MAP_PIXELS
from icoterra.report.maps import MapView

_MAX_INSET_COUNT = 3
INSET_ASPECT = 0.62
_ASPECT_LIMITS = 0.45, 1.3
_MIN_MAIN_WIDTH = 30 / EARTH_RADIUS_KM
_MIN_INSET_WIDTH = 80 / EARTH_RADIUS_KM
_MIN_GAP = 300 / EARTH_RADIUS_KM  # between parts that are drawn apart
_MIN_GAP_FRACTION = 0.4  # of the size of the largest polygon
_MIN_INSET_FRACTION = 1e-3  # of the region's area


class Framing(NamedTuple):
    """The views of one map."""

    main: MapView
    insets: list[MapView]
    has_omitted_parts: bool = False  # remote islets that are too small for an inset


def fit_region_views(border: shapely.MultiPolygon) -> Framing:
    """Return the views of a region whose `border` is in degrees."""
    polygons = shapely.get_parts(border)
    areas = _estimate_areas(polygons)
    labels = _cluster_polygons(polygons, areas.argmax())
    fractions = np.bincount(labels, areas) / areas.sum()
    main_label, *inset_labels = (label for label in np.argsort(-fractions) if fractions[label] > _MIN_INSET_FRACTION)
    if len(inset_labels) > _MAX_INSET_COUNT or fractions[main_label] < 0.75:
        return Framing(_fit_view(polygons, _ASPECT_LIMITS, _MIN_MAIN_WIDTH, margin=0.05), [])
    main = _fit_view(polygons[labels == main_label], _ASPECT_LIMITS, _MIN_MAIN_WIDTH, margin=0.05)
    if not main.centre:
        return Framing(main, [])
    inset_limits = INSET_ASPECT, INSET_ASPECT
    insets = [
        _fit_view(polygons[labels == label], inset_limits, _MIN_INSET_WIDTH, margin=0.12) for label in inset_labels
    ]
    return Framing(main, insets, has_omitted_parts=len(fractions) > len(insets) + 1)


def _estimate_areas(polygons: np.ndarray) -> np.ndarray:
    return shapely.area(polygons) * np.cos(np.radians(shapely.get_y(shapely.centroid(polygons))))


def _cluster_polygons(polygons: np.ndarray, largest_index: np.intp) -> np.ndarray:
    """Return a label for each polygon. Those that are near each other, directly or through others, share it."""
    points, polygon_indices = shapely.get_coordinates(shapely.segmentize(polygons, 1), return_index=True)
    vectors = to_vectors(*points.T)
    size = np.linalg.norm(np.ptp(vectors[polygon_indices == largest_index], axis=0))
    gap = max(_MIN_GAP, _MIN_GAP_FRACTION * size)
    voxel_size = gap / 4
    voxels, voxel_indices = np.unique((vectors / voxel_size).round(), axis=0, return_inverse=True)
    # A graph whose nodes are the polygons, and then the voxels that contain their vertices.
    memberships = np.column_stack([polygon_indices, voxel_indices + len(polygons)])
    neighbours = KDTree(voxels).query_pairs(gap / voxel_size, output_type="ndarray") + len(polygons)
    edges = np.vstack([memberships, neighbours])
    graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (len(polygons) + len(voxels),) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1][: len(polygons)]


def _fit_view(polygons: np.ndarray, aspect_limits: tuple[float, float], min_width: float, margin: float) -> MapView:
    """Return a view of `polygons` with north up at their centroid, widened or heightened to within `aspect_limits`."""
    west, south, east, north = compute_wrapped_bounds(shapely.multipolygons(polygons))
    centroids = shapely.get_coordinates(shapely.centroid(polygons))
    central_lon, _ = to_lonlat(_estimate_areas(polygons) @ to_vectors(*centroids.T))
    central_lat = np.copysign(90, south + north) if east - west >= 360 else (south + north) / 2
    vectors = to_vectors(*shapely.get_coordinates(shapely.segmentize(polygons, 1)).T)
    view = MapView.from_vectors(MAP_PIXELS, vectors, [central_lon if abs(central_lat) < 90 else 0, central_lat], margin)
    if not view.centre:
        return view
    left, right, bottom, top = view.extent
    min_aspect, max_aspect = aspect_limits
    width = max(right - left, (top - bottom) / max_aspect, min_width)
    height = max(top - bottom, width * (min_aspect if width > min_width else np.clip(1, *aspect_limits)))
    x = (left + right) / 2
    y = (bottom + top) / 2
    return replace(view, extent=(x - width / 2, x + width / 2, y - height / 2, y + height / 2))
