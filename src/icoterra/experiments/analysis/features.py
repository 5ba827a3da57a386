"""The table of per-location features that a task declares, and the forest analyses of it."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from icoterra.experiments.analysis.cell_errors import compute_cell_features
from icoterra.experiments.analysis.context import compute_context_features
from icoterra.experiments.analysis.result import ForestConfig
from icoterra.experiments.tasks.spec import FeatureSet
from icoterra.grid import Grid
from icoterra.grid.features import FEATURES, compute_view_features


class FeatureTables(NamedTuple):
    table: pd.DataFrame  # one row for each distinct location, with every column
    variants: dict[str, pd.DataFrame]  # the columns of each analysis; the first is the main one


def _build_cell_tables(grid: Grid, locations: pd.DataFrame, config: ForestConfig) -> FeatureTables:
    errors = locations.groupby("twin")["error"].mean().dropna()
    table = locations.loc[errors.index, ["cell", "lon", "lat"]].assign(error=errors)
    table = table.join(compute_cell_features(grid))
    return FeatureTables(table, {"paper": table})


def _build_view_tables(grid: Grid, locations: pd.DataFrame, config: ForestConfig) -> FeatureTables:
    """The grid study's table, with a row for each viewpoint."""
    assert config.fov is not None and config.stages is not None
    coarser_levels = range(grid.level - 1, grid.level - 1 - config.stages, -1)
    features = compute_view_features(grid, config.fov).join(compute_context_features(grid, config.fov, coarser_levels))
    columns = ["cell", "lon", "lat", config.response]
    table = locations.query("cell == twin")[columns].join(features, on="cell")
    variants = {"paper": table[[*columns, "seam", *FEATURES]], "all_levels": table.drop(columns="area")}
    return FeatureTables(table, variants)


_BUILDERS: dict[FeatureSet, Callable[[Grid, pd.DataFrame, ForestConfig], FeatureTables]] = {
    "cell_quality": _build_cell_tables,
    "view_quality": _build_view_tables,
}


def build_feature_tables(grid: Grid, locations: pd.DataFrame, config: ForestConfig) -> FeatureTables:
    """Join the features that `config` names to `locations`, which is the `table` of an `EvaluationResult`."""
    return _BUILDERS[config.features](grid, locations, config)
