"""An experiment's results as run records. Earlier records are read only for the identity of their MLflow runs."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from icoterra.experiments.analysis.comparison import Estimate
from icoterra.experiments.analysis.ranking import Ranking
from icoterra.experiments.analysis.result import ForestConfig, ForestResult
from icoterra.experiments.forecast_results import NETWORK
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.results import EvaluationResult, Run, TrainingResult
from icoterra.experiments.tasks.spec import Metric
from icoterra.pipeline.data_hashes import hash_content
from icoterra.pipeline.layout import get_result_directory
from icoterra.pipeline.plans import TrainingPlan
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.records import RunRecord, read_runs
from icoterra.pipeline.tracking.run_lookup import TABLE_TAG
from icoterra.pipeline.tracking.user_code import attach_user_code


def create_parent_record(stage: Stage, cell_count: int, plan: TrainingPlan) -> RunRecord:
    """Return the record of the `train` stage's experiment on its grid, with any user's code, and no results."""
    params = {"experiment": stage.experiment, "projection": stage.item, "cells": cell_count, **plan.settings}
    run = RunRecord(stage.key, qualify_name(stage.item, stage.experiment), params=params, tags={"kind": "grid"})
    return attach_user_code(run, stage, [str(plan.config.task), str(plan.config.network)])


def create_run_records(parent: RunRecord, runs: Sequence[Run], tuned_settings: dict[str, Any]) -> list[RunRecord]:
    """Return a child of `parent` for each of `runs`, with no results yet."""
    return [
        parent.create_child(
            run.name, "fold", parent.params | {"fold": run.fold, "seed": run.seed, "tuned": tuned_settings}
        )
        for run in runs
    ]


def build_training_records(parent: RunRecord, result: TrainingResult, directory: Path) -> list[RunRecord]:
    """Return `parent`, and its children with `result`, whose networks are saved in `directory`.

    `parent` gets no metric yet: MLflow's Compare page plots the first one logged, which must be the test's.
    """
    children = create_run_records(parent, result.runs, result.tuned_settings)
    for child, run in zip(children, result.runs, strict=True):
        child.epochs = run.history
        child.metrics = {"best_epoch": run.best_epoch + 1, _get_best_key(result.metric): result.get_best_score(run)}
        child.model = run.get_model_file(directory).as_posix()
    return [parent, *children]


def _get_best_key(metric: Metric) -> str:
    return f"best_{metric.validation_key}"


def build_evaluation_records(
    stage: Stage, training: TrainingResult, result: EvaluationResult, score: Estimate, sweep_options: dict[str, Any]
) -> list[RunRecord]:
    """Return what the `sweep` stage adds to the runs of the `train` stage. `score` is the headline of `result`."""
    metric = result.task_spec.metric
    metrics = {  # first in the order of logging, and in alphabetical order, since MLflow's pages use both
        f"1_{metric.test_key}": score["value"],
        "2_interval_low": score["low"],
        "3_interval_high": score["high"],
        **result.metrics,
        f"{metric.test_key}_low": score["low"],
        f"{metric.test_key}_high": score["high"],
        _get_best_key(metric): float(np.mean([training.get_best_score(run) for run in training.runs])),
    }
    train_directory = get_result_directory("train", stage.item, stage.experiment)
    parent = read_runs(train_directory)[0]
    shared_fields = {"params": {"sweep": sweep_options}, "extends": train_directory.as_posix()}
    artifacts = [result.get_table_file(stage.output_path).as_posix()]
    curves = {}
    if result.forecast:
        artifacts.append(result.forecast.get_scores_file(stage.output_path).as_posix())
        curves = _build_lead_curves(result.forecast.scores)
    tags = _build_table_tags(stage)
    records = [parent.create_update(metrics=metrics, curves=curves, artifacts=artifacts, tags=tags, **shared_fields)]
    for child, errors in zip(create_run_records(parent, training.runs, {}), result.errors, strict=True):
        update = child.create_update(metrics={metric.test_key: metric.from_error(errors.mean())}, **shared_fields)
        records.append(replace(update, revision=parent.revision))
    return records


def _build_table_tags(stage: Stage) -> dict[str, str]:
    """Return the tag that links a forest's run to the grid's run whose table it analyses."""
    file = EvaluationResult.get_table_file(get_result_directory("sweep", stage.item, stage.experiment))
    return {TABLE_TAG: hash_content(file)}


def _build_lead_curves(scores: pd.DataFrame) -> dict[str, list[tuple[int, float]]]:
    """Return each score against the lead in hours. MLflow's steps are integers, so short leads may need minutes."""
    first_lead = scores["lead_hours"].min()
    in_minutes = first_lead < 24 and first_lead % 1 > 0
    prefix = "by_lead_minutes" if in_minutes else "by_lead_hours"
    curves = {}
    for (model, variable), rows in scores.groupby(["model", "variable"], sort=False):
        steps = (rows["lead_hours"] * (60 if in_minutes else 1)).round().astype(int)
        suffix = "" if model == NETWORK else f"_{model}"
        for score in ("rmse", "acc", "bias"):
            if points := [point for point in zip(steps, rows[score], strict=True) if np.isfinite(point[1])]:
                curves[f"{prefix}_{score}_{variable}{suffix}"] = points
    return curves


def build_forest_record(stage: Stage, config: ForestConfig, result: ForestResult) -> RunRecord:
    summary = result.main_analysis.summary
    settings = {key: value for key, value in asdict(config).items() if value is not None}
    params = {"experiment": stage.experiment, "projection": stage.item, "forest": settings}
    return RunRecord(
        stage.key,
        f"{qualify_name(stage.item, stage.experiment)}-forest",
        params=params | {"tuned": summary.get("forest", {})},
        tags={"kind": "forest", "mlflow.note.content": summary["verdict"], **_build_table_tags(stage)},
        metrics=result.metrics,
        artifacts=[file.as_posix() for file in result.list_main_files(stage.output_path)],
    )


def build_ranking_records(experiment: str, ranking: Ranking) -> list[RunRecord]:
    """Return a record for each grid's run that adds the verdict of `ranking`, as a tag and as its description."""
    tags = dict.fromkeys(["verdict", "mlflow.note.content"], ranking["verdict"])
    return [create_grid_update(grid_name, experiment, tags=tags) for grid_name in ranking["models"]]


def create_grid_update(grid_name: str, experiment: str, **fields: Any) -> RunRecord:
    """Return a record that adds `fields` to the evaluated run of `experiment` on a grid."""
    return read_runs(get_result_directory("sweep", grid_name, experiment))[0].create_update(**fields)
