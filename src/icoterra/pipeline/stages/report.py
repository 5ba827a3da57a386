import io
import platform
import shutil
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import get_args

import pandas as pd
import xarray as xr
from ruamel.yaml import YAML

from icoterra.climate.study import ClassifierResult, ClimateSummary, CoverResult
from icoterra.experiments.analysis.grid_quality import GridQuality
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.study import StudySummary
from icoterra.files import read_json, write_atomically
from icoterra.pipeline import layout
from icoterra.pipeline.check_results import read_check_results
from icoterra.pipeline.executor import run_with_progress
from icoterra.pipeline.experiment_results import load_experiment_results
from icoterra.pipeline.params import Params
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.experiment_records import create_grid_update
from icoterra.pipeline.tracking.records import RunRecord, write_runs
from icoterra.report.document import write_report
from icoterra.report.experiment_sections import iter_run_figures
from icoterra.report.inputs import ClimateStudyInputs, GridStudyInputs, ReportInputs

_LIBRARIES = ("icoterra", "torch", "numpy", "scipy", "pandas", "xarray", "scikit-learn", "optuna", "dvc", "mlflow")


def run(stage: Stage) -> None:
    inputs = _load_inputs(stage)
    executor = partial(run_with_progress, "figures", local=True)
    write_report(inputs, layout.REPORT_FILE, layout.FIGURE_DIRECTORY, executor)
    # MLflow's frame blocks the page's downloads, so the figures' files are artifacts too.
    artifacts = [path.as_posix() for path in (layout.REPORT_FILE, layout.FIGURE_DIRECTORY) if path.exists()]
    records = [RunRecord(stage.key, "report", tags={"kind": "report"}, artifacts=artifacts)]
    if inputs.grids:
        records += _copy_run_figures(inputs.grids)
    write_runs(stage.output_path, records)  # the stage `track` logs them


def _load_inputs(stage: Stage) -> ReportInputs:
    params = stage.params
    provenance_files = {role: layout.get_provenance_file(role) for role in get_args(layout.DataRole)}
    check_directories = map(layout.get_check_directory, get_args(layout.CheckSubject))
    parameters = io.StringIO()
    YAML().dump(stage.settings, parameters)
    return ReportInputs(
        grids=_load_grid_study(params) if params.experiments else None,
        climate=_load_climate_study(params) if params.climate.enabled else None,
        sources={role: read_json(file) for role, file in provenance_files.items() if file.exists()},
        checks=[result for directory in check_directories for result in read_check_results(directory)],
        versions={"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        parameters=parameters.getvalue(),
    )


def _load_grid_study(params: Params) -> GridStudyInputs:
    return GridStudyInputs(
        experiments={name: load_experiment_results(name, params.projections) for name in params.experiments},
        summary=StudySummary.load(layout.COMPARISON_FILE),
        qualities={name: GridQuality.load(layout.get_grid_directory(name)) for name in params.projections},
    )


def _load_climate_study(params: Params) -> ClimateStudyInputs:
    map_files = {
        count: ClassifierResult.get_map_file(layout.CLASSIFIER_DIRECTORY, count) for count in params.types.counts
    }
    with xr.open_dataset(layout.NORMALS_FILE) as normals, xr.open_dataset(layout.LAND_COVER_FILE) as cover:
        return ClimateStudyInputs(
            summary=ClimateSummary.load(layout.SUMMARY_DIRECTORY),
            models={name: CoverResult.load(layout.get_climate_directory(name)) for name in params.climate.models},
            model_kinds={name: params.climate_models[name].kind for name in params.climate.models},
            method_scores={name: pd.read_csv(layout.get_types_file(name)) for name in params.types.networks},
            classifier=ClassifierResult.load(layout.CLASSIFIER_DIRECTORY),
            classifier_network=params.classifier.network,
            type_maps={count: xr.load_dataset(file) for count, file in map_files.items()},
            normals=normals.isel(period=-1).load(),
            land_fraction=1 - cover["water"].isel(period=-1).load(),
        )


def _copy_run_figures(study: GridStudyInputs) -> Iterator[RunRecord]:
    """Give each grid's run its figures under names that all grids share, since MLflow compares artifacts by name."""
    for experiment, results in study.experiments.items():
        for grid_name in results.grids:
            artifacts = []
            for shared_name, item_name in iter_run_figures(results, grid_name):
                target = layout.get_run_artifact_directory(grid_name, experiment) / f"{shared_name}.png"
                with write_atomically(target) as temporary_path:
                    shutil.copyfile(
                        layout.FIGURE_DIRECTORY / f"{qualify_name(item_name, experiment)}.png", temporary_path
                    )
                artifacts.append(target.as_posix())
            if artifacts:
                yield create_grid_update(grid_name, experiment, artifacts=artifacts)
