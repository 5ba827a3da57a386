"""Grids on the sphere: topology, projections, cell metrics and fields of view."""

from icoterra.grid.cells import Orientation
from icoterra.grid.grid import MAX_LEVEL, NAMES, Grid

__all__ = ["MAX_LEVEL", "NAMES", "Grid", "Orientation"]
