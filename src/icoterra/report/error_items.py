"""Report items of experiments with an error in every cell: its maps, and its regression on cell quality."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator

from icoterra.grid import Grid
from icoterra.report.items import ReportItem, create_panels, format_table
from icoterra.report.maps import MapView, locate_pixels_on_grid, trace_face_borders

_VIEW = MapView(640)


def plot_error_maps(grids: list[Grid], tables: list[pd.DataFrame]) -> ReportItem:
    """Map the column `error` of each grid's table of cells, on one logarithmic colour scale."""
    column_count, row_height = (3, 2.1) if len(grids) in (3, 5, 6) else (2, 2.8)
    figure, axes = create_panels(len(grids), column_count, row_height)
    data = pd.concat(table.assign(grid=grid.name) for grid, table in zip(grids, tables, strict=True))
    low, high = 100 * data["error"].quantile([0.005, 0.995])
    norm = LogNorm(max(low, high / 100, 1e-3), max(high, 1.01 * low, 2e-3), clip=True)
    for ax, grid, table in zip(axes, grids, tables, strict=True):
        percentages = 100 * table["error"].to_numpy().clip(1e-9)[locate_pixels_on_grid(_VIEW, grid)]
        image = _VIEW.draw(ax, percentages, trace_face_borders(grid), cmap="magma_r", norm=norm)
        ax.set_title(f"{grid.name}, {len(grid):,} cells")
    ticks = LogLocator(subs=(1, 1.5, 2, 3, 5, 7))
    colorbar = figure.colorbar(image, ax=axes, label="error (%)", shrink=0.7, ticks=ticks, format="%g")
    colorbar.minorticks_off()
    caption = (
        "Each cell's test error, over all seeds, whatever metric ranks the grids. Lines are the borders of the grid's "
        "faces. Equal Earth maps."
    )
    return ReportItem("error-maps", "Where each grid hurts", caption, data, figure)


def tabulate_across_grids(result: dict[str, Any]) -> Iterator[ReportItem]:
    """Yield the held-out scores and the weights in a `result` of `fit_across_grids`."""
    predictor_labels = {"features": "cell quality", "seams": "seams alone", "position": "latitude alone"}
    skill = pd.DataFrame(
        {"unseen grid": grid_name}
        | {f"R², {predictor_labels[kind]}": scores["r2"] for kind, scores in grid_scores.items()}
        | {"rank correlation, cell quality": grid_scores["features"]["rank_correlation"]}
        for grid_name, grid_scores in result["held_out"].items()
    )
    title = "Predicting the error of an unseen grid"
    caption = f"A forest learns the logarithm of each cell's error, relative to its grid's mean. {result['verdict']}"
    display_table = format_table(skill, dict.fromkeys(skill.columns[1:], "z.2f"))
    yield ReportItem("unseen-grids", title, caption, skill, display_table=display_table)

    weights = pd.DataFrame(result["weights"]).T.reset_index(names="measure")
    title = "Weights of the four measures, across grids"
    caption = "From one forest on all the grids. Low and high are the extremes when one grid at a time is left out."
    display_table = format_table(weights, dict.fromkeys(weights.columns[1:], ".2f")).rename(columns={"value": "weight"})
    yield ReportItem("weights-across-grids", title, caption, weights, display_table=display_table)
