"""Report items of the grids' quality metrics."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from icoterra.experiments.analysis.comparison import compute_ratios_to_minimum
from icoterra.grid import Grid
from icoterra.grid.features import FEATURES
from icoterra.report.items import FIGURE_WIDTH, ReportItem, add_top_legend, create_panels, format_table
from icoterra.report.labels import format_label, format_name
from icoterra.report.maps import MapView, locate_pixels_on_grid, trace_face_borders

_VIEW = MapView(320)


def plot_feature_maps(grid: Grid, features: pd.DataFrame) -> ReportItem:
    """Map each of the 14 `features`, on a colour scale from its minimum to its maximum."""
    figure = Figure((FIGURE_WIDTH, 6.4))
    positions = figure.add_gridspec(4, 4, left=0.01, right=0.99, bottom=0.01, top=0.94, wspace=0.04, hspace=0.3)
    for index, name in enumerate(FEATURES):
        ax = figure.add_subplot(positions[index])
        values = features[name].to_numpy()
        low = values.min()
        high = values.max()
        normalized = (values - low) / max(high - low, 1e-9 * abs(high), 1e-300)
        pixel_values = normalized[locate_pixels_on_grid(_VIEW, grid)]
        image = _VIEW.draw(ax, pixel_values, trace_face_borders(grid), cmap="cividis", vmin=0, vmax=1)
        ax.set_title(f"{format_label(name)}\n{low:.5g} to {high:.5g}", fontsize=8, pad=2)
    colorbar = figure.colorbar(image, figure.add_axes((0.6, 0.13, 0.3, 0.02)), orientation="horizontal")
    colorbar.set_ticks([0, 1], labels=["each map's lowest", "its highest"])
    caption = (
        "Each cell shows a measure's mean or standard deviation (std) over the field of view that is centred on it. "
        "A name with mmr is a cell's largest value over its smallest."
    )
    return ReportItem(f"feature-maps-{grid.name}", f"The 14 features: {grid.name}", caption, features, figure)


def tabulate_spreads(statistics: dict[str, dict[str, float]]) -> ReportItem:
    """Tabulate each grid's cell count and quality `statistics`."""
    table = pd.DataFrame({"grid": name, **values} for name, values in statistics.items())
    display_table = format_table(table, dict.fromkeys(table.columns[2:], ".4f") | {"cells": ",", "area_ratio": ".2f"})
    caption = (
        "A spread is the standard deviation over all pairs of neighbours (dis, as a share of its mean), gaps between "
        "them (angle, radians), walls (cwm) or cells (zsc). The area ratio is the largest cell's over the smallest's."
    )
    return ReportItem(
        "spreads", "Quality of each grid", caption, table, display_table=display_table.rename(columns=format_name)
    )


def plot_ratios_to_minimum(cells: dict[str, pd.DataFrame]) -> ReportItem:
    """Plot each statistic over its minimum among the grids. `cells` has each grid's metrics by cell."""
    table = compute_ratios_to_minimum(cells)
    figure, (ax,) = create_panels(1, 1, 3.8)
    for offset, name in zip(np.linspace(-0.2, 0.2, len(cells)), table, strict=True):
        label = f"{name} ({len(cells[name]):,} cells)"
        ax.plot(np.log2(table[name]), np.arange(len(table)) + offset, "o", markersize=4, label=label)
    exponents = range(int(np.log2(table.max(axis=None))) + 2)
    ax.set_xticks(exponents, [f"{2**exponent}" for exponent in exponents])
    ax.set_yticks(range(len(table)), table.index)
    ax.set(xlabel="ratio to the smallest among the grids", ylim=(len(table) - 0.5, -0.5))
    ax.grid(color="0.92")
    add_top_legend(figure, [ax], 3)
    caption = "Statistics over the whole sphere, on a logarithmic axis."
    return ReportItem("ratio-to-minimum", "Each measure over the best grid's", caption, table.reset_index(), figure)
