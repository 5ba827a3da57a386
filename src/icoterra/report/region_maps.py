"""The maps that `classify` and `change` draw."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from icoterra.climate.data.periods import UNSTATED_PERIOD
from icoterra.climate.maps import AREA_VARIABLE, iterate_map_slices
from icoterra.climate.regions import Region
from icoterra.climate.types.metadata import ClimateType
from icoterra.fields.lattice import Axis
from icoterra.report.basemap import LAND_COLOUR
from icoterra.report.class_maps import KOPPEN_COLOURS, MAP_PIXELS
from icoterra.report.framing import Framing, fit_region_views
from icoterra.report.map_sheet import NOVEL_COLOUR, LegendEntry, MapSheet, SheetBlock, SheetPanel
from icoterra.report.maps import MapView
from icoterra.version import __version__

_UNCHANGED_COLOUR = "#dedede"
_NOVEL_ENTRY = LegendEntry(NOVEL_COLOUR, "", "Novel climate")
_NO_DATA_ENTRY = LegendEntry(LAND_COLOUR, "", "No data")
_MIN_CLIPPED_BOX_HEIGHT = 0.04  # degrees; a finer lattice may have a better coastline than Natural Earth's
# The meaning of each letter of a Köppen class, by its first letter and its position.
_TEMPERATE_TERMS = {"s": "dry summer", "w": "dry winter", "f": "no dry season"}
_SUMMER_TERMS = {"a": "hot summer", "b": "warm summer", "c": "cold summer", "d": "very cold winter"}
_KOPPEN_TERMS: dict[str, tuple[str, list[dict[str, str]]]] = {
    "A": ("Tropical", [{"f": "rainforest", "m": "monsoon", "w": "savanna"}]),
    "B": ("Arid", [{"W": "desert", "S": "steppe"}, {"h": "hot", "k": "cold"}]),
    "C": ("Temperate", [_TEMPERATE_TERMS, _SUMMER_TERMS]),
    "D": ("Cold", [_TEMPERATE_TERMS, _SUMMER_TERMS]),
    "E": ("Polar", [{"T": "tundra", "F": "frost"}]),
}


class _Scheme(NamedTuple):
    variable: str
    title: str
    noun: str
    entries: list[LegendEntry]  # in the order of the class numbers


def plot_types_and_koppen(
    maps: xr.Dataset, types: Sequence[ClimateType], areas: Mapping[str, np.ndarray], region: Region | None, sea: bool
) -> Figure:
    """Plot the climate types and the Köppen classes.

    Args:
        maps: `climate_type`, `koppen` and `novel` on (..., lat, lon), with the attributes `period` and `inputs`.
        types: The types that `climate_type` numbers.
        areas: The (..., classes) km² of `climate_type` and of `koppen`. The legends of a single map list them.
        region: The region that the maps are clipped to.
        sea: Whether values over water are drawn.
    """
    slices = list(iterate_map_slices(maps))
    blocks = []
    for scheme in _list_schemes(types):
        panels = [
            SheetPanel(
                _join_labels(scheme.title, labels),
                map_slice[scheme.variable],
                map_slice["novel"] if scheme.variable == "climate_type" else None,
            )
            for labels, map_slice in slices
        ]
        km2 = areas[scheme.variable].reshape(len(slices), -1)
        columns = {"km²": map(_format_area, km2[0]), "share": _format_shares(km2[0])} if len(slices) == 1 else {}
        block = _build_block(scheme, panels, km2.sum(axis=0) > 0, columns)
        if not block.legend or (region and region.has_gap(km2.sum(axis=1).mean(), sea)):
            block = block._replace(legend=[*block.legend, _NO_DATA_ENTRY])
        blocks.append(block)
    period = _format_period(maps.attrs["period"])
    subtitle = f"Normals of {period}" if period else "The period of the normals is not stated"
    total_km2 = areas["climate_type"].sum()
    if len(slices) == 1 and total_km2:
        whole = f" of {_format_area(region.get_area(sea))}" if region and region.has_gap(total_km2, sea) else ""
        subtitle += f"; {_format_area(total_km2)}{whole} km²{'' if sea else ' of land'}"
    title = _build_title(region, "climate types and Köppen classes")
    column_count = 1 if len(slices) == 1 else 2 if len(slices) in (2, 4) else 3
    source = f"Data: {_strip_directories(maps.attrs['inputs'])}."
    return _plot_sheet(
        maps["climate_type"], region, sea or not total_km2, column_count, title, subtitle, blocks, source
    )


def plot_class_changes(maps: xr.Dataset, types: Sequence[ClimateType], region: Region | None, sea: bool) -> Figure:
    """Plot the `maps` of `change`. Each row has the classes before, those after, and the new ones where they differ."""
    attributes = maps.attrs
    earlier_role = "onto" if "inputs_onto" in attributes else "before"
    earlier_period, later_period = (_format_period(attributes[f"period_{role}"]) for role in (earlier_role, "after"))
    titles = {"before": _join_words("before", earlier_period), "after": _join_words("after", later_period)}
    blocks = [_build_change_block(maps, scheme, titles, sea) for scheme in _list_schemes(types)]
    title = _build_title(region, "change of climate")
    subtitle = f"From {earlier_period} to {later_period}" if earlier_period and later_period else "Before and after"
    model_names = " and ".join(dict.fromkeys(attributes[f"inputs_{role}"] for role in ("before", "after")))
    source = f"Data: {model_names}."
    if earlier_role == "onto":
        model_period = _format_period(attributes["period_before"])
        subtitle += f": observed normals, plus a model's change{f' since {model_period}' if model_period else ''}"
        source = f"Data: {attributes['inputs_onto']}, with the change in {model_names}."
    return _plot_sheet(maps["koppen_after"], region, sea, 3, title, subtitle, blocks, _strip_directories(source))


def _build_change_block(maps: xr.Dataset, scheme: _Scheme, titles: Mapping[str, str], sea: bool) -> SheetBlock:
    class_count = len(scheme.entries)
    box_areas = maps[AREA_VARIABLE].to_numpy()
    panels = []
    km2: dict[str, list[np.ndarray]] = {"before": [], "after": []}
    for labels, map_slice in iterate_map_slices(maps):
        fields = {role: map_slice[f"{scheme.variable}_{role}"] for role in km2}
        for role, field in fields.items():
            novel = map_slice[f"novel_{role}"] if scheme.variable == "climate_type" else None
            panels.append(SheetPanel(_join_labels(f"{scheme.title} {titles[role]}", labels), field, novel))
            class_numbers = field.fillna(0).to_numpy().astype(int).ravel()
            km2[role].append(np.bincount(class_numbers, box_areas.ravel(), class_count + 1)[1:])
        is_unchanged = fields["before"] == fields["after"]
        is_changed = (fields["after"].notnull() & ~is_unchanged).to_numpy()
        changed_fraction = box_areas[is_changed].sum(dtype=float) / (km2["after"][-1].sum() or 1)
        title = f"Difference: new {scheme.noun} on {changed_fraction:.1%} of the {'area' if sea else 'land'}"
        panels.append(SheetPanel(title, fields["after"].where(~is_unchanged, class_count + 1)))
    columns = {role: _format_shares(areas[0]) for role, areas in km2.items() if len(areas) == 1}
    block = _build_block(scheme, panels, np.any(km2["before"] + km2["after"], axis=0), columns)
    legend = [*block.legend, LegendEntry(_UNCHANGED_COLOUR, "", "Unchanged")]
    return block._replace(colours=[*block.colours, _UNCHANGED_COLOUR], legend=legend)


def _list_schemes(types: Sequence[ClimateType]) -> list[_Scheme]:
    type_entries = [LegendEntry(climate_type.colour, climate_type.code, climate_type.name) for climate_type in types]
    koppen_entries = [
        LegendEntry(colour, code, _describe_koppen_class(code)) for code, colour in KOPPEN_COLOURS.items()
    ]
    return [
        _Scheme("climate_type", "Climate types", "type", type_entries),
        _Scheme("koppen", "Köppen–Geiger", "class", koppen_entries),
    ]


def _describe_koppen_class(name: str) -> str:
    group, terms = _KOPPEN_TERMS[name[0]]
    return ", ".join(
        [group, *(terms_by_letter[letter] for terms_by_letter, letter in zip(terms, name[1:], strict=True))]
    )


def _build_block(
    scheme: _Scheme, panels: Sequence[SheetPanel], has_area: np.ndarray, columns: Mapping[str, Iterable[str]]
) -> SheetBlock:
    """Return a block whose legend lists the classes that have an area, with their values in `columns`."""
    is_listed = has_area
    if not has_area.any():  # all boxes lie at sea
        is_listed = np.isin(np.arange(len(has_area)) + 1, [panel.classes for panel in panels])
    rows = zip(is_listed, scheme.entries, *columns.values(), strict=True)
    legend = [entry._replace(values=values) for is_shown, entry, *values in rows if is_shown]
    if any(panel.novel is not None and (panel.novel == 1).any() for panel in panels):
        legend.append(_NOVEL_ENTRY)
    return SheetBlock(panels, [entry.colour for entry in scheme.entries], legend, list(columns))


def _plot_sheet(
    field: xr.DataArray,
    region: Region | None,
    sea: bool,
    column_count: int,
    title: str,
    subtitle: str,
    blocks: Sequence[SheetBlock],
    source: str,
) -> Figure:
    """Plot `blocks` in views of `region` or, if there is none, of the values of the (..., lat, lon) `field`."""
    if region:
        framing = fit_region_views(region.border)
    else:
        framing = Framing(MapView.from_field(MAP_PIXELS, field.max(field.dims[:-2])), [])
    is_coarse = np.diff(Axis.from_centres(field["lat"]).edges).max() > _MIN_CLIPPED_BOX_HEIGHT
    clip_to_land = bool(is_coarse) and not sea
    notes = [
        source,
        f"Classified with icoterra {__version__}.",
        "Coasts and borders: Natural Earth.",
        *([] if sea else ["Land and lakes: MODIS (NASA)."]),
        "Towns: GeoNames (CC BY 4.0). Lambert azimuthal equal-area projection."
        if framing.main.centre
        else "Equal Earth projection.",
        *(["Remote islets are counted, but not drawn."] if framing.has_omitted_parts else []),
    ]
    sheet = MapSheet(framing, region.border if region else None, clip_to_land, column_count)
    return sheet.plot(title, subtitle, blocks, " ".join(notes))


def _build_title(region: Region | None, subject: str) -> str:
    title = f"{region.name.replace('_', ' ')}: {subject}" if region else subject
    return title[0].upper() + title[1:]


def _join_labels(subject: str, labels: Mapping[str, Any]) -> str:
    return ", ".join([subject, *map(str, labels.values())])


def _join_words(role: str, period: str) -> str:
    return f"{role} ({period})" if period else role


def _format_period(period: str) -> str:
    """Return a result's `period` attribute for print: `period=1981-2010` becomes `1981–2010`."""
    return "" if period == UNSTATED_PERIOD else re.sub(r"(?<=\d{4})-(?=\d{4})", "–", re.sub(r"\w+=", "", period))


def _strip_directories(text: str) -> str:
    return re.sub(r"(?<!\S)[^\s,()]*[/\\](?=[^\s,/\\]+\.(?:nc4?|zarr|tiff?|gz)\b)", "", text)


def _format_area(km2: float) -> str:
    """Round to three significant digits, since the mask and the boxes give no more."""
    return f"{float(f'{km2:.3g}'):,.0f}" if km2 >= 0.5 else "<1"


def _format_shares(km2: np.ndarray) -> Iterator[str]:
    for fraction in km2 / (km2.sum() or 1):
        yield "–" if fraction == 0 else "<0.1%" if fraction < 0.0005 else f"{fraction:.1%}"
