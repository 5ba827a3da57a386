"""Opening a user's input as stations, as a lattice, or as coordinates only."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from icoterra.climate.data.gridded import GriddedClimate, open_datasets
from icoterra.climate.data.locations import Locations, LonLat, parse_locations, read_locations
from icoterra.climate.data.periods import YearSpan
from icoterra.climate.data.plausibility import find_valid_locations
from icoterra.climate.data.stations import Stations, read_station_datasets, read_stations, read_table_cells
from icoterra.climate.data.variables import NO_OVERRIDES, Overrides
from icoterra.climate.regions import Region
from icoterra.errors import InputError
from icoterra.io import datasets, tables
from icoterra.io.axes import find_point_axes
from icoterra.io.time_series import NamedDataset

Input: TypeAlias = Path | str | pd.DataFrame | xr.Dataset
Inputs: TypeAlias = Input | Sequence[Input]
_Source: TypeAlias = Path | pd.DataFrame | xr.Dataset


@dataclass(frozen=True)
class Request:
    """The inputs to read, and the part of them that is needed."""

    inputs: Inputs | None = None
    years: YearSpan | None = None
    overrides: Overrides = field(default_factory=Overrides)
    select: Mapping[str, Any] = field(default_factory=dict)  # one value for each of these extra dimensions
    at: LonLat | None = None
    place: str | Sequence[str] | None = None  # names of towns, in place of `at`
    elevation: ArrayLike | None = None  # in m, of `at` or `place`

    @property
    def has_locations(self) -> bool:
        return self.at is not None or self.place is not None

    region: Region | None = None  # gridded files are cropped to it

    @property
    def files(self) -> list[Path]:
        return [source for source in _expand_inputs(self.inputs) if isinstance(source, Path)]


def _expand_inputs(inputs: Inputs | None) -> list[_Source]:
    """Return `inputs` as a list, with each directory replaced by its gridded files or, if it has none, its tables."""
    if inputs is None:
        return []
    sources: list[_Source] = []
    for item in inputs if isinstance(inputs, list | tuple) else [inputs]:
        if isinstance(item, str | PathLike):
            path = Path(item)
            has_gridded_files = path.is_dir() and any(datasets.find_data_files(path, datasets.SUFFIXES))
            suffixes = datasets.SUFFIXES if has_gridded_files else datasets.SUFFIXES + tables.SUFFIXES
            sources += datasets.expand_data_paths([path], suffixes)
        elif isinstance(item, pd.DataFrame | xr.Dataset):
            sources.append(item)
        else:
            raise InputError(f"An input must be a path, a DataFrame or a Dataset; got {type(item).__name__}.")
    return sources


def _is_dataset(source: _Source) -> bool:
    if isinstance(source, Path):
        has_dataset_suffix = source.name.lower().endswith((*datasets.SUFFIXES, ".gz"))
        return source.is_dir() or has_dataset_suffix or datasets.is_grib(source)
    return isinstance(source, xr.Dataset)


@contextmanager
def open_climates(request: Request) -> Iterator[Locations | Stations | GriddedClimate]:
    """Yield the content of `request.inputs`. With `request.at`, the boxes at those locations become stations."""
    sources = _expand_inputs(request.inputs)
    years = (request.years[0], request.years[1]) if request.years else None
    if years and years[0] > years[1]:
        raise InputError(f"years must be a first year and a last year that is not earlier; got {years}.")
    if request.elevation is not None and (sources or not request.has_locations):
        raise InputError(
            "--elevation applies only to --at or --place on the model's map, with no input file. "
            "A table of places may have the column `elevation`."
        )
    dataset_sources = [source for source in sources if _is_dataset(source)]
    if not dataset_sources:
        yield _read_tables(sources, request, years)
        return
    if len(dataset_sources) < len(sources):
        raise InputError("The inputs must be either station tables or gridded files; got both.")
    with open_datasets(dataset_sources, request.overrides) as named_datasets:
        yield _read_datasets(named_datasets, request, years)


def _read_datasets(
    named_datasets: list[NamedDataset], request: Request, years: YearSpan | None
) -> Stations | GriddedClimate:
    if not all(find_point_axes(dataset) for _, dataset in named_datasets):
        if request.region:
            named_datasets = request.region.crop_datasets(named_datasets)
        climate = GriddedClimate(named_datasets, request.overrides, request.select)
        if request.has_locations:
            return _extract_boxes(climate, parse_locations(request.at, request.place), years)
        return climate
    if request.select or request.has_locations:
        raise InputError(
            f"--select, --place and --at apply only to a lattice, but {named_datasets[0][0]} holds stations."
        )
    return read_station_datasets(named_datasets, years, request.overrides)


def _read_tables(sources: list[_Source], request: Request, years: YearSpan | None) -> Locations | Stations:
    if request.select or (sources and request.has_locations):
        raise InputError("--select, --place and --at apply only to gridded files, not to a table.")
    if not sources and not request.has_locations:
        raise InputError("An input file, --place NAME or --at LON LAT is required; got none.")
    table_cells = read_table_cells(sources)
    locations = (
        read_locations(table_cells) if sources else parse_locations(request.at, request.place, request.elevation)
    )
    if locations is None or (table_cells and request.overrides.names):
        return read_stations(table_cells, years, request.overrides)
    if years or request.overrides != NO_OVERRIDES:
        raise InputError(
            f"{locations.description} gives only coordinates, so --years, --variable and --units cannot apply."
        )
    return locations


def _extract_boxes(climate: GriddedClimate, locations: Locations, years: YearSpan | None) -> Stations:
    """Return one station for each location and each combination of values of the extra dimensions."""
    span = climate.resolve_span(years)
    lon, lat = locations.coordinates.T
    rows = climate.lat.locate(lat)
    columns = climate.lon.locate(lon, True)
    is_outside = (rows < 0) | (columns < 0) | (np.array(locations.rejection_reasons) != "")
    if is_outside.any():
        name = locations.names[is_outside.argmax()]
        raise InputError(f"{climate.description} does not cover {name}. The longitude comes first.")
    extra_labels = [coordinate.to_numpy().tolist() for coordinate in climate.extra_coords.values()]
    normals = np.empty((*map(len, extra_labels), len(lon), 3, 12), np.float32)
    for tile, box_normals, _ in climate.iter_checked_tiles(span):
        *extra_slices, tile_rows, _ = tile.values()
        is_in_tile = (rows >= tile_rows.start) & (rows < tile_rows.stop)
        rows_in_tile = rows[is_in_tile] - tile_rows.start
        normals[*extra_slices, is_in_tile] = box_normals[..., rows_in_tile, columns[is_in_tile], :, :]
    normals = normals.reshape(-1, 3, 12)
    reasons = np.where(find_valid_locations(normals), "", "its box has a missing month or an impossible value").tolist()
    names = [": ".join(map(str, labels)) for labels in product(*extra_labels, locations.names)]
    if all(reasons):
        raise InputError(f"{climate.description}, {names[0]}: {reasons[0]}.")
    coordinates = np.resize(locations.coordinates, (len(names), 2))
    return Stations(names, normals, reasons, coordinates, climate.describe_period(years), climate.description)
