"""A map of any field on a grid."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from icoterra.arrays import to_float_array
from icoterra.errors import InputError
from icoterra.fields.cell_order import align_cells
from icoterra.grid import Grid
from icoterra.report.items import FIGURE_WIDTH, apply_figure_style
from icoterra.report.maps import MapView, locate_pixels_on_grid, trace_face_borders
from icoterra.report.rendering import write_figure


def plot_map(
    values: ArrayLike, grid: Grid, file: Path | str | None = None, ax: Axes | None = None, **colours: Any
) -> Figure:
    """Draw a value for each cell on an equal-area map, with the borders of the grid's faces.

    Args:
        values: (cells,): a DataArray, an array or a tensor.
        grid: The grid on which `values` is defined.
        file: The path of a .png, .pdf or .svg file to save the figure to.
        ax: Matplotlib axes to draw in; by default, those of a new figure.
        **colours: Keyword arguments for `imshow`, such as `cmap`, `vmin` and `vmax`.

    Example:
        >>> icoterra.plot_map(grid.areas, grid, "areas.png")
    """
    label = ""
    if isinstance(values, xr.DataArray):
        values = align_cells(values, grid)
        label = str(values.name or "")
        if "units" in values.attrs:
            label += f" ({values.units})"
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    cell_values = np.squeeze(to_float_array(values))
    if cell_values.shape != (len(grid),):
        raise InputError(f"values must have one value for each of {len(grid):,} cells; got shape {cell_values.shape}.")
    view = MapView(1300)
    with apply_figure_style():
        ax = ax or Figure((FIGURE_WIDTH, 4.4), layout="constrained").subplots()
        figure = ax.get_figure(root=True)
        assert isinstance(figure, Figure)
        image = view.draw(ax, cell_values[locate_pixels_on_grid(view, grid)], trace_face_borders(grid), **colours)
        figure.colorbar(image, ax=ax, label=label, shrink=0.7)
        if file:
            write_figure(figure, Path(file))
    return figure
