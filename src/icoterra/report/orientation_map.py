"""Maps of a region with a grid's face borders, before and after the grid is rotated."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from icoterra.grid import Grid
from icoterra.grid.shapes.squares import Squares
from icoterra.report.items import FIGURE_WIDTH
from icoterra.report.maps import Lines, MapView, project_equal_earth, trace_face_borders


def plot_orientations(grids: dict[str, Grid], points: np.ndarray) -> Figure:
    """Draw one map for each of `grids`, whose keys are the titles. `points` is the region's (points, 2) lon and lat."""
    figure = Figure((FIGURE_WIDTH, 3), layout="constrained")
    view = MapView(40)
    blank_values = np.full(len(view.places.lon), np.nan)
    x, y = project_equal_earth((points[:, 0] + 180) % 360 - 180, points[:, 1])
    for ax, (title, grid) in zip(figure.subplots(1, len(grids)), grids.items(), strict=True):
        ax.plot(x, y, ".", color="#b9cfa8", markersize=1, zorder=0, rasterized=True)
        view.draw(ax, blank_values, trace_face_borders(grid))
        seam_paths = [view.project(*seam.T) for seam in _trace_seams(grid)]
        ax.add_collection(LineCollection(seam_paths, colors="#d55e00"), autolim=False)
        ax.set_title(title)
    figure.supxlabel("Green: the region. Orange: seams at which the kernel turns. Black: other borders.", fontsize=8)
    return figure


def _trace_seams(grid: Grid) -> Lines:
    """Return the sides of faces across which the kernel rotates."""
    if grid.name == "latlon":
        return []
    borders = trace_face_borders(grid)
    points_per_side = len(borders[0]) // 4
    seam_sides = np.argwhere(Squares(grid.shape.tiling, 0).find_seam_walls())
    return [borders[face][side * points_per_side : (side + 1) * points_per_side + 1] for face, side in seam_sides]
