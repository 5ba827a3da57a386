"""Reading GeoJSON polygons as one valid geometry, with longitudes from −180° to 180°."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from icoterra.errors import InputError, print_warning

SUFFIXES = (".geojson", ".json")
_OTHER_GEOMETRY_TYPES = ("Point", "MultiPoint", "LineString", "MultiLineString")
_TOLERANCE = 1e-3  # degrees
_MIN_SEGMENT_COUNT = 200  # per ring of a projected polygon, whose straight edges are curved in lon and lat
# A ring that RFC 7946 allows is read literally if it is this tall, or this far from closing round the globe.
_MIN_LITERAL_HEIGHT = 45  # degrees
_MIN_LITERAL_GAP = 90


def read_polygons(path: Path) -> shapely.MultiPolygon:
    """Return the union of the polygons in the GeoJSON file at `path`, as `parse_polygons` does."""
    content = path.read_bytes()
    try:
        # Properties are not read, so their encoding does not matter.
        parsed = json.loads(content.decode(json.detect_encoding(content), "replace"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"the content is not GeoJSON ({error}). Convert a shapefile, KML or GeoPackage with ogr2ogr"
        ) from error
    return parse_polygons(parsed)


def parse_polygons(content: Any) -> shapely.MultiPolygon:
    """Return the union of the polygons in a geometry, a Feature, a FeatureCollection or a list of them.

    Points and lines are skipped. A `crs` member, as GDAL writes it, is honoured. Edges are straight in the file's
    coordinates, and polygons are cut at the antimeridian.
    """
    try:
        polygons = [_build_polygon(rings, crs) for rings, crs in _iterate_polygons(content, None) if rings]
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError("the content is not GeoJSON; expected a geometry, Feature or FeatureCollection") from error
    union = merge_polygons(polygons)
    if union.is_empty:
        raise InputError("the region has no polygon with a positive area; points and lines are not regions")
    return union


def merge_polygons(geometries: Any) -> shapely.MultiPolygon:
    """Return the union of a sequence of polygonal `geometries`, which need not be valid."""
    union = shapely.union_all(shapely.make_valid(geometries, method="structure", keep_collapsed=False))
    return shapely.MultiPolygon([part for part in shapely.get_parts(union) if part.area])


def _iterate_polygons(item: Any, crs: Any) -> Iterator[tuple[list, Any]]:
    """Yield the rings of each polygon in `item`, with the innermost `crs` member."""
    if isinstance(item, list | tuple):
        for child in item:
            yield from _iterate_polygons(child, crs)
        return
    crs = item.get("crs") or crs
    if key := next((key for key in ("features", "geometry", "geometries") if key in item), None):
        yield from _iterate_polygons(item[key] or [], crs)
    elif item["type"] == "Polygon":
        yield item["coordinates"], crs
    elif item["type"] == "MultiPolygon":
        yield from ((rings, crs) for rings in item["coordinates"])
    elif item["type"] not in _OTHER_GEOMETRY_TYPES:
        raise InputError(f"the content is not GeoJSON; got the type {item['type']!r}")


def _build_polygon(rings: list, crs: Any) -> shapely.Geometry:
    outlines = []
    for ring in rings:
        points = np.array([position[:2] for position in (*ring, *ring[:1])], float).reshape(-1, 2)
        if not np.isfinite(points).all():
            raise InputError("the region's coordinates must be finite numbers; got null or NaN")
        if len(points) < 4:
            outlines.append(shapely.MultiPolygon())
        else:
            outlines.append(_fill_lonlat_ring(_transform_ring(points, crs) if crs else points))
    exterior, *holes = outlines
    return exterior.difference(shapely.union_all(holes)) if holes else exterior


def _transform_ring(points: np.ndarray, crs_member: Any) -> np.ndarray:
    """Return the lon and lat of a ring of (points, 2) x and y in the system that `crs_member` names."""
    import rasterio.warp
    from rasterio._err import CPLE_BaseError

    name = crs_member
    if isinstance(crs_member, Mapping):
        properties = crs_member["properties"]
        name = properties.get("name") or f"EPSG:{properties.get('code')}"
    try:
        with rasterio.Env():
            crs = _parse_crs(str(name))
            if crs.is_geographic:
                _check_degrees(points)
            else:
                ring = shapely.LineString(points)
                points = shapely.get_coordinates(ring.segmentize(ring.length / _MIN_SEGMENT_COUNT or 1))
            return np.column_stack(rasterio.warp.transform(crs, "EPSG:4326", *points.T))
    except (rasterio.errors.CRSError, CPLE_BaseError) as error:
        raise InputError(f"the coordinates cannot be converted from the crs {name!r}: {error}") from error


def _parse_crs(name: str) -> Any:
    """Return the CRS of an authority code, such as `EPSG:2056`, or of its URN or URI. No file or address is opened."""
    from rasterio.crs import CRS

    fields = name.upper().replace("/", ":").split(":")
    if fields[-1] == "CRS84":
        return CRS.from_epsg(4326)
    authority = next((field for field in fields if field in ("EPSG", "ESRI")), None)
    if not (authority and fields[-1].isdecimal()):
        raise InputError(f"the crs must be an EPSG or ESRI code, such as EPSG:2056; got {name!r}")
    return CRS.from_authority(authority, fields[-1])


def _check_degrees(points: np.ndarray) -> None:
    is_invalid = ~(np.abs(points) <= [360 + _TOLERANCE, 90 + _TOLERANCE]).all(axis=1)
    if is_invalid.any():
        x, y = points[is_invalid][0]
        raise InputError(
            f"the region's coordinates are not longitude and latitude in degrees, in that order; got ({x:g}, {y:g}). "
            "A projected file must state its crs"
        )


def _fill_lonlat_ring(points: np.ndarray) -> shapely.MultiPolygon:
    _check_degrees(points)
    steps = np.abs(np.diff(points[:, 0]))
    long_steps = steps[(steps > 180) & (steps < 360 - _TOLERANCE)]
    if not len(long_steps):
        # A step from −180° to 180° along a parallel is the edge of a zonal band, unless the ring is stitched there.
        return fill_ring(points, is_wrapped=steps.max() > 180 and not shapely.Polygon(points).is_valid)
    ring = shapely.LinearRing(points)
    is_large = np.ptp(points[:, 1]) > _MIN_LITERAL_HEIGHT or 360 - long_steps.max() > _MIN_LITERAL_GAP
    is_literal = is_large and ring.is_simple and ring.is_ccw
    if ring.is_simple and long_steps.min() < 355:
        reading = "through 0°" if is_literal else "across the antimeridian"
        print_warning(f"An edge of the region spans over 180° of longitude. It is read as running {reading}.")
    return fill_ring(points, is_wrapped=not is_literal)


def fill_ring(points: np.ndarray, is_wrapped: bool) -> shapely.MultiPolygon:
    """Return the interior of a closed ring of (points, 2) lon and lat, cut at the antimeridian.

    If `is_wrapped`, each edge takes the shorter way in longitude, and a ring round the globe encloses the nearer pole.
    """
    lon, lat = points.T
    if is_wrapped:
        lon = lon - 360 * np.cumsum(np.round(np.diff(lon, prepend=lon[0]) / 360))
    points = np.column_stack([lon, lat.clip(-90, 90)])
    if abs(lon[-1] - lon[0]) > 180:
        pole = np.copysign(90, lat.mean())
        points = np.vstack([points, [lon[-1], pole], [lon[0], pole]])
    interior = merge_polygons([shapely.Polygon(points)])
    if np.abs(lon).max() <= 180:
        return interior
    globe = shapely.box(-180, -90, 180, 90)
    pieces = [translate(interior, shift).intersection(globe) for shift in (-360, 0, 360)]
    return merge_polygons([part for part in shapely.get_parts(pieces) if part.area])
