"""The fraction of each box of a lattice that a polygon covers, from the polygon's edges by Green's theorem."""

import numpy as np
import shapely


def extract_segments(geometry: shapely.Geometry) -> np.ndarray:
    """Return the (segments, 2 ends, 2) lon and lat of a valid polygonal `geometry`, with its interior on the left."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(geometry)))
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    return np.stack([points[:-1], points[1:]], axis=1)[np.diff(ring_indices) == 0]


def compute_coverage(segments: np.ndarray, lat_edges: np.ndarray, lon_edges: np.ndarray) -> np.ndarray:
    """Return the (rows, columns) fraction of each box's area that lies inside `segments`.

    Args:
        segments: The result of `extract_segments`. Each is straight in lon and lat.
        lat_edges: (rows + 1,) increasing degrees. The error is of second order in the boxes' height.
        lon_edges: (columns + 1,) increasing degrees.
    """
    segment_lat = segments[..., 1]
    is_in_band = (segment_lat.max(axis=1) > lat_edges[0]) & (segment_lat.min(axis=1) < lat_edges[-1])
    pieces = _split_segments(segments[is_in_band], lon_edges, lat_edges)
    lon, lat = pieces.mean(axis=1).T
    is_in_band = (lat > lat_edges[0]) & (lat < lat_edges[-1])
    rows = np.searchsorted(lat_edges, lat[is_in_band]) - 1
    lon = lon[is_in_band].clip(lon_edges[0], lon_edges[-1])
    columns = (np.searchsorted(lon_edges, lon) - 1).clip(0)
    rises = np.diff(np.sin(np.radians(pieces[is_in_band, :, 1])))[:, 0]
    heights = rises / np.diff(np.sin(np.radians(lat_edges)))[rows]
    offsets = (lon - lon_edges[columns]) / np.diff(lon_edges)[columns]
    # A northward piece adds its height to all that lies west of it, and a southward piece subtracts it.
    increments = np.zeros((len(lat_edges) - 1, len(lon_edges)))
    np.add.at(increments, (rows, columns + 1), heights * offsets)
    np.add.at(increments, (rows, columns), heights * (1 - offsets))
    coverage = np.cumsum(increments[:, :0:-1], axis=1)[:, ::-1]
    return coverage.round(9).clip(0, 1)


def _split_segments(segments: np.ndarray, *edges_by_axis: np.ndarray) -> np.ndarray:
    """Return `segments` split wherever they cross one of the edges along lon or lat."""
    starts = segments[:, 0]
    steps = segments[:, 1] - starts
    indices = [np.arange(len(segments))] * 2
    positions = [np.zeros(len(segments)), np.ones(len(segments))]
    for axis, edges in enumerate(edges_by_axis):
        first_edges = np.searchsorted(edges, segments[..., axis].min(axis=1), "right")
        counts = (np.searchsorted(edges, segments[..., axis].max(axis=1)) - first_edges).clip(0)
        crossing = np.repeat(indices[0], counts)
        edge_indices = np.arange(counts.sum()) + (first_edges + counts - counts.cumsum())[crossing]
        indices.append(crossing)
        positions.append((edges[edge_indices] - starts[crossing, axis]) / steps[crossing, axis])
    index = np.concatenate(indices)
    position = np.concatenate(positions)
    order = np.lexsort([position, index])
    index = index[order]
    points = starts[index] + position[order, None] * steps[index]
    return np.stack([points[:-1], points[1:]], axis=1)[np.diff(index) == 0]
