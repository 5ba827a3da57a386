"""The latitude–longitude grid of networks stored in format 1: any row count, and zero padding beyond the poles."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from icoterra.grid import Grid
from icoterra.grid.shapes.latlon import Hemispheres, LatLon
from icoterra.grid.topology import MISSING, Halo


@dataclass(frozen=True)
class _ZeroPaddedLatLon(LatLon):
    rows: int

    @property
    def side(self) -> int:
        return self.rows

    def build_halo(self, width: int) -> Halo:
        halo = super().build_halo(width)
        halo.cells[:, :width] = halo.cells[:, -width:] = MISSING
        return halo


@dataclass(frozen=True)
class Format1LatLonGrid(Grid):
    rows: int = 0

    @cached_property
    def shape(self) -> LatLon:
        return _ZeroPaddedLatLon(Hemispheres(), self.level, self.rows)

    def settings(self) -> dict[str, Any]:
        return {"name": self.name, "level": self.level, "rows": self.rows}

    def at_level(self, level: int) -> Grid:
        return replace(self, level=level, rows=(self.rows << level) >> self.level)


def restore_grid(settings: dict[str, Any], weights: dict[str, Tensor]) -> Grid:
    """Return the grid that the stored `settings` describe, and convert `weights` in place if they are of format 1.

    Format 1 numbered its rows from the south, so its convolution kernels are flipped vertically.
    """
    if "side" in settings:
        kernel_names = [name for name, weight in weights.items() if name.startswith("unets.") and weight.ndim == 4]
        weights.update({name: weights[name].flip(2) for name in kernel_names})
    row_count = settings.get("side", settings.get("rows"))
    if row_count:
        return Format1LatLonGrid("latlon", settings["level"], rows=row_count)
    return Grid.from_settings(settings)
