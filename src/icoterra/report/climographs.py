"""Walter–Lieth climate diagrams."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from icoterra.report.items import add_top_legend, create_panels

_RED = "#d7301f"
_BLUE = "#0868ac"
_SCALE_BREAK_MM = 100  # above it, the precipitation axis is compressed by a factor of 10
_PADDED_MONTHS = np.arange(-1, 13)  # with the previous December and the next January
_MONTH_CENTRES = np.arange(12) + 0.5
_CURVE_X = np.linspace(0, 12, 241)


def wrap_title(name: str) -> str:
    """Insert line breaks in a type's `name`, so that it fits above a panel."""
    return name.replace(" (", "\n(").replace(", ", ",\n")


def scale_precipitation(millimetres: Any) -> np.ndarray:
    """Convert precipitation to coordinates on the temperature axis, where 20 mm corresponds to 10 °C."""
    return np.minimum(millimetres, _SCALE_BREAK_MM) / 2 + np.maximum(np.subtract(millimetres, _SCALE_BREAK_MM), 0) / 20


def plot_climographs(
    normals: np.ndarray, titles: Sequence[str], lat: np.ndarray | None = None, spread: np.ndarray | None = None
) -> Figure:
    """Draw one diagram for each location, with independent axes.

    Args:
        normals: (locations, 3, 12) monthly temperature in °C, precipitation in mm and PET, which is not drawn.
        titles: One for each location.
        lat: (locations,) degrees. South of the equator, the year starts in July. If None, summer is in the middle.
        spread: (locations, 2, 3, 12) lower and upper bounds of `normals`.
    """
    row_height, font_size = (2.7, 8) if len(normals) > 2 else (4, 10)
    figure, axes = create_panels(len(normals), 4, row_height)
    for index, (ax, title) in enumerate(zip(axes, titles, strict=True)):
        first_month = 6 if lat is not None and lat[index] < 0 else 0
        temperature, precipitation, _ = np.roll(normals[index], -first_month, axis=1)
        _draw_curves(ax, temperature, precipitation)
        if spread is None:
            _draw_axes(ax, temperature.min(), precipitation.max())
        else:
            temperature_bounds = spread[index, :, 0]
            precipitation_bounds = spread[index, :, 1]
            ax.fill_between(_MONTH_CENTRES, *temperature_bounds, color=_RED, alpha=0.15, linewidth=0)
            ax.vlines(_MONTH_CENTRES, *scale_precipitation(precipitation_bounds), color=_BLUE, linewidth=0.5)
            _draw_axes(ax, temperature_bounds.min(), precipitation_bounds.max())
        if lat is None:
            ax.set_xticks([6], ["summer"])
        else:
            ax.set_xticks(_MONTH_CENTRES, np.roll(list("JFMAMJJASOND"), -first_month))
        ax.set_title(f"{title}\n{temperature.mean():z.1f} °C, {precipitation.sum():,.0f} mm", fontsize=font_size)
    add_top_legend(figure, axes)
    return figure


def _interpolate_months(values: np.ndarray) -> np.ndarray:
    return np.interp(_CURVE_X, _PADDED_MONTHS + 0.5, values[_PADDED_MONTHS % 12])


def _draw_curves(ax: Axes, temperature: np.ndarray, precipitation: np.ndarray) -> None:
    temperature_y = _interpolate_months(temperature)
    precipitation_y = _interpolate_months(scale_precipitation(precipitation))
    ax.plot(_CURVE_X, temperature_y, color=_RED, label="temperature")
    ax.plot(_CURVE_X, precipitation_y, color=_BLUE, label="precipitation")
    break_y = scale_precipitation(_SCALE_BREAK_MM)
    dry_bottom = np.minimum(precipitation_y, temperature_y)
    humid_bottom = np.maximum(temperature_y, 0)
    humid_top = precipitation_y.clip(humid_bottom, break_y)
    perhumid_top = np.maximum(precipitation_y, break_y)
    hatch_style: dict[str, Any] = {"facecolor": "none", "linewidth": 0}
    ax.fill_between(_CURVE_X, dry_bottom, temperature_y, edgecolor=_RED, hatch="....", label="dry", **hatch_style)
    ax.fill_between(_CURVE_X, humid_bottom, humid_top, edgecolor=_BLUE, hatch="||||", label="humid", **hatch_style)
    ax.fill_between(_CURVE_X, break_y, perhumid_top, color=_BLUE, linewidth=0, label=f"over {_SCALE_BREAK_MM} mm")


def _draw_axes(ax: Axes, min_temperature: float, max_precipitation: float) -> None:
    top = max(60, 10 * np.ceil(scale_precipitation(max_precipitation) / 10))
    bottom = min(0, 10 * np.floor(min_temperature / 10))
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set(xlim=(0, 12), ylim=(bottom, top), yticks=np.arange(bottom, 51, 10))
    top_mm = 20 * (top - 50) + _SCALE_BREAK_MM
    ticks_mm = np.r_[np.arange(0, _SCALE_BREAK_MM, 20), np.arange(_SCALE_BREAK_MM, top_mm + 1, 200)]
    # The minor ticks are the precipitation axis. Twin axes would take half as long again to draw.
    ax.yaxis.remove_overlapping_locs = False
    ax.tick_params("y", which="minor", left=False, labelleft=False, right=True, labelright=True, length=3.5, width=0.8)
    ax.set_yticks(scale_precipitation(ticks_mm), ticks_mm.astype(int), minor=True)
    unit_style: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "fontsize": 8}
    ax.annotate("°C", (0, 1), (-7, 6), ha="right", color=_RED, **unit_style)
    ax.annotate("mm", (1, 1), (7, 6), color=_BLUE, **unit_style)
    ax.spines["right"].set_visible(True)
    ax.tick_params(which="both", labelsize=7)
