"""Maps of classes, such as climate types, with their legends."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from icoterra.climate.rules import KOPPEN, TREWARTHA
from icoterra.climate.types.metadata import ClimateType
from icoterra.report.items import FIGURE_WIDTH
from icoterra.report.maps import Lines, MapView, sample_field

MAP_PIXELS = 1300
_MAX_MAP_HEIGHT = 6  # inches
_LEGEND_ROW_HEIGHT = 0.18  # inches
_LEGEND_ROW_CHARACTERS = 165


def _parse_palette(names: Sequence[str], hex_codes: str) -> dict[str, str]:
    return {name: f"#{code}" for name, code in zip(names, hex_codes.split(), strict=True)}


# The colours of Beck et al. (2018). Each Trewartha class has the colour of the most similar Köppen class.
KOPPEN_COLOURS = _parse_palette(
    KOPPEN,
    "0000ff 0078ff 46aafa ff0000 ff9696 f5a500 ffdc64 ffff00 c8c800 969600 96ff96 64c864 329632 c8ff50 64ff50 32c800 "
    "ff00ff c800c8 963296 966496 aaafff 5a78dc 4b50b4 320087 00ffff 37c8ff 007d7d 00465f b2b2b2 666666",
)
TREWARTHA_COLOURS = _parse_palette(
    TREWARTHA, "0000ff 46aafa 0078ff ff0000 f5a500 ffff00 96ff96 c8ff50 32c800 00ffff 007d7d b2b2b2 666666"
)


class Panel(NamedTuple):
    """One map. Its field has the dimensions (lat, lon)."""

    classes: xr.DataArray  # 1-based class numbers
    title: str = ""


class Group(NamedTuple):
    """Maps with a common legend."""

    panels: Sequence[Panel]
    colours: dict[str, str]  # by class name, in the order of the class numbers


def get_type_colours(types: Sequence[ClimateType]) -> dict[str, str]:
    """Return each type's colour by its legend label."""
    return {f"{climate_type.code}  {climate_type.name}": climate_type.colour for climate_type in types}


def draw_classes(ax: Axes, view: MapView, field: xr.DataArray, colours: Sequence[str], coastlines: Lines) -> None:
    """Draw a (lat, lon) `field` of 1-based class numbers."""
    classes = sample_field(view, field)
    view.draw(ax, classes, coastlines, cmap=ListedColormap(colours), vmin=0.5, vmax=len(colours) + 0.5)


def plot_class_maps(groups: Sequence[Group], coastlines: Lines, view: MapView | None = None) -> Figure:
    """Draw `groups` one below another. Each legend lists only the classes that occur in its maps."""
    view = view or MapView.from_field(MAP_PIXELS, groups[0].panels[0].classes)
    column_count = min(len(groups[0].panels), 2 if view.aspect < 0.9 else 3)
    map_height = min(_MAX_MAP_HEIGHT, view.aspect * FIGURE_WIDTH / column_count) + 0.35
    legends = [_build_legend(group) for group in groups]
    row_counts = [math.ceil(len(group.panels) / column_count) for group in groups]
    heights = [
        row_count * map_height + _LEGEND_ROW_HEIGHT * math.ceil(len(patches) / legend_columns) + 0.1
        for row_count, (patches, legend_columns) in zip(row_counts, legends, strict=True)
    ]
    figure = Figure((FIGURE_WIDTH, sum(heights)), layout="constrained")
    subfigures = figure.subfigures(len(groups), height_ratios=heights, squeeze=False)[:, 0]
    for subfigure, group, row_count, legend in zip(subfigures, groups, row_counts, legends, strict=True):
        _draw_group(subfigure, group, row_count, column_count, view, coastlines)
        patches, legend_columns = legend
        subfigure.legend(
            handles=patches, loc="outside lower center", ncols=legend_columns, fontsize=8, columnspacing=1.2
        )
    return figure


def _build_legend(group: Group) -> tuple[list[Patch], int]:
    """Return the legend's handles, and the number of columns that fit in the figure."""
    present_classes = np.unique(np.concatenate([panel.classes.to_numpy().ravel() for panel in group.panels]))
    patches = [
        Patch(facecolor=colour, edgecolor="0.3", linewidth=0.3, label=name)
        for number, (name, colour) in enumerate(group.colours.items(), 1)
        if number in present_classes
    ]
    max_label_length = max((len(str(patch.get_label())) for patch in patches), default=0)
    return patches, _LEGEND_ROW_CHARACTERS // (max_label_length + 8)


def _draw_group(
    subfigure: SubFigure, group: Group, row_count: int, column_count: int, view: MapView, coastlines: Lines
) -> None:
    for number, panel in enumerate(group.panels, 1):
        ax = subfigure.add_subplot(row_count, column_count, number, title=panel.title)
        draw_classes(ax, view, panel.classes, list(group.colours.values()), coastlines)
