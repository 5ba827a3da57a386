"""The maps that `analogues` draws."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from icoterra.climate.analogues import AnalogueTargets, compute_climate_distances
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.report.basemap import trace_world_outlines
from icoterra.report.class_maps import MAP_PIXELS
from icoterra.report.items import create_panels
from icoterra.report.maps import MapView, sample_field

_MAX_DISTANCE = 8  # the upper limit of the colour scale of climate distances


def _build_land_mask(precomputed_map: PrecomputedMap) -> xr.DataArray:
    return precomputed_map.to_field(np.ones(len(precomputed_map.centres))).notnull()


def plot_analogue_maps(targets: AnalogueTargets, analogues: pd.DataFrame, precomputed_map: PrecomputedMap) -> Figure:
    """Map the climate distance from each of `targets`, and mark its rows of `analogues` with their ranks."""
    figure, axes = create_panels(len(targets.names), 2, 3.2)
    if len(axes) == 1:
        figure.set_size_inches(10, 5.6)
    land_mask = _build_land_mask(precomputed_map)
    view = MapView.from_field(MAP_PIXELS, land_mask.where(land_mask))
    coastlines = trace_world_outlines()
    analogues_by_target = analogues.groupby((analogues["rank"] == 1).cumsum())
    for ax, name, location, indices, (_, rows) in zip(axes, *targets, analogues_by_target, strict=True):
        distances = precomputed_map.to_field(compute_climate_distances(indices, precomputed_map))
        values = sample_field(view, distances)
        image = view.draw(ax, values, coastlines, line_width=0.15, cmap="YlGnBu_r", vmin=0, vmax=_MAX_DISTANCE)
        for rank, lon, lat in rows[["rank", "lon", "lat"]].to_numpy():
            point = view.project(np.array([lon]), np.array([lat]))[0]
            ax.plot(*point, "o", markerfacecolor="none", color="#d7301f", markersize=7)
            ax.annotate(f"{rank:.0f}", point, (5, 3), textcoords="offset points", color="#d7301f", weight="bold")
        target_point = view.project(location[:1], location[1:])[0]
        ax.plot(*target_point, "*", color="black", markeredgecolor="white", markersize=11)
        ax.set_title(name)
    label = "difference in climate (1 is about 2 K in one season, or a fifth of the rain)"
    figure.colorbar(image, ax=axes, label=label, location="bottom", shrink=0.5, aspect=40, extend="max", pad=0.02)
    return figure
