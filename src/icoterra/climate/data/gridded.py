"""Normals from NetCDF, Zarr, GeoTIFF or a Dataset: precomputed ones, or means of a series such as CRU TS."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from icoterra.climate.data.normals import CLIMATOLOGY_PERIOD, UNITS, UNITS_GIVEN_ATTRIBUTE, build_normals_dataset
from icoterra.climate.data.periods import (
    MIXED_PERIODS_MESSAGE,
    YearSpan,
    check_climatology_span,
    choose_default_span,
    format_span,
    parse_span,
)
from icoterra.climate.data.plausibility import UnitCheck, find_valid_locations
from icoterra.climate.data.rasters import is_raster, label_raster, parse_variable_name
from icoterra.climate.data.series import ClimateSeries, PartWithSteps
from icoterra.climate.data.variables import (
    EXTREMES,
    KEY_COLUMNS,
    NO_OVERRIDES,
    VARIABLE_ALIASES,
    VARIABLES,
    Overrides,
    find_variables,
    get_unique_field_name,
)
from icoterra.errors import InputError, describe_inputs, format_truncated_list, prefix_errors
from icoterra.fields.coordinates import SourceCoordinates, is_same_lattice
from icoterra.fields.lattice import Axis
from icoterra.io.axes import find_lattice_fields
from icoterra.io.blocks import Selection, iterate_blocks
from icoterra.io.time_series import NamedDataset, SeriesPart, Source, check_same_coordinates, open_sources
from icoterra.io.times import NO_YEAR, read_time_steps

MAX_BYTES = 2**32  # of normals that are held in memory
_MAX_TILE_CELLS = 2**21
_MAX_BATCH_SIZE = 2**15


class _Candidates(NamedTuple):
    """The fields of one source that could be one variable."""

    source_name: str
    dataset: xr.Dataset
    fields: dict[str, xr.DataArray]


class TiledLattice:
    """A lattice with any extra dimensions, divided into tiles of full rows.

    Args:
        lat: The sorted latitudes.
        lon: The sorted longitudes.
        extra_coords: The coordinate of each dimension other than time, latitude and longitude.
        source_coordinates: The coordinates that results are returned on.
        source_names: The inputs, for messages and metadata.
    """

    def __init__(
        self,
        lat: Axis,
        lon: Axis,
        extra_coords: dict[Hashable, xr.DataArray],
        source_coordinates: SourceCoordinates,
        source_names: list[str],
    ) -> None:
        self.lat = lat
        self.lon = lon
        self.extra_coords = extra_coords
        self.source_coordinates = source_coordinates
        self.source_names = source_names
        self.description = describe_inputs(source_names)

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The length of each extra dimension, then of `lat` and `lon`."""
        extra_sizes = {dim: len(coordinate) for dim, coordinate in self.extra_coords.items()}
        return extra_sizes | {"lat": len(self.lat.centres), "lon": len(self.lon.centres)}

    @property
    def tile_row_count(self) -> int:
        return max(1, _MAX_TILE_CELLS // len(self.lon.centres))

    @property
    def coordinates(self) -> dict[Any, Any]:
        extra_coords = {dim: coordinate.variable for dim, coordinate in self.extra_coords.items()}
        return {**extra_coords, **self.lat.to_coordinates("lat"), **self.lon.to_coordinates("lon")}

    def iter_selections(self) -> Iterator[Selection]:
        """Yield full rows, counted from the input's first, so that tiles match the chunks of input and result."""
        row_count = len(self.lat.centres)
        is_descending = self.lat.source_indices[0] > self.lat.source_indices[-1]
        for tile in iterate_blocks(self.sizes, max(_MAX_TILE_CELLS, len(self.lon.centres))):
            rows = tile["lat"]
            yield tile | {"lat": slice(row_count - rows.stop, row_count - rows.start)} if is_descending else tile


class GriddedClimate(TiledLattice):
    """The climate variables of one or more datasets on one lattice, read one tile at a time.

    Args:
        datasets: Each with the name of its source.
        overrides: The names and units that the user gave.
        select: One value for each of some extra dimensions, such as `scenario`.

    Attributes:
        rejected_cell_count: Boxes with a missing month or an impossible value, once `iter_checked_tiles` has ended.
    """

    def __init__(
        self,
        datasets: Sequence[NamedDataset],
        overrides: Overrides = NO_OVERRIDES,
        select: Mapping[str, Any] | None = None,
    ) -> None:
        select = select or {}
        self.rejected_cell_count = 0
        self._selection_labels = [f"{dim}={value}" for dim, value in select.items()]
        source_names = [source_name for source_name, _ in datasets]
        description = describe_inputs(source_names)
        with prefix_errors(description):
            for dim, value in select.items():
                datasets = _select_label(datasets, dim, value)
        candidates = _find_candidates(datasets, overrides)
        with prefix_errors(description):
            variables = _choose_variables(candidates, overrides)
        parts = {variable: [_open_part(variable, source) for source in candidates[variable]] for variable in variables}
        all_parts = [part for variable in variables for part, _ in parts[variable]]
        first = all_parts[0]
        source_coordinates = SourceCoordinates.from_field(first.dataset, first.source_field)
        self.confirmed_unit_variables = {*overrides.units} | {
            variable
            for variable in variables
            if all(UNITS_GIVEN_ATTRIBUTE in part.field.attrs for part, _ in parts[variable])
        }
        with prefix_errors(description):
            self._series = {name: ClimateSeries(name, parts[name], overrides.get_unit(name)) for name in variables}
            self.is_climatology = self._series["pre"].is_climatology
            if any(series.is_climatology != self.is_climatology for series in self._series.values()):
                raise InputError(MIXED_PERIODS_MESSAGE)
            check_same_coordinates(all_parts, is_same_lattice)
        extra_coords = {
            dim: coordinate
            for series in self._series.values()
            for dim, coordinate in series.storage.extra_coords.items()
        }
        super().__init__(first.lat, first.lon, extra_coords, source_coordinates, source_names)
        self._labels = [*select.values(), *_list_text_labels(first.source_field)]
        self.input_units = {variable: series.input_unit for variable, series in self._series.items()}
        declared_spans = {
            steps.year_range or parse_span(str(part.dataset.attrs.get("period")))
            for variable in variables
            for part, steps in parts[variable]
        }
        self._declared_span = declared_spans.pop() if len(declared_spans) == 1 else None

    def has_same_lattice(self, other: "GriddedClimate") -> bool:
        return is_same_lattice((self.lat, self.lon), (other.lat, other.lon))

    @property
    def variables(self) -> list[str]:
        return [name for name in VARIABLES if name != "pet" or name in self._series]

    def resolve_span(self, requested_span: YearSpan | None) -> YearSpan | None:
        """Return the years to average. For precomputed normals, return the period that they declare, if any."""
        with prefix_errors(self.description):
            if self.is_climatology:
                check_climatology_span(requested_span, self._declared_span)
                return self._declared_span
            if requested_span:
                return requested_span
            spans = [series.find_full_year_span() for series in self._series.values()]
            first_year = max(first for first, _ in spans)
            last_year = min(last for _, last in spans)
            if first_year > last_year:
                raise InputError(f"there is no year in which {' and '.join(self._series)} have every month")
            return choose_default_span(first_year, last_year)

    def find_spans(self, requested_span: YearSpan | None) -> list[YearSpan]:
        """Return the periods that the normals represent, if the input states any.

        Precomputed normals may state them in labels such as `period=1981-2010`, in attributes, or in their file names.
        """
        resolved_span = self.resolve_span(requested_span)
        if not self.is_climatology and resolved_span:
            return [resolved_span]
        label_spans = {parse_span(str(label)) for label in self._labels}
        name_spans = {parse_span(Path(source_name).name) for source_name in self.source_names}
        for spans in (label_spans, {resolved_span}, name_spans):
            if known_spans := sorted(span for span in spans if span):
                return known_spans
        return []

    def describe_period(self, requested_span: YearSpan | None) -> str:
        """Return the years and the `select` values, for the metadata of a result."""
        span = self.resolve_span(requested_span)
        if not span and self._selection_labels:
            return ", ".join(self._selection_labels)
        return ", ".join([format_span(span), *self._selection_labels])

    def load_normals(self, years: YearSpan | None) -> xr.Dataset:
        """Return `tmp` and `pre` on (month, ..., lat, lon), in memory. A box with an impossible value is NaN."""
        values = _allocate_normals((2, 12, *self.sizes.values()), self.description)
        for tile, normals, is_valid in self.iter_checked_tiles(self.resolve_span(years)):
            values[:, :, *tile.values()] = np.where(is_valid, np.moveaxis(normals, [-2, -1], [0, 1])[:2], np.nan)
        dims = ("month", *self.sizes)
        fields = {
            name: (dims, field, {"units": UNITS[name], UNITS_GIVEN_ATTRIBUTE: 1})
            for name, field in zip(("tmp", "pre"), values, strict=True)
        }
        return xr.Dataset(fields, {"month": np.arange(1, 13), **self.coordinates})

    def iter_checked_tiles(self, span: YearSpan | None) -> Iterator[tuple[Selection, np.ndarray, np.ndarray]]:
        """Yield each tile of `sizes`, its (..., 3, 12) normals and the mask of its valid boxes.

        A wrong unit is detected from all boxes together, so its `InputError` is raised after the last tile.
        """
        unit_check = UnitCheck(self.confirmed_unit_variables, self.input_units)
        self.rejected_cell_count = 0
        has_valid_cell = False
        for tile, normals in self.iter_tiles([span]):
            box_normals = np.moveaxis(normals[0], [0, 1], [-2, -1])
            is_valid = np.zeros(box_normals.shape[:-2], bool)
            cells_with_data = np.flatnonzero(~np.isnan(np.fmax.reduce(normals[0, :2], axis=(0, 1))))
            for cells in iter_index_batches(cells_with_data, is_valid.shape):
                batch = box_normals[cells]
                rows, columns = cells[-2:]
                unit_check.add(batch, self.lon.centres[tile["lon"]][columns], self.lat.centres[tile["lat"]][rows])
                is_valid[cells] = find_valid_locations(batch)
            self.rejected_cell_count += len(cells_with_data) - int(is_valid.sum())
            has_valid_cell |= bool(is_valid.any())
            yield tile, box_normals, is_valid
            del normals, box_normals  # free them before the next tile is read
        with prefix_errors(self.description):
            unit_check.check()
            if not has_valid_cell:
                raise InputError("no cell has 12 valid months of tmp and pre. If a unit is wrong, use --units")

    def iter_tiles(self, spans: Sequence[YearSpan | None]) -> Iterator[tuple[Selection, np.ndarray]]:
        """Yield each tile of `sizes` and its (spans, 3, 12, ...) normals in °C and mm per month. PET may be NaN."""
        year_spans = [(NO_YEAR, NO_YEAR)] if self.is_climatology else [span for span in spans if span]
        with prefix_errors(self.description):
            for series in self._series.values():
                series.check_coverage(year_spans)
        for tile in self.iter_selections():
            tile_shape = [indices.stop - indices.start for indices in tile.values()]
            normals = np.zeros((len(year_spans), 3, 12, *tile_shape), np.float32)
            for variable, series in self._series.items():
                variable_index = VARIABLES.index("tmp" if variable in EXTREMES else variable)
                series.accumulate_means(year_spans, tile, normals[:, variable_index])
            if "tmp" not in self._series:
                normals[:, 0] /= len(EXTREMES)
            if "pet" not in self._series:
                normals[:, 2] = np.nan
            yield tile, normals
            del normals  # free it before the next tile is allocated
        with prefix_errors(self.description):
            for series in self._series.values():
                series.storage.report_out_of_range()


def iter_index_batches(flat_indices: np.ndarray, shape: tuple[int, ...]) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield `flat_indices` into an array of `shape` as index tuples of limited length."""
    for start in range(0, len(flat_indices), _MAX_BATCH_SIZE):
        yield np.unravel_index(flat_indices[start : start + _MAX_BATCH_SIZE], shape)


def _allocate_normals(shape: tuple[int, ...], description: str) -> np.ndarray:
    byte_count = 4 * np.prod(shape, dtype=float)
    if byte_count > MAX_BYTES:
        raise InputError(
            f"{description}: normals of shape {shape} need {byte_count / 2**30:.3g} GiB, over the limit of "
            f"{MAX_BYTES / 2**30:g} GiB; coarsen or crop the data."
        )
    return np.empty(shape, np.float32)


def _select_label(datasets: Sequence[NamedDataset], dim: str, value: object) -> list[NamedDataset]:
    """Select `value` along `dim` in the datasets that have it. Labels are compared as text, as the CLI gives them."""
    if not any(dim in dataset.dims for _, dataset in datasets):
        available_dims = format_truncated_list(datasets[0][1].dims, 8)
        raise InputError(f"there is no axis {dim} to select along, only {available_dims}")
    selected = []
    for source_name, dataset in datasets:
        if dim in dataset.dims:
            labels = dataset[dim].to_numpy().astype(str).tolist()
            matches = [index for index, label in enumerate(labels) if label in (str(value), f"{value}.0")]
            if len(matches) != 1:
                raise InputError(f"{dim}={value} must name one of {format_truncated_list(labels, 8)}")
            dataset = dataset.isel({dim: matches[0]}, drop=True)
        selected.append((source_name, dataset))
    return selected


def _list_text_labels(field: xr.DataArray) -> list[str]:
    """Return the values of the text coordinates of `field`, including scalar ones."""
    coordinates = [coordinate for coordinate in field.coords.values() if coordinate.dtype.kind in "OSU"]
    return [label for coordinate in coordinates for label in coordinate.to_numpy().flat if isinstance(label, str)]


def _find_candidates(datasets: Sequence[NamedDataset], overrides: Overrides) -> dict[str, list[_Candidates]]:
    """Return, for each variable, the sources that have a field which could be that variable."""
    candidates: dict[str, list[_Candidates]] = {}
    for source_name, dataset in datasets:
        with prefix_errors(source_name):
            fields = find_lattice_fields(dataset)
        for variable, names in find_variables(fields, overrides).items():
            matching_fields = {name: fields[name] for name in names}
            candidates.setdefault(variable, []).append(_Candidates(source_name, dataset, matching_fields))
    return candidates


def _choose_variables(available: Mapping[str, object], overrides: Overrides) -> list[str]:
    """Return the variables to read: `tmp` or else both extremes, `pre`, and `pet` if it is available."""
    if key_columns := [key for key in overrides.names if key in KEY_COLUMNS]:
        raise InputError(f"--variable {key_columns[0]}=NAME names a column of a table, and cannot apply to a lattice")
    if missing_names := [name for variable, name in overrides.names.items() if variable not in available]:
        raise InputError(f"there is no variable named {missing_names[0]} on a latitude–longitude lattice")
    uses_extremes = "tmp" not in available and set(EXTREMES) <= set(available)
    required = [*EXTREMES, "pre"] if uses_extremes else ["tmp", "pre"]
    for variable in required:
        if variable not in available:
            aliases = format_truncated_list(VARIABLE_ALIASES[variable].split(), 6)
            raise InputError(
                f"there is no {variable}: no variable is named {aliases}. Name it with --variable {variable}=NAME"
            )
    return [*required, "pet"] if "pet" in available else required


def _open_part(variable: str, candidates: _Candidates) -> PartWithSteps:
    source_name, dataset, fields = candidates
    with prefix_errors(source_name):
        field = fields[get_unique_field_name(variable, list(fields))]
        part = SeriesPart(source_name, dataset, field, Axis.from_centres)
        return part, read_time_steps(dataset, part.time_name)


@contextmanager
def open_datasets(
    sources: Sequence[Source], overrides: Overrides = NO_OVERRIDES, scratch_directory: Path | None = None
) -> Iterator[list[NamedDataset]]:
    """As `open_sources`, with each GeoTIFF labelled from its file name, or skipped if that names no variable."""

    def is_climate_file(path: Path) -> bool:
        return not is_raster(path) or parse_variable_name(path, overrides) is not None  # not WorldClim's elevation

    with open_sources(sources, scratch_directory, is_climate_file) as datasets:
        if not datasets:
            raise InputError(
                f"{sources[0]}: a GeoTIFF's name must give the variable and month, as in wc2.1_10m_tavg_01.tif."
            )
        labelled_datasets = []
        for source_name, dataset in datasets:
            if is_raster(path := Path(source_name)):
                with prefix_errors(source_name):
                    dataset = label_raster(dataset, path, overrides)
            labelled_datasets.append((source_name, dataset))
        yield labelled_datasets


def read_normals(
    paths: Sequence[Path],
    periods: Sequence[int],
    years: int = 30,
    scratch_directory: Path | None = None,
    overrides: Overrides = NO_OVERRIDES,
) -> xr.Dataset:
    """Return the normals in `paths`, in the layout that `climate.data.normals` describes.

    Args:
        paths: Files, Zarr stores or directories of them.
        periods: The last year of each mean. Precomputed normals ignore it.
        years: The number of years in each mean.
        scratch_directory: Where gzipped files are decompressed.
        overrides: The names and units that the user gave.
    """
    with open_datasets(paths, overrides, scratch_directory) as datasets:
        climate = GriddedClimate(datasets, overrides)
        if climate.extra_coords:
            extra_dims = format_truncated_list(climate.extra_coords)
            raise InputError(f"{climate.description}: training takes one climate, so select one value of {extra_dims}.")
        periods = [CLIMATOLOGY_PERIOD] if climate.is_climatology else sorted(periods)
        # If one tile covers everything, this array is never written, and so uses no memory.
        normals = _allocate_normals((len(periods), 3, 12, *climate.sizes.values()), climate.description)
        for tile, values in climate.iter_tiles([(last_year - years + 1, last_year) for last_year in periods]):
            if values.shape == normals.shape:
                normals = values
            else:
                normals[..., tile["lat"], tile["lon"]] = values
        fields = {name: normals[:, VARIABLES.index(name)] for name in climate.variables}
        return build_normals_dataset(
            fields, periods, climate.lat, climate.lon, climate.confirmed_unit_variables, climate.input_units
        )
