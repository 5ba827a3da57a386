"""A page of class maps with a title, legends and a source line. Positions are in inches from the top left."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import shapely
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D, ScaledTranslation

from icoterra.report.basemap import Basemap
from icoterra.report.fonts import measure_text_width
from icoterra.report.framing import INSET_ASPECT, Framing
from icoterra.report.items import FIGURE_WIDTH
from icoterra.report.maps import MapView, format_degrees, locate_pixels_on_lattice

NOVEL_COLOUR = "none"  # marks the legend's entry for hatching
_DPI = 250
_MAX_PIXEL_COUNT = 1500  # along a map's longer side
_MARGIN = 0.2
_TICK_LABEL_WIDTH = 0.38
_GAP = 0.12
_TITLE_HEIGHT = 0.26
_TICK_LABEL_HEIGHT = 0.2
_INSET_TITLE_HEIGHT = 0.14
_MAX_PANEL_HEIGHT = 5.6
_LEGEND_ROW_HEIGHT = 0.17
_LEGEND_SIZE = 8  # points
_SWATCH_WIDTH = 0.2
_SOURCE_SIZE = 6.5  # points
_HATCH_PERIOD = 9  # pixels


class SheetPanel(NamedTuple):
    """One map. Its fields have the dimensions (lat, lon), and all panels have one lattice."""

    title: str
    classes: xr.DataArray  # 1-based indices into the colours of its block
    novel: xr.DataArray | None = None  # the map is hatched where this is 1


class LegendEntry(NamedTuple):
    colour: str
    code: str
    label: str
    values: Sequence[str] = ()  # right-aligned after the label


class SheetBlock(NamedTuple):
    """Maps with a common legend."""

    panels: Sequence[SheetPanel]
    colours: Sequence[str]
    legend: Sequence[LegendEntry]
    value_headings: Sequence[str] = ()


class MapSheet:
    """Lays out blocks of maps one below another or, if each is one compact map, side by side.

    Args:
        framing: The views of each map.
        border: The region that data is clipped to, or None.
        clip_to_land: Whether data is hidden over the sea and large lakes.
        column_count: Maps in each row of a block.
    """

    def __init__(
        self, framing: Framing, border: shapely.Geometry | None, clip_to_land: bool, column_count: int
    ) -> None:
        aspect = framing.main.aspect
        self._column_count = column_count
        self._is_side_by_side = column_count == 1 and aspect > 0.63
        self._indent = _TICK_LABEL_WIDTH if framing.main.centre else 0
        block_width = (FIGURE_WIDTH - 2 * _MARGIN) / (2 if self._is_side_by_side else 1) - self._indent
        self._block_width = block_width - (_GAP if self._is_side_by_side else 0)
        self._panel_width = min((self._block_width + _GAP) / column_count - _GAP, _MAX_PANEL_HEIGHT / aspect)
        self._inset_width = min(2.2, (self._panel_width + _GAP / 2) / max(2, len(framing.insets)) - _GAP / 2)

        def build_basemap(view: MapView, width: float) -> Basemap:
            pixel_count = min(_MAX_PIXEL_COUNT, round(_DPI * width * max(1, view.aspect)))
            return Basemap(replace(view, pixel_count=pixel_count), width, border, clip_to_land)

        self._main = build_basemap(framing.main, self._panel_width)
        self._insets = [build_basemap(view, self._inset_width) for view in framing.insets]
        self._pixel_indices: dict[Basemap, np.ndarray] = {}
        self._figure = Figure((FIGURE_WIDTH, 1), _DPI)
        top_left = ScaledTranslation(0, 1, self._figure.transFigure)  # type: ignore[arg-type]
        self._transform = Affine2D().scale(1, -1) + self._figure.dpi_scale_trans + top_left
        self._axes_boxes: dict[Axes, tuple[float, float, float, float]] = {}

    def plot(self, title: str, subtitle: str, blocks: Sequence[SheetBlock], source: str) -> Figure:
        """Return the figure. Call it once."""
        left = _MARGIN + self._indent
        title_size = min(15, 15 * 72 * (FIGURE_WIDTH - left - _MARGIN) / measure_text_width(title, 17))
        self._add_text(left, 0.38, title, fontsize=title_size, weight="bold")
        self._add_text(left, 0.62, subtitle, fontsize=10, color="0.3")
        top = bottom = 0.78
        for index, block in enumerate(blocks):
            if self._is_side_by_side:
                bottom = max(bottom, self._add_block(block, left + index * (FIGURE_WIDTH / 2 - _MARGIN), top))
            else:
                bottom = self._add_block(block, left, bottom)
        for line in textwrap.wrap(source, 185):
            bottom += 0.125
            self._add_text(left, bottom, line, fontsize=_SOURCE_SIZE, color="0.35")
        height = bottom + _MARGIN
        self._figure.set_figheight(height)
        for ax, (x, y, box_width, box_height) in self._axes_boxes.items():
            ax.set_position(
                (x / FIGURE_WIDTH, 1 - (y + box_height) / height, box_width / FIGURE_WIDTH, box_height / height)
            )
        return self._figure

    def _add_text(self, x: float, baseline: float, text: str, **options: Any) -> None:
        self._figure.text(x, baseline, text, transform=self._transform, **options)

    def _add_block(self, block: SheetBlock, left: float, top: float) -> float:
        """Draw `block`, and return the position of its bottom."""
        palette = (255 * to_rgba_array(["none", *block.colours])).round().astype(np.uint8)
        map_height = self._panel_width * self._main.view.aspect
        inset_top = _TITLE_HEIGHT + map_height + (_TICK_LABEL_HEIGHT if self._main.view.centre else 0.04)
        inset_top += _INSET_TITLE_HEIGHT if self._insets else 0
        row_height = inset_top + (self._inset_width * INSET_ASPECT + 0.06 if self._insets else 0)
        for index, panel in enumerate(block.panels):
            row, column = divmod(index, self._column_count)
            x = left + column * (self._panel_width + _GAP)
            y = top + row * row_height
            ax = self._add_map(self._main, panel, palette, x, y + _TITLE_HEIGHT, self._panel_width)
            title_size = min(10, 10 * 72 * self._panel_width / measure_text_width(panel.title, 10.2))
            ax.set_title(panel.title, loc="left", pad=4, fontsize=title_size)
            self._main.draw_graticule(ax, label_latitudes=column == 0)
            for inset_index, inset in enumerate(self._insets):
                inset_left = x + inset_index * (self._inset_width + _GAP / 2)
                ax = self._add_map(inset, panel, palette, inset_left, y + inset_top, self._inset_width)
                ax.set_title(_describe_centre(inset.view), loc="left", pad=2.5, fontsize=7, color="0.35")
        row_count = math.ceil(len(block.panels) / self._column_count)
        return self._add_legend(block, left, top + row_count * row_height + 0.04) + 0.12

    def _add_map(
        self, basemap: Basemap, panel: SheetPanel, palette: np.ndarray, x: float, y: float, width: float
    ) -> Axes:
        view = basemap.view
        if basemap not in self._pixel_indices:
            self._pixel_indices[basemap] = locate_pixels_on_lattice(view, panel.classes)

        def sample_pixels(field: xr.DataArray) -> np.ndarray:
            return np.append(field.fillna(0).to_numpy().astype(np.int8), 0)[self._pixel_indices[basemap]]

        colours = palette[sample_pixels(panel.classes)]
        if panel.novel is not None:
            rows, columns = np.nonzero(view.places.mask)
            colours[((rows + columns) % _HATCH_PERIOD < 2) & (sample_pixels(panel.novel) == 1)] = 0, 0, 0, 255
        ax = self._figure.add_axes((0, 0, 1, 1))
        self._axes_boxes[ax] = x, y, width, width * view.aspect
        basemap.draw(ax, colours)
        basemap.draw_labels(ax)
        return ax

    def _add_legend(self, block: SheetBlock, left: float, top: float) -> float:
        """Draw the legend as a table in as many columns as fit, and return the position of its bottom."""

        def measure_column(texts: Sequence[str]) -> float:
            return max(measure_text_width(text, _LEGEND_SIZE) for text in texts) / 72 + 0.14

        value_widths = [
            measure_column([heading, *(entry.values[index] for entry in block.legend if entry.values)])
            for index, heading in enumerate(block.value_headings)
        ]
        label_start = _SWATCH_WIDTH + measure_column([entry.code for entry in block.legend])
        label_end = label_start + measure_column([entry.label for entry in block.legend]) - 0.12
        value_ends = label_end + np.cumsum(value_widths)
        column_width = label_end + sum(value_widths) + 0.25
        row_count = math.ceil(len(block.legend) / max(1, (self._block_width + 0.25) // column_width))
        heading_rows = 1 if block.value_headings else 0
        for index, entry in enumerate(block.legend):
            column, row = divmod(index, row_count)
            x = left + column * column_width
            baseline = top + (heading_rows + row + 0.8) * _LEGEND_ROW_HEIGHT
            hatch = "//////" if entry.colour == NOVEL_COLOUR else None
            swatch = Rectangle((x, baseline - 0.105), _SWATCH_WIDTH, 0.125, transform=self._transform, hatch=hatch)
            self._figure.add_artist(swatch).set(facecolor=entry.colour, edgecolor="0.2", linewidth=0.3)
            self._add_text(x + _SWATCH_WIDTH + 0.07, baseline, entry.code, fontsize=_LEGEND_SIZE)
            self._add_text(x + label_start, baseline, entry.label, fontsize=_LEGEND_SIZE)
            for end, value in zip(value_ends, entry.values, strict=False):
                self._add_text(x + end, baseline, value, fontsize=_LEGEND_SIZE, ha="right")
            if row == 0 and entry.values:
                for end, heading in zip(value_ends, block.value_headings, strict=True):
                    self._add_text(
                        x + end, baseline - _LEGEND_ROW_HEIGHT, heading, fontsize=7, ha="right", color="0.35"
                    )
        return top + (heading_rows + row_count) * _LEGEND_ROW_HEIGHT


def _describe_centre(view: MapView) -> str:
    lon, lat = np.round(view.centre or (0, 0))
    return f"{format_degrees(lat, 'NS')}, {format_degrees((lon + 180) % 360 - 180, 'EW')}"
