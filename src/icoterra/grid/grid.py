"""`Grid`: a name, a level and an orientation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from icoterra.errors import InputError
from icoterra.grid.cells import Cells, Orientation, make_read_only
from icoterra.grid.cube import Cube
from icoterra.grid.default_meshes import DEFAULT_MAX_AREA_RATIO, load_default_mesh
from icoterra.grid.healpix import Healpix
from icoterra.grid.mesh import Mesh
from icoterra.grid.polyhedra import (
    build_disdyakis_triacontahedron,
    build_icosahedron,
    build_octahedron,
    build_triacontahedron,
)
from icoterra.grid.shapes.base import Shape
from icoterra.grid.shapes.hexagons import Hexagons
from icoterra.grid.shapes.latlon import Hemispheres, LatLon
from icoterra.grid.shapes.squares import Squares
from icoterra.grid.shapes.triangles import Triangles
from icoterra.grid.sphere import EARTH_RADIUS_KM
from icoterra.grid.tiling import Tiling
from icoterra.grid.weighting import PAPER_WEIGHTS, read_weights

if TYPE_CHECKING:
    import pandas as pd

_DEFINITIONS: dict[str, tuple[type[Shape], Tiling]] = {
    "fuller": (Squares, build_icosahedron("fuller")),
    "isea": (Squares, build_icosahedron("isea")),
    "gnomonic": (Squares, build_icosahedron("gnomonic")),
    "optimised": (Squares, build_icosahedron("fuller")),  # its mesh replaces this tiling
    "healpix": (Squares, Healpix()),
    "cubed-sphere": (Squares, Cube()),
    "triacontahedron": (Squares, build_triacontahedron()),
    "hexagons": (Hexagons, build_icosahedron("isea")),
    "triangles": (Triangles, build_icosahedron("isea")),
    "qtm": (Triangles, build_octahedron()),
    "disdyakis": (Triangles, build_disdyakis_triacontahedron()),
    "latlon": (LatLon, Hemispheres()),
}
NAMES = tuple(_DEFINITIONS)
_EQUAL_AREA_NAMES = ("isea", "healpix", "triacontahedron", "triangles", "disdyakis")
MAX_LEVEL = 10
_MAX_CELLS = 2**25


@dataclass(frozen=True)
class Grid(Cells):
    """Cells that cover the sphere. Each level has about four times as many cells as the previous one.

    `len(grid)` is the number of cells.

    Args:
        name: fuller, isea, gnomonic, optimised, healpix, cubed-sphere, triacontahedron, hexagons, triangles, qtm,
            disdyakis or latlon.
        level: The refinement level, from 0 to 10, or to 9 for `disdyakis`.
        orientation: The position of the grid's pole, and the rotation about it.
        mesh: The corners of an `optimised` grid; by default `optimise(level)`.

    Example:
        >>> Grid("hexagons", 5).locate(lon=2.35, lat=48.86)
    """

    name: str
    level: int
    orientation: Orientation = Orientation()  # noqa: RUF009 (a tuple)
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise InputError(f"There is no grid named {self.name!r}. Choose from {', '.join(NAMES)}.")
        if not isinstance(self.level, Integral) or not 0 <= self.level <= MAX_LEVEL:
            raise InputError(f"The level must be a whole number from 0 to {MAX_LEVEL}, not {self.level!r}.")
        object.__setattr__(self, "level", int(self.level))

        object.__setattr__(self, "orientation", Orientation(*map(float, self.orientation)))
        if not np.isfinite(self.orientation).all():
            raise InputError(f"orientation must have finite angles; got {self.orientation}.")
        if abs(self.orientation.lat) > 90:
            raise InputError(f"orientation.lat must be within ±90°; got {self.orientation.lat}.")

        if self.name == "optimised":
            mesh = self.mesh or _load_or_optimise_mesh(self.level, PAPER_WEIGHTS, DEFAULT_MAX_AREA_RATIO)
            object.__setattr__(self, "mesh", mesh.coarsen(self.level))
        elif self.mesh:
            raise InputError(f"mesh is accepted only with name='optimised'; got name={self.name!r}.")

        if len(self) > _MAX_CELLS:
            raise InputError(
                f"level must give at most {_MAX_CELLS:,} cells; {self.name} at level {self.level} has {len(self):,}."
            )

    @cached_property
    def shape(self) -> Shape:
        shape_class, tiling = _DEFINITIONS[self.name]
        return shape_class(self.mesh or tiling, self.level)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached `shape`, which holds unpicklable functions and is cheap to rebuild."""
        return {name: value for name, value in vars(self).items() if name != "shape"}

    def settings(self) -> dict[str, Any]:
        """Return a JSON-serialisable description of the grid.

        It includes an optimised grid's corners, since the optimisation is not bit-reproducible across processors.
        """
        mesh = {"mesh": self.mesh.corners.tolist()} if self.mesh else {}
        return {"name": self.name, "level": self.level, "orientation": list(self.orientation), **mesh}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "Grid":
        mesh = Mesh(np.array(settings["mesh"])) if "mesh" in settings else None
        return cls(settings["name"], settings["level"], settings["orientation"], mesh)

    def at_level(self, level: int) -> "Grid":
        """Return the grid of the same name and orientation at `level`."""
        return replace(self, level=level)

    @property
    def parents(self) -> np.ndarray:
        """(cells,): the cell at `level - 1` that contains each cell's centre; on a nested grid, the whole cell."""
        if self.level == 0:
            raise InputError("parents needs a grid of level 1 or more; got level 0.")
        return self.shape.find_parents(self.at_level(self.level - 1).shape)

    def ancestors(self, level: int) -> np.ndarray:
        """Return each cell's (cells,) ancestor at the coarser `level`, by applying `parents` repeatedly."""
        cells = np.arange(len(self))
        for child_level in range(self.level, level, -1):
            cells = self.at_level(child_level).parents[cells]
        return cells

    def is_level_of(self, other: "Grid") -> bool:
        """Return whether this grid and `other` differ at most in their level."""
        if (self.name, self.orientation) != (other.name, other.orientation):
            return False
        if self.mesh is None or other.mesh is None:
            return True
        level = min(self.level, other.level)
        return self.mesh.coarsen(level) == other.mesh.coarsen(level)

    @cached_property
    def ring_order(self) -> np.ndarray:
        """(cells,), on HEALPix only: `values[grid.ring_order]` converts from the grid's nested order to ring order."""
        if self.name != "healpix":
            raise InputError(f"ring_order is defined only for the grid healpix; got {self.name}.")
        lon, lat = Grid("healpix", self.level).centres.T.round(9)
        return make_read_only(np.lexsort([lon % 360, -lat]))

    @cached_property
    def areas(self) -> np.ndarray:
        """(cells,): the cell areas, in km²."""
        if self.name in _EQUAL_AREA_NAMES:
            return make_read_only(np.full(len(self), 4 * np.pi * EARTH_RADIUS_KM**2 / len(self)))
        from icoterra.grid.metrics import compute_cell_areas

        return make_read_only(compute_cell_areas(self))

    def metrics(self) -> "pd.DataFrame":
        """Return one row per cell: dis (km), angle (radians) and cwm, each with its `_mmr`; zsc; and area (km²)."""
        from icoterra.grid.metrics import compute_cell_metrics

        return compute_cell_metrics(self)


def _load_or_optimise_mesh(level: int, weights: Mapping[str, float], max_area_ratio: float) -> Mesh:
    if mesh := load_default_mesh(level, weights, max_area_ratio):
        return mesh
    from icoterra.grid.optimise import optimise  # imports torch

    return optimise(level, weights, max_area_ratio)


def build_grid(name: str, level: int, orientation: Orientation, weights: Path | None, max_area_ratio: float) -> Grid:
    """Return the named grid. The `weights` file and `max_area_ratio` apply only to `optimised`."""
    if name != "optimised":
        return Grid(name, level, orientation)
    mesh = _load_or_optimise_mesh(level, read_weights(weights), max_area_ratio)
    return Grid(name, level, orientation, mesh)
