"""A grid with the measures of its quality, and their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from icoterra.files import write_json
from icoterra.grid import Grid
from icoterra.grid.export import build_cell_table, build_feature_table, write_table
from icoterra.grid.metrics import compute_metric_spreads
from icoterra.io.versioned import read_versioned_json

FORMAT_VERSION = 1
_GRID_FILE = "grid.json"
_CELLS_FILE = "cells.csv"
_FEATURES_FILE = "features.csv"


@dataclass(frozen=True)
class GridQuality:
    grid: Grid
    cells: pd.DataFrame  # each cell's position and measures
    features: pd.DataFrame  # the grid study's 14 features, for the field of view centred on each cell
    statistics: dict[str, float]  # over the whole sphere

    @classmethod
    def from_grid(cls, grid: Grid, fov: float) -> Self:
        """Measure `grid`, with a field of view of `fov` degrees."""
        cells = build_cell_table(grid, include_metrics=True)
        statistics = {f"{name}_spread": value for name, value in compute_metric_spreads(grid).items()}
        statistics["cwm_mean"] = cells["cwm"].mean()
        statistics["area_ratio"] = cells["area"].max() / cells["area"].min()
        return cls(grid, cells, build_feature_table(grid, fov), statistics)

    def save(self, directory: Path) -> None:
        write_table(self.grid, self.cells, directory / _CELLS_FILE)
        write_table(self.grid, self.features, directory / _FEATURES_FILE)
        summary = {"cells": len(self.grid), "quality": self.statistics, "grid": self.grid.settings()}
        write_json(directory / _GRID_FILE, {"format": FORMAT_VERSION, **summary})

    @classmethod
    def load(cls, directory: Path) -> Self:
        summary = read_versioned_json(directory / _GRID_FILE, FORMAT_VERSION)
        features = pd.read_csv(directory / _FEATURES_FILE)
        return cls(Grid.from_settings(summary["grid"]), cls.load_cells(directory), features, summary["quality"])

    @staticmethod
    def load_grid(directory: Path) -> Grid:
        return Grid.from_settings(read_versioned_json(directory / _GRID_FILE, FORMAT_VERSION)["grid"])

    @staticmethod
    def load_cells(directory: Path) -> pd.DataFrame:
        return pd.read_csv(directory / _CELLS_FILE)
