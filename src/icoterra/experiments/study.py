"""A study is several experiments on the same grids. This compares their stored results."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, TypedDict

import pandas as pd

from icoterra.experiments.analysis.cell_errors import MIN_GRID_COUNT, fit_across_grids
from icoterra.experiments.analysis.comparison import Estimate, compute_crossed_interval
from icoterra.experiments.analysis.ranking import Ranking, average_seeds, rank_at_equal_cells, rank_grids
from icoterra.experiments.analysis.result import ForestConfig, ForestResult
from icoterra.experiments.results import EvaluationResult, TrainingResult
from icoterra.experiments.tasks.spec import TaskSpec
from icoterra.files import write_json
from icoterra.grid import Grid
from icoterra.io.versioned import read_versioned_json

FORMAT_VERSION = 3


@dataclass(frozen=True, kw_only=True)
class ExperimentResults:
    """One experiment's results. Each mapping is keyed by the name of a grid."""

    settings: Mapping[str, Any]  # nested as in params.yaml; only those that the experiment reads
    forest_config: ForestConfig
    grids: Mapping[str, Grid]
    trainings: Mapping[str, TrainingResult]
    evaluations: Mapping[str, EvaluationResult]
    forests: Mapping[str, ForestResult]

    @property
    def task_spec(self) -> TaskSpec:
        return next(iter(self.evaluations.values())).task_spec


class ExperimentSummary(TypedDict):
    ranking: Ranking
    sample_metrics: dict[str, dict[str, Estimate]]  # by grid, and then by name
    across_grids: dict[str, Any] | None  # the result of `fit_across_grids`


class GridEffect(TypedDict):
    improvement: Estimate  # the reduction in error
    sample_metrics: dict[str, Estimate]  # the increase in each


class Effect(TypedDict):
    """What an experiment's other settings change, in a paired comparison."""

    against: str  # the reference experiment
    settings: list[str]  # the dotted names of those that differ
    models: dict[str, GridEffect]  # by grid


class EqualCellRanking(TypedDict):
    experiments: list[str]  # they differ only in their level
    ranking: Ranking


@dataclass(frozen=True, kw_only=True)
class StudySummary:
    experiments: dict[str, ExperimentSummary] = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)  # by experiment
    equal_cells: list[EqualCellRanking] = field(default_factory=list)

    def save(self, path: Path) -> None:
        write_json(path, {"format": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def load(cls, path: Path) -> Self:
        content = read_versioned_json(path, FORMAT_VERSION)
        return cls(experiments=content["experiments"], effects=content["effects"], equal_cells=content["equal_cells"])


def summarize_study(experiments: Mapping[str, ExperimentResults]) -> StudySummary:
    return StudySummary(
        experiments={name: _summarize_experiment(results) for name, results in experiments.items()},
        effects=_compute_effects(experiments),
        equal_cells=_rank_level_series(experiments),
    )


def _summarize_experiment(results: ExperimentResults) -> ExperimentSummary:
    sample_metrics = {
        grid: {
            name: compute_crossed_interval(average_seeds(values, evaluation.folds), evaluation.groups)
            for name, values in evaluation.sample_metrics.items()
        }
        for grid, evaluation in results.evaluations.items()
    }
    across_grids = None
    tables = {grid: forest.table for grid, forest in results.forests.items() if forest.analyses}
    if "across_grids" in results.task_spec.sections and len(tables) >= MIN_GRID_COUNT:
        across_grids = fit_across_grids(tables, results.forest_config.trees, results.forest_config.seed)
    return {"ranking": rank_grids(results.evaluations), "sample_metrics": sample_metrics, "across_grids": across_grids}


def _find_changed_settings(first: ExperimentResults, second: ExperimentResults) -> set[str]:
    first_values, second_values = (
        pd.json_normalize(dict(results.settings)).iloc[0].to_dict() for results in (first, second)
    )
    return {name for name in first_values | second_values if first_values.get(name) != second_values.get(name)}


def _compute_effects(experiments: Mapping[str, ExperimentResults]) -> dict[str, Effect]:
    """Pair each experiment on the project's images with the first of its task, which has the same test samples."""
    reference_by_task: dict[str, str] = {}
    effects: dict[str, Effect] = {}
    for name, results in experiments.items():
        if not results.task_spec.uses_project_images:
            continue
        reference = reference_by_task.setdefault(results.settings["task"], name)
        changed = _find_changed_settings(experiments[reference], results)
        if reference == name or changed & {"train.folds", "train.seed", "train.seeds"}:  # their runs are not paired
            continue
        baselines = experiments[reference].evaluations
        models = {grid: _compute_effect(baselines[grid], result) for grid, result in results.evaluations.items()}
        effects[name] = {"against": reference, "settings": sorted(changed), "models": models}
    return effects


def _compute_effect(before: EvaluationResult, after: EvaluationResult) -> GridEffect:
    def estimate_difference(minuend: Any, subtrahend: Any) -> Estimate:
        differences = average_seeds(minuend, before.folds) - average_seeds(subtrahend, before.folds)
        return compute_crossed_interval(differences, before.groups)

    shared_names = [name for name in before.sample_metrics if name in after.sample_metrics]
    return {
        "improvement": estimate_difference(before.errors, after.errors),
        "sample_metrics": {
            name: estimate_difference(after.sample_metrics[name], before.sample_metrics[name]) for name in shared_names
        },
    }


def _rank_level_series(experiments: Mapping[str, ExperimentResults]) -> list[EqualCellRanking]:
    """Experiments that differ only in their level compare the grids at one cell count."""
    all_series: list[list[str]] = []
    for name, results in experiments.items():
        for series in all_series:
            if all(_find_changed_settings(results, experiments[other]) == {"grid.level"} for other in series):
                series.append(name)
                break
        else:
            all_series.append([name])
    rankings: list[EqualCellRanking] = []
    for series in all_series:
        if ranking := rank_at_equal_cells([experiments[name].evaluations for name in series]):
            rankings.append({"experiments": series, "ranking": ranking})
    return rankings
