from collections.abc import Callable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, get_args

from rich.console import Console
from rich.table import Table

from icoterra.climate.study import ClimateSummary
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.study import StudySummary
from icoterra.files import read_json, write_json
from icoterra.pipeline import layout
from icoterra.pipeline.params import Params
from icoterra.pipeline.plans import TrainingPlan
from icoterra.pipeline.stage import Stage, remove_finished_checkpoints
from icoterra.pipeline.tracking.records import read_runs
from icoterra.pipeline.tracking.tracker import Tracker

Formatters = dict[str, Callable[[Any], str]]  # by column
_EXTRA_GRID_COLUMNS: Formatters = {
    "latitude_gap": "{:+.2%}".format,
    "r2_blocked": "{:.2f}".format,
    "r2_position": "{:.2f}".format,
}
_CLIMATE_COLUMNS: Formatters = {
    "block_loss": "{:.4f}".format,
    "block_accuracy": "{:.2%}".format,
    "block_kappa": "{:.3f}".format,
}


def run(stage: Stage) -> None:
    """Log the runs of stages that DVC skipped or restored, and print the results."""
    with Tracker(stage.name, required=True) as tracker:
        for source, directory in _iter_record_directories(stage.params):
            tracker.finish(read_runs(directory), source)
        tracker.close_abandoned()
    remove_finished_checkpoints()
    write_json(stage.output_path, "MLflow holds every run of the pipeline")
    _print_results(stage.params)
    print(f"Open {layout.REPORT_FILE}, or compare the runs with `mlflow ui`.")


def _iter_record_directories(params: Params) -> Iterator[tuple[str, Path]]:
    """Yield the name of each stage that has run records, with their directory."""
    for experiment, grid_name, source in product(
        params.experiments, params.projections, get_args(layout.ExperimentStage)
    ):
        yield source, layout.get_result_directory(source, grid_name, experiment)
    if params.climate.enabled:
        yield from (("climate", layout.get_climate_directory(name)) for name in params.climate.models)
        yield from (("globe", layout.get_globe_directory(name)) for name in params.globe.grids)
        yield "classifier", layout.CLASSIFIER_DIRECTORY
    yield "summary", layout.SUMMARY_DIRECTORY
    yield "report", layout.REPORT_DIRECTORY


def _print_results(params: Params) -> None:
    console = Console(markup=False, highlight=False)
    if params.climate.enabled:
        climate = ClimateSummary.load(layout.SUMMARY_DIRECTORY)
        title = "model (synthetic planet)" if climate.is_synthetic else "climate model"
        console.print(_build_table(title, climate.all_model_metrics, _CLIMATE_COLUMNS))
    study = StudySummary.load(layout.COMPARISON_FILE)
    grid_rows = read_json(layout.METRICS_FILE)["grids"]
    for name, summary in study.experiments.items():
        rows = {grid_name: grid_rows[qualify_name(grid_name, name)] for grid_name in summary["ranking"]["models"]}
        metric = TrainingPlan.load(layout.get_plan_directory(name)).task_spec.metric
        columns: Formatters = {"cells": "{:,}".format, metric.test_key: metric.format_value}
        first_row = next(iter(rows.values()))
        columns |= {key: formatter for key, formatter in _EXTRA_GRID_COLUMNS.items() if key in first_row}
        console.print(_build_table(f"grid, on {name}", rows, columns))
        console.print(summary["ranking"]["verdict"])
    for series in study.equal_cells:
        console.print(f"At equal counts of cells: {series['ranking']['verdict']}")


def _build_table(title: str, rows: Mapping[str, Mapping[str, float | None]], columns: Formatters) -> Table:
    table = Table(title, *(name.replace("_", " ") for name in columns))  # with spaces, they wrap in a narrow window
    for name, row in rows.items():
        cells = ["–" if row.get(key) is None else formatter(row[key]) for key, formatter in columns.items()]
        table.add_row(name, *cells)
    return table
