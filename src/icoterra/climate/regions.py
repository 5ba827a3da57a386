"""The region that `classify` and `change` are restricted to: countries or GeoJSON polygons."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import shapely
import xarray as xr

from icoterra.climate.countries import find_country
from icoterra.climate.land import BoxAreas, compute_land_areas
from icoterra.errors import InputError, format_list, prefix_errors, print_warning
from icoterra.fields.lattice import Axis
from icoterra.io import geojson
from icoterra.io.axes import find_axis, find_lattice_fields, standardize_axes
from icoterra.io.time_series import NamedDataset

RegionPart: TypeAlias = str | Path | Mapping[str, Any] | shapely.Geometry
RegionInput: TypeAlias = RegionPart | Sequence[RegionPart]
_MIN_ACCURATE_COUNTRY_KM2 = 1000
_MIN_REPORTED_GAP = 0.005  # as a fraction of the region's area


@dataclass(frozen=True)
class Region:
    """A named part of the globe."""

    name: str
    border: shapely.MultiPolygon  # in degrees, cut at the antimeridian
    is_generalised: bool = False  # whether the border is Natural Earth's

    @cached_property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north, in degrees. East exceeds 180° if the region crosses the antimeridian."""
        return compute_wrapped_bounds(self.border)

    @cached_property
    def _areas(self) -> BoxAreas:
        return compute_land_areas(np.array([[-90.0, 90]]), np.array([[-180.0, 180]]), self.border)

    def get_area(self, sea: bool) -> float:
        """Return the area inside the border in km²: all of it if `sea`, and otherwise that of its land."""
        return (self._areas.total if sea else self._areas.land).item()

    def has_gap(self, classified_km2: float, sea: bool) -> bool:
        """Return whether `classified_km2` falls noticeably short of the region's area."""
        return classified_km2 < (1 - _MIN_REPORTED_GAP) * self.get_area(sea)

    def report_gap(self, classified_km2: float, sea: bool) -> None:
        """Warn if a noticeable part of the region has no result."""
        if self.has_gap(classified_km2, sea):
            total_km2 = self.get_area(sea)
            gap_km2 = total_km2 - classified_km2
            print_warning(
                f"There are no values for {gap_km2:,.0f} km² ({gap_km2 / total_km2:.1%}) of {self.name}. "
                "The areas leave that out."
            )

    def crop_datasets(self, datasets: Sequence[NamedDataset]) -> list[NamedDataset]:
        """Return the rows and columns of `datasets` that overlap `bounds`, still lazy.

        A margin of one box is kept, so that the inferred edges of the other boxes do not change.
        """
        cropped_datasets = []
        for source_name, dataset in datasets:
            with prefix_errors(source_name):
                cropped_datasets.append((source_name, dataset.isel(self._find_overlapping_indices(dataset))))
        return cropped_datasets

    def _find_overlapping_indices(self, dataset: xr.Dataset) -> dict[Hashable, np.ndarray]:
        west, south, east, north = self.bounds
        indices: dict[Hashable, np.ndarray] = {}
        for field in find_lattice_fields(dataset).values():
            for name, low, high in (("lat", south, north), ("lon", west, east)):
                dims = field[find_axis(field, name)].dims
                if not dims or dims[0] in indices:
                    continue
                axis = Axis.from_centres(standardize_axes(field)[name], is_longitude=name == "lon")
                margin = np.diff(axis.edges).max()
                shifted_edges = axis.edges + np.array([-360, 0, 360] if name == "lon" else [0])[:, None, None]
                is_kept = ((shifted_edges[..., 1] > low - margin) & (shifted_edges[..., 0] < high + margin)).any(axis=0)
                if not is_kept.any():
                    raise InputError(f"its lattice does not overlap the region {self.name}")
                indices[dims[0]] = np.flatnonzero(is_kept[axis.box_indices])
        return indices


def compute_wrapped_bounds(border: shapely.Geometry) -> tuple[float, float, float, float]:
    """Return the narrowest west, south, east and north that contain `border`. East may exceed 180°."""
    west, south, east, north = border.bounds
    part_bounds = shapely.bounds(shapely.get_parts(border))
    part_bounds = part_bounds[part_bounds[:, 0].argsort()]
    reached_lon = np.maximum.accumulate(part_bounds[:, 2])
    gaps = part_bounds[1:, 0] - reached_lon[:-1]
    if len(gaps) and gaps.max() > 360 - (east - west):
        return part_bounds[gaps.argmax() + 1, 0], south, reached_lon[gaps.argmax()] + 360, north
    return west, south, east, north


def load_region(region: RegionInput, sea: bool = False) -> Region:
    """Return the union of countries, GeoJSON files, parsed GeoJSON, and objects with a `__geo_interface__`.

    Unless `sea`, a region with no land raises `InputError`.
    """
    parts = [_load_part(part) for part in (region if isinstance(region, list | tuple) else [region])]
    if not parts:
        raise InputError("region must name at least one country or file; got an empty list.")
    name = format_list(dict.fromkeys(part.name for part in parts))
    border = geojson.merge_polygons([part.border for part in parts]) if parts[1:] else parts[0].border
    union = Region(name, border, all(part.is_generalised for part in parts))
    if not union.get_area(sea):
        west, south, east, north = union.bounds
        raise InputError(
            f"The region {name} has no land; it spans longitudes {west:g} to {east:g} and latitudes {south:g} to "
            f"{north:g}. GeoJSON gives the longitude first. To count water too, give --sea."
        )
    if union.is_generalised and union.get_area(sea) < _MIN_ACCURATE_COUNTRY_KM2:
        print_warning(f"At 1:10 million, the outline and area of {name} are rough. GeoJSON can give exact ones.")
    return union


def _load_part(part: Any) -> Region:
    if isinstance(part, PathLike) or (isinstance(part, str) and _is_file_name(part)):
        path = Path(part)
        with prefix_errors(path):
            return Region(path.stem, geojson.read_polygons(path))
    if isinstance(part, str):
        return _load_country(part)
    content = getattr(part, "__geo_interface__", part)
    if not isinstance(content, Mapping):
        raise InputError(f"region must be a country's name, a path, GeoJSON or a geometry; got {type(part).__name__}.")
    if crs := getattr(part, "crs", None):  # a GeoDataFrame's interface omits it
        content = {**content, "crs": crs}
    with prefix_errors("region"):
        return Region("the region", geojson.parse_polygons(content))


def _is_file_name(text: str) -> bool:
    return text.lower().endswith(geojson.SUFFIXES) or Path(text).is_file()


def _load_country(name: str) -> Region:
    country = find_country(name)
    region = Region(country.names[0], country.border, is_generalised=True)
    if country.excluded_names:
        print_warning(f"{region.name} is taken without {format_list(country.excluded_names)}, which --region can add.")
    return region
