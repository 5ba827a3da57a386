"""Report items that compare land cover models with and without spatial context."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from icoterra.climate.spatial_context.comparison import CONTROL, format_ratio
from icoterra.report.items import FIGURE_WIDTH, ReportItem, format_table
from icoterra.report.maps import Lines, MapView, sample_field


def tabulate_loss_ratios(comparison: dict[str, Any]) -> ReportItem:
    models = comparison["models"]
    rows = [
        {"grid": name, "cells": model["cells"] or np.nan, "loss": model["loss"], **model["ratio"]}
        | {f"fold {fold}": ratio for fold, ratio in model["folds"].items()}
        for name, model in models.items()
    ]
    table = pd.DataFrame(rows)
    display_table = format_table(table, dict.fromkeys(table.columns[3:], ".3f") | {"cells": ",.0f", "loss": ".4f"})
    display_table["value"] = [format_ratio(model["ratio"]) for model in models.values()]
    display_table = display_table.drop(columns=["low", "high"]).rename(columns={"value": "ratio"})
    caption = (
        f"On held-out blocks of the last period. Ratios are to {comparison['best_pointwise']}, the best model that "
        f"sees one cell at a time (loss {comparison['best_pointwise_loss']:.4f}). The 95% intervals resample 10° "
        "blocks, with one seed. A ratio under 1 means that the surroundings help."
    )
    if CONTROL in models:
        caption += f" The row {CONTROL} is the same model without surroundings."
    return ReportItem("globe-ratios", "Loss with surroundings", caption, table, display_table=display_table)


def tabulate_grid_pairs(comparison: dict[str, Any]) -> list[ReportItem]:
    pairs = comparison["differences"]
    if not pairs:
        return []
    display_table = pd.DataFrame(
        {"grids": f"{pair['first']} / {pair['second']}", "ratio of losses": format_ratio(pair)} for pair in pairs
    )
    caption = "The intervals hold together at 95%. One that crosses 1 does not rank its pair."
    return [
        ReportItem(
            "globe-pairs", "Paired ratios between grids", caption, pd.DataFrame(pairs), display_table=display_table
        )
    ]


def plot_loss_changes(name: str, blocks: pd.DataFrame, coastlines: Lines) -> ReportItem:
    """Map the column `name` of `blocks`: the change in mean loss of the held-out block at `lon` and `lat`."""
    lat = np.arange(-85, 90, 10)
    lon = np.arange(-175, 180, 10)
    change = xr.DataArray.from_series(blocks.set_index(["lat", "lon"])[name]).reindex(lat=lat, lon=lon)
    limit = blocks[name].abs().quantile(0.95)
    view = MapView(900)
    figure = Figure((FIGURE_WIDTH, 4.4), layout="constrained")
    ax = figure.subplots()
    image = view.draw(ax, sample_field(view, change), coastlines, cmap="RdBu_r", vmin=-limit, vmax=limit)
    figure.colorbar(image, ax=ax, label="change of loss (nats)", shrink=0.7, extend="both")
    caption = (
        f"Each held-out block's mean loss on {name}, less that of the best model without surroundings. Blue is better."
    )
    return ReportItem("globe-gain", "Where the surroundings help", caption, blocks, figure)
