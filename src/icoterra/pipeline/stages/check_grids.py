"""Validate the cell table of each grid: coordinates, distortion metrics and total area."""

import numpy as np
import pandas as pd

from icoterra.experiments.analysis.grid_quality import GridQuality
from icoterra.grid.sphere import EARTH_RADIUS_KM
from icoterra.pipeline import layout
from icoterra.pipeline.check_results import CheckResult, write_check_results
from icoterra.pipeline.expectations import require_range, require_total, validate_rules
from icoterra.pipeline.stage import Stage

_SPHERE_KM2 = 4 * np.pi * EARTH_RADIUS_KM**2


def check_grid(name: str, cells: pd.DataFrame) -> CheckResult:
    """Validate `cells`, the cell table with metrics of the grid `name`."""
    max_km = np.pi * EARTH_RADIUS_KM
    rules = [
        require_range("Each cell's longitude must lie between 180°W and 180°E", cells["lon"], -180, 180),
        require_range("Each cell's latitude must lie between 90°S and 90°N", cells["lat"], -90, 90),
        require_range(
            "Neighbouring centres must be apart, by at most half the globe (dis)",
            cells["dis"],
            0,
            max_km,
            open_below=True,
        ),
        require_range(
            "The directions to a cell's neighbours must differ, by at most 180° (angle)",
            cells["angle"],
            0,
            np.pi,
            open_below=True,
        ),
        require_range("A wall's middle must be off by at most the wall's length (cwm)", cells["cwm"], 0, 1),
        require_range(
            "A cell's compactness must be above 0, and at most a circle's, 1 (zsc)", cells["zsc"], 0, 1, open_below=True
        ),
        require_range(
            "In each cell, a measure's largest value over its smallest must be finite and at least 1",
            cells[["dis_mmr", "angle_mmr", "cwm_mmr"]],
            1,
        ),
        require_range("Each cell must have an area", cells["area"], 0, _SPHERE_KM2, open_below=True),
        require_total(
            f"The cells' areas must add up to the Earth's {_SPHERE_KM2:,.0f} km², to one part in a million",
            cells["area"],
            _SPHERE_KM2 * (1 - 1e-6),
            _SPHERE_KM2 * (1 + 1e-6),
        ),
    ]
    return validate_rules(f"the {name} grid", len(cells), rules, lambda row: f"cell {cells['cell'].iloc[row]}")


def run(stage: Stage) -> None:
    tables = ((name, GridQuality.load_cells(layout.get_grid_directory(name))) for name in stage.params.projections)
    write_check_results(stage.output_path, [check_grid(name, cells) for name, cells in tables])
