"""The sections of the climate half of the report."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from icoterra.fields.lattice import compute_box_areas
from icoterra.report import climate_items, globe_items, type_items
from icoterra.report.explorer import build_explorer_data
from icoterra.report.inputs import ClimateStudyInputs
from icoterra.report.items import ItemFactory, ReportSection
from icoterra.report.maps import Lines, trace_coastlines


def plan_climate_sections(inputs: ClimateStudyInputs, stamp: str) -> list[ReportSection]:
    coastlines = trace_coastlines(inputs.land_fraction)
    return [
        ReportSection("Land cover from climate", _plan_models(inputs), stamp),
        ReportSection("Land cover from the surroundings", _plan_globe(inputs, coastlines), stamp),
        ReportSection("Climate types", _plan_types(inputs, coastlines), stamp),
    ]


def plan_explorer(inputs: ClimateStudyInputs) -> Callable[[], dict[str, Any]]:
    """Return a function that builds the data of the interactive map, which shows the first scheme."""
    coastlines = trace_coastlines(inputs.land_fraction)
    count, periods = next(iter(inputs.type_maps.items()))
    types = inputs.classifier.schemes[str(count)]
    return partial(build_explorer_data, periods.isel(period=-1, drop=True), inputs.normals, types, coastlines)


def _plan_models(inputs: ClimateStudyInputs) -> list[ItemFactory]:
    thresholds = {
        name: pd.DataFrame([initial, *result.folds[0].history], columns=list(initial))
        for name, result in inputs.models.items()
        if (initial := result.initial_thresholds)
    }
    return [
        partial(climate_items.tabulate_models, inputs.models),
        partial(climate_items.plot_confusion_matrices, inputs.models),
        partial(climate_items.plot_thresholds, thresholds),
        partial(
            climate_items.tabulate_explained_variance,
            dict(inputs.method_scores),
            inputs.classifier_network,
            inputs.classifier.scores,
        ),
    ]


def _plan_globe(inputs: ClimateStudyInputs, coastlines: Lines) -> list[ItemFactory]:
    comparison = inputs.summary.globe_comparison
    first_grid = next(iter(comparison["models"]))
    return [
        partial(globe_items.tabulate_loss_ratios, comparison),
        partial(globe_items.tabulate_grid_pairs, comparison),
        partial(globe_items.plot_loss_changes, first_grid, inputs.summary.block_changes, coastlines),
    ]


def _plan_types(inputs: ClimateStudyInputs, coastlines: Lines) -> list[ItemFactory]:
    factories: list[ItemFactory] = []
    for index, (count, periods) in enumerate(inputs.type_maps.items()):
        types = inputs.classifier.schemes[str(count)]
        maps = periods.isel(period=-1, drop=True)
        land_fraction = inputs.land_fraction.sel(lat=maps["lat"], lon=maps["lon"], method="nearest").fillna(0)
        land_areas = compute_box_areas(maps["lat"], maps["lon"]) * land_fraction.to_numpy()
        factories += [
            partial(type_items.plot_type_map, count, maps["climate_type"], types, coastlines),
            partial(type_items.tabulate_types, count, types),
            partial(type_items.plot_type_climographs, count, types),
            partial(type_items.plot_cross_tables, count, maps, types, land_areas),
        ]
        if index > 0:
            continue
        if periods.sizes["period"] > 1:
            fields = periods["climate_type"]
            factories.append(partial(type_items.plot_type_changes, count, fields, types, coastlines, land_areas))
        factories.append(partial(type_items.plot_classic_maps, maps, coastlines))
    return factories
