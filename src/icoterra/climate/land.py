"""The area of land in each box of any lattice, optionally inside a border, from a shipped mask of 0.05°."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from icoterra.grid.sphere import EARTH_RADIUS_KM

if TYPE_CHECKING:
    import shapely
    from scipy import sparse

MASK_FILE = Path(__file__).parent / "shipped/land_mask.npz"
MASK_LAT_EDGES = np.linspace(-90, 90, 3601)
MASK_LON_EDGES = np.linspace(-180, 180, 7201)
_BAND_ROW_COUNT = 100
_MIN_OVERLAP = 2e-5  # degrees; smaller overlaps come from rounded coordinates
# Latitude edges, and the fractions of each cell that count towards the fields of `BoxAreas`; None if all are 1.
_Band = tuple[np.ndarray, tuple[np.ndarray | None, np.ndarray]]


class BoxAreas(NamedTuple):
    """(rows, columns) areas in km², of the part of each box that lies inside a border."""

    total: np.ndarray
    land: np.ndarray


@cache
def _load_packed_masks() -> dict[str, np.ndarray]:
    with np.load(MASK_FILE, allow_pickle=False) as arrays:
        return dict(arrays)


def read_mask_rows(name: str, rows: slice) -> np.ndarray:
    """Return a boolean mask of (rows, 7200) pixels, from the south and from 180°W.

    `name` is "land" for the pixels whose majority class in MODIS is not water, or "shore" for the other pixels that
    Natural Earth's coastline crosses.
    """
    return np.unpackbits(_load_packed_masks()[name][rows], axis=1).view(bool)


def compute_land_areas(
    lat_edges: np.ndarray, lon_edges: np.ndarray, border: "shapely.Geometry | None" = None
) -> BoxAreas:
    """Return the area of each box inside `border`, and how much of that is land. Lakes are not land.

    Args:
        lat_edges: (rows, 2) southern and northern edges in degrees.
        lon_edges: (columns, 2) western and eastern edges in degrees, within [−540, 540].
        border: A valid polygonal geometry with longitudes from −180° to 180°, or None for the whole globe.
    """
    west, south, east, north = (-180, -90, 180, 90) if border is None else border.bounds
    rows = _find_pixel_range(MASK_LAT_EDGES, max(south, lat_edges.min()), min(north, lat_edges.max()))
    columns = _find_pixel_range(MASK_LON_EDGES, west, east)
    x_edges = MASK_LON_EDGES[columns.start : columns.stop + 1]
    if border is None:
        bands = _iterate_mask_bands(rows)
    else:
        x_edges = _refine_edges(x_edges, (lon_edges + 180) % 360 - 180)
        bands = _iterate_border_bands(border, rows, columns, lat_edges, x_edges)
    widths = _compute_overlaps(lon_edges, x_edges, is_longitude=True)
    areas = np.zeros((2, len(lat_edges), len(lon_edges)))
    for y_edges, layers in bands:
        box_rows = np.flatnonzero((lat_edges[:, 1] > y_edges[0]) & (lat_edges[:, 0] < y_edges[-1]))
        heights = _compute_overlaps(lat_edges[box_rows], y_edges, is_longitude=False)
        for layer_areas, fractions in zip(areas, layers, strict=True):
            if fractions is None:
                layer_areas[box_rows] += np.outer(heights.sum(axis=1), widths.sum(axis=1))
            else:
                layer_areas[box_rows] += (widths @ (heights @ fractions).T).T
    return BoxAreas(*areas)


def _find_pixel_range(edges: np.ndarray, low: float, high: float) -> range:
    start = int(np.searchsorted(edges, low, "right")) - 1
    stop = int(np.searchsorted(edges, high))
    return range(max(0, start), min(len(edges) - 1, stop))


def _split_rows(rows: range) -> list[slice]:
    return [slice(start, min(start + _BAND_ROW_COUNT, rows.stop)) for start in rows[::_BAND_ROW_COUNT]]


def _refine_edges(edges: np.ndarray, extra_edges: np.ndarray) -> np.ndarray:
    """Return the increasing `edges`, with those of `extra_edges` that lie between them and are distinct."""
    extra_edges = np.unique(extra_edges[(extra_edges > edges[0]) & (extra_edges < edges[-1])])
    upper = np.searchsorted(edges, extra_edges)
    gaps = np.minimum(edges[upper] - extra_edges, extra_edges - edges[upper - 1])
    is_distinct = np.minimum(gaps, np.diff(extra_edges, prepend=-np.inf)) > _MIN_OVERLAP
    return np.union1d(edges, extra_edges[is_distinct])


def _iterate_mask_bands(rows: range) -> Iterator[_Band]:
    for band in _split_rows(rows):
        yield MASK_LAT_EDGES[band.start : band.stop + 1], (None, read_mask_rows("land", band))


def _iterate_border_bands(
    border: "shapely.Geometry", rows: range, columns: range, lat_edges: np.ndarray, x_edges: np.ndarray
) -> Iterator[_Band]:
    """Yield bands of cells that each lie within one pixel of the mask and within one box."""
    from icoterra.fields.coverage import compute_coverage, extract_segments

    segments = extract_segments(border)
    pixel_x_edges = MASK_LON_EDGES[columns.start : columns.stop + 1]
    pixel_columns = np.searchsorted(pixel_x_edges, x_edges[:-1], "right") - 1
    for band in _split_rows(rows):
        pixel_y_edges = MASK_LAT_EDGES[band.start : band.stop + 1]
        y_edges = _refine_edges(pixel_y_edges, lat_edges)
        pixel_rows = np.searchsorted(pixel_y_edges, y_edges[:-1], "right") - 1
        is_land, is_shore = (read_mask_rows(name, band)[:, columns.start : columns.stop] for name in ("land", "shore"))
        # A border that crosses a shore pixel is taken as the coast. Otherwise the sea would be subtracted twice, and
        # an island of under half a pixel would have no area.
        is_land |= is_shore & (compute_coverage(segments, pixel_y_edges, pixel_x_edges) < 1)
        coverage = compute_coverage(segments, y_edges, x_edges)
        yield y_edges, (coverage, coverage * is_land[pixel_rows][:, pixel_columns])


def _compute_overlaps(box_edges: np.ndarray, cell_edges: np.ndarray, is_longitude: bool) -> "sparse.csr_array":
    """Return the (boxes, cells) overlaps along one axis, as factors in km whose product is an area."""
    from scipy import sparse

    shifts = [-360, 0, 360] if is_longitude else [0]
    shifted_edges = np.concatenate([box_edges + shift for shift in shifts])
    first_cells = (np.searchsorted(cell_edges, shifted_edges[:, 0], "right") - 1).clip(0)
    counts = (np.searchsorted(cell_edges[:-1], shifted_edges[:, 1]) - first_cells).clip(0)
    boxes = np.repeat(np.arange(len(shifted_edges)), counts)
    cells = np.arange(counts.sum()) + (first_cells + counts - counts.cumsum())[boxes]
    lower = np.maximum(shifted_edges[boxes, 0], cell_edges[cells])
    upper = np.minimum(shifted_edges[boxes, 1], cell_edges[cells + 1])
    lengths = np.radians(upper - lower) if is_longitude else np.sin(np.radians(upper)) - np.sin(np.radians(lower))
    overlaps = np.where(upper - lower > _MIN_OVERLAP, EARTH_RADIUS_KM * lengths, 0)
    return sparse.csr_array((overlaps, (boxes % len(box_edges), cells)), (len(box_edges), len(cell_edges) - 1))
