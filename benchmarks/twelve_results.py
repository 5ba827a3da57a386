"""The tables and the figure of twelve_grids.py."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.ticker import LogLocator, NullFormatter
from results import ROOT, call_cached, format_interval, format_table, record_section
from twelve_experiments import (
    CELL_COUNT,
    IMAGE_GRIDS,
    STEP_COUNT,
    TASKS,
    VARIANTS,
    Results,
    create_dense_experiment,
    find_bracketing_levels,
    get_unoptimised_name,
)

from icoterra import Grid
from icoterra.experiments.analysis.ranking import GridErrors, rank_errors
from icoterra.experiments.tasks.images.task import ImageTask
from icoterra.grid import NAMES
from icoterra.report.items import COLOURS, add_top_legend, apply_figure_style, create_panels, save_figure
from icoterra.training.loop import create_optimizer

COMMAND = "python benchmarks/twelve_grids.py FOLDER"
_MARKERS = {3: "^", 4: "s", 6: "H"}  # by a cell's wall count
_LAYER_LABELS = {False: "plain", True: "shape-aware"}


class LevelSeries(NamedTuple):
    cell_counts: np.ndarray  # (levels,)
    seconds: np.ndarray  # (levels,), of a whole training
    errors: np.ndarray  # (levels, seeds), in percent


SeriesKey = tuple[str, str, bool]  # the grid, the task, and whether the layers are shape-aware


def estimate_training_cost(
    directory: Path, task_name: str, grid_name: str, level: int, shape_aware: bool
) -> tuple[int, float]:
    """Return the cell count, and the seconds of a whole training on one core, from the median of a few steps."""
    torch.set_num_threads(1)
    experiment = create_dense_experiment(directory, task_name, get_unoptimised_name(grid_name), level, shape_aware)
    config = replace(experiment.config.training, device="cpu")
    network = experiment.create_untrained_network()
    timestamps = [time.process_time()]
    module = experiment.task.create_training_module(experiment.create_network, config, 0)
    optimizer = create_optimizer(module.get_parameter_groups(network), config)
    for batch_loss in islice(module.iter_losses(network, np.random.default_rng(0), torch.device("cpu")), 9):
        optimizer.zero_grad()
        batch_loss.loss.backward()
        optimizer.step()
        timestamps.append(time.process_time())
    return len(experiment.grid), STEP_COUNT * np.median(np.diff(timestamps[2:]))


def _collect_series(directory: Path, results: Results) -> dict[SeriesKey, LevelSeries]:
    get_cost = partial(call_cached, directory / "costs", partial(estimate_training_cost, directory))
    all_series = {}
    for grid_name in NAMES:
        for task_name, shape_aware in VARIANTS:
            cases = [(task_name, grid_name, level, shape_aware) for level in find_bracketing_levels(grid_name)]
            cell_counts, seconds = np.transpose([get_cost(*case) for case in cases])
            errors = 100 * np.array([results[case]["errors"] for case in cases])
            all_series[grid_name, task_name, shape_aware] = LevelSeries(cell_counts, seconds, errors)
    return all_series


def _interpolate_at_cell_count(series: LevelSeries, values: np.ndarray) -> float:
    """Interpolate the (levels,) `values` to `CELL_COUNT`, on logarithmic axes."""
    return np.exp(np.interp(np.log(CELL_COUNT), np.log(series.cell_counts), np.log(values)))


def _plot_series(all_series: Mapping[SeriesKey, LevelSeries]) -> None:
    with apply_figure_style():
        figure, axes = create_panels(8, 4, 3, sharey="row")
        for (grid_name, task_name, shape_aware), series in all_series.items():
            style: dict[str, Any] = {
                "color": COLOURS[NAMES.index(grid_name)],
                "linewidth": 1,
                "linestyle": "--" if grid_name == "latlon" else "-",
                "marker": _MARKERS[Grid(grid_name, 0).walls],
                "markersize": 4,
                "label": grid_name,
            }
            title = f"{task_name}, {_LAYER_LABELS[shape_aware]}"
            x_axes = [(series.cell_counts, "cells"), (series.seconds, "seconds of training")]
            for column, (x, x_label) in enumerate(x_axes):
                ax = axes[4 * TASKS.index(task_name) + 2 * shape_aware + column]
                ax.loglog(x, series.errors.mean(axis=1), **style)
                ax.set(title=title, xlabel=x_label, ylabel="" if shape_aware or column else "error (%)")
        for ax, error_ticks in zip(axes, 4 * [(1, 2, 3, 5)] + 4 * [(1, 1.2, 1.4, 7, 8)], strict=True):
            for axis, ticks in ((ax.xaxis, (1, 3)), (ax.yaxis, error_ticks)):
                axis.set(
                    major_locator=LogLocator(subs=ticks), major_formatter="{x:,g}", minor_formatter=NullFormatter()
                )
            ax.grid(color="0.92")
        add_top_legend(figure, axes)
        save_figure(figure, [ROOT / "docs/twelve-grids.png"], "")


def record_dense_results(directory: Path, results: Results) -> None:
    all_series = _collect_series(directory, results)
    _plot_series(all_series)
    errors = {
        key: np.array([_interpolate_at_cell_count(series, seed_errors) for seed_errors in series.errors.T])
        for key, series in all_series.items()
    }
    seconds = {key: _interpolate_at_cell_count(series, series.seconds) for key, series in all_series.items()}
    rows = []
    metrics = {}
    for name in sorted(NAMES, key=lambda name: errors[name, "waves", False].mean()):
        variant_errors = [errors[name, task_name, shape_aware] for task_name, shape_aware in VARIANTS]
        ranges = [f"{values.mean():.2f} ({values.min():.2f}–{values.max():.2f})" for values in variant_errors]
        rows.append([name, *ranges, f"{seconds[name, 'waves', False]:.1f} / {seconds[name, 'waves', True]:.1f}"])
        error_ratio = errors[name, "waves", True].mean() / errors[name, "waves", False].mean()
        metrics[f"shape_aware_error_over_plain_{name.replace('-', '_')}"] = error_ratio
    columns = [f"{task_name.capitalize()}, {_LAYER_LABELS[shape_aware]}" for task_name, shape_aware in VARIANTS]
    text = f"""
Test error in percent of the `dense` network after {STEP_COUNT} steps, untuned, on two simulated equations: the mean of three seeds, with their range.
Each grid ran at two levels, and the table interpolates to {CELL_COUNT:,} cells. Shallow water is scored against its change in an hour, so its errors are larger than
[beside torch-harmonics](#shallow-water-beside-torch-harmonics). Seconds are those of one training on `waves` on one core, with plain / shape-aware layers, scaled from a few steps.

{format_table(["Grid", *columns, "Seconds"], rows)}

![Error against the count of cells and against the time of training, for twelve grids](twelve-grids.png)

Plain kernels do worse on finer grids here, since the same four layers must follow a wave across more cells.
[Experiments](experiments.md#which-grid-to-pick) says which grid to pick.
"""
    record_section(
        "Grids: twelve grids on waves and shallow water", COMMAND, metrics, text, next(iter(results.values()))["gpu"]
    )


def record_image_results(results: Results) -> None:
    runs = {name: results[(name,)] for name in IMAGE_GRIDS}
    grid_errors = {
        name: GridErrors(np.array(run["errors"]), np.array(run["groups"]), 20 / 21, len(Grid(name, 4)))
        for name, run in runs.items()
    }
    ranking = rank_errors(grid_errors, ImageTask.task_spec.metric)
    rows = [[name, f"{model['cells']:,}", format_interval(model["score"])] for name, model in ranking["models"].items()]
    text = f"""
The `laptop` preset at level 4, on one fold, with one seed. Each test image is seen from 8 viewpoints.
With one run each, a difference may be one between seeds, so this does not rank the grids.

{format_table(["Grid", "Cells", "Test accuracy (%)"], rows)}
"""
    metrics = {f"uc_one_fold_accuracy_{name}": 1 - errors.values.mean() for name, errors in grid_errors.items()}
    record_section("Grids: other cell shapes on UC Merced", COMMAND, metrics, text, runs["fuller"]["gpu"])
