"""Comparing the stored results of the climate half of the pipeline."""

from collections.abc import Mapping, Sequence

import pandas as pd

from icoterra.climate.data.samples import compute_block_centres
from icoterra.climate.spatial_context.comparison import compare_models
from icoterra.climate.study import ClassifierResult, ClimateSummary, CoverResult
from icoterra.pipeline import layout
from icoterra.pipeline.climate_data import load_samples, read_climate_sources
from icoterra.pipeline.params import Params


def summarize_climate(params: Params) -> ClimateSummary:
    pointwise = {name: CoverResult.load(layout.get_climate_directory(name)) for name in params.climate.models}
    globe = {str(name): CoverResult.load(layout.get_globe_directory(name)) for name in params.globe.grids}
    test_cells = _tabulate_test_cells(params.climate.folds)
    comparison, block_changes = compare_models(_tabulate_losses(globe), _tabulate_losses(pointwise), test_cells)
    globe_metrics = {}
    for name, model in comparison["models"].items():
        model["cells"] = globe[name].grid_cell_count
        extra_metrics = {"loss_over_best_pointwise": model["ratio"]["value"], "cells": model["cells"]}
        globe_metrics[name] = globe[name].metrics | extra_metrics
    return ClimateSummary(
        is_synthetic=bool(read_climate_sources()["synthetic"]),
        model_metrics={name: result.metrics for name, result in pointwise.items()},
        globe_metrics=globe_metrics,
        type_metrics=ClassifierResult.load(layout.CLASSIFIER_DIRECTORY).metrics,
        globe_comparison=comparison,
        block_changes=block_changes,
    )


def _tabulate_losses(results: Mapping[str, CoverResult]) -> pd.DataFrame:
    return pd.DataFrame({name: result.held_out_losses for name, result in results.items()})


def _tabulate_test_cells(folds: Sequence[int]) -> pd.DataFrame:
    """Return the `fold` of each held-out cell, and the `lon` and `lat` of its block."""
    samples = load_samples().select_latest_period()
    tables = []
    for fold in folds:
        test = samples.split(fold)[2]
        tables.append(compute_block_centres(test.lon, test.lat).assign(fold=fold))
    return pd.concat(tables).reset_index()
