"""Features of a field of view in addition to the grid study's 14."""

from collections.abc import Sequence

import pandas as pd

from icoterra.grid import Grid
from icoterra.grid.features import METRICS, compute_view_features


def compute_context_features(grid: Grid, fov: float, levels: Sequence[int]) -> pd.DataFrame:
    """Return one row per viewpoint: `seam` (seam walls per cell in view), `area` (km²) and the features of `levels`.

    A coarse cell is weighted by the number of its descendants in the field of view, which spans `fov` degrees.
    """
    columns = {"seam": grid.shape.find_seam_walls().sum(axis=1, dtype=float), "area": grid.areas}
    for level in levels:
        coarse_metrics = grid.at_level(level).metrics()
        ancestors = grid.ancestors(level)
        columns |= {f"{name}_level{level}": coarse_metrics[name].to_numpy()[ancestors] for name in METRICS}
    features = compute_view_features(grid, fov, pd.DataFrame(columns)).drop(columns=["seam_std", "area_std"])
    return features.rename(columns={"seam_mean": "seam", "area_mean": "area"})
