"""Cells as RFC 7946 GeoJSON: anticlockwise, split at the antimeridian, and closed along the poles."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from shapely.affinity import translate

from icoterra.grid.grid import Grid
from icoterra.grid.sphere import to_lonlat

_DECIMALS = 9  # 0.1 mm; makes corners on ±180° and ±90° exact, and equal in all cells that share them
_MAX_STRAIGHT_WALL_DEGREES = 5.0  # longer walls are subdivided, since GeoJSON lines are straight in lon and lat
_SEGMENTS_PER_WALL = 16
_CELLS_PER_CHUNK = 2**14


def write_geojson(grid: Grid, table: pd.DataFrame, path: Path) -> None:
    """Write one feature per row of `table`, with the geometry of the cell in its `cell` column."""
    with path.open("w", encoding="utf-8") as file:
        separator = '{"type": "FeatureCollection", "features": [\n'
        for start in range(0, len(table), _CELLS_PER_CHUNK):
            rows = table.iloc[start : start + _CELLS_PER_CHUNK]
            geometries = shapely.to_geojson(build_cell_polygons(grid, rows["cell"].to_numpy()))
            for geometry, row in zip(geometries, rows.to_dict("records"), strict=True):
                file.write(f'{separator}{{"type": "Feature", "geometry": {geometry}, "properties": ')
                file.write(json.dumps(row) + "}")
                separator = ",\n"
        file.write("\n]}\n")


def build_cell_polygons(grid: Grid, cells: np.ndarray) -> np.ndarray:
    """Return Shapely polygons of `cells` in lon and lat. Those of a whole grid tile the map without gap or overlap."""
    corners = grid.corners[cells].round(_DECIMALS)
    polygons = shapely.polygons(corners)
    steps = np.roll(corners, -1, axis=1) - corners
    is_at_pole = np.abs(corners[..., 1]) == 90
    is_curved = np.abs(steps - 360 * np.round(steps / 360)).max(axis=-1) > _MAX_STRAIGHT_WALL_DEGREES
    is_curved |= is_at_pole | np.roll(is_at_pole, -1, axis=1)
    crosses_antimeridian = np.abs(steps[..., 0]) > 180
    rebuilt_indices = np.flatnonzero((is_curved | crosses_antimeridian).any(axis=1))
    outlines = to_lonlat(grid.outlines(cells[rebuilt_indices], _SEGMENTS_PER_WALL)).round(_DECIMALS)
    for index, outline in zip(rebuilt_indices, outlines, strict=True):
        is_kept = is_curved[index, :, None] | (np.arange(_SEGMENTS_PER_WALL) == 0)
        unwrapped = _unwrap_ring(outline[is_kept.ravel()], grid.centres[cells[index], 1])
        polygons[index] = _split_at_antimeridian(unwrapped)
    return shapely.orient_polygons(polygons)


def _unwrap_ring(ring: np.ndarray, centre_lat: float) -> shapely.Polygon:
    """Return `ring` as a polygon with continuous longitudes, which may exceed ±180°. A pole becomes a line."""
    pole_lat = np.copysign(90, centre_lat)
    if np.abs(ring[:, 1]).max() < 90:
        # A wall through the pole jumps by 180° of longitude, with an ambiguous sign.
        crosses_pole = np.abs(np.abs(ring[:, 0] - np.roll(ring[:, 0], 1)) - 180) < 1e-6
        ring = np.insert(ring, np.flatnonzero(crosses_pole), (0, pole_lat), axis=0)
    is_at_pole = np.abs(ring[:, 1]) == 90
    if is_at_pole.any():
        order = np.roll(np.arange(len(ring)), -is_at_pole.argmax())
        path = _unwrap_longitudes(ring[order[~is_at_pole[order]]])
    else:
        path = _unwrap_longitudes(np.vstack([ring, ring[:1]]))
        winding_number = np.round((path[-1, 0] - path[0, 0]) / 360)
        if not winding_number:
            return shapely.Polygon(path)
        # The ring encloses the pole. Starting at the nearest point keeps the closing lines from crossing a wall.
        nearest = np.abs(path[:-1, 1]).argmax()
        path = np.vstack([path[nearest:-1], path[: nearest + 1] + np.array([360 * winding_number, 0])])
    return shapely.Polygon([*path, (path[-1, 0], pole_lat), (path[0, 0], pole_lat)])


def _unwrap_longitudes(path: np.ndarray) -> np.ndarray:
    lon, lat = path.T
    wrap_counts = np.cumsum(np.round(np.diff(lon, prepend=lon[0]) / 360))
    return np.stack([lon - 360 * wrap_counts, lat], axis=1)


def _split_at_antimeridian(polygon: shapely.Polygon) -> shapely.Geometry:
    copies = [translate(polygon, 360 * wrap_count) for wrap_count in range(-2, 3)]
    grid_size = 10.0**-_DECIMALS
    parts = shapely.get_parts(shapely.intersection(copies, shapely.box(-180, -90, 180, 90), grid_size=grid_size))
    return shapely.union_all(parts[shapely.area(parts) > 0], grid_size=grid_size)
