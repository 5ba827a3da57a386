"""Equal-area maps and globes. Each pixel samples the value at its centre, so any grid or lattice can be drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from icoterra.fields.lattice import Axis
from icoterra.grid import Grid
from icoterra.grid.sphere import to_lonlat, to_vectors, view_frames

# Equal Earth (Šavrič, Patterson and Jenny 2018): y as a polynomial of θ, where sin θ = √3 / 2 sin(lat).
# PROJ's inverse returns coordinates even for points outside the map, so it cannot provide the mask of pixels.
_EQUAL_EARTH_Y = np.polynomial.Polynomial([0, 1.340264, 0, -0.081106, 0, 0, 0, 0.000893, 0, 0.003796])
_SIN_60_DEGREES = np.sqrt(3) / 2
_MAX_REGION_RADIUS = 70  # degrees
_MAX_EXTENT_SAMPLE_COUNT = 20_000  # lattice cells from which a region's extent is computed
_POINTS_PER_FACE_SIDE = 48
_GAP = np.full((1, 2), np.nan)
Lines = list[np.ndarray]  # polylines of (points, 2) lon and lat, in degrees


def project_equal_earth(lon: Any, lat: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y in the Equal Earth projection of the unit sphere, from `lon` and `lat` in degrees."""
    theta = np.arcsin(_SIN_60_DEGREES * np.sin(np.radians(lat)))
    x = np.radians(lon) * np.cos(theta) / (_SIN_60_DEGREES * _EQUAL_EARTH_Y.deriv()(theta))
    y = _EQUAL_EARTH_Y(theta) + np.zeros_like(lon)
    return x, y


class PixelLocations(NamedTuple):
    """The pixels of a view that lie on the sphere."""

    mask: np.ndarray  # (rows, columns), top row first
    lon: np.ndarray  # (pixels in the mask,) degrees
    lat: np.ndarray


@dataclass(frozen=True)
class MapView:
    """A projection and its raster: by default Equal Earth, orthographic with `pole`, or regional with `centre`.

    A regional view uses Lambert's azimuthal equal-area projection.
    """

    pixel_count: int  # along the longer side
    pole: int = 0  # 1 for a view from above the north pole, −1 for the south pole
    extent: tuple[float, float, float, float] = (-2.72, 2.72, -1.33, 1.33)  # left, right, bottom and top
    centre: tuple[float, float] | None = None  # lon and lat

    @classmethod
    def from_pole(cls, pixel_count: int, pole: int) -> "MapView":
        return cls(pixel_count, pole, (-1.01, 1.01, -1.01, 1.01))

    @classmethod
    def from_field(cls, pixel_count: int, field: xr.DataArray) -> "MapView":
        """Return the regional view that contains a (lat, lon) field's values, or the global view if none does."""
        cells = np.argwhere(field.notnull().to_numpy())
        extreme_cells = [cells[select(cells[:, axis])] for axis in (0, 1) for select in (np.argmin, np.argmax)]
        sampled_cells = cells[:: len(cells) // _MAX_EXTENT_SAMPLE_COUNT + 1]
        rows, columns = np.vstack([sampled_cells, extreme_cells]).T
        lon_edges = Axis.from_centres(field["lon"], True).edges[columns]
        lat_edges = Axis.from_centres(field["lat"]).edges[rows]
        corners = to_vectors(lon_edges[:, :, None], lat_edges[:, None]).reshape(-1, 3)
        return cls.from_vectors(pixel_count, corners, to_lonlat(corners.mean(axis=0)).tolist(), margin=0.02)

    @classmethod
    def from_vectors(cls, pixel_count: int, vectors: np.ndarray, centre: Sequence[float], margin: float) -> "MapView":
        """Return the regional view that contains (points, 3) unit `vectors`, or the global view if none does.

        `centre` is the projection's lon and lat, and `margin` a fraction of the longer side.
        """
        if (vectors @ to_vectors(*centre)).min() < np.cos(np.radians(_MAX_REGION_RADIUS)):
            return cls(pixel_count)
        points = _project_lambert(vectors, centre)
        padding = margin * np.ptp(points, axis=0).max()
        left, bottom = points.min(axis=0) - padding
        right, top = points.max(axis=0) + padding
        return cls(pixel_count, extent=(left, right, bottom, top), centre=(centre[0], centre[1]))

    @property
    def aspect(self) -> float:
        """The height divided by the width."""
        left, right, bottom, top = self.extent
        return (top - bottom) / (right - left)

    def project(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return a polyline's (points, 2) x and y, with NaN where it is hidden or crosses the antimeridian."""
        if self.centre:
            return _project_lambert(to_vectors(lon, lat), self.centre)
        if self.pole:
            radius = np.where(lat * self.pole >= 0, np.cos(np.radians(lat)), np.nan)
            return np.column_stack([np.sin(np.radians(lon)), -self.pole * np.cos(np.radians(lon))]) * radius[:, None]
        is_discontinuous = np.abs(np.diff(lon, prepend=lon[0])) > 20
        return np.where(is_discontinuous[:, None], np.nan, np.column_stack(project_equal_earth(lon, lat)))

    @cached_property
    def places(self) -> PixelLocations:
        """The geographic coordinates of the pixels' centres."""
        return _get_pixel_locations(self)

    def _compute_pixel_locations(self) -> PixelLocations:
        left, right, bottom, top = self.extent
        width = right - left
        height = top - bottom
        pixel_size = max(width, height) / self.pixel_count
        x_fractions, y_fractions = (
            np.linspace(0, 1, 2 * max(1, round(length / pixel_size)) + 1)[1::2] for length in (width, height)
        )
        x, y = np.meshgrid(left + x_fractions * width, top - y_fractions * height)
        if self.centre:
            squared_radius = x**2 + y**2
            scale = np.sqrt((1 - squared_radius / 4).clip(0))
            local_vectors = np.stack([scale * x, scale * y, 1 - squared_radius / 2], axis=-1)
            lon, lat = np.moveaxis(to_lonlat(local_vectors @ view_frames(*self.centre)), -1, 0)
            mask = squared_radius < 4
        elif self.pole:
            radius = np.hypot(x, y)
            lon = np.degrees(np.arctan2(x, -self.pole * y))
            lat = self.pole * np.degrees(np.arccos(radius.clip(max=1)))
            mask = radius < 1
        else:
            tabulated_lat = np.linspace(-90, 90, 9001)
            lat = np.interp(y, project_equal_earth(0, tabulated_lat)[1], tabulated_lat)
            lon = x / project_equal_earth(1, lat[:, :1])[0]
            mask = (np.abs(lon) < 180) & (np.abs(lat) < 90)
        return PixelLocations(mask, lon[mask], lat[mask])

    def rasterize(self, values: np.ndarray, fill_value: float = np.nan) -> np.ndarray:
        """Return a (rows, columns) image from one value for each pixel in `places`, with `fill_value` elsewhere."""
        image = np.full(self.places.mask.shape, fill_value)
        image[self.places.mask] = values
        return image

    def draw(
        self, ax: Axes, values: np.ndarray, lines: Lines, line_width: float = 0.4, **imshow_options: Any
    ) -> AxesImage:
        """Draw one value for each pixel in `places`, and `lines` on top."""
        if self.centre:
            self.draw_graticule(ax, colors="0.3", linewidths=0.3, alpha=0.6)
        else:
            ax.set_axis_off()
            ax.set(xticks=[], yticks=[])
        # One path with gaps, which Matplotlib simplifies to the output's resolution, unlike a LineCollection.
        points = np.vstack([_GAP, *(part for line in [*lines, *self._trace_outline()] for part in (line, _GAP))])
        x, y = self.project(*points.T).T
        ax.add_artist(Line2D(x, y, color="0.1", linewidth=line_width, solid_capstyle="butt", snap=False))
        return ax.imshow(self.rasterize(values), extent=self.extent, interpolation="none", **imshow_options)

    def _trace_outline(self) -> Lines:
        if self.centre:
            return []
        if self.pole:
            return [_trace_parallel(0)]
        return [_trace_meridian(-180), _trace_meridian(180), _trace_parallel(-90), _trace_parallel(90)]

    @cached_property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north of the pixels. Longitudes are continuous, and may lie beyond ±180°."""
        central_lon = self.centre[0] if self.centre else 0
        lon = (self.places.lon - central_lon + 180) % 360 - 180 + central_lon
        return lon.min(), self.places.lat.min(), lon.max(), self.places.lat.max()

    def draw_graticule(self, ax: Axes, line_count: int = 7, **line_options: Any) -> None:
        """Meridians are labelled where they cross the bottom edge, and parallels where they cross the left edge."""
        west, south, east, north = self.bounds
        locator = MaxNLocator(line_count, steps=[1, 2, 3, 5, 10])
        left, right, bottom, top = self.extent
        meridians = {
            format_degrees((value + 180) % 360 - 180, "EW"): _trace_meridian(value, south - 1, north + 1)
            for value in (locator.tick_values(west, east) if east - west < 150 else range(-180, 180, 30))
        }
        parallels = {
            format_degrees(value, "NS"): _trace_parallel(value, west - 1, east + 1)
            for value in locator.tick_values(south, north)
            if abs(value) < 90
        }
        for lines, axis, dimension, edge, (low, high) in (
            (meridians, ax.xaxis, 0, bottom, (left, right)),
            (parallels, ax.yaxis, 1, left, (bottom, top)),
        ):
            paths = {label: self.project(*line.T) for label, line in lines.items()}
            ticks: dict[float, str] = {}
            for label, path in paths.items():
                crossings = path[1:][np.diff(path[:, 1 - dimension] > edge), dimension]
                ticks |= {position: label for position in crossings if low < position < high}
            axis.set_ticks(list(ticks), list(ticks.values()), fontsize=7)
            ax.add_collection(LineCollection(list(paths.values()), **line_options))
        ax.spines[:].set_visible(True)


_get_pixel_locations = lru_cache(2)(MapView._compute_pixel_locations)  # shared by equal views


def _project_lambert(vectors: np.ndarray, centre: Sequence[float]) -> np.ndarray:
    """Return (points, 2) x and y in the azimuthal equal-area projection; NaN beyond 120° from `centre`."""
    local_vectors = vectors @ view_frames(*centre).T
    cosines = local_vectors[:, 2:]
    return local_vectors[:, :2] * np.sqrt(2 / np.where(cosines > -0.5, 1 + cosines, np.nan))


def _trace_meridian(lon: float, south: float = -90, north: float = 90) -> np.ndarray:
    return np.linspace([lon, max(south, -90)], [lon, min(north, 90)], 500)


def _trace_parallel(lat: float, west: float = -180, east: float = 180) -> np.ndarray:
    return np.linspace([west, lat], [east, lat], 500)


def format_degrees(value: float, hemispheres: str) -> str:
    """`hemispheres` has the letters for positive and negative values. 0° and 180° get neither."""
    value = round(value, 6)
    suffix = hemispheres[int(value < 0)] if value % 180 else ""
    return f"{abs(value):g}°{suffix}"


@cache
def locate_pixels_on_grid(view: MapView, grid: Grid) -> np.ndarray:
    """Return for each pixel in `view.places` the index of its cell in `grid`."""
    return grid.locate(view.places.lon, view.places.lat)


def locate_pixels_on_lattice(view: MapView, field: xr.DataArray) -> np.ndarray:
    """Return for each pixel in `view.places` its index in the flattened (lat, lon) `field`, or −1."""
    columns = Axis.from_centres(field["lon"], True).locate(view.places.lon, True)
    rows = Axis.from_centres(field["lat"]).locate(view.places.lat)
    return np.where((rows >= 0) & (columns >= 0), rows * field.sizes["lon"] + columns, -1)


def sample_field(view: MapView, field: xr.DataArray) -> np.ndarray:
    """Return the value of a (lat, lon) `field` at each pixel in `view.places`; NaN outside its lattice."""
    return np.append(field.to_numpy(), np.nan)[locate_pixels_on_lattice(view, field)]


@cache
def trace_face_borders(grid: Grid) -> Lines:
    """Return a closed polyline around each face."""
    outlines = to_lonlat(grid.face_outlines(_POINTS_PER_FACE_SIDE))
    return list(outlines[:, np.r_[: 4 * _POINTS_PER_FACE_SIDE, 0]])


def trace_coastlines(land: xr.DataArray) -> Lines:
    """Return the 0.5 contours of a (lat, lon) land fraction, except the shortest."""
    generator = contour_generator(land["lon"].to_numpy(), land["lat"].to_numpy(), land.fillna(0).to_numpy())
    return [np.asarray(line) for line in generator.lines(0.5) if len(line) > 8]
