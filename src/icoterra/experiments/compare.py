"""Comparing grids from Python, with no project."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from torch import nn

from icoterra.errors import InputError
from icoterra.experiments.analysis.forecasts import tabulate_lead_scores
from icoterra.experiments.analysis.ranking import rank_at_equal_cells, rank_grids
from icoterra.experiments.bundle import attach_task
from icoterra.experiments.config import DEFAULT_SEED_COUNT, DEFAULT_STEPS, create_config
from icoterra.experiments.results import EvaluationResult, TaskFigure
from icoterra.experiments.runner import Experiment, evaluate_experiment, train_experiment, train_serially
from icoterra.experiments.tasks.base import BaseTask
from icoterra.experiments.tasks.images.sweep import map_cells_to_rows
from icoterra.fields.regridder import build_cell_coordinates
from icoterra.grid import Grid
from icoterra.progress import ProgressCallback, show_progress
from icoterra.training.checkpoints import Checkpoint


@dataclass(frozen=True)
class Comparison:
    """The result of `compare_grids`. All but `table`, `differences` and `verdict` are of the finest level.

    Attributes:
        table: A DataFrame by grid, with its `cells`, its `error`, and the 95% interval from `low` to `high`.
        maps: By grid, a DataArray of each cell's error.
        differences: A DataFrame with a row for each pair: the `value` by which `first` has less error than `second`,
            from `low` to `high`.
        verdict: Text that says which differences are clear.
        metrics: A DataFrame by grid, with the task's metric and extra ones such as its baselines.
        scores: For the task `fields`, a DataFrame of RMSE, ACC and bias by model, variable and lead time.
        networks: By grid, a network for each fold and seed. Each has `save(path)`, and `predict` takes it.
        figures: By grid, those of `Task.draw_figures`. Each has its `title`, and the bytes of a `png` and a `pdf` file.
    """

    table: pd.DataFrame
    maps: dict[str, xr.DataArray]
    differences: pd.DataFrame
    verdict: str
    metrics: pd.DataFrame
    scores: pd.DataFrame
    networks: dict[str, list[nn.Module]]
    figures: dict[str, list[TaskFigure]]


def compare_grids(
    build: Callable[..., nn.Module] | str,
    task: Callable[..., BaseTask] | str = "waves",
    grids: Sequence[str] = ("fuller", "isea", "gnomonic"),
    level: int | Sequence[int] = 4,
    seeds: int | Sequence[int] = DEFAULT_SEED_COUNT,
    steps: int | None = DEFAULT_STEPS,
    *,
    task_options: Mapping[str, Any] | None = None,
    network_options: Mapping[str, Any] | None = None,
    folds: Sequence[int] | None = (0,),
    **training: Any,
) -> Comparison:
    """Train a network on each grid with each seed, and rank the grids by test error.

    Args:
        build: A function of `(grid, in_channels, out_channels)` that returns a network, or a built-in one's name.
            The network maps (batch, in, cells) to (batch, out, cells), or to (batch, out) to classify.
        task: "waves", "images", "fields", or your own subclass of `Task`.
        grids: Their names.
        level: Of every grid. With several, the grids are compared at one count of cells, by interpolation.
        seeds: A count or a list.
        steps: Of the optimiser in each run, rounded up to a multiple of `epochs`. With None, each epoch is one pass
            over the samples.
        task_options: Arguments of the task, such as `{"data": "series.nc", "targets": ["tas"]}`.
        network_options: Extra arguments of `build`.
        folds: For images, the cross-validation folds to train on, from 0 to 4; None selects all.
        **training: As in the section `train` of `params.yaml`: `learning_rate` (0.01), `batch_size` (4; 32 for images),
            `epochs` (5), `patience`, `weight_decay`, `schedule`, `final_learning_rate`, `optimizer`,
            `gradient_clip_norm`, `compile`, `device` and `precision`.

    Returns:
        A `Comparison`: the ranking, with intervals that cover seeds and test samples, and a map of each grid's error.
        If higher is better for the task's metric, the error is 1 minus the metric.

    Example:
        >>> result = icoterra.compare_grids("dense", grids=["fuller", "isea"], level=4)
        >>> print(result.verdict)
    """
    if isinstance(grids, str) or len(grids) == 0 or len(set(grids)) < len(grids):
        raise InputError(f"grids must be a non-empty list of unique names; got {grids!r}.")
    levels = sorted(set(np.atleast_1d(level).tolist()))
    if not levels:
        raise InputError(f"level must be a number or a non-empty list of numbers; got {level!r}.")
    config = create_config(
        build,
        task,
        task_options=task_options,
        network_options=network_options,
        training=training | {"steps": steps},
        folds=folds,
        seeds=seeds,
    )
    grids_by_level = [[Grid(name, number) for name in grids] for number in levels]

    evaluations_by_level: list[dict[str, EvaluationResult]] = []
    networks: dict[str, list[nn.Module]] = {}
    with show_progress(stderr=True) as report_progress:
        for level_grids in grids_by_level:
            evaluations = {}
            for grid in level_grids:
                evaluations[grid.name], networks[grid.name] = _run_experiment(Experiment(config, grid), report_progress)
            evaluations_by_level.append(evaluations)

    finest = evaluations_by_level[-1]
    ranking = rank_at_equal_cells(evaluations_by_level) or rank_grids(finest)
    rows = {name: [model["cells"], *model["error"].values()] for name, model in ranking["models"].items()}
    located_grids = [grid for grid in grids_by_level[-1] if len(finest[grid.name].table)]
    return Comparison(
        table=pd.DataFrame.from_dict(rows, "index", columns=["cells", "error", "low", "high"]).rename_axis("grid"),
        maps={grid.name: _build_error_map(grid, finest[grid.name].table) for grid in located_grids},
        differences=pd.DataFrame(ranking["differences"]),
        verdict=ranking["verdict"],
        metrics=pd.DataFrame([result.metrics for result in finest.values()], list(finest)).rename_axis("grid"),
        scores=tabulate_lead_scores(finest),
        networks=networks,
        figures={name: result.figures for name, result in finest.items()},
    )


def _run_experiment(
    experiment: Experiment, report_progress: ProgressCallback
) -> tuple[EvaluationResult, list[nn.Module]]:
    experiment.check()
    config = experiment.config
    title = f"{experiment.grid.name}, level {experiment.grid.level}"
    epoch_count = config.training.epochs
    total = len(experiment.list_runs()) * epoch_count

    def report_checkpoint(run_index: int, checkpoint: Checkpoint) -> None:
        completed = epoch_count if checkpoint.finished else len(checkpoint.history)
        report_progress(title, run_index * epoch_count + completed, total, "epochs")

    report_progress(title, 0, total, "epochs")
    training, networks = train_experiment(experiment, partial(train_serially, on_checkpoint=report_checkpoint))
    result = evaluate_experiment(experiment, training.runs, [network.state_dict() for network in networks])
    name = config.network if isinstance(config.network, str) else getattr(config.network, "__name__", "")
    attach_task(networks, experiment.task, name, config.network_options)
    return result, networks


def _build_error_map(grid: Grid, table: pd.DataFrame) -> xr.DataArray:
    """A sweep of images tests one cell of each block, which represents the block."""
    errors = table["error"].to_numpy()[map_cells_to_rows(grid, len(table))]
    return xr.DataArray(errors, build_cell_coordinates(grid), "cell", "error")
