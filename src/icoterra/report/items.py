"""Report items, each a figure or a table with its caption and data, and the style of all figures."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from icoterra.files import write_atomically
from icoterra.io.tables import write_csv
from icoterra.report.fonts import FONT_FAMILY, measure_text_width
from icoterra.report.rendering import freeze_figure, write_figure

# Okabe and Ito's colours, which are colour-blind safe, plus five of Paul Tol's to cover twelve grids.
COLOURS: tuple[str, ...] = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
COLOURS += ("#332288", "#999933", "#882255", "#888888", "#44aa99")
_EAST_ASIAN_FONTS = re.compile("CJK|Source Han|WenQuanYi|PingFang|Hiragino|YaHei|Yu Gothic|Meiryo|Malgun|IPA.*Gothic")
FIGURE_WIDTH = 10  # inches
_NARROW_FIGURE_WIDTH = 4.4  # inches; its labels are legible on a phone
_MIN_INTERVAL_PANEL_WIDTH = 2.7  # inches
_FONT_SIZE = 9  # points
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.titley": 1,  # an automatic position would measure all tick labels again in each draw
    "axes.formatter.useoffset": False,
    "font.size": _FONT_SIZE,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
    "figure.dpi": 150,
    "text.hinting": "no_hinting",  # the page scales the images, so no pixel grid is worth aligning to
    "text.parse_math": False,  # user-defined names may contain dollar signs
}


@contextmanager
def apply_figure_style() -> Iterator[None]:
    """Apply the style to figures that are created and saved in this context. Missing glyphs raise no warning."""
    fallback_fonts = sorted({font.name for font in fontManager.ttflist if _EAST_ASIAN_FONTS.search(font.name)})
    style = _STYLE | {"font.family": [FONT_FAMILY, *fallback_fonts]}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@dataclass(frozen=True)
class ReportItem:
    """A figure or a table of the report."""

    name: str  # the stem of its file names
    title: str
    caption: str
    data: pd.DataFrame | None  # the plotted or tabulated values, if they are available
    figure: Figure | None = None
    display_table: pd.DataFrame | None = None  # if there is no figure: the formatted table
    rendered_files: Mapping[str, bytes] = field(default_factory=dict)  # instead of `figure`: file contents by suffix

    def save(self, directory: Path, stamp: str = "") -> "ReportItem":
        """Write the CSV, PNG and PDF files, with `stamp` in the figure's corner.

        Return a copy without the figure and the rows of `data`, which is cheap to pickle and suffices for the page.
        """
        if self.figure:
            save_figure(self.figure, [directory / f"{self.name}.{suffix}" for suffix in ("png", "pdf")], stamp)
        for suffix, content in self.rendered_files.items():
            with write_atomically(directory / f"{self.name}.{suffix}") as temporary_path:
                temporary_path.write_bytes(content)
        if self.data is not None:
            write_csv(self.data.assign(note=stamp) if stamp else self.data, directory / f"{self.name}.csv")
        return replace(self, data=None if self.data is None else pd.DataFrame(), figure=None, rendered_files={})


ItemFactory = Callable[[], ReportItem | Iterable[ReportItem]]


class ReportSection(NamedTuple):
    """A section of the page, with the factories of its items."""

    title: str
    factories: list[ItemFactory]
    stamp: str = ""  # a disclaimer that is printed on each figure
    experiment: str | None = None  # qualifies the names of the items


def save_figure(figure: Figure, paths: Iterable[Path], stamp: str) -> None:
    """Save the complete `figure` atomically to each of `paths`, with the text `stamp` in its bottom right corner."""
    figure.text(0.998, 0.002, stamp, ha="right", va="bottom", color="#b00020", fontsize=7)
    freeze_figure(figure, bottom_margin=0.13 if stamp else 0)
    for path in paths:
        write_figure(figure, path)


def create_panels(
    panel_count: int, max_columns: int, row_height: float, **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `panel_count` axes in row-major order. `row_height` is in inches."""
    column_count = min(max_columns, panel_count)
    row_count = math.ceil(panel_count / column_count)
    width = FIGURE_WIDTH * min(1, 0.25 + 0.4 * column_count)
    figure = Figure((width, row_count * row_height + 0.3), layout="constrained")
    axes = figure.subplots(row_count, column_count, squeeze=False, **subplot_options).ravel().tolist()
    for unused_ax in axes[panel_count:]:
        unused_ax.remove()
    return figure, axes[:panel_count]


def create_interval_panels(heights: Sequence[float], labels: Iterable[str]) -> tuple[Figure, list[Axes]]:
    """Return a figure for `draw_intervals`, as narrow as its `labels` permit, with axes of `heights` in inches."""
    label_width = max(measure_text_width(line, _FONT_SIZE) for label in labels for line in label.split("\n")) / 72
    width = max(_NARROW_FIGURE_WIDTH, label_width + _MIN_INTERVAL_PANEL_WIDTH)
    figure = Figure((width, sum(heights) + 0.55 * len(heights) + 0.4), layout="constrained")
    return figure, figure.subplots(len(heights), height_ratios=heights, squeeze=False).ravel().tolist()


def add_top_legend(figure: Figure, axes: Iterable[Axes], max_columns: int = 6) -> None:
    """Add one legend above all `axes`, with each of their labels once."""
    handles = {label: handle for ax in axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    column_width = max((measure_text_width(label, _FONT_SIZE) for label in handles), default=0) + 4.8 * _FONT_SIZE
    fitting_count = max(1, int(72 * figure.get_figwidth() / column_width))
    column_count = min(len(handles), max_columns, fitting_count)
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=column_count)


def draw_intervals(ax: Axes, table: pd.DataFrame, series: list[str]) -> None:
    """Draw each row of `table` as a marker at `value`, with a horizontal error bar from `low` to `high`.

    The column `name` is the label on the y axis. The column `table` is one of `series`, and selects the colour.
    """
    labels = list(dict.fromkeys(table["name"]))
    for series_name, rows in table.groupby("table", sort=False):
        series_index = series.index(series_name)
        offset = 0.6 * ((series_index + 0.5) / len(series) - 0.5)
        y = np.array([labels.index(label) for label in rows["name"]]) + offset
        bar_lengths = [rows["value"] - rows["low"], rows["high"] - rows["value"]]
        colour = COLOURS[series_index % len(COLOURS)]
        ax.errorbar(rows["value"], y, xerr=bar_lengths, fmt="o", markersize=4, color=colour, label=series_name)
    ax.locator_params("x", nbins=5)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def format_table(table: pd.DataFrame, formats: dict[str, str]) -> pd.DataFrame:
    """Convert `table` to strings, with the format specifications `formats` by column. Missing values become dashes."""

    def format_column(column: pd.Series) -> pd.Series:
        spec = formats.get(column.name, "")
        return column.map(lambda value: "–" if pd.isna(value) else format(value, spec))

    return table.apply(format_column)
