"""Report items of climate types: maps, climographs, and comparisons with the classic schemes and between periods.

`type_count` is the requested number of types, which the file names contain. A scheme may have fewer types.
`land_areas` has the km² of land in each (lat, lon) box.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from icoterra.climate.areas import compute_area_changes, cross_tabulate_areas
from icoterra.climate.data.classes import CLASSES
from icoterra.climate.data.variables import VARIABLES
from icoterra.climate.rules import GROUP_OF_KOPPEN, KOPPEN_GROUPS, TREWARTHA
from icoterra.climate.types.metadata import ClimateType
from icoterra.report.class_maps import (
    KOPPEN_COLOURS,
    MAP_PIXELS,
    TREWARTHA_COLOURS,
    Group,
    Panel,
    get_type_colours,
    plot_class_maps,
)
from icoterra.report.climographs import plot_climographs, wrap_title
from icoterra.report.items import ReportItem, create_panels, format_table
from icoterra.report.labels import format_name
from icoterra.report.maps import Lines, MapView


def plot_type_map(type_count: int, field: xr.DataArray, types: Sequence[ClimateType], coastlines: Lines) -> ReportItem:
    figure = plot_class_maps([Group([Panel(field)], get_type_colours(types))], coastlines)
    caption = "Listed from warm to cold."
    return ReportItem(f"map-types{type_count}", f"{len(types)} climate types", caption, _tabulate_field(field), figure)


def _tabulate_field(field: xr.DataArray) -> pd.DataFrame:
    return field.to_series().dropna().astype(int).reset_index()


def _build_classic_schemes(maps: xr.Dataset) -> dict[str, tuple[xr.DataArray, Sequence[str]]]:
    """Return by scheme its field of 1-based class numbers and its class names. Köppen's classes are grouped."""
    groups = GROUP_OF_KOPPEN[maps["koppen"].fillna(1).astype(int) - 1] + 1
    koppen = maps["koppen"].copy(data=groups).where(maps["koppen"].notnull())
    return {"Köppen": (koppen, KOPPEN_GROUPS), "Trewartha": (maps["trewartha"], TREWARTHA)}


def plot_classic_maps(maps: xr.Dataset, coastlines: Lines) -> list[ReportItem]:
    items = []
    for name, title, colours in (("koppen", "Köppen", KOPPEN_COLOURS), ("trewartha", "Trewartha", TREWARTHA_COLOURS)):
        rows = _tabulate_field(maps[name])
        rows[name] = np.array(list(colours))[rows[name] - 1]
        figure = plot_class_maps([Group([Panel(maps[name])], colours)], coastlines)
        items.append(ReportItem(f"map-{name}", f"{title}'s classes", "From the same normals.", rows, figure))
    return items


def plot_cross_tables(
    type_count: int, maps: xr.Dataset, types: Sequence[ClimateType], land_areas: np.ndarray
) -> ReportItem:
    figure, axes = create_panels(2, 2, 0.8 + 0.2 * len(types), sharey="all")
    tables = {}
    for ax, (title, (field, names)) in zip(axes, _build_classic_schemes(maps).items(), strict=True):
        areas = cross_tabulate_areas(maps["climate_type"], field, list(get_type_colours(types)), names, land_areas)
        tables[title] = areas
        percentages = 100 * areas.div(areas.sum(axis=1), axis=0)
        image = ax.imshow(percentages, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="none")
        ax.set_xticks(range(len(names)), names, fontsize=7)
        ax.set_yticks(range(len(types)), areas.index, fontsize=7)
        ax.set_title(title)
    figure.colorbar(image, ax=axes, label="share of the type's area (%)")
    data = pd.concat({title: areas.stack() for title, areas in tables.items()}, names=["scheme", "type", "class"])
    title = f"{len(types)} types against the classic schemes"
    return ReportItem(
        f"cross-types{type_count}", title, "Each row adds up to 100%.", data.reset_index(name="km2"), figure
    )


def plot_type_climographs(type_count: int, types: Sequence[ClimateType]) -> ReportItem:
    normals = np.array([climate_type.climograph for climate_type in types])
    titles = [wrap_title(name) for name in get_type_colours(types)]
    spread = np.array([climate_type.spread for climate_type in types])
    levels = [climate_type.number for climate_type in types], (50, 10, 90), range(1, 13)
    index = pd.MultiIndex.from_product(levels, names=["type", "percentile", "month"])
    percentiles = np.hstack([normals[:, None], spread])  # (types, 3 percentiles, 3 variables, 12 months)
    data = pd.DataFrame(percentiles.mT.reshape(-1, 3), index, VARIABLES).reset_index()
    figure = plot_climographs(normals, titles, spread=spread)
    caption = (
        "Walter–Lieth diagrams of the medians by area, with summer in the middle of the year. Bands and whiskers span "
        "the middle 80% of a type's area."
    )
    return ReportItem(f"climographs-types{type_count}", f"Climographs of the {len(types)} types", caption, data, figure)


def tabulate_types(type_count: int, types: Sequence[ClimateType]) -> ReportItem:
    table = pd.DataFrame(
        {
            "type": climate_type.number,
            "code": climate_type.code,
            "name": climate_type.name,
            "colour": climate_type.colour,
            "share of land": climate_type.share,
            "°C": np.mean(climate_type.climograph[0]),
            "mm/year": np.sum(climate_type.climograph[1]),
            "definition": climate_type.definition,
            **dict(zip(CLASSES, climate_type.cover, strict=True)),
        }
        for climate_type in types
    )
    display_table = format_table(
        table.drop(columns=["colour", *CLASSES]), {"share of land": ".1%", "°C": "z.1f", "mm/year": ",.0f"}
    )
    display_table["main cover"] = [
        ", ".join(f"{format_name(name)} {fraction:.0%}" for name, fraction in row.nlargest(2).items())
        for _, row in table[list(CLASSES)].iterrows()
    ]
    caption = "Temperature and precipitation are those of the typical climograph."
    return ReportItem(f"types{type_count}", f"The {len(types)} types", caption, table, display_table=display_table)


def plot_type_changes(
    type_count: int, fields: xr.DataArray, types: Sequence[ClimateType], coastlines: Lines, land_areas: np.ndarray
) -> list[ReportItem]:
    """Map and tabulate the changes between the first and the last period of the (period, lat, lon) `fields`."""
    before = fields.isel(period=0, drop=True)
    after = fields.isel(period=-1, drop=True)
    first_year, last_year = fields["period"].to_numpy()[[0, -1]]
    period_text = f"between the periods that end in {first_year} and {last_year}"
    colours = get_type_colours(types)
    transitions = cross_tabulate_areas(before, after, list(colours), list(colours), land_areas)
    changed_fraction = 1 - np.trace(transitions) / transitions.to_numpy().sum()
    caption = f"{changed_fraction:.1%} of the land changed its type {period_text}. It is coloured by its new type."
    new_types = after.where(before.notnull() & (before != after))
    figure = plot_class_maps([Group([Panel(new_types)], colours)], coastlines, MapView.from_field(MAP_PIXELS, after))
    data = transitions.rename_axis(index="before", columns="after").stack().reset_index(name="km2")
    areas = compute_area_changes(transitions).rename_axis("type").reset_index()
    display_table = format_table(areas, dict.fromkeys(areas.columns[1:], ",.0f"))
    return [
        ReportItem(f"moves-types{type_count}", "Where types moved", caption, data, figure),
        ReportItem(
            f"areas-types{type_count}", "Area of each type", f"km², {period_text}.", areas, display_table=display_table
        ),
    ]
