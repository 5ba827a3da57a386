"""Transitions of climate types and Köppen classes between two sets of normals."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from icoterra.climate.areas import compute_area_changes, cross_tabulate_areas
from icoterra.climate.data.delta import apply_delta_change, check_baseline_periods
from icoterra.climate.data.gridded import GriddedClimate
from icoterra.climate.data.inputs import Inputs, Request, open_climates
from icoterra.climate.data.periods import UNSTATED_PERIOD, YearSpan, format_span, parse_span
from icoterra.climate.data.variables import Overrides
from icoterra.climate.maps import AREA_VARIABLE, FORMAT, LatticeClassifier, iterate_map_slices
from icoterra.climate.regions import Region, RegionInput, load_region
from icoterra.climate.rules import KOPPEN
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER, SchemeName
from icoterra.errors import InputError, format_truncated_list
from icoterra.fields.lattice import compute_box_areas

_MAP_VARIABLES = ("climate_type", "koppen", "confidence", "novel")
_EARTH_AREA_KM2 = 510e6


class Change(NamedTuple):
    """The result of `change`. Areas are in km². Each table has a column per extra dimension, such as scenario.

    Attributes:
        maps: A Dataset of `climate_type`, `koppen`, `confidence` and `novel`, with the suffixes `_before` and
            `_after`, and of `km2`.
        types: A DataFrame of `before`, `after` and `km2`, with one row per pair of types that occurs.
        koppen: The same for Köppen classes.
        areas: A DataFrame of `type`, `before`, `after`, `lost`, `gained`, and `novel`, the novel part of `after`.
        projected: The normals of `onto` with the change added, or None without `onto`.
    """

    maps: xr.Dataset
    types: pd.DataFrame
    koppen: pd.DataFrame
    areas: pd.DataFrame
    projected: xr.Dataset | None


class ChangeOptions(NamedTuple):
    """The arguments of `change` that have these names, with `region` loaded."""

    onto: Inputs | None
    allow_period_mismatch: bool
    region: Region | None
    sea: bool


def change(
    before: Inputs,
    after: Inputs,
    model: Path | str = SHIPPED_CLASSIFIER,
    types: SchemeName = None,
    *,
    select_before: Mapping[str, Any] | None = None,
    select_after: Mapping[str, Any] | None = None,
    onto: Inputs | None = None,
    allow_period_mismatch: bool = False,
    region: RegionInput | None = None,
    sea: bool = False,
    variables: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
) -> Change:
    """Map where climate types and Köppen classes change, and tabulate the area of each transition.

    Args:
        before: Gridded normals or a time series for the earlier period, as for `classify`.
        after: The same for the later period, on the same lattice. It may be the same file.
        model: The path of a classifier that the pipeline saved.
        types: The name of one of the model's schemes, as for `classify`.
        select_before: One value of an extra dimension of `before`, such as `{"period": "2015-2034"}`, or the years of
            a time series, such as `{"years": "1961-1990"}`.
        select_after: The same for `after`. Dimensions that are not selected, such as scenario, are kept.
        onto: Observed normals, on any lattice. They replace `before`; with the change from `before` to `after` added,
            they replace `after`.
        allow_period_mismatch: Whether to accept `onto` if the middle of its period is over 15 years from that of
            `before`.
        region: A country or polygons, as for `classify`. The maps are cropped to it, and areas count what lies inside.
        sea: Whether areas count water too. By default each box counts by its fraction of land, and the maps of a
            global input leave out the open sea.
        variables: The variable names in `before` and `after`, such as `{"tmp": "air"}`.
        units: Units that replace missing or wrong ones, such as `{"pre": "mm/day"}`.

    Returns:
        The maps, on the coordinates of `before` or of `onto`, and tables of areas in km². Only boxes that are
        classified in both periods are counted. The attributes `period_before`, `period_after` and `period_onto` of
        the maps record the periods.

    Example:
        >>> result = icoterra.change("1961-1990.nc", "1991-2020.nc")
        >>> result.types.query("before != after").nlargest(5, "km2")
    """
    overrides = Overrides(variables or {}, units or {})
    requests = [build_request(before, overrides, select_before), build_request(after, overrides, select_after)]
    options = ChangeOptions(onto, allow_period_mismatch, None if region is None else load_region(region, sea), sea)
    result, _ = compute_change(requests, Classifier.load(model), types, options)
    return result


def compute_change(
    requests: Sequence[Request], classifier: Classifier, types: SchemeName, options: ChangeOptions
) -> tuple[Change, xr.Dataset]:
    """Return the result of `change`, and its maps on ascending `lat` and `lon` for plotting.

    `requests` holds the request for the earlier period and that for the later one.
    """
    onto, allow_period_mismatch, region, sea = options
    if allow_period_mismatch and onto is None:
        raise InputError("--allow-period-mismatch applies only with --onto.")
    # A model's change is interpolated from boxes outside the region too.
    before_request, after_request = (replace(request, region=region if onto is None else None) for request in requests)
    type_names = [climate_type.name for climate_type in classifier.get_scheme(types).types]
    create_classifier = partial(
        LatticeClassifier, classifier=classifier, scheme=types, sorted_axes=True, region=region, sea=sea
    )
    with _open_gridded(before_request) as before, _open_gridded(after_request) as after:
        _check_distinct_inputs(before, after, before_request, after_request)
        _check_same_coordinates(before, after)
        attributes = {
            "icoterra_format": FORMAT,
            "model": classifier.card["title"],
            **({"region": region.name} if region else {}),
            **_describe_input("before", before, before_request.years),
            **_describe_input("after", after, after_request.years),
        }
        if onto is None:
            projected = None
            source_coordinates = before.source_coordinates
            use_pet = "pet" in before.variables and "pet" in after.variables
            earlier = create_classifier(before, before_request.years, use_pet=use_pet)
            later = create_classifier(after, after_request.years, use_pet=use_pet)
        else:
            with _open_gridded(Request(onto, region=region)) as observed:
                spans = before.find_spans(before_request.years), observed.find_spans(None)
                do_periods_match = check_baseline_periods(*spans, allow_period_mismatch)
                attributes |= _describe_input("onto", observed, None)
                baseline = observed.load_normals(None)
            source_coordinates = observed.source_coordinates
            projected = apply_delta_change(
                baseline, before.load_normals(before_request.years), after.load_normals(after_request.years)
            )
            later_spans = after.find_spans(after_request.years)
            if do_periods_match and len(later_spans) == 1:
                projected.attrs["period"] = format_span(later_spans[0])
            projected_description = f"{observed.description} with the change added"
            earlier = create_classifier(GriddedClimate([(observed.description, baseline)]), None)
            later = create_classifier(GriddedClimate([(projected_description, projected)]), None)
        maps = _merge_maps(earlier, later).assign_attrs(attributes)
    if region:
        classified_areas = maps[AREA_VARIABLE].where(maps["koppen_after"].notnull()).sum(["lat", "lon"], dtype=float)
        region.report_gap(classified_areas.mean().item(), sea)
    type_transitions, koppen_transitions, areas = _tabulate_transitions(maps, type_names)
    if projected is not None:
        projected = source_coordinates.restore(projected).assign_attrs(attributes)
    return Change(source_coordinates.restore(maps), type_transitions, koppen_transitions, areas, projected), maps


def _describe_input(role: str, climate: GriddedClimate, years: YearSpan | None) -> dict[str, str]:
    """Return the attributes that record the source and the period of one input."""
    period = climate.describe_period(years)
    spans = climate.find_spans(years)
    if len(spans) == 1 and parse_span(period) != spans[0]:
        labels = [] if period == UNSTATED_PERIOD else [period]
        period = ", ".join([format_span(spans[0]), *labels])
    return {f"inputs_{role}": climate.description, f"period_{role}": period}


def build_request(inputs: Inputs, overrides: Overrides, select: Mapping[str, Any] | None) -> Request:
    """Return the request for one period. The key `years` of `select` is a span of years, not a dimension."""
    selection = dict(select or {})
    years = selection.pop("years", None)
    if isinstance(years, str):
        span = parse_span(years)
        if not span:
            raise InputError(f"years must have the form FIRST-LAST, such as years=1961-1990; got {years!r}.")
        years = span
    return Request(inputs, years, overrides, selection)


@contextmanager
def _open_gridded(request: Request) -> Iterator[GriddedClimate]:
    with open_climates(request) as climate:
        if not isinstance(climate, GriddedClimate):
            raise InputError(
                f"The inputs of change must be gridded; {climate.description} is a table. Use classify on each table."
            )
        yield climate


def _check_distinct_inputs(
    before: GriddedClimate, after: GriddedClimate, before_request: Request, after_request: Request
) -> None:
    """Raise `InputError` if both periods select the same part of the same files."""
    if not before_request.files or before.source_names != after.source_names:
        return
    if replace(before_request, inputs=None) != replace(after_request, inputs=None):
        return
    choices = "; ".join(
        f"{dim} has {', '.join(map(str, coordinate.values[:4]))}" for dim, coordinate in before.extra_coords.items()
    )
    example = f"AXIS=VALUE ({choices})" if choices else "years=FIRST-LAST"
    raise InputError(
        f"before and after must differ; both are {before.description}. "
        f"Select a part of each with --before and --after {example}."
    )


def _check_same_coordinates(before: GriddedClimate, after: GriddedClimate) -> None:
    if not before.has_same_lattice(after):
        raise InputError(
            f"before and after must have the same lattice; {before.description} and {after.description} are on "
            "different lattices. To compare a model with observations, pass two of the model's periods, and the "
            "observations with --onto."
        )
    for dim in set(before.extra_coords) & set(after.extra_coords):
        before_values = before.extra_coords[dim].to_numpy()
        after_values = after.extra_coords[dim].to_numpy()
        if not np.array_equal(before_values, after_values):
            raise InputError(
                f"before and after must have the same values of {dim}; got {format_truncated_list(before_values)} "
                f"against {format_truncated_list(after_values)}. Select one with --before {dim}=VALUE and --after."
            )


def _merge_maps(earlier: LatticeClassifier, later: LatticeClassifier) -> xr.Dataset:
    """Merge both periods' maps on the earlier lattice, masking every box that either leaves unclassified."""
    lattice = {**earlier.lattice.lat.to_coordinates("lat"), **earlier.lattice.lon.to_coordinates("lon")}
    before = earlier.to_dataset([*_MAP_VARIABLES, AREA_VARIABLE]).assign_coords(lattice)
    after = later.to_dataset(_MAP_VARIABLES).assign_coords(lattice)
    is_valid = before["climate_type"].notnull() & after["climate_type"].notnull()
    if not is_valid.any():
        raise InputError("before and after must have valid normals in at least one common box; they have none.")
    is_covered = is_valid.any([dim for dim in is_valid.dims if dim not in ("lat", "lon")])
    covered_km2 = (compute_box_areas(is_valid["lat"], is_valid["lon"]) * is_covered).sum()
    if not earlier.sea:
        is_land = before[AREA_VARIABLE] > 0
        if covered_km2 and not (is_land & is_covered).any():
            raise InputError(f"{earlier.lattice.description} has no values on land. To count the sea, give --sea.")
        if covered_km2 > _EARTH_AREA_KM2 / 2:
            is_valid &= is_land
    maps = after.drop_vars([*_MAP_VARIABLES, "lat_bnds", "lon_bnds"], errors="ignore").drop_attrs(deep=False)
    for name in _MAP_VARIABLES:
        for suffix, dataset in (("before", before), ("after", after)):
            maps[f"{name}_{suffix}"] = dataset[name].where(is_valid).transpose(..., "lat", "lon")
            maps[f"{name}_{suffix}"].encoding = dataset[name].encoding | {"zlib": True}
    maps[AREA_VARIABLE] = before[AREA_VARIABLE]
    maps[AREA_VARIABLE].encoding["zlib"] = True
    return maps


def _tabulate_transitions(maps: xr.Dataset, type_names: list[str]) -> list[pd.DataFrame]:
    """Return the tables `types`, `koppen` and `areas` of `Change`."""
    cross_tabulate = partial(cross_tabulate_areas, box_areas=maps[AREA_VARIABLE].to_numpy())
    tables_per_slice = []
    for labels, map_slice in iterate_map_slices(maps):
        types_after = map_slice["climate_type_after"]
        type_transitions = cross_tabulate(map_slice["climate_type_before"], types_after, type_names, type_names)
        koppen_transitions = cross_tabulate(map_slice["koppen_before"], map_slice["koppen_after"], KOPPEN, KOPPEN)
        novelty = cross_tabulate(types_after, map_slice["novel_after"] + 1, type_names, ["known", "novel"])
        # A classifier of format 1 has no novelty detection.
        novel_areas = novelty["novel"] if map_slice["novel_after"].count() else np.nan
        areas = compute_area_changes(type_transitions).assign(novel=novel_areas).reset_index(names="type")
        tables = (_to_long_table(type_transitions), _to_long_table(koppen_transitions), areas)
        tables_per_slice.append([table.assign(**labels)[[*labels, *table]] for table in tables])
    return [pd.concat(slice_tables, ignore_index=True) for slice_tables in zip(*tables_per_slice, strict=True)]


def _to_long_table(transitions: pd.DataFrame) -> pd.DataFrame:
    return transitions.rename_axis(index="before", columns="after").stack().reset_index(name="km2").query("km2 > 0")
