"""Geographic context for a map: coasts and borders from Natural Earth, lakes from the land mask, and towns."""

import math
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
import shapely
from contourpy import FillType, contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from scipy import ndimage
from shapely.affinity import translate

from icoterra.climate.countries import load_countries
from icoterra.climate.gazetteer import load_towns
from icoterra.climate.land import MASK_LAT_EDGES, MASK_LON_EDGES, read_mask_rows
from icoterra.io.geojson import merge_polygons
from icoterra.report.map_labels import COUNTRY_LABEL_SIZE, TOWN_LABEL_SIZE, MapLabels
from icoterra.report.maps import Lines, MapView, project_equal_earth

WATER_COLOUR = "#e4eff6"
LAND_COLOUR = "#f1efea"
_LINE_COLOUR = "#77736c"
_TEXT_COLOUR = "#1a1a1a"
_LAKE_EDGE_COLOUR = "#6f93ad"
_HALO = withStroke(linewidth=2, foreground="white")
_LABEL_STYLE: Any = {"fontsize": TOWN_LABEL_SIZE, "color": _TEXT_COLOUR, "path_effects": [_HALO], "zorder": 5}
_TOWN_MARKER: Any = {"marker": "o", "ms": 3, "color": "white", "mec": _TEXT_COLOUR, "mew": 0.7, "zorder": 4}
_MAX_TOWN_CANDIDATES = 2000
_MIN_LAKE_AREA = 5  # square points on the page
_MIN_LAKE_PIXELS = 2.5  # of the mask; fewer give no recognisable shape
_MAX_LAKE_PIXEL_SIZE = 12  # points on the page; a larger scale would show the mask's pixels
_MIN_CLIPPED_FRACTION = 0.004  # of the panel; clipping to less, as for atolls, would hide the colours
_MIN_COASTAL_LAND_FRACTION = 0.97  # a border with this much land inside follows the coast, and is not clipped to it
_MAX_OFFSHORE_DISTANCE = 0.05  # degrees
_WORLD_TOLERANCE = 0.2  # degrees
_GLOBE = shapely.box(-180, -90, 180, 90)


@cache
def trace_world_outlines() -> Lines:
    """Return all coasts and borders, simplified for a map of the world."""
    polygons = shapely.get_parts([country.border for country in load_countries()])
    polygons = polygons[shapely.area(polygons) > 4 * _WORLD_TOLERANCE**2]
    simplified = shapely.get_parts(shapely.simplify(polygons, _WORLD_TOLERANCE, preserve_topology=False))
    return [line for line in np.split(*_split_outlines(shapely.segmentize(simplified, 2))) if len(line) > 1]


def _split_outlines(polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (points, 2) vertices of `polygons`, and the indices at which a new line starts.

    Edges along the antimeridian or a pole are not borders, so they separate lines too.
    """
    points, ring_indices = shapely.get_coordinates(shapely.get_rings(polygons), return_index=True)
    is_on_cut = (np.abs(points) > [180 - 1e-6, 90 - 1e-6]).any(axis=1)
    return points, np.flatnonzero((is_on_cut[1:] & is_on_cut[:-1]) | (np.diff(ring_indices) > 0)) + 1


class Basemap:
    """The context of one view, computed once for all panels that show it.

    Args:
        view: A regional view, or the Equal Earth view.
        width: The width of a panel on the page, in inches.
        border: The region, in degrees. Data is clipped to it, and towns lie inside it.
        clip_to_land: Whether data is also hidden over the sea and large lakes.
    """

    def __init__(self, view: MapView, width: float, border: shapely.Geometry | None, clip_to_land: bool) -> None:
        self.view = view
        self._border = border
        self._clip_to_land = clip_to_land
        self._size = 72 * width * np.array([1, view.aspect])  # points
        left, right, _, _ = view.extent
        self._units_per_point = (right - left) / self._size[0]
        self._degrees_per_point = np.degrees(self._units_per_point)

    def draw(self, ax: Axes, colours: np.ndarray) -> None:
        """Draw the (pixels in the view, 4) RGBA bytes `colours` between the background and the outlines."""
        view = self.view
        if view.centre:
            ax.set(xticks=[], yticks=[], facecolor=WATER_COLOUR)
            ax.spines[:].set(visible=True, linewidth=0.5, color="0.35")
        else:
            ax.set_axis_off()
            outline = self._build_path(self._select_polygons([_GLOBE]))
            ax.add_artist(PathPatch(outline, facecolor=WATER_COLOUR, edgecolor="0.35", linewidth=0.5, zorder=0))
        ax.add_artist(PathPatch(self._land_path, facecolor=LAND_COLOUR, linewidth=0, zorder=0.1))
        pixels = np.zeros((*view.places.mask.shape, 4), np.uint8)
        pixels[view.places.mask] = colours
        image = ax.imshow(pixels, extent=view.extent, interpolation="none", zorder=0.2)
        if self._clip_path is not None:
            image.set_clip_path(self._clip_path, ax.transData)
        if self._clip_to_land:
            lakes = PathPatch(self._lake_path, facecolor=WATER_COLOUR, edgecolor=_LAKE_EDGE_COLOUR, linewidth=0.3)
            ax.add_artist(lakes).set_clip_path(self._land_path, ax.transData)
        outline_colour = "0.2" if self._border is None else _LINE_COLOUR
        outline_width = 0.35 if view.centre else 0.1 + self._size[0] / 6000
        ax.add_collection(LineCollection(self._outlines, colors=outline_colour, linewidths=outline_width), False)
        border_width = 0.7 if self._degrees_per_point < 0.05 else 0.4
        ax.add_collection(LineCollection(self._border_lines, colors="0.1", linewidths=border_width), False)

    def draw_graticule(self, ax: Axes, label_latitudes: bool) -> None:
        """Add meridians and parallels to a regional view."""
        if self.view.centre:
            self.view.draw_graticule(ax, 6 if self._size[0] > 280 else 5, colors="0.3", linewidths=0.25, alpha=0.3)
            ax.tick_params(length=2, width=0.5, pad=2, colors="0.35", labelleft=label_latitudes, left=label_latitudes)
            ax.set(xlim=self.view.extent[:2], ylim=self.view.extent[2:])

    def draw_labels(self, ax: Axes) -> None:
        """Add a scale bar, a few large towns and the names of neighbouring countries to a regional view."""
        if not self.view.centre:
            return
        labels = self._labels
        ax.add_collection(LineCollection([labels.scale_bar], colors=_TEXT_COLOUR, linewidths=1.2, zorder=4), False)
        self._add_label(ax, labels.scale_text, labels.scale_bar.mean(axis=0), (0, 3), ha="center", va="bottom")
        for name, point, side in labels.towns:
            ax.add_line(Line2D(point[:1], point[1:], **_TOWN_MARKER))
            self._add_label(ax, name, point, (3.5 * side, 0), ha="left" if side > 0 else "right", va="center")
        for name, point in labels.countries:
            ax.text(point[0], point[1], name, fontsize=COUNTRY_LABEL_SIZE, color=_LINE_COLOUR, ha="center", va="center")

    @staticmethod
    def _add_label(ax: Axes, text: str, point: np.ndarray, offset: tuple[float, float], ha: str, va: str) -> None:
        ax.annotate(text, tuple(point), offset, textcoords="offset points", ha=ha, va=va, **_LABEL_STYLE)

    @cached_property
    def _labels(self) -> MapLabels:
        border = self._project_polygons(self._border_polygons)
        labels = MapLabels(self.view.extent, self._units_per_point, border)
        towns = self._find_candidate_towns()
        labels.add_towns(towns["name"].tolist(), self.view.project(towns["lon"].to_numpy(), towns["lat"].to_numpy()))
        if self._border is not None:
            for name, polygons in self._polygons_by_country.items():
                labels.add_country(name.upper(), self._project_polygons(polygons).difference(border))
        return labels

    def _project_polygons(self, polygons: np.ndarray) -> shapely.MultiPolygon:
        return merge_polygons(shapely.transform(polygons, self._project))

    def _find_candidate_towns(self) -> pd.DataFrame:
        towns = load_towns()
        area = shapely.union_all(shapely.box(*np.transpose(self._windows))) if self._border is None else self._border
        towns = towns[shapely.contains_xy(area.envelope.buffer(_MAX_OFFSHORE_DISTANCE), towns["lon"], towns["lat"])]
        if self._border is None:
            return towns[shapely.contains_xy(area, towns["lon"], towns["lat"])].head(_MAX_TOWN_CANDIDATES)
        shapely.prepare(area)
        is_inside = shapely.contains_xy(area, towns["lon"], towns["lat"])
        # The outlines are generalised: a foreign border town may lie just inside, and a port just off the coast.
        inside_fractions = pd.Series(is_inside).groupby(towns["country"].to_numpy()).agg(["mean", "sum"])
        is_domestic = (inside_fractions["mean"] > 0.5) | (inside_fractions["sum"] > 0.03 * is_inside.sum())
        has_domestic_code = towns["country"].isin(inside_fractions.index[is_domestic]).to_numpy()
        land = shapely.multipolygons(self._land_polygons)
        shapely.prepare(land)
        is_offshore = has_domestic_code & ~shapely.intersects_xy(land, towns["lon"], towns["lat"])
        offshore_points = shapely.points(towns.loc[is_offshore, ["lon", "lat"]].to_numpy())
        is_inside[is_offshore] |= shapely.dwithin(area, offshore_points, _MAX_OFFSHORE_DISTANCE)
        return towns[is_inside & has_domestic_code].head(_MAX_TOWN_CANDIDATES)

    @cached_property
    def _windows(self) -> list[tuple[float, float, float, float]]:
        """West, south, east and north of one or two boxes that together contain the view."""
        if not self.view.centre:
            return [_GLOBE.bounds]
        window = shapely.box(*self.view.bounds).buffer(max(0.2, 10 * self._degrees_per_point)).envelope
        if window.bounds[1] < -88 or window.bounds[3] > 88:
            window = shapely.box(-180, window.bounds[1], 180, window.bounds[3])
        window = shapely.union_all([translate(window, shift) for shift in (-360, 0, 360)]).intersection(_GLOBE)
        return [part.bounds for part in shapely.get_parts(window) if part.area]

    def _select_polygons(self, geometries: list, keep_islets: bool = False) -> np.ndarray:
        """Return the polygons of `geometries` within the view, with as many vertices as its scale needs."""
        polygons = shapely.get_parts(geometries)
        clipped = np.concatenate([shapely.clip_by_rect(polygons, *window) for window in self._windows])
        parts = shapely.get_parts(
            shapely.simplify(shapely.get_parts(clipped), self._degrees_per_point / 8, preserve_topology=keep_islets)
        )
        return shapely.segmentize(self._drop_hidden(parts[shapely.area(parts) > 0]), 10 * self._degrees_per_point)

    def _drop_hidden(self, polygons: np.ndarray) -> np.ndarray:
        """Return the `polygons` that do not reach the far side of the globe, where the projection is undefined."""
        points, indices = shapely.get_coordinates(polygons, return_index=True)
        return np.delete(polygons, indices[np.isnan(self._project(points)[:, 0])])

    def _project(self, points: np.ndarray) -> np.ndarray:
        if not self.view.centre:
            return np.column_stack(project_equal_earth(*points.T))
        return self.view.project(*points.T)

    def _build_path(self, polygons: np.ndarray) -> Path:
        rings = shapely.get_rings(shapely.orient_polygons(polygons))
        points, ring_indices = shapely.get_coordinates(rings, return_index=True)
        codes = np.where(np.diff(ring_indices, prepend=-1) > 0, Path.MOVETO, Path.LINETO)
        return Path(self._project(points), codes) if len(points) else Path(np.zeros((1, 2)))

    def _build_lines(self, polygons: np.ndarray) -> Lines:
        points, line_starts = _split_outlines(polygons)
        return [line for line in np.split(self._project(points), line_starts) if len(line) > 1]

    @cached_property
    def _polygons_by_country(self) -> dict[str, np.ndarray]:
        selections = {country.names[0]: self._select_polygons([country.border]) for country in load_countries()}
        return {name: polygons for name, polygons in selections.items() if len(polygons)}

    @cached_property
    def _land_polygons(self) -> np.ndarray:
        return np.concatenate([np.array([], object), *self._polygons_by_country.values()])

    @cached_property
    def _land_path(self) -> Path:
        return self._build_path(self._land_polygons)

    @cached_property
    def _outlines(self) -> Lines:
        return self._build_lines(self._land_polygons)

    @cached_property
    def _border_polygons(self) -> np.ndarray:
        return self._select_polygons([self._border], keep_islets=True)

    @cached_property
    def _border_lines(self) -> Lines:
        return self._build_lines(self._border_polygons)

    @cached_property
    def _clip_path(self) -> Path | None:
        """The outline of the area in which data is visible, or None for the whole view."""
        if self._border is None:
            return self._land_path if self._clip_to_land else None
        polygons = self._border_polygons
        if self._clip_to_land:
            border = merge_polygons(polygons)
            land = shapely.make_valid(self._land_polygons, method="structure")
            pieces = shapely.get_parts(
                shapely.intersection(merge_polygons(land[shapely.intersects(border, land)]), border)
            )
            if shapely.area(pieces).sum() < _MIN_COASTAL_LAND_FRACTION * border.area:
                polygons = pieces[shapely.area(pieces) > 0]
        square_points = shapely.area(shapely.transform(polygons, self._project)).sum() / self._units_per_point**2
        return self._build_path(polygons) if square_points > _MIN_CLIPPED_FRACTION * self._size.prod() else None

    @cached_property
    def _lake_path(self) -> Path:
        """The mask's water away from the coasts, smoothed. It is drawn only where Natural Earth has land."""
        pixel_degrees = MASK_LAT_EDGES[1] - MASK_LAT_EDGES[0]
        pixel_size = pixel_degrees / self._degrees_per_point  # points
        if pixel_size > _MAX_LAKE_PIXEL_SIZE:
            return self._build_path(np.array([], object))
        lakes = self._drop_hidden(np.concatenate([_trace_water(window, pixel_size) for window in self._windows]))
        min_area = max(_MIN_LAKE_PIXELS * pixel_degrees**2, _MIN_LAKE_AREA * self._degrees_per_point**2)
        _, south, _, north = shapely.bounds(lakes).reshape(-1, 4).T
        return self._build_path(lakes[shapely.area(lakes) * np.cos(np.radians(south + north) / 2) > min_area])


def _trace_water(window: tuple[float, float, float, float], pixel_size: float) -> np.ndarray:
    """Return the polygons of water in `window`, at a resolution for mask pixels of `pixel_size` points."""
    west, south, east, north = window
    stride = max(1, int(0.5 / pixel_size))
    first_row, stop_row = np.searchsorted(MASK_LAT_EDGES[:-1], [south, north])
    first_column, stop_column = np.searchsorted(MASK_LON_EDGES[:-1], [west, east])
    rows = slice(first_row, stop_row, stride)
    columns = slice(first_column, stop_column, stride)
    is_water = ~(read_mask_rows("land", rows) | read_mask_rows("shore", rows))[:, columns]
    if min(is_water.shape) < 2:
        return np.array([], object)
    zoom = math.ceil(pixel_size)
    water = ndimage.gaussian_filter(is_water.repeat(zoom, 0).repeat(zoom, 1).astype(np.float32), 0.45 * zoom)
    step = (MASK_LAT_EDGES[1] - MASK_LAT_EDGES[0]) / zoom
    lat = MASK_LAT_EDGES[rows.start] + step * (stride * np.arange(water.shape[0]) + 0.5)
    lon = MASK_LON_EDGES[columns.start] + step * (stride * np.arange(water.shape[1]) + 0.5)
    filled = contour_generator(lon, lat, water, fill_type=FillType.ChunkCombinedOffsetOffset).filled(0.45, 2)
    points, *offsets = (chunks[0] for chunks in filled)
    if points is None:
        return np.array([], object)
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)
