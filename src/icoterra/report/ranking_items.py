"""The scores of the grids in one experiment, in terms of its task's metric."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from icoterra.experiments.analysis.ranking import Ranking, average_seeds
from icoterra.experiments.study import ExperimentResults, ExperimentSummary
from icoterra.experiments.tasks.spec import Metric
from icoterra.report.items import (
    COLOURS,
    ReportItem,
    add_top_legend,
    create_interval_panels,
    create_panels,
    draw_intervals,
    format_table,
)
from icoterra.report.labels import format_name

_ESTIMATE_SUFFIXES = {"value": "", "low": " low", "high": " high"}


def tabulate_scores(
    name: str, title: str, ranking: Ranking, metric: Metric, extra_metrics: Mapping[str, Mapping[str, Any]]
) -> ReportItem:
    """List the grids from the best. `extra_metrics`, such as a task's baselines, are keyed by grid."""
    rows = []
    for grid_name, model in sorted(ranking["models"].items(), key=lambda item: item[1]["error"]["value"]):
        score = model["score"]
        row = {"grid": grid_name, "cells": model["cells"], metric.name: score["value"]}
        row |= {"low": score["low"], "high": score["high"]}
        rows.append(row | {key: value for key, value in extra_metrics.get(grid_name, {}).items() if key not in row})
    table = pd.DataFrame(rows)
    formats = {column: _select_format(column) for column in table.columns.drop("grid")}
    display_table = format_table(table.drop(columns=["low", "high"]), formats)
    value, low, high = (table[column].map(metric.format_value) for column in (metric.name, "low", "high"))
    display_table[metric.name] = value + " (" + low + " to " + high + ")"
    caption = f"The 95% intervals allow for other test samples{_format_seed_clause(ranking)}. {ranking['verdict']}"
    return ReportItem(name, title, caption, table, display_table=display_table.rename(columns=format_name))


def tabulate_accuracy(results: ExperimentResults, summary: ExperimentSummary) -> ReportItem:
    """The grid study's Table 2: each run's accuracy, their mean, and the latitude gap."""
    ranking = summary["ranking"]
    rows = []
    for grid_name, model in ranking["models"].items():
        evaluation = results.evaluations[grid_name]
        run_errors = average_seeds(evaluation.errors, evaluation.folds).mean(axis=1)
        row = {"model": grid_name, "cells": model["cells"]}
        row |= {f"run {index}": 100 - 100 * error for index, error in enumerate(run_errors)}
        estimates: dict[str, Any] = {
            "mean": model["score"],
            "latitude gap": summary["sample_metrics"][grid_name].get("latitude_gap", {}),
        }
        for title, estimate in estimates.items():
            row |= {title + suffix: 100 * estimate.get(key, np.nan) for key, suffix in _ESTIMATE_SUFFIXES.items()}
        rows.append(row)
    table = pd.DataFrame(rows)
    display_table = format_table(table, dict.fromkeys(table.columns[2:], "z.2f") | {"cells": ","})
    for title in estimates:
        display_table[title] += (
            " (" + display_table.pop(f"{title} low") + " to " + display_table.pop(f"{title} high") + ")"
        )
    caption = (
        f"Percent, on {len(evaluation.groups):,} test images at viewpoints that all grids share; the gap is in "
        f"points. The 95% intervals allow for other test images{_format_seed_clause(ranking)}."
    )
    return ReportItem("table-2-accuracy", "Test accuracy of each grid", caption, table, display_table=display_table)


def plot_paired_differences(ranking: Ranking, metric: Metric) -> Iterator[ReportItem]:
    if not ranking["differences"]:
        return
    table = pd.DataFrame(ranking["differences"])
    table[["value", "low", "high"]] *= metric.display_scale
    labels = {name: f"{name} ({model['cells']:,})" for name, model in ranking["models"].items()}
    pair_labels = table["first"].map(labels) + "\nover " + table["second"].map(labels)
    figure, (ax,) = create_interval_panels([0.38 * len(table)], pair_labels)
    draw_intervals(ax, table.assign(name=pair_labels, table=""), [""])
    direction = "gain" if metric.higher_is_better else "fall"
    ax.set_xlabel(_add_unit(f"{direction} in test {metric.label}", "points" if metric.unit == "%" else metric.unit))
    caption = (
        "With each grid's cells. The intervals hold together at 95%. One that crosses zero does not rank its pair."
    )
    yield ReportItem("paired-differences", "Paired differences between grids", caption, table, figure)


def plot_validation_curves(epochs: pd.DataFrame, metric: Metric) -> ReportItem:
    """`epochs` has one row per `model`, `run` and `epoch`."""
    figure, (ax,) = create_panels(1, 1, 3)
    for index, (grid_name, runs) in enumerate(epochs.groupby("model", sort=False)):
        for _, curve in runs.groupby("run"):
            values = metric.display_scale * curve[metric.validation_key]
            ax.plot(curve["epoch"], values, color=COLOURS[index % len(COLOURS)], linewidth=1, label=grid_name)
    ax.set(xlabel="epoch", ylabel=_add_unit(f"validation {metric.label}", metric.unit), ylim=0)
    ax.locator_params("x", integer=True)
    add_top_legend(figure, [ax], 3)
    return ReportItem("training-curves", "Training curves", "One line for each grid and seed.", epochs, figure)


def _select_format(column: str) -> str:
    if column == "cells" or column.endswith("_left_out"):
        return ","
    return ".2%" if column.endswith("_error") else ".4g"


def _add_unit(label: str, unit: str) -> str:
    return f"{label} ({unit})" if unit else label


def _format_seed_clause(ranking: Ranking) -> str:
    return " and other seeds" if ranking["runs"] > 1 else ""
