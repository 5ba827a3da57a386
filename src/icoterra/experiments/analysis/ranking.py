"""Ranking grids by their errors. They share samples, initial weights and seeds, so differences are paired."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd

from icoterra.experiments.analysis.comparison import Estimate, compute_crossed_interval, compute_paired_differences
from icoterra.experiments.analysis.forecasts import describe_forecasts, find_confounded_pairs
from icoterra.experiments.results import EvaluationResult
from icoterra.experiments.tasks.spec import Metric


class GridErrors(NamedTuple):
    """The errors of one grid's networks on the test samples."""

    values: np.ndarray  # (independent runs, samples); their mean is the error
    groups: np.ndarray  # (samples,)
    chance: float  # the error of a constant prediction
    cell_count: int

    @classmethod
    def from_evaluation(cls, result: EvaluationResult) -> "GridErrors":
        return cls(average_seeds(result.errors, result.folds), result.groups, result.chance, result.cell_count)


class GridScore(TypedDict):
    cells: int
    error: Estimate
    score: Estimate  # the same as the task's metric
    learned: bool  # whether it is clearly better than a constant prediction


class PairedDifference(Estimate):
    """By how much the grid `first` has less error than `second`."""

    first: str
    second: str


class Ranking(TypedDict):
    runs: int  # independent ones, on each grid
    models: dict[str, GridScore]  # by grid
    differences: list[PairedDifference]
    verdict: str
    confounded: NotRequired[list[tuple[str, str]]]  # the pairs whose order regridding alone could explain


def average_seeds(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Reduce (runs, samples) to independent runs. Seeds share a fold's data, so each of several folds counts once."""
    if len(set(folds)) == 1:
        return values
    return np.stack([values[folds == fold].mean(axis=0) for fold in dict.fromkeys(folds)])


def rank_grids(evaluations: Mapping[str, EvaluationResult]) -> Ranking:
    """Rank the results of one experiment, which are keyed by grid."""
    errors = {name: GridErrors.from_evaluation(result) for name, result in evaluations.items()}
    return _extend_verdict(rank_errors(errors, _get_metric(evaluations)), evaluations)


def rank_at_equal_cells(levels: Sequence[Mapping[str, EvaluationResult]]) -> Ranking | None:
    """As `rank_grids`, for the same grids at several levels; None if their ranges of cell counts do not overlap."""
    errors = [{name: GridErrors.from_evaluation(result) for name, result in level.items()} for level in levels]
    interpolated = interpolate_to_equal_cells(errors)
    if interpolated is None:
        return None
    finest = max(levels, key=lambda level: sum(result.cell_count for result in level.values()))
    return _extend_verdict(rank_errors(interpolated, _get_metric(finest)), finest)


def rank_errors(grids: Mapping[str, GridErrors], metric: Metric) -> Ranking:
    """Return each grid's error, each pair's difference, and a verdict in terms of `metric`."""
    groups = next(iter(grids.values())).groups
    models = {name: score_grid(errors, metric) for name, errors in grids.items()}
    differences = compute_paired_differences({name: -errors.values for name, errors in grids.items()}, groups)
    run_count = min(len(errors.values) for errors in grids.values())
    return {
        "runs": run_count,
        "models": models,
        "differences": cast(list[PairedDifference], differences.to_dict("records")),
        "verdict": _format_verdict(models, differences, run_count, metric),
    }


def interpolate_to_equal_cells(levels: Sequence[Mapping[str, GridErrors]]) -> dict[str, GridErrors] | None:
    """Return the grids' errors at one cell count, or None if their ranges of counts have none in common.

    The logarithm of each run's error is interpolated in that of the count, between the two nearest levels.
    """
    series_by_grid = {
        name: sorted((level[name] for level in levels), key=lambda errors: errors.cell_count) for name in levels[0]
    }
    min_count = max(series[0].cell_count for series in series_by_grid.values())
    max_count = min(series[-1].cell_count for series in series_by_grid.values())
    if len(levels) < 2 or min_count > max_count:
        return None
    cell_count = round(np.sqrt(min_count * max_count))
    return {name: _interpolate_errors(series, cell_count) for name, series in series_by_grid.items()}


def _interpolate_errors(series: Sequence[GridErrors], cell_count: int) -> GridErrors:
    indices = np.arange(len(series))
    position = np.interp(np.log(cell_count), np.log([errors.cell_count for errors in series]), indices)
    weights = np.maximum(1 - np.abs(indices - position), 0)[:, None, None]
    values = np.stack([errors.values for errors in series])
    means = values.mean(axis=2, keepdims=True).clip(1e-9)
    interpolated = np.prod(means**weights, axis=0) * (weights * values / means).sum(axis=0)
    return series[0]._replace(values=interpolated, cell_count=cell_count)


def _extend_verdict(ranking: Ranking, evaluations: Mapping[str, EvaluationResult]) -> Ranking:
    ranking["verdict"] = " ".join([ranking["verdict"], *describe_forecasts(evaluations, ranking["differences"])])
    if confounded := find_confounded_pairs(evaluations, ranking["differences"]):
        ranking["confounded"] = confounded
    return ranking


def _get_metric(evaluations: Mapping[str, EvaluationResult]) -> Metric:
    return next(iter(evaluations.values())).task_spec.metric


def score_grid(errors: GridErrors, metric: Metric) -> GridScore:
    """Return one grid's error and score with their intervals, which depend on no other grid."""
    error = compute_crossed_interval(errors.values, errors.groups)
    error["low"] = max(error["low"], 0)
    score = error
    if metric.higher_is_better:
        score = compute_crossed_interval(metric.from_error(errors.values), errors.groups)
        score["low"] = max(score["low"], 0)
        score["high"] = min(score["high"], 1)
    # Whether these networks learned anything does not depend on how much they differ from each other.
    pooled = compute_crossed_interval(errors.values.mean(axis=0, keepdims=True), errors.groups)
    return {"cells": errors.cell_count, "error": error, "score": score, "learned": bool(pooled["high"] < errors.chance)}


def _format_verdict(models: dict[str, GridScore], differences: pd.DataFrame, run_count: int, metric: Metric) -> str:
    failed = [name for name, model in models.items() if not model["learned"]]
    ranked = sorted(set(models) - set(failed), key=lambda name: (models[name]["error"]["value"], name))
    sentences = []
    if failed:
        sentences.append(f"Nothing was learned on {', '.join(failed)}: it does not clearly beat guessing.")
    if ranked:
        scores = {name: metric.format_value(metric.from_error(models[name]["error"]["value"])) for name in ranked}
        sentences.append(f"Test {metric.label} is {', '.join(f'{text} on {name}' for name, text in scores.items())}.")
    if len(ranked) < 2:
        sentences.append("That leaves nothing to rank.")
    elif run_count < 2:
        sentences.append("With one run each, a difference may be one between seeds, so that does not rank the grids.")
    else:
        pairs = differences[differences["first"].isin(ranked) & differences["second"].isin(ranked)]
        sentences.append(_format_significance(pairs, [models[name]["cells"] for name in ranked], metric))
    return " ".join(sentences)


def _format_significance(pairs: pd.DataFrame, cell_counts: list[int], metric: Metric) -> str:
    ties = pairs[pairs["low"] <= 0]
    wins = pairs.drop(ties.index)
    if wins.empty:
        largest = pairs.loc[pairs["value"].idxmax()]
        difference = metric.format_difference(largest["value"], largest["low"], largest["high"])
        pair = f"{largest['first']} over {largest['second']}"
        return f"The data cannot rank the grids: the largest difference, {pair}, is {difference}."
    if len(wins) <= len(ties):
        sentence = f"The data shows only that {'; '.join(wins['first'] + ' beats ' + wins['second'])}."
    elif len(ties):
        tied_pairs = "; ".join(ties["first"] + " from " + ties["second"])
        sentence = f"That order is clear, except that the data cannot tell {tied_pairs}."
    else:
        sentence = "That order is clear."
    if min(cell_counts) == max(cell_counts):
        return sentence
    return (
        f"{sentence} But the grids have from {min(cell_counts):,} to {max(cell_counts):,} cells, so it ranks their "
        "sizes as well as their shapes. Two levels allow a comparison at equal counts."
    )
