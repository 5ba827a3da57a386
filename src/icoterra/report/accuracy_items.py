"""Report items of experiments on images: training curves, and accuracy over the sphere."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from icoterra.experiments.tasks.images.sweep import EQUATORIAL, POLAR, map_cells_to_rows
from icoterra.grid import Grid
from icoterra.report.items import COLOURS, FIGURE_WIDTH, ReportItem, add_top_legend, create_panels
from icoterra.report.labels import format_label
from icoterra.report.maps import MapView, locate_pixels_on_grid, trace_face_borders

_MAP_VIEWS = (MapView(640), MapView.from_pole(300, 1), MapView.from_pole(300, -1))


def plot_training_curves(epochs: pd.DataFrame) -> ReportItem:
    """Plot accuracy and loss by epoch. `epochs` has one row per `model`, `run` and `epoch`."""
    models = epochs.groupby("model", sort=False)
    figure, axes = create_panels(2 * len(models), len(models), 2.1, sharex="all", sharey="row")
    for column, (name, curves) in enumerate(models):
        accuracy_ax, loss_ax = axes[column :: len(models)]
        for ax, metric, scale in ((accuracy_ax, "accuracy", 100), (loss_ax, "loss", 1)):
            for run_index, (run, curve) in enumerate(curves.groupby("run")):
                style: dict[str, Any] = {"color": COLOURS[run_index % len(COLOURS)], "linewidth": 1}
                ax.plot(curve["epoch"], scale * curve[f"val_{metric}"], label=run, **style)
                ax.plot(curve["epoch"], scale * curve[f"train_{metric}"], ":", **style)
        accuracy_ax.set(title=name, ylabel="" if column else "accuracy (%)")
        loss_ax.set(xlabel="epoch", ylabel="" if column else "cross-entropy (nats)")
    axes[0].locator_params("x", integer=True)
    add_top_legend(figure, axes)
    caption = "Solid: validation. Dotted: training, whose loss includes any label smoothing."
    return ReportItem("training-curves", "Training curves", caption, epochs, figure)


def plot_accuracy_map(grid: Grid, sweep: pd.DataFrame, limits: tuple[float, float]) -> ReportItem:
    """Map the accuracy at each viewpoint of `sweep`. The `limits` of the colour scale are fractions."""
    figure = Figure((FIGURE_WIDTH, 2.5), layout="constrained")
    *map_axes, histogram_ax = figure.subplots(1, 4, width_ratios=[2.05, 0.85, 0.85, 1.1])
    percentages = 100 * sweep["accuracy"].to_numpy()
    low, high = 100 * np.array(limits) + [-1e-6, 1e-6]
    cell_percentages = percentages[map_cells_to_rows(grid, len(sweep))]
    titles = (f"{grid.name}, {len(grid):,} cells", "north", "south")
    for ax, view, title in zip(map_axes, _MAP_VIEWS, titles, strict=True):
        values = cell_percentages[locate_pixels_on_grid(view, grid)]
        image = view.draw(ax, values, trace_face_borders(grid), cmap="viridis", vmin=low, vmax=high)
        ax.set_title(title)
    figure.colorbar(image, ax=map_axes[-1], label="test accuracy (%)", shrink=0.8, fraction=0.08)
    histogram_ax.hist(percentages, np.linspace(low, high, 25), weights=100 * sweep["weight"])
    histogram_ax.set(xlabel="test accuracy (%)", ylabel="share of the sphere (%)")
    caption = (
        f"Mean over the runs, with the test images centred on each of {len(sweep):,} cells in turn. It runs from "
        f"{percentages.min():.1f}% to {percentages.max():.1f}%. Lines are the faces' borders. "
        "Equal Earth map and globes."
    )
    return ReportItem(f"accuracy-map-{grid.name}", f"Accuracy over the sphere: {grid.name}", caption, sweep, figure)


def plot_latitude_profiles(
    sweeps: dict[str, pd.DataFrame], cell_counts: dict[str, int], *, has_rolled_model: bool
) -> ReportItem:
    """Plot each model's accuracy by latitude. `has_rolled_model` is true if any was trained with `train.roll`."""
    figure, (ax,) = create_panels(1, 1, 3)
    profiles = []
    for name, sweep in sweeps.items():
        weighted = sweep[["lat", "accuracy"]].mul(sweep["weight"], axis=0).assign(weight=sweep["weight"])
        bands = np.sign(sweep["lat"].round(6)) * (sweep["lat"].abs() / 10).round()
        band_sums = weighted.groupby(bands).sum()
        profile = band_sums[["lat", "accuracy"]].div(band_sums["weight"], axis=0).assign(model=name)
        profiles.append(profile)
        label = f"{name} ({cell_counts[name]:,} cells)"
        ax.plot(profile["lat"], 100 * profile["accuracy"], "o-", markersize=3, label=label)
    for south, north in ((-90, -POLAR), (-EQUATORIAL, EQUATORIAL), (POLAR, 90)):
        ax.axvspan(south, north, color="0.93", zorder=0)
    ax.set(
        xlabel="latitude of the viewpoint (°N)", ylabel="test accuracy (%)", xticks=range(-90, 91, 30), xlim=(-90, 90)
    )
    add_top_legend(figure, [ax], 3)
    caption = (
        "Means over 10° bands, by area. The latitude gap is the shaded band in the middle less the two at the sides."
    )
    if has_rolled_model:
        caption += " A rolled model was trained on images turned by random angles, and tested north-up like the others."
    return ReportItem("latitude-profiles", "Accuracy by latitude", caption, pd.concat(profiles), figure)


def plot_area_against_response(tables: dict[str, pd.DataFrame], response: str) -> ReportItem:
    """Plot the column `response` against the column `area` (km²) of each grid's table."""
    figure, axes = create_panels(len(tables), 3, 2.4, sharey="all")
    for ax, colour, (name, table) in zip(axes, cycle(COLOURS), tables.items()):
        area = table["area"] / 1000
        ax.plot(area, table[response], ".", color=colour, markersize=3, rasterized=True)
        ax.locator_params("x", nbins=4)
        ax.set_xlabel("mean cell area in view (1,000 km²)")
        if area.std() < 1e-5 * area.mean():  # the remaining variation is the discretization error of curved walls
            ax.set(title=f"{name}: equal areas", xlim=area.mean() * np.array([0.99, 1.01]))
        else:
            ax.set_title(f"{name}: r = {area.corr(table[response]):z.2f}")
    axes[0].set_ylabel(format_label(response))
    data = pd.concat(table[["cell", "area", response]].assign(grid=name) for name, table in tables.items())
    caption = "One dot per distinct viewpoint."
    return ReportItem("area-against-response", f"Cell area against {response}", caption, data, figure)
