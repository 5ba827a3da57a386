"""The content of metrics.json, which `dvc metrics show` and `dvc exp show` display."""

from collections.abc import Mapping
from typing import Any

from icoterra.climate.study import ClimateSummary
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.study import ExperimentResults, ExperimentSummary, StudySummary

FORMAT_VERSION = 2
Row = dict[str, float | None]


def build_metrics(
    experiments: Mapping[str, ExperimentResults], study: StudySummary, climate: ClimateSummary | None
) -> dict[str, Any]:
    """The headline scores come first, since `dvc exp show` keeps the order."""
    headlines: dict[str, Any] = {}
    details: dict[str, Any] = {"grids": {}}
    for experiment, results in experiments.items():
        key = results.task_spec.metric.test_key
        for grid_name, row in build_grid_rows(results, study.experiments[experiment]).items():
            name = qualify_name(grid_name, experiment)
            headlines.setdefault(key, {})[name] = row[key]
            details["grids"][name] = row
    if climate:
        prefix = "synthetic_" if climate.is_synthetic else ""
        models = climate.model_metrics
        headlines[f"{prefix}cover_accuracy"] = {name: row["block_accuracy"] for name, row in models.items()}
        details[f"{prefix}climate"] = {"models": models, "globe": climate.globe_metrics, "types": climate.type_metrics}
    return headlines | details | {"format": FORMAT_VERSION}


def build_grid_rows(results: ExperimentResults, summary: ExperimentSummary) -> dict[str, Row]:
    """Return one experiment's test metrics, interval and forest metrics, by grid."""
    key = results.task_spec.metric.test_key
    rows = {}
    for grid_name, model in summary["ranking"]["models"].items():
        row = results.evaluations[grid_name].metrics
        row |= {f"{key}_low": model["score"]["low"], f"{key}_high": model["score"]["high"], "cells": model["cells"]}
        forest_metrics = results.forests[grid_name].metrics
        row |= {name: value for name, value in forest_metrics.items() if name.startswith(("r2_", "weight_"))}
        rows[grid_name] = row
    return rows
