"""Tile-by-tile classification of gridded normals, so that memory use does not depend on the lattice's size."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.data.gridded import GriddedClimate, TiledLattice, iter_index_batches
from icoterra.climate.data.periods import YearSpan
from icoterra.climate.land import BoxAreas, compute_land_areas
from icoterra.climate.results import MISSING_CLASS, PET_SOURCES, UNKNOWN_NOVELTY, ClassificationResult
from icoterra.climate.rules import KOPPEN, TREWARTHA, classify_trewartha
from icoterra.climate.types.metadata import ClimateType, SchemeName
from icoterra.errors import InputError
from icoterra.fields.lattice import compute_box_sizes
from icoterra.io.axes import WGS84, restore_cf_bounds
from icoterra.io.blocks import Selection
from icoterra.io.output import MemoryOutput, Output
from icoterra.threads import map_with_serial_blas

if TYPE_CHECKING:
    from icoterra.climate.regions import Region
    from icoterra.climate.types.classifier import Classifier

FORMAT = 1
AREA_VARIABLE = "km2"
_MAX_SLIVER_WIDTH_KM = 0.002  # a narrower overlap of a box with a region comes from rounded coordinates
Tile = tuple[Selection, dict[str, np.ndarray]]  # a block of the lattice, and each output variable's values in it


class _VariableSpec(NamedTuple):
    dtype: type
    fill_value: float
    attributes: dict[str, Any]
    leading_sizes: dict[Hashable, int]  # dimensions that precede those of the input


def _build_flag_spec(names: Sequence[str], first_value: int = 1, fill_value: int = MISSING_CLASS) -> _VariableSpec:
    """Describe a categorical variable with CF flag attributes."""
    meanings = " ".join(re.sub(r"[^\w.+-]+", "_", name).strip("_") for name in names)
    values = np.arange(first_value, first_value + len(names), dtype=np.int8)
    attributes = {"flag_values": values, "flag_meanings": meanings, "_FillValue": fill_value}
    return _VariableSpec(np.int8, fill_value, attributes, {})


class TiledMap(ABC):
    """Maps of classification results on a lattice, which are computed and written one tile at a time.

    Args:
        lattice: The boxes and any extra dimensions.
        types: The types of the scheme in use.
        card: The classifier's model card.
        period: The period of the normals, as text.
        region: Boxes outside it get no result, and areas count only what lies inside it.
        sea: Whether areas count water as well as land.
        sorted_axes: If true, the maps have ascending `lat` and `lon` instead of the input's coordinates.

    Attributes:
        classified_km2: With a `region`, the area that has results, averaged over the extra dimensions. Like `counts`,
            it is final only after the last tile.
    """

    def __init__(
        self,
        lattice: TiledLattice,
        types: Sequence[ClimateType],
        card: dict[str, Any],
        period: str,
        region: "Region | None",
        sea: bool,
        sorted_axes: bool = False,
    ) -> None:
        self.lattice = lattice
        self.types = types
        self.card = card
        self.period = period
        self.region = region
        self.sea = sea
        self.counts = Counter(cells_classified=0, cells_with_estimated_pet=0, cells_novel=0, cells_refused=0)
        self.classified_km2 = 0.0
        self._source_coordinates = None if sorted_axes else lattice.source_coordinates
        self._latest_areas: tuple[slice, BoxAreas] | None = None
        self._variable_specs = {
            "climate_type": _build_flag_spec([climate_type.name for climate_type in self.types]),
            "koppen": _build_flag_spec(KOPPEN),
            "trewartha": _build_flag_spec(TREWARTHA),
            "land_cover": _build_flag_spec(CLASSES),
            "pet_source": _build_flag_spec(PET_SOURCES),
            "fraction": _VariableSpec(np.float32, np.nan, {"units": "1"}, {"class": len(CLASSES)}),
            "confidence": _VariableSpec(np.float32, np.nan, {"units": "1"}, {}),
            "novel": _build_flag_spec(["known", "novel"], first_value=0, fill_value=UNKNOWN_NOVELTY),
        }

    @property
    def template(self) -> xr.Dataset:
        """The output's coordinates, legend and CRS, without the map variables."""
        legend_coordinates = {"class": list(CLASSES), "type": np.arange(1, len(self.types) + 1)}
        legend = {
            f"climate_{field}": ("type", [getattr(climate_type, field) for climate_type in self.types])
            for field in ("name", "code", "colour")
        }
        template = xr.Dataset(legend | {"crs": ((), np.int8(0), WGS84)}, self.lattice.coordinates | legend_coordinates)
        return self._source_coordinates.restore(template) if self._source_coordinates else restore_cf_bounds(template)

    @property
    def attributes(self) -> dict[str, Any]:
        """The output's global attributes. The cell counts are final only after the last tile."""
        return {
            "Conventions": "CF-1.8",
            "icoterra_format": FORMAT,
            "model": self.card["title"],
            "inputs": ", ".join(self.lattice.source_names),
            "period": self.period,
            **({"region": self.region.name} if self.region else {}),
            **self.counts,
        }

    @abstractmethod
    def _iterate_tiles(self) -> Iterator[Tile]:
        """Yield the results of each tile, in layers from `_allocate_layers`."""

    def classify_tiles(self) -> Iterator[Tile]:
        """Classify one tile at a time, updating `counts` and `classified_km2`."""
        *extra_sizes, _, _ = self.lattice.sizes.values()
        for selection, layers in self._iterate_tiles():
            is_classified = layers["climate_type"] != MISSING_CLASS
            is_pet_estimated = layers["pet_source"] == PET_SOURCES.index("estimated") + 1
            self.counts["cells_classified"] += int(is_classified.sum())
            self.counts["cells_with_estimated_pet"] += int(is_pet_estimated.sum())
            self.counts["cells_novel"] += int((layers["novel"] == 1).sum())
            if self.region:
                self.classified_km2 += (is_classified * self.compute_areas(selection)).sum() / math.prod(extra_sizes)
            yield selection, layers
        if self.region and not self.counts["cells_classified"]:
            raise InputError(f"There are no values inside {self.region.name} in {self.lattice.description}.")

    def _allocate_layers(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return {
            name: np.full((*spec.leading_sizes.values(), *shape), spec.fill_value, spec.dtype)
            for name, spec in self._variable_specs.items()
        }

    def _get_box_areas(self, rows: slice) -> BoxAreas:
        if not self._latest_areas or self._latest_areas[0] != rows:
            self._latest_areas = rows, self._compute_box_areas(rows)
        return self._latest_areas[1]

    def _compute_box_areas(self, rows: slice) -> BoxAreas:
        edges = self.lattice.lat.edges[rows], self.lattice.lon.edges
        if not self.region:
            return compute_land_areas(*edges)
        areas = compute_land_areas(*edges, self.region.border)
        heights, widths = compute_box_sizes(self.lattice.lat, self.lattice.lon)
        full_areas = np.minimum(np.outer(heights[rows], widths), self.region.get_area(sea=True))
        is_sliver = areas.total < _MAX_SLIVER_WIDTH_KM * np.sqrt(full_areas)
        return BoxAreas(*(np.where(is_sliver, 0, values) for values in areas))

    def compute_areas(self, selection: Selection) -> np.ndarray:
        """Return the (rows, columns) area in km² that each box of a tile counts for."""
        areas = self._get_box_areas(selection["lat"])
        return areas.total if self.sea else areas.land

    def find_region_boxes(self, selection: Selection) -> np.ndarray:
        """Return the (rows, columns) mask of the boxes of a tile that overlap the region."""
        return self._get_box_areas(selection["lat"]).total > 0

    def write_tiles(self, tiles: Iterator[Tile], output: Output, names: Collection[str] | None = None) -> None:
        """Write the variables `names` of `tiles` to `output`; by default, all variables."""
        source = self._source_coordinates
        sizes = self.lattice.sizes
        if source:
            extra_sizes = dict(list(sizes.items())[:-2])
            sizes = extra_sizes | {axis.dim: axis.coordinate.size for axis in source}
        variables = {
            name: output.add_variable(
                name, spec.leading_sizes | sizes, spec.dtype, spec.attributes | {"grid_mapping": "crs"}
            )
            for name, spec in self._variable_specs.items()
            if names is None or name in names
        }
        if names is None or AREA_VARIABLE in names:
            long_name = ("area" if self.sea else "area of land") + (" inside the region" if self.region else "")
            attributes = {"long_name": long_name, "units": "km2", "grid_mapping": "crs"}
            lattice_sizes = dict(list(sizes.items())[-2:])
            variables[AREA_VARIABLE] = output.add_variable(AREA_VARIABLE, lattice_sizes, np.float32, attributes)
        for selection, layers in tiles:
            *extra_slices, rows, _ = selection.values()
            for name, variable in variables.items():
                values, slices = (layers[name], extra_slices) if name in layers else (self.compute_areas(selection), [])
                output_rows, values = source.restore_rows(rows, values) if source else (rows, values)
                variable[..., *slices, output_rows, :] = values
        output.attributes.update(self.attributes)

    def to_dataset(self, names: Collection[str] | None = None) -> xr.Dataset:
        """Classify all tiles, and return the variables `names` in memory; by default, all variables."""
        output = MemoryOutput()
        self.write_tiles(self.classify_tiles(), output, names)
        return xr.decode_cf(self.template.assign(output.variables).assign_attrs(output.attributes)).load()

    def tabulate_tile(self, selection: Selection, layers: dict[str, np.ndarray]) -> pd.DataFrame:
        """Return one row per classified cell of a tile, with the same result columns as a station table."""
        lattice = self.lattice
        source = lattice.source_coordinates
        coordinates = {dim: coordinate.to_numpy() for dim, coordinate in lattice.extra_coords.items()}
        coordinates["lat"] = source.lat.coordinate.to_numpy()[lattice.lat.source_indices]
        coordinates["lon"] = source.lon.coordinate.to_numpy()[lattice.lon.source_indices]
        cell_indices = np.nonzero(layers["climate_type"])
        labels = {
            dim: coordinates[dim][dim_slice][indices]
            for (dim, dim_slice), indices in zip(selection.items(), cell_indices, strict=True)
        }
        fields = {name: layers[name].T[cell_indices[::-1]] for name in ClassificationResult._fields}
        results = ClassificationResult(**fields).to_table(self.types)
        table = pd.DataFrame({"lon": labels["lon"], "lat": labels["lat"]} | labels).join(results)
        provenance = {"period": self.period, "inputs": lattice.description}
        table = table.assign(**{name: value for name, value in provenance.items() if name not in labels})
        table[AREA_VARIABLE] = self.compute_areas(selection)[cell_indices[-2:]].astype(np.float32)
        return table


class LatticeClassifier(TiledMap):
    """Applies a classifier to gridded normals. A cell with a missing or invalid value stays missing, and is counted.

    Args:
        climate: The gridded input.
        years: The first and last year to average, or None for the input's default.
        classifier: The classifier to apply.
        scheme: The name of one of its schemes.
        use_pet: If false, PET is estimated even where `climate` has it.
        sorted_axes, region, sea: As for `TiledMap`.
    """

    def __init__(
        self,
        climate: GriddedClimate,
        years: YearSpan | None,
        classifier: "Classifier",
        scheme: SchemeName,
        use_pet: bool = True,
        sorted_axes: bool = False,
        region: "Region | None" = None,
        sea: bool = False,
    ) -> None:
        types = classifier.get_scheme(scheme).types
        super().__init__(climate, types, classifier.card, climate.describe_period(years), region, sea, sorted_axes)
        self._climate = climate
        self._span = climate.resolve_span(years)
        self._classifier = classifier
        self._scheme = scheme
        self._use_pet = use_pet

    def _iterate_tiles(self) -> Iterator[Tile]:
        for selection, normals, is_valid in self._climate.iter_checked_tiles(self._span):
            is_selected = is_valid & self.find_region_boxes(selection) if self.region else is_valid
            layers = self._classify_tile(normals, is_selected, self._climate.lat.centres[selection["lat"]])
            del normals  # free the memory before the next tile is read
            yield selection, layers
        self.counts["cells_refused"] = self._climate.rejected_cell_count

    def _classify_tile(self, normals: np.ndarray, is_valid: np.ndarray, lat: np.ndarray) -> dict[str, np.ndarray]:
        layers = self._allocate_layers(is_valid.shape)

        def classify_batch(cell_indices: tuple[np.ndarray, ...]) -> None:
            batch = np.ascontiguousarray(normals[cell_indices])
            if not self._use_pet:
                batch[:, 2] = np.nan
            results = ClassificationResult.from_normals(batch, self._classifier, self._scheme)._asdict()
            results["trewartha"] = classify_trewartha(batch, lat[cell_indices[-2]]) + 1
            for name, values in results.items():
                layers[name][..., *cell_indices] = values.T

        map_with_serial_blas(classify_batch, iter_index_batches(np.flatnonzero(is_valid), is_valid.shape))
        return layers


def classify_maps(normals: xr.Dataset, classifier: "Classifier", scheme: SchemeName = None) -> xr.Dataset:
    """Classify gridded `normals` that are already in memory. They may be another planet's, so areas are left out."""
    tiled_map = LatticeClassifier(GriddedClimate([("the normals", normals)]), None, classifier, scheme)
    return tiled_map.to_dataset([*ClassificationResult._fields, "trewartha"])


def iterate_map_slices(maps: xr.Dataset) -> Iterator[tuple[dict[str, Any], xr.Dataset]]:
    """Yield each (lat, lon) slice of (..., lat, lon) `maps`, preceded by its labels along the extra dimensions."""
    field = next(variable for variable in maps.values() if variable.dims[-2:] == ("lat", "lon"))
    extra_dims = field.dims[:-2]
    for index in np.ndindex(field.shape[:-2]):
        map_slice = maps.isel(dict(zip(extra_dims, index, strict=True)))
        yield {str(dim): map_slice[dim].item() for dim in extra_dims}, map_slice
